"""The ops of Euclidean distances. No derivative holds the differences of all pairs at once.

`kernels/distances/euclidean.py` defines the points, the split, the metric and the form.
"""

from __future__ import annotations

from collections.abc import Sequence

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.lengths import Length, refusing_derivative
from chainer_lite.autograd.op import Gradients, Op, Tangents, Wanted
from chainer_lite.autograd.ops.arithmetic import sum_of
from chainer_lite.autograd.ops.shaping import SumTo
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.distances import euclidean
from chainer_lite.kernels.distances.euclidean import Slot
from chainer_lite.kernels.reductions import norms


class Contract(Op):
    """The form's gradient by its `missing` argument. It is linear in each of the three others."""

    missing: Slot
    split: int | None
    is_diagonal: bool

    _retained_inputs = (0, 1, 2)
    makes_new_gradients = True
    batch = as_a_stack

    def compute(self, *arrays: Array) -> Array:
        return euclidean.contract(self.missing, self.split, self.is_diagonal, arrays)

    def vjp(self, wanted: Wanted, gy: Operand, *inputs: Operand) -> Gradients:
        four = [*inputs[: self.missing], gy, *inputs[self.missing :]]
        slots = [slot for slot in Slot if slot is not self.missing]
        return [
            self.fresh(missing=slot).of(*four[:slot], *four[slot + 1 :]) if at in wanted else None
            for at, slot in enumerate(slots)
        ]

    def jvp(self, tangents: Tangents, *inputs: Variable) -> RuleResult:
        moved = [(at, t) for at, t in enumerate(tangents) if t is not None]
        return sum_of(*[self.fresh().of(*inputs[:at], t, *inputs[at + 1 :]) for at, t in moved])


class _OverLength(Elementwise):
    value = staticmethod(norms.direction)


class _OfSquares(Op):
    """A function of the squared distances. Its inputs are the points and a symmetric metric."""

    split: int | None

    _retained_inputs = (0, 1)
    vjp_takes_variables = True
    batch = as_a_stack

    def contract(self, missing: Slot, *inputs: Variable) -> Variable:
        return Contract(missing, self.split, self.inputs[1].shape[-2] == 1).of(*inputs)

    def gradient_of_half_squares(self, index: int, g: Variable) -> Variable:
        points, metric = self.get_retained_inputs()
        if index == 0:
            return self.contract(Slot.LEFT, g, metric, points)
        return self.contract(Slot.METRIC, g, points, points) / 2

    def tangent_of_half_squares(self, tangents: Tangents) -> Variable:
        (t_points, t_metric), (points, metric) = tangents, self.get_retained_inputs()
        total = sum_of(
            None if t_points is None else self.contract(Slot.PAIRS, metric, t_points, points),
            None if t_metric is None else self.contract(Slot.PAIRS, t_metric / 2, points, points),
        )
        assert total is not None
        return total


class SquaredDistances(_OfSquares):
    def compute(self, points: Array, metric: Array) -> Array:
        return euclidean.distances(points, metric, self.split, True)

    def vjp(self, wanted: Wanted, gy: Variable, *inputs: Variable) -> Gradients:
        return [
            2 * self.gradient_of_half_squares(at, gy) if at in wanted else None for at in (0, 1)
        ]

    def jvp(self, tangents: Tangents, *inputs: Variable) -> RuleResult:
        return 2 * self.tangent_of_half_squares(tangents)


class Distances(Length, _OfSquares):
    _retained_outputs = (0,)
    has_displacements = False

    def compute(self, points: Array, metric: Array) -> Array:
        return euclidean.distances(points, metric, self.split, False)

    def vjp(
        self, wanted: Wanted, gy: Variable, points: Variable, metric: Variable, y: Variable
    ) -> Gradients:
        g = _OverLength().of(gy, y)
        by_points = self.gradient_of_half_squares(0, g) if 0 in wanted else None
        if 1 not in wanted:
            return by_points, None
        return by_points, self.gradient_of_half_squares(1, g) + self._unless_collapsed()

    def jvp(
        self, tangents: Tangents, points: Variable, metric: Variable, y: Variable
    ) -> RuleResult:
        t_points, t_metric = tangents
        t_metric = None if t_metric is None else t_metric + self._unless_collapsed()
        return _OverLength().of(self.tangent_of_half_squares((t_points, t_metric)), y)

    def _unless_collapsed(self) -> Variable:
        arguments = self.zero_pattern(), *self.get_retained_inputs(), self.split
        return as_variable(
            without_gradient(euclidean.zeros_unless_collapsed, *arguments, lift=stackwise)
        )

    def speeds(self, moves: Sequence[Variable]) -> Variable:
        return self.fresh().of(moves[0], self.get_retained_inputs()[1])

    def curvature_term(
        self, index: int, curvature: Variable, is_too_high: Variable | None
    ) -> Variable:
        term = self.gradient_of_half_squares(index, curvature)
        if is_too_high is None:
            return term
        anywhere = SumTo((*is_too_high.shape[:-2], 1, 1)).of(is_too_high)
        return refusing_derivative(term, self.get_retained_inputs()[index], anywhere)
