"""A solver's result in the graph. Two ops give all its derivatives, since theirs are the same two.

For a solution y(x), with vectors v1 to vk like x, and g like y:

    push(v1, ..., vk)    = the k-th derivative of y along v1 to vk
    pull(g, v1, ..., vk) = the gradient by x of g . push(v1, ..., vk)
"""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.batching.rules import as_a_stack, batch_size
from chainer_lite.autograd.errors import LostDerivative
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Op, Tangents, Wanted, exempt
from chainer_lite.autograd.ops.joining import Separate, Stack
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.scipy._callbacks.closures import Closure, isolated
from chainer_lite.scipy._callbacks.vectors import Numbers, packed_numbers, unpacked


class Solution(abc.ABC):
    """What a solver has found, `value`, as a function of the vector x."""

    def __init__(self, closure: Closure, x: Variable, value: Any) -> None:
        self.closure, self.x, self.value = closure, np.array(x._array), np.array(value)

    @abc.abstractmethod
    def push(self, directions: Sequence[Numbers]) -> Numbers: ...

    @abc.abstractmethod
    def pull(self, weights: Numbers, directions: Sequence[Numbers]) -> Numbers: ...

    def of(self, x: Variable) -> Variable:
        """The value, in the graph."""
        if not x.requires_grad:
            return as_variable(self.value.copy())
        return unpacked(Push(self, 0).of(x), [self.value])[0]


def no_derivative(name: str, reason: str) -> ArithmeticError:
    return ArithmeticError(f"{name}: no derivative can be given, since {reason}.")


def check_repeats(closure: Closure, now: Sequence[Numbers], then: Sequence[Numbers]) -> None:
    """Raise unless the callback gives what it gave SciPy, to within an inner solver's noise."""
    sizes = np.abs(np.nan_to_num(then, posinf=0, neginf=0)).max(0)
    slack = max(1e-7, 100 * closure.epsilon) * sizes + 1e-12 * sizes.max() + 1e-300
    if not np.allclose(now, then, 1e-9, slack, equal_nan=True):
        raise no_derivative(
            closure.name, "the function is random, remembers its calls, or has changed since"
        )


class _Derivative(Op):
    """Its inputs are x and `count` vectors, in each of which it is linear."""

    solution: Solution
    count: int

    vjp_takes_variables = True

    def __post_init__(self) -> None:
        self._retained_inputs = tuple(range(1 + self.count))

    def compute(self, x: Numbers, *vectors: Numbers) -> Numbers:
        active_tracer().graph_break(f"differentiates `{self.solution.closure.name}`")
        zeros = np.zeros_like(x if type(self) is Pull else packed_numbers(self.solution.value))
        if not vectors:
            return packed_numbers(self.solution.value)
        if not all(np.isfinite(v).all() for v in vectors):
            return zeros + np.nan
        if not all(v.any() for v in vectors):
            return zeros
        closure = self.solution.closure
        if name := closure.shared_state.changed():
            raise no_derivative(
                closure.name,
                f"the function reads `{name}` through a class or a module, and that has changed "
                "since the call. Pass it in `args`",
            )
        with isolated(True, **closure.settings):
            if type(self) is Pull:
                y = self.solution.pull(vectors[0], vectors[1:])
            else:
                y = self.solution.push(vectors)
        closure.shared_state.allow_changes_so_far()
        return y

    def jvp(self, tangents: Tangents, x: Variable, *vectors: Variable) -> RuleResult:
        terms = [
            self.fresh().of(x, *vectors[:at], t, *vectors[at + 1 :])
            for at, t in enumerate(tangents[1:])
            if t is not None
        ]
        if tangents[0] is not None:
            terms.append(self.fresh(count=self.count + 1).of(x, *vectors, tangents[0]))
        return sum(terms[1:], terms[0])

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        columns = [
            [x] * batch_size(inputs, axes) if axis is None else Separate(0).apply((x,))
            for x, axis in zip(inputs, axes, strict=True)
        ]
        return Stack(0).apply([self.fresh().of(*each) for each in zip(*columns, strict=True)])

    def _pulled(self, x: Variable, g: Variable, vectors: Sequence[Variable], skip: int) -> Variable:
        rest = [v for at, v in enumerate(vectors) if at != skip]
        return Pull(self.solution, 1 + len(rest)).of(x, g, *rest)


class Push(_Derivative):
    def vjp(self, wanted: Wanted, gy: Variable, x: Variable, *vectors: Variable) -> Gradients:
        return [
            self._pulled(x, gy, vectors, at - 1) if at in wanted else None
            for at in range(1 + self.count)
        ]


class Pull(_Derivative):
    def vjp(
        self, wanted: Wanted, gx: Variable, x: Variable, g: Variable, *vectors: Variable
    ) -> Gradients:
        gradients: list[Variable | None] = [None] * (1 + self.count)
        for at in wanted:
            if at == 1:
                gradients[at] = Push(self.solution, self.count).of(x, *vectors, gx)
            else:
                gradients[at] = self._pulled(x, g, [*vectors, gx], at - 2)
        return gradients


class _Byproduct(Op):
    """Passes its first input on, and raises if a derivative by its second has to pass."""

    message: str

    jvp = exempt("only `vjp` can tell whether the output is used")
    batch = as_a_stack
    _needs_cotangents = True

    def compute(self, value: Numbers, x: Numbers) -> Numbers:
        return value.copy()

    def vjp(self, wanted: Wanted, gy: Any) -> Gradients:
        raise LostDerivative(self.message)


def byproduct(name: str, field: str, value: Any, x: Variable) -> Variable:
    """A part of a solver's result that depends on x, and that can only be looked at."""
    message = f"{name}: `{field}` has no derivative. To use it as a constant, take its `.array`."
    return _Byproduct(message).apply((np.asarray(value), x))[0]
