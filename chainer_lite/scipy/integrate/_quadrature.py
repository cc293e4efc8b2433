"""`quad`, whose derivative is the integral of the integrand's, with steps of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.integrate

from chainer_lite.autograd.traced.array import traced
from chainer_lite.autograd.variable import Variable
from chainer_lite.scipy._callbacks.closures import Arguments, Call, Closure, as_args, calls_back
from chainer_lite.scipy._callbacks.jets import Jet
from chainer_lite.scipy._callbacks.solutions import Solution, check_repeats, no_derivative
from chainer_lite.scipy._callbacks.vectors import Numbers, as_one_variable, packed, packed_numbers
from chainer_lite.scipy.integrate._steep import moving_jump, nudged, steep_changes
from chainer_lite.scipy.integrate._switches import check_switches


@calls_back(scipy.integrate.quad)
def quad(call: Call) -> Any:
    closure = Closure(call, "func", "args") if call.has_derivative else None
    if closure is not None and call.arguments["weight"] is not None:
        raise TypeError(f"{call.name}: the argument `weight` is not supported with traced values.")
    samples: dict[float, Any] = {}
    with call.on_plain_values() as plain:
        func = call.guarded(plain["func"])

        def noting(t: float, *args: Any) -> Any:
            samples[t] = func(t, *args)
            return samples[t]

        value, *rest = call.solver(**plain | {"func": func if closure is None else noting})
    if closure is None:
        return (value, *rest)
    x = packed(closure.vector, call.arguments["a"], call.arguments["b"])
    limits_vary = [packed(call.arguments[name]).requires_grad for name in "ab"]
    integral = _Integral(closure, x, value, plain, samples, limits_vary)
    return (call.result(integral.of(x), True), *rest)


class _Integral(Solution):
    """x holds the closure's vector, and then the two limits."""

    def __init__(
        self,
        closure: Closure,
        x: Variable,
        value: Any,
        options: Arguments,
        samples: dict[float, Any],
        limits_vary: list[bool],
    ) -> None:
        super().__init__(closure, x, value)
        self._samples, self._limits_vary = samples, limits_vary
        self._limits = self.x[-2:]
        self._rtol = float(
            np.clip(options["epsrel"] or 1e-10, max(1e-12, 10 * closure.epsilon), 1e-4)
        )
        # Where SciPy has looked closely, so that a narrow peak which it has found is not missed.
        given = () if options["points"] is None else options["points"]
        self._points = [*sorted(samples)[21::42], *given]
        self._checked_order = 0

    def _integrand(self, t: Any, arguments: Arguments) -> Any:
        y = traced(as_one_variable(arguments["func"](t, *as_args(arguments["args"]))))
        return y.reshape(()) + np.zeros_like(self.value)

    def _inside(self, t: float, z: Variable, x: Variable) -> Variable:
        return packed(self._integrand(t, self.closure.at(x[:-2])))

    def _at_limits(self, order: int, z: Variable, x: Variable) -> Variable:
        """The integrals from each limit's value to the traced limit, by Gauss's rule."""
        arguments, total = self.closure.at(x[:-2]), np.zeros_like(self.value)
        nodes, weights = np.polynomial.legendre.leggauss((order + 1) // 2)
        for at, (sign, value) in enumerate(zip((-1, 1), self._limits, strict=True)):
            if self._limits_vary[at] and np.isfinite(value):
                h = (traced(x)[at - 2] - value) / 2
                for node, weight in zip(nodes, weights, strict=True):
                    t = float(value) if order == 1 else value + h * (node + 1)
                    total = total + sign * weight * h * self._integrand(t, arguments)
        return packed(total)

    def _jet(self, f: Any, first: Any, directions: Sequence[Numbers]) -> Jet:
        blocks = np.zeros((2 ** len(directions), 0))
        return Jet(functools.partial(f, first), blocks, self.x, directions)

    def _check(self, order: int) -> None:
        if order <= self._checked_order:
            return
        name, times = self.closure.name, sorted(self._samples)
        arguments = self.closure.plain()

        @functools.cache
        def value(t: float) -> Numbers:
            y = as_one_variable(arguments["func"](t, *as_args(arguments["args"])))._array
            return packed_numbers(y + np.zeros_like(self.value))

        def nearby(t: float, sign: int) -> Numbers:
            f = functools.partial(self._inside, t)
            return np.array(Jet(f, np.zeros((1, 0)), nudged(self.x, sign)).values[0])

        then = [packed_numbers(y + np.zeros_like(self.value)) for y in self._samples.values()]
        check_repeats(self.closure, [value(t) for t in reversed(self._samples)], then[::-1])
        directions = list(np.random.default_rng(0).normal(size=(order - 1, self.x.size)))
        check_switches(
            name, order, times, lambda t, count: self._jet(self._inside, t, directions[:count])
        )
        for change in () if self._checked_order else steep_changes(times, value):
            if not change.is_jump:
                self._points += change.middles
            elif change.moves(nearby):
                raise moving_jump(name, change.end)
        self._checked_order = order

    def _derivative(
        self, order: int, directions: Sequence[Numbers], read: Callable[[Jet], Numbers]
    ) -> Numbers:
        total = read(self._jet(self._at_limits, order, directions))
        if self.x.size == 2 or self._limits[0] == self._limits[1]:
            return total
        self._check(order)
        rate = functools.cache(lambda t: read(self._jet(self._inside, t, directions)))
        # Each component is measured by its own size, as far as a coarse sum can tell that.
        times = np.array(sorted(self._samples))
        sizes = np.abs(np.diff(times)[:, None] * [rate(t) for t in times[1:]]).sum(0)
        sizes = np.maximum(sizes, 1e-6 * sizes.max()) if sizes.max() > 0 else sizes + 1
        options = {"norm": "max", "limit": len(self._points) + 200, "full_output": True}
        low, high = np.sort(self._limits)
        inside, error, _ = scipy.integrate.quad_vec(
            lambda t: rate(t) / sizes,
            *(low, high, self._rtol, self._rtol),
            points=self._points or None,
            **options,
        )
        if not error <= 100 * self._rtol * max(np.abs(inside).max(), 1):
            raise no_derivative(self.closure.name, "its integral does not converge")
        return np.array(total + np.sign(self._limits[1] - self._limits[0]) * inside * sizes)

    def push(self, directions: Sequence[Numbers]) -> Numbers:
        return self._derivative(len(directions), directions, lambda jet: jet.values[-1])

    def pull(self, weights: Numbers, directions: Sequence[Numbers]) -> Numbers:
        rows = np.zeros((2 ** len(directions), weights.size))
        rows[-1] = weights
        return self._derivative(len(directions) + 1, directions, lambda jet: jet.pulled(rows)[1])
