"""Saving a value and all that it holds, in order to undo changes that are made in place."""

from __future__ import annotations

import collections
import functools
import random
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, is_array, to_host
from chainer_lite.backends.devices import copyto
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter


class Snapshot:
    """The contents of the containers, arrays, Variables and plain objects within a value.

    It stops at links and parameters, which are saved where they are used, and at what holds code or
    a resource: anything callable, and other objects of the standard library.
    """

    def __init__(self, value: object) -> None:
        self._steps: list[Callable[[], object]] = []
        self._rewinds: list[Callable[[], object]] = []
        waiting, seen = [value], {}
        while waiting:
            if id(part := waiting.pop()) not in seen:
                seen[id(part)] = part  # which keeps its id from being used again
                waiting += self._save(part)

    def restore(self) -> None:
        for step in self._steps:
            step()

    def rewind_generators(self) -> None:
        for rewind in self._rewinds:
            rewind()

    def _save(self, value: Any) -> list[Any]:
        """Save the top level of a value, and return its parts."""
        if isinstance(value, Link | Parameter) or callable(value):
            return []
        if isinstance(value, tuple):
            return list(value)
        if isinstance(value, dict):
            self._steps.append(functools.partial(_refill, value, value.update, dict(value)))
            return list(value.values())
        if isinstance(value, set):
            self._steps.append(functools.partial(_reset, value, set(value)))
            return list(value)
        if isinstance(value, list | collections.deque | bytearray):
            self._steps.append(functools.partial(_refill, value, value.extend, list(value)))
            return list(value)
        if isinstance(value, Variable):
            slots = {name: getattr(value, name) for name in ("_array", "_grad")}
            self._steps += [functools.partial(setattr, value, *slot) for slot in slots.items()]
            return list(slots.values())
        if is_array(value):
            self._steps.append(functools.partial(_rewrite, value, value.copy()))
        elif rewind := _rewinder(value):
            self._rewinds.append(rewind)
        elif _is_plain_object(value):
            return [vars(value)]
        return []


def _refill(container: Any, add: Callable[[Any], None], contents: Any) -> None:
    container.clear()
    add(contents)


def _reset(members: set[Any], saved: set[Any]) -> None:
    if members != saved:  # refilling it could change its order
        _refill(members, members.update, saved)


def _rewrite(array: Array, saved: Array) -> None:
    if to_host(array).tobytes() != to_host(saved).tobytes():  # it may be read-only, or a file
        copyto(array, saved)


def _rewinder(value: object) -> Callable[[], object] | None:
    """What puts a random generator back to where it is now."""
    if isinstance(value, np.random.Generator):
        return functools.partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return functools.partial(value.set_state, value.get_state(legacy=False))
    if type(value) is random.Random:
        return functools.partial(value.setstate, value.getstate())
    return None


def _is_plain_object(value: object) -> bool:
    is_standard = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
    return isinstance(value, types.SimpleNamespace) or (
        hasattr(value, "__dict__") and not is_standard
    )
