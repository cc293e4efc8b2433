"""The derivatives of an ODE's solution, each from equations of its own, with steps of its own.

The steps that suit the state need not suit its derivatives, as at an equilibrium. So a tangent
comes from the variational equations, forward in time. A gradient comes from their adjoint, backward
in time along the stored state. Both are as stable as the ODE itself.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import Variable
from chainer_lite.scipy._callbacks.jets import Jet
from chainer_lite.scipy._callbacks.solutions import Solution
from chainer_lite.scipy._callbacks.vectors import Numbers, packed_numbers
from chainer_lite.scipy.integrate._jacobians import JacobianTable, tabulated
from chainer_lite.scipy.integrate._stepping import Scales, dense
from chainer_lite.scipy.integrate._trajectory import Trajectory


class Sensitivities(Trajectory):
    """A trajectory with its derivatives by x, which is the closure's vector and then y0."""

    _latest: tuple[Sequence[bytes], Any] = ((), None)  # some directions, and their tangents

    @functools.cached_property
    def _table(self) -> JacobianTable | None:
        if self._is_stiff:  # its large terms must cancel to the last digit
            return None
        rate = functools.partial(self.rate, is_private=True)
        return tabulated(rate, self._plain_rate(), self._states, self._p, self._stepper.rtol / 10)

    def _blocks(self, directions: Sequence[Numbers]) -> Callable[[float], Numbers]:
        """The state and its mixed derivatives along the directions, as a function of time."""
        if not directions:
            return lambda t: self._states(t)[None]
        if (key := [v.tobytes() for v in directions]) != self._latest[0]:
            self._latest = key, self._tangents(directions)
        tangents, size = self._latest[1], self._y0.size
        return lambda t: np.concatenate([self._states(t), tangents(t)]).reshape(-1, size)

    def _tangents(self, directions: Sequence[Numbers]) -> Any:
        size, count = self._y0.size, 2 ** len(directions) - 1
        first = np.zeros((count, size))
        for at, v in enumerate(directions):
            first[2**at - 1] = v[self._p.size :]

        def jet_at(t: float, z: Numbers) -> Jet:
            return self._jet(t, np.concatenate([self._states(t), z]).reshape(-1, size), directions)

        table = self._table if len(directions) == 1 else None

        def rate(t: float, z: Numbers) -> Numbers:
            if table and (matrix := table.at(t)) is not None:
                return np.asarray(matrix @ np.concatenate([z, directions[0][: self._p.size]]))
            return jet_at(t, z).values[1:].ravel()

        z, scales = first.ravel(), self._scales([size] * count, [1e-3] * count)
        scales.guess(np.array([z, *[self._length * rate(t, 0 * z) for t in self._samples]]))
        while True:
            scales.note(self.run.start, z)
            jac = self._jacobian(jet_at, skip=size) if self._is_stiff else None
            steps = self._stepper.steps(scales.watching(rate), self._span, z, scales.atol, jac)
            tangents = dense(self.run.start, _noted(steps, scales))
            if not scales.were_too_coarse():
                return tangents

    def push(self, times: Numbers, directions: Sequence[Numbers]) -> Numbers:
        """The derivative along the directions, with a row for each time."""
        if (times == self.run.start).all():
            row = directions[0][self._p.size :] * (len(directions) == 1)
            return np.tile(row, (len(times), 1))
        blocks = self._blocks(directions)
        return np.array([blocks(t)[-1] for t in times])

    def pull(self, times: Numbers, weights: Numbers, directions: Sequence[Numbers]) -> Numbers:
        """The gradient of `sum(weights * push(times, directions))`."""
        gradient = np.zeros(self._p.size + self._y0.size)
        if (times == self.run.start).all():
            gradient[self._p.size :] = weights.sum(0) * (not directions)
            return gradient
        count = self._p.size + self._y0.size * self._start_varies
        # The adjoint starts anew at each time, which costs an implicit method many steps.
        restarts = len(times) * (60 if self._is_stiff else 1) / len(self._states.ts)
        # Past this stiffness, the gradient is a difference of multipliers that rounding drowns.
        is_extreme = self._radius(times[-1], self._states(times[-1])) * self._length > 1e11
        if count > 1 + restarts and not is_extreme:
            return self._adjoint(times, weights, directions)
        for at in range(count):
            unit = np.eye(1, gradient.size, at)[0]
            gradient[at] = np.sum(weights * self.push(times, [*directions, unit]))
        return gradient

    def _adjoint(self, times: Numbers, weights: Numbers, directions: Sequence[Numbers]) -> Numbers:
        """The unknowns are a multiplier for each block, and then the gradient by p so far."""
        size, count = self._y0.size, 2 ** len(directions)
        blocks, last = self._blocks(directions), slice((count - 1) * size, count * size)
        jet_at = functools.lru_cache(1)(lambda t: self._jet(t, blocks(t), directions))
        table = None if directions else self._table

        def rate(t: float, z: Numbers) -> Numbers:
            if table and (matrix := table.at(t)) is not None:
                return -z[:size] @ matrix
            gz, gp = jet_at(t).pulled(z[: last.stop].reshape(count, size))
            return -np.concatenate([gz.ravel(), gp])

        sizes = [size] * count + [self._p.size] * bool(self._p.size)
        scales = self._scales(sizes, ([1e-3] * count + [1e-8])[: len(sizes)])
        typical = np.zeros(sum(sizes))
        typical[last] = weights[np.abs(weights).max(1).argmax()]
        samples = np.array([self._length * rate(t, typical) for t in self._samples[::-1]])
        samples[:, last] = typical[last]
        scales.guess(samples)
        order = np.argsort(np.abs(times - self.run.start), kind="stable")[::-1]
        stops = [*times[order], self.run.start]
        jac = self._jacobian(lambda t, z: jet_at(t), is_adjoint=True) if self._is_stiff else None
        while True:
            z, step = np.zeros(sum(sizes)), None
            for at, span in zip(order, itertools.pairwise(stops), strict=True):
                z[last] += weights[at]
                for origin, *piece in self._pieces(*span):
                    scales.note(piece[0], z)
                    watched = scales.watching(_from_origin(rate, origin))
                    steps = self._stepper.from_origin(origin).steps(
                        watched,
                        (piece[0], piece[1]),
                        z,
                        scales.atol,
                        _from_origin(jac, origin),
                        step,
                    )
                    *_, solver = _noted(steps, scales)
                    z, step = solver.y.copy(), None if jac else solver.h_abs
            if not scales.were_too_coarse():
                return np.concatenate([z[last.stop :], z[:size]])

    def _pieces(self, start: float, end: float) -> list[tuple[float, float, float]]:
        """Origins, with spans from there. A stiff transient may be too short to resolve from 0."""
        if start == end:
            return []
        if not self._is_stiff or self._radius(start, self._states(start)) * abs(start) < 1e6:
            return [(0, start, end)]
        if abs(end - start) < abs(start) / 2:
            return [(start, 0, end - start)]
        middle = (start + end) / 2
        return [(start, 0, middle - start), (0, middle, end)]


