"""The settings: a part of a call's key, and a part of each step that runs under other ones."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from chainer_lite.backends.devices import current_gpu, get_device
from chainer_lite.configuration import all_settings, current_settings, using_config
from chainer_lite.transforms.compiling.capture.kinds import MISSING, is_same

_FOR_KERNELS = ("debug", "use_numba", "use_tf32", "warn_nondeterministic")


class SettingsKeys:
    """Numbers each combination of settings that comes up. That is quick while none changes."""

    def __init__(self, limit: int) -> None:
        self._known: collections.deque[tuple[dict[str, Any], int]] = collections.deque(maxlen=limit)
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


def _surroundings() -> dict[str, Any]:
    return {"_errors": tuple(np.geterr().items()), "_gpu": current_gpu()}


class SettingsInACall:
    """Tells which settings the running call has changed, in the form that `configured` takes."""

    def __init__(self) -> None:
        self._first = all_settings() | _surroundings()

    def _changed(self, now: dict[str, Any]) -> dict[str, Any]:
        return {x: now[x] for x in now if not is_same(self._first.get(x, MISSING), now[x])}

    def changed(self) -> dict[str, Any]:
        now = all_settings()
        names = sorted(x for x in now if not x.startswith("_") or x == "_in_backward")
        return self._changed({name: now[name] for name in names} | _surroundings())

    def changed_for_kernels(self) -> dict[str, Any]:
        settings = current_settings()
        now = {name: getattr(settings, name) for name in _FOR_KERNELS} | _surroundings()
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
