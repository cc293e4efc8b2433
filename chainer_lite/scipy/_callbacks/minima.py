"""The derivatives of a minimum in a box. Each coordinate is stationary, or stays at a bound."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.autograd.engine import pull_back
from chainer_lite.autograd.ops.arithmetic import like
from chainer_lite.autograd.running import run_traced
from chainer_lite.autograd.variable import Variable, as_variable, new_variable
from chainer_lite.functions.array.selecting import where
from chainer_lite.scipy._callbacks.closures import Closure
from chainer_lite.scipy._callbacks.jets import Jet, VectorFunction
from chainer_lite.scipy._callbacks.roots import MAX_UNKNOWNS, Root
from chainer_lite.scipy._callbacks.vectors import Numbers, packed

# The lower and the upper bounds, from the closure's vector.
Box = Callable[[Variable], tuple[Variable, Variable]]

_NOT_SMOOTH = "the function is not smooth at the result, or its Hessian there is singular"
_TIE = 1e-8  # relative to the point, a distance from a bound that counts as none


class Minimum(Root):
    """Its value is the point, then the objective there. `failure` is the solver's message."""

    def __init__(
        self,
        closure: Closure,
        value: Numbers,
        objective: VectorFunction,
        box: Box,
        tolerance: float,
        failure: str | None,
    ) -> None:
        super().__init__(closure, closure.vector, value, self._conditions, tolerance)
        self._objective, self._box, self._failure = objective, box, failure
        self._sides = np.zeros(value.size - 1)  # -1 at a lower bound, and 1 at an upper one

    def _value_and_gradient(self, z: Variable, x: Variable) -> tuple[Variable, Variable]:
        z = z * 1
        y = run_traced(self._objective, (z, x), [z._node])
        (gradient,) = pull_back([y], [as_variable(like(y, np.ones(1)))], [z._node])
        return y, z * 0 if gradient is None else gradient

    def _conditions(self, order: int, unknowns: Variable, x: Variable) -> Variable:
        z = unknowns[:-1]
        y, gradient = self._value_and_gradient(z, x)
        if self._sides.any():
            bound = where(self._sides < 0, *self._box(x))
            gradient = where(self._sides != 0, z - bound, gradient)
        return packed(gradient, unknowns[-1:] - y)

    def _gradient(self, z: Numbers) -> Jet:
        return Jet(lambda z, x: self._value_and_gradient(z, x)[1], z[None], self.x)

    def _expansion(self, z: Numbers) -> tuple[Numbers, Numbers]:
        """The gradient and the Hessian."""
        jet = self._gradient(z)
        gradient, hessian = jet.values[0], np.concatenate(list(jet.jacobian_rows()))
        if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
            raise self._refusal("the function's derivatives at the result are not finite")
        return gradient, hessian

    def _inverse(self, hessian: Numbers) -> Numbers:
        """Of the part for the free coordinates, with 0 for the others."""
        free = np.ix_(self._sides == 0, self._sides == 0)
        inverse, part = np.zeros_like(hessian), hessian[free]
        if not (np.diag(part) > 0).all():
            raise self._refusal(f"{_NOT_SMOOTH} or not positive")
        units = np.outer(*[np.sqrt(np.diag(part))] * 2)
        curvatures, axes = np.linalg.eigh(part / units)
        if not (curvatures > 1e-12).all():
            raise self._refusal(f"{_NOT_SMOOTH} or not positive")
        inverse[free] = (axes / curvatures) @ axes.T / units
        return inverse

    def _check_is_smooth(
        self, z: Numbers, gradient: Numbers, inverse: Numbers, room: Numbers
    ) -> None:
        """On both sides of the point, the gradient must change as the Hessian says."""
        direction = np.random.default_rng(0).uniform(0.5, 1, z.size) * (self._sides == 0)

        def is_linear(step: Numbers) -> bool:
            change = self._gradient(z + step).values[0] - gradient
            return bool((np.abs(inverse @ change - step) <= 0.1 * np.abs(step)).all())

        # No scale is known for a coordinate that is close to 0.
        for scale in (np.abs(z), np.abs(z).max(), 1):
            step = direction * np.minimum(self.closure.epsilon ** (1 / 3) * scale, room / 2)
            if (step[self._sides == 0] > 0).all() and is_linear(step) and is_linear(-step):
                return
        raise self._refusal(_NOT_SMOOTH)

    def _stationary_point(self) -> Numbers:
        """Newton's method from the solver's result, which also shows whether that is a minimum."""
        found = self.value[:-1]
        low, high = (bound._array for bound in self._box(new_variable(self.x, False)))
        reach = 1e-2 * np.abs(found).max() + 10 * self._tolerance + 1e-4
        gradient, hessian = self._expansion(found)
        gap = np.where(gradient > 0, found - low, high - found)
        is_held = (gap <= reach) & (np.abs(gradient) > np.diag(hessian) * np.minimum(gap, reach))
        self._sides = np.where(gradient > 0, -1, 1) * (is_held | (low == high))
        z = np.where(self._sides == 0, found, np.where(self._sides < 0, low, high))
        for _ in range(3):
            gradient, hessian = self._expansion(z)
            inverse = self._inverse(hessian)
            z = z - inverse @ gradient
            if not np.abs(z - found).max() <= reach:
                raise self._refusal(
                    "the result is no stationary point: the function is not smooth there, or the "
                    "solver needs a smaller `tol`"
                )
            room, tie = np.minimum(z - low, high - z), _TIE * np.abs(z)
            if (room <= tie)[self._sides == 0].any():
                raise self._refusal("the minimum touches a bound that does not hold it back")
        gradient, next_hessian = self._expansion(z)
        is_weak = -self._sides * gradient <= tie * np.abs(np.diag(hessian))
        if (is_weak & (self._sides != 0) & (low != high)).any():
            raise self._refusal("the minimum touches a bound that does not hold it back")
        # Newton's method is slow at a degenerate minimum, and does not settle at a kink.
        drift = np.trace(np.linalg.matrix_power(inverse @ (next_hessian - hessian), 2))
        noise = self.closure.epsilon**0.5 * max(np.abs(z).max(), 1e-4)
        if not (abs(drift) <= 1e-4 and np.abs(inverse @ gradient).max() <= noise):
            raise self._refusal(_NOT_SMOOTH)
        self._check_is_smooth(z, gradient, inverse, room)
        return np.asarray(z)

    @functools.cached_property
    def _polished(self) -> tuple[Numbers, Any]:
        if self._failure is not None:
            raise self._refusal(f"the solver has failed ({self._failure.rstrip('.')})")
        if self._sides.size > MAX_UNKNOWNS:
            raise self._refusal(f"there are more unknowns than the limit of {MAX_UNKNOWNS}")
        unknowns = np.append(self._stationary_point(), self.value[-1])
        return unknowns, self._linearized(unknowns)[1]