def _from_origin(function: Any, origin: float) -> Any:
    return function and (lambda t, z: function(origin + t, z))


def _noted(steps: Iterator[Any], scales: Scales) -> Iterator[Any]:
    for solver in steps:
        scales.note(solver.t, solver.y)
        yield solver


class States(Solution):
    """A trajectory at fixed times. `value` has a row for each."""

    def __init__(self, trajectory: Sensitivities, x: Variable, times: Any, value: Any) -> None:
        super().__init__(trajectory.closure, x, value)
        self._trajectory, self._times = trajectory, np.array(times, float)
        self._parts = 2 if self.value.dtype.kind == "c" else 1
        self._rows = self._as_rows(packed_numbers(self.value))

    def _as_rows(self, vector: Numbers) -> Numbers:
        return np.hstack(list(vector.reshape(self._parts, len(self._times), -1)))

    def push(self, directions: Sequence[Numbers]) -> Numbers:
        self._trajectory.check(len(directions), self._times, self._rows)
        rows = self._trajectory.push(self._times, directions)
        return rows.reshape(len(rows), self._parts, -1).transpose(1, 0, 2).ravel()

    def pull(self, weights: Numbers, directions: Sequence[Numbers]) -> Numbers:
        rows, trajectory = self._as_rows(weights), self._trajectory
        is_used = rows.any(1)
        trajectory.check(len(directions) + 1, self._times[is_used], self._rows[is_used])
        return trajectory.pull(self._times[is_used], rows[is_used], directions)
