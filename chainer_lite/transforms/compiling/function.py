"""The compiled function: when it traces, when it replays, and when it gives up."""

from __future__ import annotations

import collections
import functools
import itertools
import sys
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any, Literal

from chainer_lite.backends.devices import beside, current_gpu
from chainer_lite.configuration import current_settings
from chainer_lite.core.constants import in_transform
from chainer_lite.kernels.recording import is_recording, open_tapes
from chainer_lite.transforms.compiling import signature
from chainer_lite.transforms.compiling.guards import guards_for
from chainer_lite.transforms.compiling.matching import Difference, match
from chainer_lite.transforms.compiling.program import Program, ShapeChanged, Stale
from chainer_lite.transforms.compiling.surroundings import Surroundings
from chainer_lite.transforms.compiling.tracer import Trace

MAX_TRACES = 32
_ATTEMPTS = 2  # the first call may differ from the second, since it initializes links

OnFailure = Literal["warn", "raise", "ignore"]


class _Entry:
    """What is known of the calls with one key.

    They are traced until two in a row agree, and then replayed until a guard fails. After
    `_ATTEMPTS` failures with no replay between them, they run eagerly for good.
    """

    def __init__(self) -> None:
        self.is_new = True
        self.program: Program | None = None
        self.has_replayed = False
        self.trace: Trace | None = None  # of the latest call, while there is no program
        self.failures = 0
        self.problem = ""


class _Settings:
    """Numbers each combination of settings that comes up. That is quick while none changes."""

    def __init__(self) -> None:
        self._known: collections.deque[tuple[dict[str, Any], int]] = collections.deque(
            maxlen=MAX_TRACES
        )
        self._numbers = itertools.count()
        self._latest: tuple[Any, Any, int] = (None, None, -1)

    def number(self) -> int:
        settings = current_settings()
        defaults, own = vars(type(settings)), vars(settings)
        if not (_are_equal(defaults, self._latest[0]) and _are_equal(own, self._latest[1])):
            public = {
                name: x for name, x in {**defaults, **own}.items() if not name.startswith("_")
            }
            found = [number for known, number in self._known if _are_equal(known, public)]
            if not found:
                self._known.append((public, next(self._numbers)))
            self._latest = dict(defaults), dict(own), found[0] if found else self._known[-1][1]
        return self._latest[2]


def _are_equal(settings: Any, others: Any) -> bool:
    try:
        return bool(settings == others)
    except ValueError:  # a setting is another array
        return False


