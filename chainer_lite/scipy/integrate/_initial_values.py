"""`solve_ivp` and `odeint`: SciPy's own results, with the states and the times in the graph."""

from __future__ import annotations

import array
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

from chainer_lite.autograd.constants import in_transform
from chainer_lite.autograd.ops.joining import Concat, Stack
from chainer_lite.autograd.ops.shaping import Reshape, Transpose, cast
from chainer_lite.autograd.traced.array import is_real_variable
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.scipy._callbacks.closures import Arguments, Call, Closure, calls_back
from chainer_lite.scipy._callbacks.vectors import as_one_variable, packed
from chainer_lite.scipy.integrate._sensitivities import Sensitivities, States
from chainer_lite.scipy.integrate._times import Flow, extra_arguments
from chainer_lite.scipy.integrate._trajectory import Field, Run, Sample

_ODEINT_TOLERANCE = 1.49012e-8


class _Recorder:
    """A right-hand side that notes when it is called, and what it gives at each new time."""

    def __init__(self, function: Callable[..., Any], is_t_first: bool = True) -> None:
        self._function, self._is_t_first = function, is_t_first
        self.times = array.array("d")
        self.samples: list[Sample] = []

    def __call__(self, *args: Any) -> Any:
        t, y = args[:2] if self._is_t_first else args[1::-1]
        given = np.array(y)
        dy = self._function(*args)
        self.times.append(t)
        is_new = not self.samples or t != self.samples[-1][0]
        if is_new and given.size == len(given):  # a vectorized one may get several states
            self.samples.append((t, given.ravel(), np.array(dy).ravel()))
        return dy


class _Solved:
    """Puts the states of one run into the graph."""

    def __init__(self, call: Call, closure: Closure, field: Field, run: Run, t0: Any) -> None:
        self.call, self.flow, self._p = call, Flow(closure, field), closure.vector
        y0 = cast(Reshape((1, run.y0.size)).of(as_one_variable(call.arguments["y0"])), run.y0.dtype)
        y0 = self.flow.moved(self._p, y0, packed(t0), is_start=True)
        self._trajectory, self._x = Sensitivities(closure, field, run, y0), packed(self._p, y0)

    def at(self, times: Variable, rows: Any) -> Variable:
        """The states that SciPy has found for these times, which may be traced."""
        if not times.size:
            return as_variable(rows)
        return self.moved(States(self._trajectory, self._x, times._array, rows).of(self._x), times)

    def moved(self, states: Variable, times: Variable) -> Variable:
        return self.flow.moved(self._p, states, times)

    def event_times(self, index: int, times: Any, rows: Any) -> Variable:
        states = self.at(packed(times), rows)
        moments = [
            self.flow.event_time(self._p, states[at], t, index) for at, t in enumerate(times)
        ]
        return Stack(0).apply(moments)[0]


def _start(y0: Any) -> Any:
    return np.array(y0, complex if np.iscomplexobj(y0) else float).ravel()


# solve_ivp


def _ivp_field(is_vectorized: bool, arguments: Arguments) -> Callable[[Any, Any], Any]:
    fun, args = arguments["fun"], extra_arguments(arguments)
    return lambda t, y: fun(t, y[:, None] if is_vectorized else y, *args)


@calls_back(scipy.integrate.solve_ivp)
def solve_ivp(call: Call) -> Any:
    # In a transform, `sol` may yet be given a traced time.
    may_be_traced = call.has_derivative or (call.arguments["dense_output"] and in_transform())
    closure = Closure(call, "fun", "args", "events") if may_be_traced else None
    with call.on_plain_values() as plain:
        events = plain["events"]
        callbacks = {
            "fun": call.guarded(plain["fun"]),
            "events": list(map(call.guarded, events))
            if np.iterable(events)
            else call.guarded(events),
            **({"jac": call.guarded(plain["jac"])} if "jac" in plain else {}),
        }
        if closure is not None:
            callbacks["fun"] = recorder = _Recorder(callbacks["fun"])
        result = call.solver(**plain | callbacks)
    if closure is None:
        result.t, result.y = call.result(result.t), call.result(result.y)
        return result
    start, end = map(float, plain["t_span"])
    ending = _ending_event(result, end > start)
    run = Run(
        start,
        end if ending is None else result.t_events[ending][-1],
        _start(plain["y0"]),
        np.maximum(plain.get("rtol", 1e-3), 1e-14),
        plain.get("atol", 1e-6),
        plain.get("max_step", np.inf),
        np.array(recorder.times),
        recorder.samples,
        result.success,
    )
    field = functools.partial(_ivp_field, bool(plain["vectorized"]))
    solved = _Solved(call, closure, field, run, call.arguments["t_span"][0])
    _trace(solved, result, ending)
    return result


