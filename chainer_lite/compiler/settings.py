"""The settings: a part of a call's key, and of each instruction that runs under other ones."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from chainer_lite.backends.devices import current_gpu, get_device
from chainer_lite.compiler.capture.kinds import MISSING, is_same
from chainer_lite.configuration import all_settings, current_settings, using_config

_FOR_KERNELS = ("debug", "use_numba", "use_tf32", "warn_nondeterministic")


class SettingsKeys:
    """Numbers each combination of settings that comes up. That is quick while none changes."""

    def __init__(self, limit: int) -> None:
        self._known: collections.deque[tuple[Any, int]] = collections.deque(maxlen=limit)
        self._numbers = itertools.count()
        self._latest: tuple[Any, int, int] = (None, -1, -1)  # settings, version, number

    def number(self) -> int:
        settings, (latest, version, number) = current_settings(), self._latest
        if version == settings.__version__ and (settings is latest or _are_alike(settings, latest)):
            return number
        public = _public(vars(type(settings))), _public(vars(settings)), settings._op_patches
        found = [number for known, number in self._known if is_same(known, public)]
        if not found:
            self._known.append((public, next(self._numbers)))
        self._latest = settings, settings.__version__, found[0] if found else self._known[-1][1]
        return self._latest[2]


def _are_alike(settings: Any, others: Any) -> bool:
    """Whether two sets of overrides are the same, as they are each time that a block is entered."""
    a, b = vars(settings), vars(others)
    return a.keys() == b.keys() and all(is_same(a[x], b[x]) for x in a if not x.startswith("_"))


def _public(settings: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    return tuple([(name, settings[name]) for name in sorted(settings) if not name.startswith("_")])


def _ambient() -> dict[str, Any]:
    return {"_errors": tuple(np.geterr().items()), "_gpu": current_gpu()}


class SettingsInACall:
    """Tells which settings the running call has changed, in the form that `configured` takes."""

    def __init__(self) -> None:
        self._first = all_settings() | _ambient()
        self._overrides = current_settings()  # which an assignment replaces
        self._defaults = _public(vars(type(self._overrides)))

    def were_assigned(self) -> bool:
        """Ask this after the call."""
        is_same_default = is_same(_public(vars(type(self._overrides))), self._defaults)
        return current_settings() is not self._overrides or not is_same_default

    def _changed(self, now: dict[str, Any]) -> dict[str, Any]:
        return {x: now[x] for x in now if not is_same(self._first.get(x, MISSING), now[x])}

    def changed(self) -> dict[str, Any]:
        now = all_settings()
        names = sorted(x for x in now if not x.startswith("_") or x == "_in_backward")
        return self._changed({name: now[name] for name in names} | _ambient())

    def changed_for_kernels(self) -> dict[str, Any]:
        settings = current_settings()
        now = {name: getattr(settings, name) for name in _FOR_KERNELS} | _ambient()
        return {} if now.items() <= self._first.items() else self._changed(now)


@contextlib.contextmanager
def configured(settings: Mapping[str, Any]) -> Iterator[None]:
    """The key `_gpu` stands for the current device, and `_errors` for `np.errstate`."""
    with contextlib.ExitStack() as scope:
        for name, value in settings.items():
            if name == "_gpu":
                scope.enter_context(get_device(value).create_context())
            elif name == "_errors":
                scope.enter_context(np.errstate(**dict(value)))
            else:
                scope.enter_context(using_config(name, value))
        yield


def with_settings(settings: Mapping[str, Any], function: Any, *arguments: Any) -> Any:
    with configured(settings):
        return function(*arguments)
