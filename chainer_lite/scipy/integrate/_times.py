"""Derivatives by a time: the start's, an output's or an event's.

A state is carried from the time's value to the traced time by one Runge-Kutta step of length 0.
That changes no number, and a step of order k has the first k derivatives of the exact flow.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.traced.array import traced
from chainer_lite.autograd.variable import Variable
from chainer_lite.scipy._callbacks.closures import Arguments, Closure
from chainer_lite.scipy._callbacks.jets import Jet
from chainer_lite.scipy._callbacks.roots import Root
from chainer_lite.scipy._callbacks.solutions import Solution, no_derivative
from chainer_lite.scipy._callbacks.vectors import Numbers, as_one_variable, packed, unpacked
from chainer_lite.scipy.integrate._trajectory import Field


class Flow:
    """The ODE's flow over no time at all."""

    def __init__(self, closure: Closure, field: Field) -> None:
        self.closure, self.field = closure, field

    def step(self, order: int, arguments: Arguments, y: Any, start: Any, end: Any) -> Any:
        """To first order, the right-hand side gets a plain time, as in SciPy."""
        f, h = self.field(arguments), end - start

        def rate(t: Any, y: Any) -> Any:
            value = f(t, y.copy())
            return traced(as_one_variable(value)).ravel()

        if order == 1:
            return y + h * rate(start.item(), y)
        if order > 4:
            raise no_derivative(self.closure.name, "those by a time go only to the fourth order")
        k1 = rate(start, y)
        k2 = rate(start + h / 2, y + h / 2 * k1)
        if order == 2:
            return y + h * k2
        k3 = rate(start + h / 2, y + h / 2 * k2)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + rate(end, y + h * k3))

    def moved(
        self, p: Variable, rows: Variable, times: Variable, is_start: bool = False
    ) -> Variable:
        """The states in `rows`, at traced times. Or with `is_start`, from those to their values."""
        if not times.requires_grad or not times.size:
            return rows
        x = packed(p, rows, times)
        return _Moved(self, x, rows._array, is_start).of(x)

    def event_time(self, p: Variable, y: Variable, t: float, index: int) -> Variable:
        """The time of an event, given the state at its value t."""
        models = [p._array, y._array]

        def residual(order: int, z: Variable, x: Variable) -> Variable:
            p, y = unpacked(x, models)
            arguments, time = self.closure.at(p), traced(z)[0]
            state = self.step(order, arguments, traced(y), np.float64(t), time)
            events = arguments["events"]
            event = events if callable(events) else events[index]
            return packed(event(time, state, *extra_arguments(arguments)))

        x = packed(p, y)
        return Root(self.closure, x, t, residual).of(x)


def extra_arguments(arguments: Arguments) -> Sequence[Any]:
    return () if arguments["args"] is None else tuple(arguments["args"])


class _Moved(Solution):
    """x holds the closure's vector, the states and the times."""

    def __init__(self, flow: Flow, x: Variable, rows: Numbers, is_start: bool) -> None:
        super().__init__(flow.closure, x, rows)
        self._flow, self._is_start = flow, is_start
        self._times = self.x[-len(rows) :]

    def _evaluate(self, order: int, z: Variable, x: Variable) -> Variable:
        p, rows, times = unpacked(x, [self.closure.vector, self.value, self._times])
        arguments, results = self.closure.at(p), []
        for y, time, value in zip(traced(rows), traced(times), self._times, strict=True):
            span = (time, value) if self._is_start else (value, time)
            results.append(self._flow.step(order, arguments, y, *span))
        return packed(results)

    def _jet(self, order: int, directions: Sequence[Numbers]) -> Jet:
        blocks = np.zeros((2 ** len(directions), 0))
        return Jet(functools.partial(self._evaluate, order), blocks, self.x, directions)

    def push(self, directions: Sequence[Numbers]) -> Numbers:
        return np.array(self._jet(len(directions), directions).values[-1])

    def pull(self, weights: Numbers, directions: Sequence[Numbers]) -> Numbers:
        rows = np.zeros((2 ** len(directions), weights.size))
        rows[-1] = weights
        return self._jet(len(directions) + 1, directions).pulled(rows)[1]
