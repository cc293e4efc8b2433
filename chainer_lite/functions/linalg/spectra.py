"""What the derivatives of `eigh` and `svd` share: quotients by the gaps between their values.

Complex vectors come here conjugated. A gradient is the conjugate of the direction of steepest
ascent, so the textbook's formulas for that direction then give the gradient.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from chainer_lite.autograd.backprop import grad
from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.engine import BackwardPass
from chainer_lite.autograd.function_node import FunctionNode, RuleResult
from chainer_lite.autograd.graph import ancestors, between, outputs_of
from chainer_lite.autograd.linear import zeros_like
from chainer_lite.autograd.modes import keeping_graph
from chainer_lite.autograd.op import BatchAxes, Inputs, Op, Tangents
from chainer_lite.autograd.ops.arithmetic import sum_of
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.autograd.ops.complex_parts import imag
from chainer_lite.autograd.ops.joining import Separate, Stack
from chainer_lite.autograd.ops.shaping import cast, spread_to
from chainer_lite.autograd.probing import (
    AbsorbingProduct,
    Optionals,
    Probe,
    RefuseDerivative,
    for_this_pass,
    numbers_of,
)
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.dtypes import is_complex
from chainer_lite.backends.tracers import is_tracing
from chainer_lite.configuration import config
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.array.selecting import diagonal
from chainer_lite.functions.linalg.factorization import Factorization
from chainer_lite.functions.linalg.matrices import adjoint
from chainer_lite.kernels.common.singularities import irregular
from chainer_lite.kernels.linalg import ties


def narrowed(results: Sequence[Variable], a: Variable) -> list[Variable]:
    """Results in the working dtype, brought back to that of a 16-bit matrix."""
    return [y if is_complex(a.dtype) else cast(y, a.dtype) for y in results]


def skew_hermitian_part(a: Variable) -> Variable:
    return (a - adjoint(a)) * 0.5


def _constant(kernel: Callable[..., Any], *args: Any) -> Any:
    result = without_gradient(kernel, *args, lift=stackwise)
    return tuple(map(as_variable, result)) if isinstance(result, tuple) else as_variable(result)


class Spectral(Factorization):
    """Eigenvalues or singular values with their vectors. It retains its input and all outputs."""

    precision: float  # the epsilon of the dtype in which the matrix is stored

    name: ClassVar[str]
    values_index: ClassVar[int]  # among the outputs
    signs: ClassVar[tuple[int, ...]]  # of its gaps, `values[j] + sign * values[i]`

    def values(self) -> Variable:
        values: Variable = self.get_retained_outputs()[self.values_index]
        return values

    def are_apart(self, span: float | None = None) -> bool:
        values = numbers_of(self.values())
        again = config.enable_backprop
        return values is not None and ties.are_apart(
            values, self.signs, self.precision, span, again
        )

    def _may_be_singular(self) -> bool:
        return not self.are_apart()

    def gaps(self, sign: int, serial: int) -> ties.Gaps:
        has_diagonal = sign == 0 or (sign == 1 and is_complex(self.inputs[0].dtype))
        return ties.Gaps(self.name, sign, self.precision, has_diagonal, serial)


class ValueGradient(Factorization):
    """The gradient of a loss of eigenvalues or singular values, as a differentiable op.

    Its inputs are the matrix, the values' gradient, the values and their vectors. Its `vjp` follows
    the graph from the values to their gradient, through `Slopes`.
    """

    precision: float
    _retained_outputs = (0,)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        if axes[2] == 0 or not config.enable_backprop:
            return as_a_stack(self, inputs, axes)
        # No path would lead from broadcast values to the gradients, so each takes the shared ones.
        a, gradients, *factors = inputs
        if not len(gradients):
            return spread_to(a, (0, *a.shape))
        examples = Separate(0).apply((gradients,))
        return Stack(0).apply([self.fresh().of(a, gradient, *factors) for gradient in examples])


def paired(values: Variable, sign: int) -> Variable:
    """`values[j] + sign * values[i]` at [i, j]. For the sign 0 that is a single row."""
    row = values[..., None, :]
    return row + values[..., None] * sign if sign else row


class WeightedQuotient(Elementwise):
    @staticmethod
    def value(x: Expr, divisor: Expr, weight: Expr) -> Expr:
        return x * weight / m.where(m.equal(weight, 0), 1, divisor)


class _WeightedReciprocal(Elementwise):
    @staticmethod
    def value(divisor: Expr, weight: Expr) -> Expr:
        return weight / m.where(m.equal(weight, 0) | m.equal(divisor, 0), 1, divisor)


class _Splitting(Probe):
    """The tangents as the values move apart, while their vectors stay."""

    def __init__(self, floor: int, serials: dict[Spectral, int], keeps_graph: bool) -> None:
        super().__init__(floor, keeps_graph)
        self._serials = serials

    def push(self, function: FunctionNode, tangents: Tangents) -> Optionals:
        results = list(super().push(function, tangents))
        if isinstance(function, Spectral) and function in self._serials:
            own = _constant(ties.probe, function.values(), self._serials[function])
            results[function.values_index] = sum_of(results[function.values_index], own)
        return results


class _Responses:
    """How the vectors' gradients change with the values, for all the ops of one backward pass."""

    def __init__(self, walk: BackwardPass) -> None:
        sinks = {node for node, _ in walk.seeds}
        self.ops = [
            f
            for f in ancestors([node for node, _ in walk.seeds], walk.lowest_rank())
            if isinstance(f, Spectral) and walk.needs(f.inputs[0])
        ]
        self._outputs = {y: op for op in self.ops for y in outputs_of(op) if y is not None}
        functions, self._after = between(self._outputs, [node for node, _ in walk.seeds])
        # A user's `backward` may not be differentiable, nor safe to call again.
        self._is_open = all(
            isinstance(f, Op) and f._is_built_in and f.is_pure and not f._runs_users_op
            for f in functions
        )
        self._seeded = {op for y, op in self._outputs.items() if y in sinks}
        self._seeds, self._keeps_graph = walk.seeds, config.enable_backprop
        self._gradients: dict[VariableNode, Any] | None = None
        self.serials = dict(zip(self.ops, itertools.count(1)))
        floor = min([op.rank for op in self.ops], default=0)
        self._probes = [
            _Splitting(floor, dict.fromkeys(self.ops, 0), self._keeps_graph),
            _Splitting(floor, self.serials, keeps_graph=False),
        ]

    def can_see(self, op: Spectral) -> bool:
        """Tell whether the graph shows how the op's outputs are used."""
        return self._is_open and op in self.serials and op not in self._seeded

    def of(self, op: Spectral, gradients: Optionals) -> list[Optionals]:
        """The change of each gradient of its vectors, along each probe."""
        if not self._keeps_graph:
            vectors = [y for at, y in enumerate(outputs_of(op)) if at != op.values_index]
            gradients = [None if y is None else self._with_graphs().get(y) for y in vectors]
        return [
            [None if g is None else probe.tangent(g._node) for g in gradients]
            for probe in self._probes
        ]

    def _with_graphs(self) -> dict[VariableNode, Any]:
        """Repeat the pass as far as the ops, to get their outputs' gradients with a graph."""
        if self._gradients is None:
            found = self._gradients = {}

            def observe(node: VariableNode, gradient: Any) -> None:
                if node in self._outputs:
                    found[node] = gradient

            with keeping_graph(), np.errstate(all="ignore"):
                walk = BackwardPass(True, self._after, observe)
                for node, gradient in self._seeds:
                    walk.seed(node, gradient)
                walk.run()
        return self._gradients