class CompiledFunction:
    """What `compile` returns. It keeps an entry for each kind of arguments and settings."""

    def __init__(self, function: Callable[..., Any], on_failure: OnFailure) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._on_failure = function, on_failure
        self._entries: collections.OrderedDict[Any, _Entry] = collections.OrderedDict()
        self._unused_traces = 0  # in a row, dropped from the cache before any replay
        self._settings = _Settings()
        self._has_warned = False
        self._lock = threading.Lock()  # a program has one set of buffers

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        return self if owner is None else types.MethodType(self, owner)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = getattr(self, "__qualname__", "")
        module = sys.modules.get(self.__module__)
        if getattr(module, name, None) is self:  # a decorator has taken its function's name
            return name
        return type(self), (self._function, self._on_failure)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        now = current_settings()
        is_watched = now.debug or now._function_hooks or now._link_hooks or in_transform()
        if is_watched or (open_tapes and is_recording()) or not self._lock.acquire(False):
            return self._run_eagerly(args, kwargs)
        try:
            inputs: list[Any] = []
            others: list[Any] = []
            key = signature.take_apart((args, kwargs) if kwargs else args, inputs, others)
            with beside(inputs[0] if inputs else None):
                entry = self._entry((key, not kwargs, current_gpu(), self._settings.number()))
                return self._call(entry, args, kwargs, inputs, others)
        finally:
            self._lock.release()

    def _run_eagerly(self, args: Any, kwargs: Any, arrays: Any = None) -> Any:
        if arrays is not None:
            args, kwargs = signature.with_proxies((args, kwargs), arrays)
        return self._function(*args, **kwargs)

    def _entry(self, key: Any) -> _Entry:
        if entry := self._entries.get(key):
            self._entries.move_to_end(key)
            return entry
        if len(self._entries) == MAX_TRACES:
            _, dropped = self._entries.popitem(last=False)
            self._unused_traces += dropped.program is None
        return self._entries.setdefault(key, _Entry())

    def _call(self, entry: _Entry, args: Any, kwargs: Any, inputs: Any, others: Any) -> Any:
        if entry.program is not None:
            try:
                result = entry.program.run(*inputs)
            except Stale as stale:
                entry.program, entry.failures = None, entry.failures + (not entry.has_replayed)
                entry.problem = f"depends on {stale}, which changes between calls"
            except ShapeChanged as change:
                entry.program, entry.failures, entry.problem = None, _ATTEMPTS, str(change)
            else:
                entry.has_replayed, entry.failures, self._unused_traces = True, 0, 0
                return result
        if entry.failures >= _ATTEMPTS:
            self._complain(entry.problem)
            return self._run_eagerly(args, kwargs)
        if self._unused_traces and entry.is_new:
            entry.is_new = False  # tracing is slow, so it waits until these arguments come again
            self._complain(f"has had over {MAX_TRACES} kinds of arguments, most of them only once")
            return self._run_eagerly(args, kwargs)
        return self._trace(entry, args, kwargs, inputs, others)

    def _trace(self, entry: _Entry, args: Any, kwargs: Any, inputs: Any, others: Any) -> Any:
        earlier, entry.trace, entry.is_new = entry.trace, None, False
        trace, surroundings = Trace(earlier), Surroundings(self._function, others)
        for link in surroundings.links.values():
            trace.meets(link)
        with signature.with_own_views(inputs) as views:
            arrays = signature.plain_arrays(views)
            result = trace.run(lambda: self._run_eagerly(args, kwargs, arrays), views)
        failure = trace.refusal = trace.refusal or surroundings.problem()
        entry.trace = trace
        if earlier is not None and not (failure or earlier.refusal):
            try:
                arguments, returned = match(earlier, trace)
                guards = guards_for(earlier, trace, surroundings, inputs)
                entry.program = Program(trace, arguments, returned, guards)
            except Difference as difference:
                failure = difference.args
            else:
                entry.trace, entry.has_replayed = None, False
        if failure:
            entry.failures, entry.problem = entry.failures + 1, "{} ({})".format(*failure)
            if entry.failures >= _ATTEMPTS:
                entry.trace = None
                self._complain(entry.problem)
        return result

    def _complain(self, problem: str) -> None:
        name = getattr(self._function, "__name__", type(self._function).__name__)
        if self._on_failure == "raise":
            raise RuntimeError(f"compile: {name} cannot be replayed, because it {problem}.")
        if self._on_failure == "warn" and not self._has_warned:
            self._has_warned = True
            message = f"compile: {name} runs eagerly, because it {problem}."
            warnings.warn(message, RuntimeWarning, stacklevel=_levels_to_user())


def _levels_to_user() -> int:
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and frame.f_globals is globals():
        frame, level = frame.f_back, level + 1
    return level


def compile(function: Callable[..., Any] | None = None, *, strict: bool = False) -> Any:
    """Return a function that traces its first two calls, and replays their kernels from then on.

    It may be a forward pass, or a whole step with `backward` and `optimizer.update`. Arrays among
    the arguments arrive as Variables. Other shapes, dtypes, non-array arguments or settings get
    traces of their own. Where no replay would be right, it runs eagerly and warns once, or raises a
    RuntimeError if `strict`. The function's own Python does not run in a replay.
    """
    if function is None:
        return functools.partial(compile, strict=strict)
    if not callable(function):
        raise TypeError(f"compile takes a function or a link, not a {type(function).__name__}.")
    return CompiledFunction(function, "raise" if strict else "warn")
