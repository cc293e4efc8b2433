"""The derivatives of a root z(x) of F(z, x) = 0, by the implicit function theorem."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from chainer_lite.autograd.variable import Variable
from chainer_lite.scipy._callbacks.closures import Closure
from chainer_lite.scipy._callbacks.jets import Jet
from chainer_lite.scipy._callbacks.solutions import Solution, no_derivative
from chainer_lite.scipy._callbacks.vectors import Numbers, packed_numbers

# F(order, z, x), on vectors. It must be right to that order of derivative.
Residual = Callable[[int, Variable, Variable], Variable]

MAX_UNKNOWNS = 10_000  # the Jacobian is dense


class Root(Solution):
    """`tolerance` is how far from the root the solver was allowed to stop."""

    def __init__(
        self,
        closure: Closure,
        x: Variable,
        value: Any,
        residual: Residual,
        tolerance: float = 0,
        has_converged: bool = True,
    ) -> None:
        super().__init__(closure, x, value)
        self._residual, self._tolerance, self._has_converged = residual, tolerance, has_converged

    def _jet(self, order: int, blocks: Numbers, directions: Sequence[Numbers] = ()) -> Jet:
        return Jet(functools.partial(self._residual, order), blocks, self.x, directions)

    def _refusal(self, reason: str) -> ArithmeticError:
        return no_derivative(self.closure.name, reason)

    def _linearized(self, z: Numbers) -> tuple[Numbers, _Factors]:
        jet = self._jet(1, z[None])
        (values,) = jet.values
        if values.size != z.size:
            raise self._refusal(f"there are {values.size} equations for {z.size} unknowns")
        factors = _Factors(np.concatenate(list(jet.jacobian_rows())))
        if not factors.rcond > 1e-14:
            raise self._refusal("the Jacobian at the result is singular or not finite")
        return values, factors

    @functools.cached_property
    def _polished(self) -> tuple[Numbers, _Factors]:
        """One more step of Newton's method, which also shows whether this is a simple root."""
        z = packed_numbers(self.value)
        if z.size > MAX_UNKNOWNS:
            raise self._refusal(f"{z.size} unknowns are more than the limit of {MAX_UNKNOWNS}")
        values, factors = self._linearized(z)
        step = factors.solve(values)
        size, length = np.abs(z).max(), np.abs(step).max()
        slack = 1e-4 * size + 10 * self._tolerance + 1e-5 if self._has_converged else 1e-9 * size
        if not length <= slack:
            raise self._refusal(
                "the result is no root: the solver has not converged, or has stopped at a jump"
            )
        next_values, next_factors = self._linearized(z - step)
        noise = size * max(1e-15 / factors.rcond, 1e-11, 10 * self.closure.epsilon) + 1e-14
        # At a multiple root or a pole, the slope changes by half or more within one step.
        is_curved = np.abs(next_factors.solve(values) - step).max() > 0.1 * length
        if is_curved or not np.abs(next_factors.solve(next_values)).max() <= length / 4 + noise:
            raise self._refusal(
                "the result is no simple root: the Jacobian is singular, or the function jumps"
            )
        return z - step, next_factors

    def _blocks(self, order: int, directions: Sequence[Numbers]) -> Numbers:
        z, factors = self._polished
        blocks = np.zeros((2 ** len(directions), z.size))
        blocks[0] = z
        for at in range(1, len(blocks)):  # each equation is linear in its own block
            blocks[at] = -factors.solve(self._jet(order, blocks, directions).values[at])
        return blocks

    def push(self, directions: Sequence[Numbers]) -> Numbers:
        return np.array(self._blocks(len(directions), directions)[-1])

    def pull(self, weights: Numbers, directions: Sequence[Numbers]) -> Numbers:
        order = len(directions) + 1
        blocks = self._blocks(order, directions)
        jet, factors = self._jet(order, blocks, directions), self._polished[1]
        multipliers, gradients = np.zeros_like(blocks), np.zeros_like(blocks)
        gradients[-1] = weights
        for at in reversed(range(len(blocks))):
            multipliers[at] = -factors.solve(gradients[at], is_transposed=True)
            gradients, gx = jet.pulled(multipliers)
        return gx


class _Factors:
    """The LU factors of a matrix whose rows and columns are scaled, so that units do not count."""

    def __init__(self, matrix: Numbers) -> None:
        self.rcond = 0.0
        if np.isfinite(matrix).all() and matrix.any(0).all() and matrix.any(1).all():
            self._rows = np.abs(matrix).max(1)
            matrix = matrix / self._rows[:, None]
            self._columns = np.abs(matrix).max(0)
            matrix /= self._columns
            self._lu, self._pivots, info = lapack.dgetrf(matrix)
            self.rcond = 0.0 if info else lapack.dgecon(self._lu, np.abs(matrix).sum(0).max())[0]

    def solve(self, b: Numbers, is_transposed: bool = False) -> Numbers:
        first, last = (self._columns, self._rows) if is_transposed else (self._rows, self._columns)
        x: Numbers = lapack.dgetrs(self._lu, self._pivots, b / first, trans=int(is_transposed))[0]
        return np.asarray(x / last)