class Turns:
    """Divides the loss's change as vectors turn by the gaps between values, which resist that.

    At a tie both vanish if the loss is smooth, as that of `v @ diag(f(w)) @ v.T` is, and a probe
    finds the limit. `prepare` makes the arguments of each turn from the gradients of the vectors.
    Up to two of them, the first, have a column for each vector.
    """

    def __init__(
        self,
        op: Spectral,
        g_values: Variable | None,
        g_vectors: Optionals,
        prepare: Callable[..., Optionals] = lambda *gradients: gradients,
    ) -> None:
        self._op, self._values, self._gradients = op, op.values(), prepare(*g_vectors)
        self._height = _largest_of(self._gradients)
        self._responses: list[Optionals] = []
        self._has_no_more: list[Variable] = []
        self._serial, self._is_blind = 0, False
        self._are_apart = not is_tracing() and _need_no_limits(op, g_values, self._height)
        if self._are_apart or config._is_probing:
            return
        shared = for_this_pass(_Responses)
        if shared is None or not shared.can_see(op):
            self._is_blind = g_values is not None
        elif g_values is not None or len(shared.ops) > 1:
            responses = shared.of(op, g_vectors)
            if any(change is not None for change in responses[0]):
                self._serial = shared.serials[op]
                self._responses = [
                    prepare(*map(_zeros_if_none, changes, g_vectors)) for changes in responses
                ]

    def over_gaps(self, turn: Callable[..., Variable], sign: int) -> Variable:
        """`turn(*gradients) / gaps`, where `turn` is linear."""
        turns, values = turn(*self._gradients), self._values
        gaps, responses = self._op.gaps(sign, self._serial), [turn(*x) for x in self._responses]
        if self._are_apart or config._is_probing:
            weights = _constant(ties.plain_weights, gaps, values)
            return turns * _WeightedReciprocal().of(paired(values, sign), weights)
        slope = [_largest_of(self._responses[0])] if responses else []
        is_used = _constant(ties.used_columns, *[g for g in self._gradients[:2] if g is not None])
        operands = turns, values, self._height, is_used, *slope, *responses
        weights, limit_weights, has_no_more = _constant(
            ties.turn_weights, gaps, self._is_blind, *operands
        )
        self._has_no_more.append(has_no_more)
        quotients = turns * _WeightedReciprocal().of(paired(values, sign), weights)
        if not responses:
            return quotients
        return quotients + AbsorbingProduct().of(responses[0], cast(limit_weights, turns.dtype))

    def finish(self, ga: Variable, a: Variable, twists: Callable[..., Variable]) -> Variable:
        """The matrix's gradient, which refuses what it has left out.

        The diagonal of `twists(*gradients)` has the loss's change with each complex phase.
        """
        if is_complex(a.dtype) and not config._is_probing:
            op = self._op
            phases = imag(diagonal(twists(*self._gradients), 0, -2, -1))[..., None, :]
            operands = op.name, phases, self._values, self._height, op.precision
            weights = _constant(ties.phase_weights, *operands)
            # This term is 0. If it is so only at this point, the next derivative finds the phases.
            total = Sum((a.ndim - 2, a.ndim - 1), keepdims=True).of(phases * weights)
            ga = ga + total * as_variable(irregular(a.shape[-2:], a.dtype, a.device, 0))
        return _refusing(self._op.name, ga, a, self._has_no_more)


