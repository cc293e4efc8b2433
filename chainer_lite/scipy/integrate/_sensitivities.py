"""The derivatives of an ODE's solution, each from equations of its own, with steps of its own.

The steps that suit the state need not suit its derivatives, as at an equilibrium. So a tangent
comes from the variational equations, forward in time. A gradient comes from their adjoint, backward
in time along the stored state. Both are as stable as the ODE itself.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from chainer_lite.autograd.modes import with_transforms
from chainer_lite.autograd.traced.array import traced
from chainer_lite.autograd.variable import Variable
from chainer_lite.scipy._callbacks.closures import Arguments, Closure
from chainer_lite.scipy._callbacks.jets import Jet
from chainer_lite.scipy._callbacks.solutions import Solution, no_derivative
from chainer_lite.scipy._callbacks.vectors import (
    Numbers,
    as_one_variable,
    packed,
    packed_numbers,
    unpacked,
)
from chainer_lite.scipy.integrate._stepping import Rate, Scales, Stepper, dense
from chainer_lite.scipy.integrate._switches import check_switches

# The user's right-hand side as a function of t and y, given the arguments of the call.
Field = Callable[[Arguments], Callable[[Any, Any], Any]]


class Run(NamedTuple):
    """What SciPy was asked to do, and how that went."""

    start: float
    end: float
    y0: Numbers
    rtol: Any
    atol: Any
    max_step: float
    calls: Numbers  # the times at which it has evaluated the right-hand side, and others of note
    last_call: tuple[Any, Any, Any]  # t, y and the rate there
    has_succeeded: bool


class Trajectory:
    """A solution and its derivatives by x, which is the closure's vector and then y0.

    Its own states and rates are real vectors.
    """

    def __init__(self, closure: Closure, field: Field, run: Run, y0: Variable) -> None:
        self.closure, self.run, self._field = closure, run, field
        self._p, self._y0 = np.array(closure.vector._array), packed_numbers(run.y0)
        self._start_varies = y0.requires_grad
        self._span, self._length = (run.start, run.end), abs(run.end - run.start)
        self._samples = np.linspace(run.start, run.end, 17)
        self._checked_order = 0
        self._latest: tuple[list[bytes], Any] = ([], None)

    def rate(self, t: Any, z: Variable, p: Variable) -> Variable:
        """The right-hand side, on Variables."""
        (y,) = unpacked(z, [self.run.y0])
        return self.as_rate(self._field(self.closure.at(p))(t, traced(y)))

    def as_rate(self, value: Any) -> Variable:
        """SciPy broadcasts a rate, and takes a real one for a complex state."""
        dy, y0 = as_one_variable(value), self.run.y0
        if dy.size == y0.size and dy.dtype.kind == y0.dtype.kind:
            return packed(dy)
        if dy.dtype.kind == "c" and y0.dtype.kind != "c":
            raise no_derivative(self.closure.name, "the rate is complex, but the start is real")
        return packed(traced(dy).ravel() + np.zeros_like(y0))

    def _jet(self, t: float, blocks: Numbers, directions: Sequence[Numbers] = ()) -> Jet:
        parts = [v[: self._p.size] for v in directions]
        return Jet(functools.partial(self.rate, t), blocks, self._p, parts)

    # The state, solved again with room to spare

    @functools.cached_property
    def _stepper(self) -> Stepper:
        run = self.run
        rtol = float(np.clip(np.min(run.rtol) / 10, max(1e-12, self.closure.epsilon), 1e-6))
        grid = np.unique([*np.unique(run.calls)[::8], *self._samples])
        return Stepper(self.closure.name, rtol, run.max_step or np.inf, grid)

    def _plain_rate(self) -> Rate:
        f, y0 = self._field(self.closure.plain()), self.run.y0

        def rate(t: float, z: Numbers) -> Numbers:
            y = z[: y0.size] + 1j * z[y0.size :] if y0.dtype.kind == "c" else z.copy()
            with with_transforms((), _transform_constants=None):
                dy = f(t, y)
                if type(dy) is np.ndarray and dy.shape == y.shape and dy.dtype == y.dtype:
                    return packed_numbers(dy)
                return np.array(self.as_rate(dy)._array)

        return rate

    @functools.cached_property
    def _atol(self) -> Numbers:
        atol = np.resize(np.array(self.run.atol, float), self._y0.size)
        return atol * min(self._stepper.rtol / np.min(self.run.rtol), 0.1)

    @functools.cached_property
    def _states(self) -> Any:
        stepper = self._stepper._replace(rtol=self._stepper.rtol / 10)
        rate, jac = self._plain_rate(), None
        if self._is_stiff_at(*self._last_call[:2]) or self._is_stiff_at(self.run.start, self._y0):
            jac = self._jacobian
        atol = self._atol / 10 + 1e-100
        return dense(self.run.start, stepper.steps(rate, self._span, self._y0, atol, jac))

    @property
    def _last_call(self) -> tuple[float, Numbers, Numbers]:
        t, y, dy = self.run.last_call
        return t, packed_numbers(y), packed_numbers(dy + np.zeros_like(self.run.y0))

    @functools.cached_property
    def _accuracy(self) -> float:
        """The absolute tolerance, as a part of the size that the state reaches."""
        peaks = np.abs(self._states(self._states.ts)).max(1)
        parts = self._atol[peaks > 0] / peaks[peaks > 0]
        return float(max(parts.min(initial=self._stepper.rtol), 1e-11, self.closure.epsilon / 10))

    # Stiffness, which the state need not show

    def _is_stiff_at(self, t: float, z: Numbers) -> bool:
        """Tell whether an explicit method would need far more steps than SciPy has taken."""
        jet, v = self._jet(t, z[None]), np.random.default_rng(0).normal(size=z.size)
        growths = []
        for _ in range(8):
            if not 0 < (length := np.abs(v).max()) < np.inf:
                return False
            growths.append(np.log(length))
            (v,) = jet.pulled(v[None] / length)[0]
        radius = np.exp(np.mean(growths[2:]))
        return bool(radius * self._length > max(300, 8 * len(self._stepper.grid)))

    @functools.cached_property
    def _is_stiff(self) -> bool:
        ts = self._states.ts
        times = [*ts[np.linspace(0, len(ts) - 1, 4).astype(int)], self._samples[8]]
        return any(self._is_stiff_at(t, self._states(t)) for t in times)

    def _jacobian(self, t: float, z: Numbers) -> Any:
        rows = self._jet(t, z[None]).jacobian_rows()
        parts = [scipy.sparse.csr_array(np.nan_to_num(x, posinf=0, neginf=0)) for x in rows]
        matrix = scipy.sparse.vstack(parts, "csc")
        return matrix.toarray() if z.size < 50 else matrix

    def _block_jacobian(self, count: int, is_adjoint: bool = False) -> Any:
        """The diagonal blocks, which are all that Newton's method needs of a triangular system."""
        if not self._is_stiff:
            return None
        is_dense: list[bool] = []

        def jac(t: float, z: Numbers) -> Any:
            block = scipy.sparse.csr_array(self._jacobian(t, self._states(t)))
            matrix = scipy.sparse.block_diag([-block.T if is_adjoint else block] * count, "csc")
            matrix.resize(z.size, z.size)
            is_dense.append(_is_better_dense(matrix))
            return matrix.toarray() if is_dense[0] else matrix

        return jac

    # Derivatives

    def _check(self, order: int) -> None:
        if order <= self._checked_order:
            return
        name = self.closure.name
        if not self.run.has_succeeded:
            raise no_derivative(name, "the integration has failed")
        t, z, dz = self._last_call
        if not np.allclose(self._plain_rate()(t, z), dz, 1e-9, 1e-12 * np.abs(dz).max()):
            raise no_derivative(name, "the right-hand side is random, or has changed since")
        random = np.random.default_rng(0)
        blocks = random.normal(size=(2 ** (order - 1), z.size))
        directions = random.normal(size=(order - 1, self._p.size))

        def jet_at(t: float, count: int) -> Jet:
            blocks[0] = self._states(t)
            return self._jet(t, blocks[: 2**count], list(directions[:count]))

        check_switches(name, order, self._states.ts, jet_at)
        self._checked_order = order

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

        def rate(t: float, z: Numbers) -> Numbers:
            blocks = np.concatenate([self._states(t), z]).reshape(-1, size)
            return self._jet(t, blocks, directions).values[1:].ravel()

        z, scales = first.ravel(), Scales(self._accuracy, [size] * count, [1e-3] * count)
        scales.guess(np.array([z, *[self._length * rate(t, 0 * z) for t in self._samples]]))
        while True:
            jac = self._block_jacobian(count)
            steps = self._stepper.steps(scales.watching(rate), self._span, z, scales.atol, jac)
            tangents = dense(self.run.start, _noted(steps, scales))
            if not scales.were_too_coarse():
                return tangents

    def push(self, times: Numbers, directions: Sequence[Numbers]) -> Numbers:
        """The derivative along the directions, with a row for each time."""
        if (times == self.run.start).all():
            row = directions[0][self._p.size :] * (len(directions) == 1)
            return np.tile(row, (len(times), 1))
        self._check_covers(times)
        self._check(len(directions))
        blocks = self._blocks(directions)
        return np.array([blocks(t)[-1] for t in times])

    def _check_covers(self, times: Numbers) -> None:
        slack = 1e-12 * self._length
        if times.min() < min(self._span) - slack or times.max() > max(self._span) + slack:
            self._check(1)
            raise no_derivative(self.closure.name, "a time lies outside the span that was solved")

    def pull(self, times: Numbers, weights: Numbers, directions: Sequence[Numbers]) -> Numbers:
        """The gradient of `sum(weights * push(times, directions))`."""
        is_used = weights.any(1)
        times, weights = times[is_used], weights[is_used]
        gradient = np.zeros(self._p.size + self._y0.size)
        if (times == self.run.start).all():
            gradient[self._p.size :] = weights.sum(0) * (not directions)
            return gradient
        self._check_covers(times)
        self._check(len(directions) + 1)
        count = self._p.size + self._y0.size * self._start_varies
        # The adjoint starts anew at each time, which costs an implicit method many steps.
        restarts = len(times) * (60 if self._is_stiff else 1) / len(self._states.ts)
        if count > 1 + restarts:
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

        def rate(t: float, z: Numbers) -> Numbers:
            gz, gp = jet_at(t).pulled(z[: last.stop].reshape(count, size))
            return -np.concatenate([gz.ravel(), gp])

        sizes = [size] * count + [self._p.size] * bool(self._p.size)
        scales = Scales(self._accuracy, sizes, ([1e-3] * count + [1e-8])[: len(sizes)])
        typical = np.zeros(sum(sizes))
        typical[last] = weights[np.abs(weights).max(1).argmax()]
        samples = np.array([self._length * rate(t, typical) for t in self._samples])
        samples[:, last] = typical[last]
        scales.guess(samples)
        order = np.argsort(np.abs(times - self.run.start), kind="stable")[::-1]
        stops = [*times[order], self.run.start]
        while True:
            z, step, jac = np.zeros(sum(sizes)), None, self._block_jacobian(count, True)
            for at, span in zip(order, itertools.pairwise(stops), strict=True):
                z[last] += weights[at]
                scales.note(z)
                if span[0] != span[1]:
                    steps = self._stepper.steps(
                        scales.watching(rate), span, z, scales.atol, jac, step
                    )
                    *_, solver = _noted(steps, scales)
                    z, step = solver.y.copy(), None if jac else solver.h_abs
            if not scales.were_too_coarse():
                return np.concatenate([z[last.stop :], z[:size]])


def _noted(steps: Iterator[Any], scales: Scales) -> Iterator[Any]:
    for solver in steps:
        scales.note(solver.y)
        yield solver


def _is_better_dense(matrix: Any) -> bool:
    return bool(matrix.shape[0] ** 2 < max(10 * matrix.nnz, 2500))


class States(Solution):
    """A trajectory at fixed times. `value` has a row for each."""

    def __init__(self, trajectory: Trajectory, x: Variable, times: Any, value: Any) -> None:
        super().__init__(trajectory.closure, x, value)
        self._trajectory, self._times = trajectory, np.array(times, float)
        self._parts = 2 if self.value.dtype.kind == "c" else 1

    def push(self, directions: Sequence[Numbers]) -> Numbers:
        rows = self._trajectory.push(self._times, directions)
        return rows.reshape(len(rows), self._parts, -1).transpose(1, 0, 2).ravel()

    def pull(self, weights: Numbers, directions: Sequence[Numbers]) -> Numbers:
        rows = np.hstack(list(weights.reshape(self._parts, len(self._times), -1)))
        return self._trajectory.pull(self._times, rows, directions)