def _ending_event(result: Any, is_forward: bool) -> int | None:
    """The index of the event that has ended the integration, which is the latest one."""
    if result.status != 1:
        return None
    sign = 1 if is_forward else -1
    return int(np.argmax([sign * t[-1] if len(t) else -np.inf for t in result.t_events]))


def _trace(solved: _Solved, result: Any, ending: int | None) -> None:
    """Replace the arrays of `solve_ivp`'s result."""
    call, (t0, t1) = solved.call, solved.call.arguments["t_span"]
    for index, times in enumerate(result.t_events or ()):
        if len(times):
            moments = solved.event_times(index, times, result.y_events[index])
            result.y_events[index] = call.result(solved.at(moments, result.y_events[index]))
            result.t_events[index] = call.result(moments)
            t1 = moments[-1] if index == ending else t1
    ends = packed(t0, t1)
    if result.sol is not None:
        result.sol = DenseSolution(result.sol, solved, ends)
    if not len(result.t):
        return
    rows, t_eval = result.y.T, call.arguments["t_eval"]
    if t_eval is not None:
        times = packed(t_eval)[: len(rows)]
        states = solved.at(times, rows)
    else:  # the solver's own steps stay where they are, between ends that may move
        ends = ends if result.success else packed(t0, result.t[-1])
        times = packed(ends[:1], result.t[1:-1], ends[1:])[: len(rows)]
        states = solved.at(packed(result.t), rows)
        if ends.requires_grad and len(rows) > 1:
            first, last = solved.moved(states[:: len(rows) - 1], ends)
            states = Concat(0).apply((first[None], states[1:-1], last[None]))[0]
    dtype = np.asarray(result.t).dtype
    result.t = call.result(cast(times, dtype) if times.requires_grad else result.t)
    result.y = call.result(Transpose((1, 0)).of(states))


class DenseSolution:
    """SciPy's `OdeSolution`, whose values have derivatives: by the time too, if that is traced."""

    def __init__(self, original: Any, solved: _Solved, ends: Variable) -> None:
        self._original, self._solved = original, solved
        self.ascending, self.n_segments = original.ascending, original.n_segments
        self.t_min, self.t_max = original.t_min, original.t_max
        self.ts = original.ts
        if ends.requires_grad:
            first, last = (solved.call.result(t, True) for t in ends)
            self.t_min, self.t_max = (first, last) if self.ascending else (last, first)
            self.ts = solved.call.result(packed(first, original.ts[1:-1], last))

    def __call__(self, t: Any) -> Any:
        call, times = self._solved.call, as_one_variable(t)
        call.check_takes([times])
        active_tracer().graph_break(f"calls `{call.name}`'s solution")
        y = self._original(times._array)
        states = self._solved.at(packed(times), y.T.reshape(times.size, len(y)))
        y = Reshape(y.shape).of(Transpose((1, 0)).of(states))
        return y if is_real_variable(t) else call.result(y)


# odeint


def _odeint_field(is_t_first: bool, arguments: Arguments) -> Callable[[Any, Any], Any]:
    func, args = arguments["func"], arguments["args"]
    return lambda t, y: func(t, y, *args) if is_t_first else func(y, t, *args)


@calls_back(scipy.integrate.odeint)
def odeint(call: Call) -> Any:
    closure = Closure(call, "func", "args") if call.has_derivative else None
    with call.on_plain_values() as plain:
        options = {name: call.guarded(plain[name]) for name in ("func", "Dfun")}
        if closure is not None:
            options["func"] = recorder = _Recorder(options["func"], plain["tfirst"])
        rows, report = call.solver(**plain | options | {"full_output": True})
    if closure is not None and len(rows):
        t, times = np.ravel(plain["t"]).astype(float), packed(call.arguments["t"])
        critical = np.ravel(() if plain["tcrit"] is None else plain["tcrit"]).repeat(8)
        run = Run(
            t[0],
            t[-1],
            _start(plain["y0"]),
            np.maximum(_or_default(plain["rtol"]), 1e-14),
            _or_default(plain["atol"]),
            plain["hmax"],
            np.concatenate([recorder.times, critical]),
            recorder.samples,
            report["message"] == "Integration successful.",
        )
        field = functools.partial(_odeint_field, bool(plain["tfirst"]))
        rows = _Solved(call, closure, field, run, times[0]).at(times, rows)
    return (call.result(rows), report) if plain["full_output"] else call.result(rows)


def _or_default(tolerance: Any) -> Any:
    return _ODEINT_TOLERANCE if tolerance is None else tolerance