def _need_no_limits(op: Spectral, g_values: Variable | None, height: Variable) -> bool:
    """The values' gradient tells over what span the vectors' gradient varies."""
    if g_values is None or numbers_of(height) is None:
        return op.are_apart()
    slope = float(abs(numbers_of(g_values)).max(-1).min(initial=math.inf))
    return slope > 0 and op.are_apart(float(numbers_of(height).max(initial=0)) / slope)


def _largest_of(gradients: Optionals) -> Variable:
    largest: Variable = _constant(ties.largest_of, *[g for g in gradients if g is not None])
    return largest


def _zeros_if_none(change: Variable | None, gradient: Variable | None) -> Variable | None:
    if change is None and gradient is not None:
        return zeros_like(gradient, gradient.device)
    return change


def _refusing(op: str, y: Variable, x: Variable, masks: Sequence[Variable]) -> Variable:
    for mask in masks if config.enable_backprop else ():
        y = RefuseDerivative(np.linalg.LinAlgError, ties.too_high_an_order(op)).of(y, x, mask)
    return y


class Slopes:
    """The quotients of a gradient's gaps and its values' gaps, or their limits where both vanish.

    They are the second derivative of a loss of the values, apart from the loss's own Hessian.
    """

    def __init__(self, name: str, op: ValueGradient, values: Variable, gradient: Variable) -> None:
        self._name, self._op, self._values, self._gradient = name, op, values, gradient
        self._responses: list[Variable | None] = []
        self._has_no_more: list[Variable] = []
        for serial in (0, 1):
            (response,) = grad([gradient], [values], [_constant(ties.probe, values, serial)])
            self._responses.append(_zeros_if_none(response, values))

    def between(self, sign: int) -> Variable:
        values, gradient = self._values, self._gradient
        has_diagonal = sign == 0 or (sign == 1 and is_complex(self._op.inputs[0].dtype))
        gaps = ties.Gaps(self._name, sign, self._op.precision, has_diagonal, 1)
        weights, limits, has_no_more = _constant(
            ties.slope_weights, gaps, config._is_probing, values, gradient, *self._responses
        )
        self._has_no_more.append(has_no_more)
        quotients = WeightedQuotient().of(paired(gradient, sign), paired(values, sign), weights)
        return quotients + as_variable(limits)

    def finish(self, ga: Variable) -> Variable:
        """The matrix's gradient, which has no derivative where it has a limit."""
        return _refusing(self._name, ga, self._op.get_retained_outputs()[0], self._has_no_more)
