"""L'Hopital's rule inside a backward pass.

At a *singular point*, such as a length of 0 or a repeated eigenvalue, an op's `vjp` is 0 / 0: its
output's gradient vanishes together with a divisor. The limit is the ratio of their rates of change.
A *probe* finds those rates. It is a tangent that starts at all such ops of a pass at once, and goes
forward through the graph, and on through the graph of the gradients. Each node is visited once for
the whole pass.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from chainer_lite.autograd.batched import underlying_array
from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.bilinear import BilinearOp
from chainer_lite.autograd.engine import BackwardPass
from chainer_lite.autograd.forward_pass import jvp_of
from chainer_lite.autograd.function_node import FunctionNode, RuleResult
from chainer_lite.autograd.graph import ancestors, outputs_of
from chainer_lite.autograd.op import Gradients, Op, Tangents, Wanted
from chainer_lite.autograd.ops.arithmetic import sum_of
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.tracers import active_tracer, is_tracing
from chainer_lite.configuration import current_settings
from chainer_lite.configuration.scopes import using_settings
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.common import singularities

Optionals = Sequence[Variable | None]
_Shared = TypeVar("_Shared")


def numbers_of(x: Operand) -> Any:
    """The NumPy array of x, with all examples under `vmap`, or None if it is on a GPU.

    Outside a trace, a look at it may show that the slow way is not needed.
    """
    array = underlying_array(x)
    return array if type(array) is np.ndarray else None


def is_known_to_vanish(x: Variable) -> bool:
    return not is_tracing() and (array := numbers_of(x)) is not None and not array.any()


class SingularAtZero(Op):
    """An op whose singular points are the zeros of one array."""

    _has_singular_points = True

    def zero_pattern(self) -> Variable:
        """A Variable in the output's shape that is 0 just at the singular points."""
        retained: Variable = (self.get_retained_outputs() or self.get_retained_inputs())[0]
        return retained

    def _may_be_singular(self) -> bool:
        numbers = numbers_of(self.zero_pattern())
        return numbers is None or not numbers.all()

    def needs_probe(self) -> bool:
        """Waiting for a GPU costs less than a probe, and so does a test in each replay."""
        array = underlying_array(self.zero_pattern())
        if not is_tracing():
            return not array.all()
        if type(array) is np.ndarray and array.all() and active_tracer().may_assume():
            return bool(singularities.positions_of_zeros(array).size)
        return True


def may_be_singular(function: FunctionNode) -> bool:
    """Tell whether a node needs a probe, in this call or in a replay of it."""
    if not function._has_singular_points:
        return False
    if isinstance(function, SingularAtZero):
        return function.needs_probe()
    return is_tracing() or function._may_be_singular()


def for_this_pass(make: Callable[[BackwardPass], _Shared]) -> _Shared | None:
    """`make(walk)` of the backward pass that is running, if one is. It is made once for each."""
    if (walk := current_settings()._backward_pass) is None:
        return None
    if make not in walk.shared:
        walk.shared[make] = make(walk)
    return walk.shared[make]  # type: ignore[no-any-return]


class Probe:
    """Tangents that are computed when they are first asked for. None stands for zero.

    Nodes below the rank `floor` have none. A subclass says in `push` where they start.
    """

    def __init__(self, floor: int, keeps_graph: bool) -> None:
        self.floor, self._keeps_graph = floor, keeps_graph
        self.known: dict[VariableNode, Variable | None] = {}

    def __contains__(self, node: object) -> bool:
        """Tell whether the search toward the inputs ends at this node."""
        return node in self.known

    def tangent(self, node: VariableNode) -> Variable | None:
        if functions := ancestors([node], self.floor, self):
            with (
                using_settings(enable_backprop=self._keeps_graph, _is_probing=True),
                np.errstate(all="ignore"),  # what is not finite may well go unused
            ):
                for function in sorted(functions, key=operator.attrgetter("rank")):
                    results = self.push(function, tuple(map(self.found, function.inputs)))
                    for y, t in zip(outputs_of(function), results, strict=True):
                        if y is not None:
                            self.known.setdefault(y, t)
        return self.found(node)

    def found(self, node: VariableNode) -> Variable | None:
        """The tangent of a node that the search has reached."""
        return self.known.get(node)

    def push(self, function: FunctionNode, tangents: Tangents) -> Optionals:
        if any(t is not None for t in tangents):
            return jvp_of(function, tangents)
        return [None] * len(function.outputs)


class AbsorbingProduct(BilinearOp):
    """`a * b` for one shape and dtype. It is 0 where either is, even if the other is not finite."""

    batch = as_a_stack

    def compute(self, a: Array, b: Array) -> Array:
        return singularities.absorbing_product(a, b)

    def vjp(self, wanted: Wanted, gy: Operand, a: Operand, b: Operand) -> Gradients:
        ga = AbsorbingProduct().of(gy, b) if 0 in wanted else None
        return ga, AbsorbingProduct().of(gy, a) if 1 in wanted else None


class RefuseDerivative(Op):
    """A copy of y, whose derivative by x raises where a mask is set. A GPU gives NaN.

    Its inputs are y, x of the same shape and dtype, and a mask with as many axes. A change of
    0 passes, unless it `is_strict`.
    """

    error: type[Exception]
    message: str
    is_strict: bool = False

    _retained_inputs = (1, 2)
    vjp_takes_variables = True
    batch = as_a_stack

    def compute(self, y: Array, x: Array, mask: Array) -> Array:
        return basic.copy(y)

    def vjp(self, wanted: Wanted, gy: Variable, x: Variable, mask: Variable) -> Gradients:
        gx = self._refused(gy, mask) if 1 in wanted else None
        return self._passed_on(gy, x, mask) if 0 in wanted else None, gx, None

    def jvp(self, tangents: Tangents, x: Variable, mask: Variable) -> RuleResult:
        ty, tx, _ = tangents
        return sum_of(
            None if ty is None else self._passed_on(ty, x, mask),
            None if tx is None else self._refused(tx, mask),
        )

    def _passed_on(self, change: Variable, x: Variable, mask: Variable) -> Variable:
        """Any other derivative of y lacks the same terms."""
        return self.fresh().of(change, x, mask) if current_settings().enable_backprop else change

    def _refused(self, change: Variable, mask: Variable) -> Variable | None:
        # A probe's tangent may go unused. The one that checks it, and keeps no graph, gets NaN.
        settings = current_settings()
        if settings._is_probing and settings.enable_backprop:
            return None
        message = None if settings._is_probing else self.message
        arguments = self.error, message, self.is_strict, mask, change
        return as_variable(
            without_gradient(singularities.refused_changes, *arguments, lift=stackwise)
        )


class RefuseSecondDerivative(Op):
    """A copy of y, a function of x, whose second derivative raises where a mask is set.

    Its inputs are those of `RefuseDerivative`.
    """

    error: type[Exception]
    message: str

    _retained_inputs = (1, 2)
    vjp_takes_variables = True
    batch = as_a_stack

    def compute(self, y: Array, x: Array, mask: Array) -> Array:
        return basic.copy(y)

    def vjp(self, wanted: Wanted, gy: Variable, x: Variable, mask: Variable) -> Gradients:
        return RefuseDerivative(self.error, self.message).of(gy, x, mask), None, None

    def jvp(self, tangents: Tangents, x: Variable, mask: Variable) -> RuleResult:
        return None if tangents[0] is None else self.vjp((0,), tangents[0], x, mask)[0]
