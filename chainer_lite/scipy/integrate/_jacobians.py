"""A small ODE's Jacobian along its solution, as a polynomial in time for each of its steps.

A derivative needs the Jacobian at thousands of times. Tracing the right-hand side takes about as
long for a batch of times as for one, so this is far quicker than to trace it at each.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.autograd.batching.mode import Batching
from chainer_lite.autograd.engine import pull_back
from chainer_lite.autograd.graph import ancestors
from chainer_lite.autograd.running import run_traced
from chainer_lite.autograd.traced.array import traced
from chainer_lite.autograd.variable import Variable, new_variable
from chainer_lite.configuration import no_backprop_mode
from chainer_lite.scipy._callbacks.vectors import Numbers
from chainer_lite.scipy.integrate._stepping import Rate

TracedRate = Callable[[Any, Variable, Variable], Variable]  # of t, the state and the parameters

_DEGREES = np.arange(16)
_NODES = np.cos(np.pi * _DEGREES / _DEGREES[-1])  # Chebyshev's, with both ends
_TO_COEFFICIENTS = np.linalg.inv(np.polynomial.chebyshev.chebvander(_NODES, _DEGREES[-1]))
_MAX_STATES = 32  # each takes a backward pass
_MAX_NUMBERS = 1 << 22  # in the table, and in the graph of one batch


class JacobianTable:
    """The derivatives of the rate by the state and then by the parameters, side by side."""

    def __init__(self, ts: Numbers, values: Numbers, rtol: float) -> None:
        """`values` has the matrices at the nodes of each step. The times `ts` rise."""
        self._ts, self._shape = ts.tolist(), values.shape[2:]
        values = values.reshape(*values.shape[:2], -1)
        is_finite = np.asarray(np.isfinite(values).all((1, 2)))
        self._coefficients = _TO_COEFFICIENTS @ np.where(is_finite[:, None, None], values, 0)
        sizes = np.abs(self._coefficients)
        has_converged = (sizes[:, -3:].max(1) <= rtol * sizes.max(1)).all(1)
        self._is_smooth = (is_finite & has_converged).tolist()

    def at(self, t: float) -> Numbers | None:
        """None in a step where no polynomial fits, as at a switch."""
        step = bisect.bisect(self._ts, t, 1, len(self._ts) - 1) - 1
        if not self._is_smooth[step]:
            return None
        start, end = self._ts[step : step + 2]
        angle = np.arccos(min(max(2 * (t - start) / (end - start) - 1, -1), 1))
        values: Numbers = np.cos(angle * _DEGREES) @ self._coefficients[step]
        return values.reshape(self._shape)


def tabulated(
    rate: TracedRate, plain: Rate, states: Any, p: Numbers, rtol: float
) -> JacobianTable | None:
    """The table for a dense solution. None if it is too large, or if the rate takes no batch."""
    ts = np.sort(states.ts)
    size, count = states(ts[0]).size, (len(ts) - 1) * len(_NODES)
    if size > _MAX_STATES or count * size * (size + p.size) > _MAX_NUMBERS:
        return None
    inputs = [new_variable(x, True) for x in (states(ts[0]), p)]
    y = run_traced(rate, (ts[0], *inputs), [x._node for x in inputs])
    graph_size = sum(int(np.prod(x.shape)) for f in ancestors([y._node]) for x in f.inputs)
    if (batch_size := _MAX_NUMBERS // (graph_size + 1)) < 100:
        return None
    times = (ts[:-1, None] + np.diff(ts)[:, None] * (_NODES + 1) / 2).ravel()
    batches = np.split(times, range(batch_size, count, batch_size))
    try:
        parts = [_linearized(rate, t, states(t).T, p) for t in batches]
    except Exception:  # as for `if t > 1` or `math.sin(t)`. A real fault shows again without this.
        return None
    rates, values = map(np.concatenate, zip(*parts, strict=True))
    # A function may take another way for a batch, as by catching an error.
    middles = slice(len(_NODES) // 2, None, len(_NODES))
    expected = np.array([plain(t, states(t)) for t in times[middles]])
    if not np.allclose(rates[middles], expected, rtol, rtol * np.abs(expected).max(0)):
        return None
    return JacobianTable(ts, values.reshape(-1, len(_NODES), *values.shape[1:]), rtol)


def _linearized(
    rate: TracedRate, times: Numbers, states: Numbers, p: Numbers
) -> tuple[Any, Numbers]:
    """The rate and its Jacobian at each time."""
    inputs = [new_variable(x, True) for x in (states.copy(), np.tile(p, (len(times), 1)))]
    nodes, level = [x._node for x in inputs], Batching(len(times))
    t = traced(level.batched(new_variable(times.copy(), False)), True)
    arguments = (t, *map(level.batched, inputs))
    with level.active():
        y = run_traced(rate, arguments, nodes)
    y, rows = level.stacked(y), []
    for unit in np.eye(states.shape[1]):
        with no_backprop_mode():
            gradients = pull_back([y], [new_variable(np.tile(unit, (len(times), 1)), False)], nodes)
        pairs = zip(gradients, inputs, strict=True)
        rows.append(np.hstack([np.zeros(x.shape) if g is None else g._array for g, x in pairs]))
    return y._array, np.stack(rows, 1)
