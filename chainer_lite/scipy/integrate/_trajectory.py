"""An ODE's state along the way, its stiffness, and whether it has derivatives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from chainer_lite.autograd.modes import with_transforms
from chainer_lite.autograd.traced.array import traced
from chainer_lite.autograd.traced.computing import has_variables
from chainer_lite.autograd.variable import Variable
from chainer_lite.scipy._callbacks.closures import Arguments, Closure
from chainer_lite.scipy._callbacks.jets import Jet
from chainer_lite.scipy._callbacks.solutions import check_repeats, no_derivative
from chainer_lite.scipy._callbacks.vectors import (
    Numbers,
    as_one_variable,
    packed,
    packed_numbers,
    unpacked,
)
from chainer_lite.scipy.integrate._steep import Change, moving_jump, nudged, steep_changes
from chainer_lite.scipy.integrate._stepping import Rate, Scales, Stepper, dense
from chainer_lite.scipy.integrate._switches import check_switches

# The user's right-hand side as a function of t and y, given the arguments of the call.
Field = Callable[[Arguments], Callable[[Any, Any], Any]]
Sample = tuple[float, Numbers, Numbers]  # t, y and the rate there

_WORST_ERROR = 0.05  # in SciPy's values, as a part of the size that a component reaches


class Run(NamedTuple):
    """What SciPy was asked to do, and how that went."""

    start: float
    end: float
    y0: Numbers
    rtol: Any
    atol: Any
    max_step: float
    calls: Numbers  # the times at which it has evaluated the right-hand side, and others of note
    samples: list[Sample]
    has_succeeded: bool


class Trajectory:
    """The solution of one run, as a function of time. Its states and rates are real vectors."""

    def __init__(self, closure: Closure, field: Field, run: Run, y0: Variable) -> None:
        self.closure, self.run, self._field = closure, run, field
        self._p, self._y0 = np.array(closure.vector._array), packed_numbers(run.y0)
        self._start_varies = y0.requires_grad
        self._span, self._length = (run.start, run.end), abs(run.end - run.start)
        self._samples = np.linspace(run.start, run.end, 17)
        self._checked_order = 0

    def rate(self, t: Any, z: Variable, p: Variable, is_private: bool = False) -> Variable:
        """The right-hand side, on Variables."""
        (y,) = unpacked(z, [self.run.y0])
        return self.as_rate(self._field(self.closure.at(p, is_private))(t, traced(y)))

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
                dy = dy if has_variables([dy], {}) else np.array(dy)
                if type(dy) is np.ndarray and dy.shape == y.shape and dy.dtype == y.dtype:
                    return packed_numbers(dy)
                return np.array(self.as_rate(dy)._array)

        return rate

    @functools.cached_property
    def _atol(self) -> Numbers:
        atol = np.resize(np.array(self.run.atol, float), self._y0.size)
        return atol * min(self._stepper.rtol / np.min(self.run.rtol), 0.1)

    @functools.cached_property
    def _state_rtol(self) -> float:
        return self._stepper.rtol / 10

    @property
    def _state_atol(self) -> Numbers:
        atol = self._atol * self._state_rtol / self._stepper.rtol
        # A start that is smaller than `atol` would not be followed at all.
        small = self._state_rtol * np.abs(self._y0).max() or np.inf
        return np.array(np.clip(small, atol * 1e-9, atol) + 1e-100)

    @functools.cached_property
    def _states(self) -> Any:
        stepper = self._stepper._replace(rtol=self._state_rtol)
        rate, jac = self._plain_rate(), None
        t, y, _ = self.run.samples[-1]
        if self._is_stiff_at(t, packed_numbers(y)) or self._is_stiff_at(self.run.start, self._y0):
            jac = self._jacobian(lambda t, z: self._jet(t, z[None]))
        steps = stepper.steps(rate, self._span, self._y0, self._state_atol, jac)
        return dense(self.run.start, steps)

    @functools.cached_property
    def _peaks(self) -> Numbers:
        return np.array(np.abs(self._states(self._states.ts)).max(1))

    @functools.cached_property
    def _accuracy(self) -> float:
        """The absolute tolerance, as a part of the size that the state reaches."""
        peaks = self._peaks
        return float(np.min(self._atol[peaks > 0] / peaks[peaks > 0], initial=self._stepper.rtol))

    def _scales(self, sizes: list[int], shares: list[float]) -> Scales:
        return Scales(self._accuracy, max(1e-11, self.closure.epsilon / 10), sizes, shares)

    # Stiffness, which the state need not show

    def _radius(self, t: float, z: Numbers) -> float:
        """About the largest modulus of the Jacobian's eigenvalues, by power iteration."""
        jet, v = self._jet(t, z[None]), np.random.default_rng(0).normal(size=z.size)
        growths = []
        for _ in range(8):
            if not 0 < (length := np.abs(v).max()) < np.inf:
                return 0
            growths.append(np.log(length))
            (v,) = jet.pulled(v[None] / length)[0]
        return float(np.exp(np.mean(growths[2:])))

    def _is_stiff_at(self, t: float, z: Numbers) -> bool:
        """Tell whether an explicit method would need far more steps than SciPy has taken."""
        return self._radius(t, z) * self._length > max(300, 8 * len(self._stepper.grid))

    @functools.cached_property
    def _is_stiff(self) -> bool:
        ts = self._states.ts
        times = [*ts[np.linspace(0, len(ts) - 1, 4).astype(int)], self._samples[8]]
        return any(self._is_stiff_at(t, self._states(t)) for t in times)

    def _jacobian(
        self, jet_at: Callable[[float, Numbers], Jet], skip: int = 0, is_adjoint: bool = False
    ) -> Any:
        """`jac` for the equations of a jet's rows from `skip` on, or for their adjoint."""
        is_dense: list[bool] = []

        def jac(t: float, z: Numbers) -> Any:
            rows = jet_at(t, z).jacobian_rows(by_x=is_adjoint)
            parts = [scipy.sparse.csr_array(np.nan_to_num(x, posinf=0, neginf=0)) for x in rows]
            matrix = scipy.sparse.vstack(parts, "csr")[skip:, skip:]
            matrix = (-matrix.T if is_adjoint else matrix).tocsc()
            matrix.resize(z.size, z.size)
            if not is_dense:  # the solver keeps the form that it has first seen
                is_dense.append(z.size**2 < max(10 * matrix.nnz, 2500))
            return matrix.toarray() if is_dense[0] else matrix

        return jac

    # Whether it has derivatives

    def check(self, order: int, times: Numbers, rows: Numbers) -> None:
        """Raise unless the states that SciPy has found for these times have such derivatives."""
        if (times == self.run.start).all():
            return
        name, slack = self.closure.name, 1e-12 * self._length
        self._check_rate(order)
        if times.min() < min(self._span) - slack or times.max() > max(self._span) + slack:
            raise no_derivative(name, "a time lies outside the span that was solved")
        # A loss is computed from SciPy's values, so its gradient is no better than those.
        atol = np.resize(np.array(self.run.atol, float), self._y0.size)
        share = max(_WORST_ERROR, 10 * float(np.max(self.run.rtol)))
        allowed = share * self._peaks + 100 * atol + 1e-9 * self._peaks.max()
        errors = np.abs(rows - self._states(times).T)
        if (is_off := errors > allowed).any():
            row, at = np.argwhere(is_off)[0]
            raise no_derivative(
                name,
                f"SciPy's solution is too far from the true one: at t = {times[row]:.6g}, it is "
                f"off by {errors[row, at]:.2g} in a component that reaches {self._peaks[at]:.2g}. "
                "Lower `rtol` and `atol`",
            )

    def _check_rate(self, order: int) -> None:
        if order <= self._checked_order:
            return
        name = self.closure.name
        if not self.run.has_succeeded:
            raise no_derivative(name, "the integration has failed")
        if not self._checked_order:
            self._check_repeats()
        random = np.random.default_rng(0)
        blocks = random.normal(size=(2 ** (order - 1), self._y0.size))
        directions = random.normal(size=(order - 1, self._p.size))

        def jet_at(t: float, count: int) -> Jet:
            blocks[0] = self._states(t)
            return self._jet(t, blocks[: 2**count], list(directions[:count]))

        check_switches(name, order, self._states.ts, jet_at)
        if not self._checked_order:
            self._resolve_steep_places()
        self._checked_order = order

    def _check_repeats(self) -> None:
        """Backward in time, so that a function which remembers its calls gives other rates."""
        rate, samples = self._plain_rate(), self.run.samples[::-1]
        now = [rate(t, packed_numbers(y)) for t, y, _ in samples]
        then = [packed_numbers(dy + np.zeros_like(self.run.y0)) for *_, dy in samples]
        check_repeats(self.closure, now, then)

    def _resolve_steep_places(self) -> None:
        """The derivative of a steep switch is right only where the state is known far better."""
        finest = max(1e-13, self.closure.epsilon / 10)
        if (change := self._moving_change()) and self._state_rtol > finest:
            self._state_rtol = finest
            del self._states
            change = self._moving_change()
        if change:
            raise moving_jump(self.closure.name, change.end, "jumps, or all but jumps,")
        self._stepper = self._stepper._replace(grid=np.union1d(self._stepper.grid, self._states.ts))

    def _moving_change(self) -> Change | None:
        rate, states = self._plain_rate(), self._states

        def nearby(t: float, sign: int) -> Numbers:
            x = nudged(np.concatenate([self._p, states(t)]), sign)
            p, z = np.split(x, [self._p.size])
            return np.array(Jet(functools.partial(self.rate, t), z[None], p).values[0])

        errors = self._state_rtol * self._peaks + self._state_atol
        changes = steep_changes(states.ts, lambda t: rate(t, states(t)), errors)
        return next((change for change in changes if change.moves(nearby)), None)
