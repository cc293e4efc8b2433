"""The compiled function: when it traces, when it replays, and when it gives up."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import gc
import itertools
import sys
import threading
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.devices import current_gpu, device_guard
from chainer_lite.backends.tracers import active_tracers, is_tracing
from chainer_lite.compiler import explaining, printing
from chainer_lite.compiler.arguments import as_variables
from chainer_lite.compiler.capture.kinds import is_ndarray
from chainer_lite.compiler.capture.reads import Memory
from chainer_lite.compiler.codegen.program import CompiledProgram, Derailed, Stale, guard_check
from chainer_lite.compiler.codegen.schedule import Arena
from chainer_lite.compiler.guards import DO_IT_OUTSIDE, GraphBreak, Guard, Retrace
from chainer_lite.compiler.matching import match
from chainer_lite.compiler.recognizing import Recognizer, recognizer
from chainer_lite.compiler.settings import SettingsKeys
from chainer_lite.compiler.signature import Signature
from chainer_lite.compiler.tracer import TracedCall, Tracer
from chainer_lite.configuration import current_settings
from chainer_lite.tracing import lines

MAX_KINDS = 32  # of arguments and settings
MAX_PROGRAMS = 8  # for one kind, each for another state
MAX_UNMATCHED = 6  # traces in a row, each of a state that no other had
REPLAYS_PER_PROGRAM = 64  # so many earn back the time that making one took
_ATTEMPTS = 2  # the first call may break where no other does, since it initializes links
_MISSES_PER_REPLAY = 4  # with more, looking for a program takes longer than the replays save
_TRACED_AT_ONCE = 4  # further kinds wait for their second call, which may never come

_PASSIVE_MODES = frozenset({"ignore", "warn"})  # of `np.errstate`
_NO_VARIABLES = (
    "A compiled function gets arrays as they are given. Write `as_array(x)` for `x.array`, or "
    "`x = as_variable(x)` first."
)

OnFailure = Literal["warn", "raise", "ignore"]


class _Debt:
    """Counts what was made and has not paid off in replays yet."""

    def __init__(self) -> None:
        self.replays, self._amount = 0, 0.0

    def add(self, count: int) -> float:
        """Return the new amount."""
        self._amount = max(self._amount - self.replays / REPLAYS_PER_PROGRAM, 0) + count
        self.replays = 0
        return self._amount


class Entry:
    """What is known of the calls with one key.

    A call is traced unless the guards of a program hold. Two traces of one state make a program.
    """

    def __init__(self, description: str) -> None:
        self.description = description
        self.programs: list[CompiledProgram] = []  # the latest to replay is first
        self.traces: list[tuple[TracedCall, Callable[..., None]]] = []  # with a check of the guards
        self.problem: GraphBreak | None = None  # why it is traced no more
        self.breaks = self.unmatched = self.errors = 0  # since the latest program was made
        self.debt = _Debt()
        self.used_at = 0
        self.recognize: Recognizer | None = None  # made with the first replay
        self.may_assume, self.has_assumed = True, False  # see `TraceHooks.may_assume`

    def stop_assuming(self) -> bool:
        """Start again without assumptions, if there were any: they may be what has gone wrong."""
        if not (self.may_assume and self.has_assumed):
            return False
        self.may_assume, self.programs, self.traces = False, [], []
        return True


class _Shortcut(NamedTuple):
    """How to tell that a call has this entry, without making its key."""

    recognize: Recognizer
    settings: tuple[int, int]  # the current GPU, and the number of the settings
    entry: Entry


class CompiledFunction:
    """What `compile` returns. Call it like the function, and ask it to `explain` itself."""

    def __init__(self, function: Callable[..., Any], on_failure: OnFailure) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._on_failure = function, on_failure
        self._name = getattr(function, "__name__", type(function).__name__)
        self._entries: dict[Any, Entry] = {}
        self._latest: _Shortcut | None = None
        self._clock = itertools.count()
        self._problem: GraphBreak | None = None  # why no call is traced any more
        self._is_eager = False  # and none replays either
        self._debt, self._memory, self._settings = _Debt(), Memory(), SettingsKeys(MAX_KINDS)
        self._logs: dict[int, Any] = {}  # lists among the arguments of which it reads little
        self._history = explaining.History()
        self._needs_variables = self._has_warned = False
        self._arena, self._lock = Arena(), threading.Lock()  # one call at a time may use the arena

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        return self if owner is None else types.MethodType(self, owner)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = getattr(self, "__qualname__", "")
        module = sys.modules.get(self.__module__)
        if getattr(module, name, None) is self:  # a decorator has taken its function's name
            return name
        return type(self), (self._function, self._on_failure)

    def explain(self) -> str:
        """Say whether it replays, on which guards, and what made it trace again or give up."""
        return explaining.explain(self._name, self._history, self._problem, self._entries.values())

    def ir(self, *, optimized: bool = True) -> str:
        """Return the instructions that it replays, as text: after the passes, or as traced."""
        return self._listing(
            lambda x: printing.block_text(x.optimized if optimized else x.traced, self._name)
        )

    def source(self) -> str:
        """Return the Python that was generated for its replays."""
        return self._listing(lambda program: program.source.rstrip())

    def _listing(self, text_of: Callable[[CompiledProgram], str]) -> str:
        texts = [
            f"# With the arguments {printing.on_one_line(entry.description)}\n{text_of(program)}"
            for entry in self._entries.values()
            for program in entry.programs
        ]
        if not texts:
            raise RuntimeError(f"compile: there is no program to show.\n{self.explain()}")
        return "\n\n".join(texts)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        now = current_settings()
        has_modes = now._has_modes and (now.debug or now._function_hooks or now._transforms)
        is_observed = has_modes or now._link_hooks or _traps_float_errors()
        is_nested = now._transform_constants is not None or (active_tracers and is_tracing())
        if self._is_eager or is_observed or is_nested or not self._lock.acquire(False):
            return self._run_eagerly(args, kwargs)
        try:
            if self._latest is not None:
                recognize, settings, entry = self._latest
                inputs = recognize(args, kwargs)
                if inputs is not None and settings == (current_gpu(), self._settings.number()):
                    return self._replay_or_trace(entry, inputs, args, kwargs)
            signature = Signature(args, kwargs, self._logs)
            if signature.problem is not None:
                self._complain(signature.problem.found_at(lines.current_line(sys._getframe())))
                return self._run_eagerly(args, kwargs)
            if signature.gpu_array is None:
                return self._call(signature, args, kwargs)
            with device_guard(signature.gpu_array):
                return self._call(signature, args, kwargs)
        finally:
            self._lock.release()

    def _run_eagerly(self, args: Any, kwargs: Any) -> Any:
        self._history.eager += 1
        try:
            if not self._needs_variables:
                return self._function(*args, **kwargs)
            with as_variables(args, kwargs, Signature(args, kwargs, self._logs)) as (args, kwargs):
                return self._function(*args, **kwargs)
        except AttributeError as error:
            self._explain_missing(error)
            raise

    def _explain_missing(self, error: AttributeError) -> None:
        if is_ndarray(error.obj) and hasattr(Variable, error.name or ""):
            error.add_note(_NO_VARIABLES)

    def _call(self, signature: Signature, args: Any, kwargs: Any) -> Any:
        settings, self._latest = (current_gpu(), self._settings.number()), None
        if (entry := self._entries.get(key := (signature.key, settings))) is None:
            return self._call_of_new_kind(key, signature, args, kwargs)
        if entry.programs:
            entry.recognize = entry.recognize or recognizer(args, kwargs, signature)
            self._latest = _Shortcut(entry.recognize, settings, entry)
        return self._replay_or_trace(entry, signature.inputs, args, kwargs)

    def _replay_or_trace(self, entry: Entry, inputs: Sequence[Any], args: Any, kwargs: Any) -> Any:
        entry.used_at, failed = next(self._clock), None
        for program in entry.programs:
            try:
                result = program.run(*inputs)
            except Stale as stale:
                failed = failed or stale.args[0]
                continue
            except Derailed as error:
                derailed = error  # the eager call must not raise while this is being handled
            else:
                if failed:
                    entry.programs.sort(key=lambda other: other is not program)
                self._history.replays += 1
                self._debt.replays += 1
                entry.debt.replays += 1
                return result
            return self._recover(entry, derailed, args, kwargs)
        if problem := entry.problem or self._problem:
            self._complain(problem)
            return self._run_eagerly(args, kwargs)
        return self._trace(entry, failed, Signature(args, kwargs, self._logs), args, kwargs)

    def _new_entry(self, key: Any, description: str) -> Entry:
        if len(self._entries) == MAX_KINDS:
            del self._entries[min(self._entries, key=lambda key: self._entries[key].used_at)]
        entry = self._entries[key] = Entry(description)
        entry.used_at = next(self._clock)
        return entry

    def _new_tracer(self, trace: TracedCall) -> Tracer:
        return Tracer(trace, self._memory)

    def _call_of_new_kind(self, key: Any, signature: Signature, args: Any, kwargs: Any) -> Any:
        if self._problem is None and (debt := self._debt.add(1)) <= MAX_KINDS:
            entry = self._new_entry(key, explaining.describe_arguments(args, kwargs))
            if debt > _TRACED_AT_ONCE:
                return self._run_eagerly(args, kwargs)
            return self._trace(entry, None, signature, args, kwargs)
        if self._problem is None:
            self._problem = GraphBreak(
                f"has had over {MAX_KINDS} kinds of arguments, with too few calls of each",
                "Pad arrays to a few shapes, and pass a number that changes as an array",
                lines.current_line(sys._getframe()),
            )
            self._history.note(f"stopped tracing, because {self._problem}")
            self._entries = {key: entry for key, entry in self._entries.items() if entry.programs}
        self._complain(self._problem)
        history = self._history
        if not self._entries or history.eager > _MISSES_PER_REPLAY * (history.replays + MAX_KINDS):
            self._is_eager = True
            self._entries.clear()
        return self._run_eagerly(args, kwargs)

    def _recover(self, entry: Entry, derailed: Derailed, args: Any, kwargs: Any) -> Any:
        if derailed.problem is None:
            assert derailed.rerun is not None
            return derailed.rerun(lambda: self._run_eagerly(args, kwargs))
        if derailed.rerun is not None and entry.stop_assuming():
            return derailed.rerun(lambda: self._run_eagerly(args, kwargs))
        entry.programs.clear()
        self._give_up(entry, derailed.problem)
        if derailed.rerun is None:
            raise RuntimeError(
                f"compile: {self._name} has stopped halfway, because {derailed.problem} A part of "
                "this replay has taken effect, so it cannot start again eagerly. Later calls will "
                "run eagerly."
            ) from None
        self._complain(derailed.problem)
        return derailed.rerun(lambda: self._run_eagerly(args, kwargs))

    def _trace(
        self, entry: Entry, failed: Guard | None, signature: Signature, args: Any, kwargs: Any
    ) -> Any:
        earlier = None
        for position, (_, check) in reversed(list(enumerate(entry.traces))):
            try:
                check(*signature.inputs)
            except Stale as stale:
                failed = failed or stale.args[0]
            else:
                earlier = entry.traces.pop(position)[0]
                break
        self._history.note_trace(entry.description, None if earlier else failed)
        trace = TracedCall(may_assume=entry.may_assume)
        try:
            result = self._new_tracer(trace).run(self._function, args, kwargs, signature)
        except Exception as error:
            self._note_error(entry, error)
            if isinstance(error, AttributeError):
                self._explain_missing(error)
            raise
        finally:
            self._needs_variables |= trace.needs_variables
        if len(self._logs) < MAX_KINDS:
            self._logs |= {id(log): log for log in trace.logs}
        if problem := self._learn(entry, earlier, trace, failed):
            self._give_up(entry, problem)
            self._complain(problem)
        return result

    def _note_error(self, entry: Entry, error: Exception) -> None:
        """Tracing is slow, so it stops for calls that keep raising."""
        entry.errors += 1
        if entry.errors == MAX_UNMATCHED:
            line = lines.current_line(sys._getframe())
            self._give_up(entry, GraphBreak(f"keeps raising {error!r}", DO_IT_OUTSIDE, line))

    def _learn(
        self, entry: Entry, earlier: TracedCall | None, trace: TracedCall, failed: Guard | None
    ) -> GraphBreak | None:
        """Keep the trace or make a program of it. Return a reason to trace no more."""
        problem = trace.problem
        entry.has_assumed |= trace.has_assumed
        if earlier is not None and problem is None:
            try:
                with _without_collector():
                    program = CompiledProgram(match(earlier, trace), self._arena)
            except GraphBreak as difference:
                if entry.stop_assuming():
                    return None
                problem = difference.found_at("")
            else:
                entry.programs = [program, *entry.programs[: MAX_PROGRAMS - 1]]
                entry.breaks = entry.unmatched = entry.errors = 0
                entry.debt.add(1)
                return None
        if problem is not None:
            self._history.note(f"found that {problem}")
            entry.breaks += type(problem) is not Retrace
        if trace.problem is None:
            entry.traces.append((trace, guard_check(trace.block)))
        entry.unmatched += 1
        if problem is not None:
            return (
                problem if entry.breaks >= _ATTEMPTS or entry.unmatched >= MAX_UNMATCHED else None
            )
        is_futile = entry.unmatched >= MAX_UNMATCHED or entry.debt.add(0) > MAX_PROGRAMS - 1
        return failed.as_break() if is_futile and failed is not None else None

    def _give_up(self, entry: Entry, problem: GraphBreak) -> None:
        entry.problem, entry.traces = problem, []
        self._history.note(f"stopped tracing {entry.description}, because {problem}")

    def _complain(self, problem: GraphBreak) -> None:
        if self._on_failure == "raise":
            raise RuntimeError(f"compile: {self._name} cannot be replayed, because {problem}")
        if self._on_failure == "warn" and not self._has_warned:
            self._has_warned = True
            message = f"compile: {self._name} runs eagerly, because {problem}"
            warnings.warn(message, RuntimeWarning, stacklevel=_levels_to_user())


@contextlib.contextmanager
def _without_collector() -> Iterator[None]:
    """Compiling makes many objects and no garbage, so the cycle collector would only search."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()


def _error_state() -> contextvars.ContextVar[Any] | None:
    """Where NumPy keeps what `np.errstate` sets. Asking that is quicker than `np.geterr`."""
    context = contextvars.Context()
    context.run(np.seterr, all="ignore")
    return next(iter(context)) if len(context) == 1 else None


_ERROR_STATE = _error_state()


def _traps_float_errors() -> bool:
    """Fused kernels do not report these to NumPy."""
    is_default = _ERROR_STATE is not None and _ERROR_STATE.get(None) is None
    return not (is_default or _PASSIVE_MODES.issuperset(np.geterr().values()))


def _levels_to_user() -> int:
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and frame.f_globals is globals():
        frame, level = frame.f_back, level + 1
    return level
