"""An ODE's state along the way, its stiffness, and whether it has derivatives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from chainer_lite.autograd.modes import with_transforms
from chainer_lite.autograd.traced.array import traced
from chainer_lite.autograd.variable import Variable
from chainer_lite.scipy._callbacks.closures import Arguments, Closure
from chainer_lite.scipy._callbacks.jets import Jet
from chainer_lite.scipy._callbacks.solutions import no_derivative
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
    """The solution of one run, as a function of time. Its states and rates are real vectors."""

    def __init__(self, closure: Closure, field: Field, run: Run, y0: Variable) -> None:
        self.closure, self.run, self._field = closure, run, field
        self._p, self._y0 = np.array(closure.vector._array), packed_numbers(run.y0)
        self._start_varies = y0.requires_grad
        self._span, self._length = (run.start, run.end), abs(run.end - run.start)
        self._samples = np.linspace(run.start, run.end, 17)
        self._checked_order = 0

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
            jac = self._jacobian(lambda t, z: self._jet(t, z[None]))
        # A start that is smaller than `atol` would not be followed at all.
        small = stepper.rtol * np.abs(self._y0).max() or np.inf
        atol = np.clip(small, self._atol * 1e-10, self._atol / 10) + 1e-100
        return dense(self.run.start, stepper.steps(rate, self._span, self._y0, atol, jac))

    @property
    def _last_call(self) -> tuple[float, Numbers, Numbers]:
        t, y, dy = self.run.last_call
        return t, packed_numbers(y), packed_numbers(dy + np.zeros_like(self.run.y0))

    @functools.cached_property
    def _accuracy(self) -> float:
        """The absolute tolerance, as a part of the size that the state reaches."""
        peaks = np.abs(self._states(self._states.ts)).max(1)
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
