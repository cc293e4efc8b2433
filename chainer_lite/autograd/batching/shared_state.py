"""Noticing that the examples of a `vmap` overwrite what a user's `backward` will read."""

from __future__ import annotations

import collections
import dis
import functools
import gc
import sys
import types
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from chainer_lite.autograd.function_node import GRAPH_ATTRIBUTES
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import is_array, to_host
from chainer_lite.support.declarations import is_ours

CONTAINERS = (dict, list, set, tuple, collections.deque, types.SimpleNamespace, types.MethodType)
_BACKWARD = ("backward", "backward_accumulate", "backward_cpu", "backward_gpu", "jvp")
_FEW = 100  # more numbers than this are a table, which is compared only at the end
_LIBRARIES = sys.stdlib_module_names - {"__main__", "argparse", "collections"}


def is_record(value: object) -> bool:
    """Tell whether this is an object of attributes, and no lock, file or the like."""
    kind = type(value)
    has_attributes = hasattr(value, "__dict__") or hasattr(kind, "__slots__")
    is_code = isinstance(value, type | types.ModuleType)
    return has_attributes and not is_code and kind.__module__.partition(".")[0] not in _LIBRARIES


class SharedState:
    """The numbers that one op's `backward` can see, through the attributes and variables it names.

    Make it before the op's `forward`, and call `remember` after.
    """

    def __init__(self, op: Any) -> None:
        self._op = op
        # Only these can be written by another example, and are worth a checksum.
        self._old_arrays = {id(x) for _, x in _seen_by_backward(op) if is_array(x)}
        self._remembered: dict[tuple[str, Any], Any] = {}
        self._changed: set[str] = set()

    def remember(self) -> None:
        self._remembered = self._now()

    def glance(self) -> None:
        """Call it after each later `forward`, since a number may come back to its first value."""
        if len(self._remembered) <= _FEW and not all(map(is_array, self._remembered.values())):
            self._note_changes(numbers_only=True)

    def changed_name(self) -> str | None:
        """The name under which something has changed since `remember`, if anything has."""
        self._note_changes(numbers_only=False)
        return min(self._changed, default=None)

    def _note_changes(self, numbers_only: bool) -> None:
        then = {key for key, x in self._remembered.items() if not (numbers_only and is_array(x))}
        self._changed.update([name for name, _ in self._now(numbers_only).keys() ^ then])

    def _now(self, numbers_only: bool = False) -> dict[tuple[str, Any], Any]:
        """The state, which keeps its arrays alive so that their ids stay their own."""
        state: dict[tuple[str, Any], Any] = {}
        counts = collections.Counter[str]()
        for name, x in _seen_by_backward(self._op):
            if not is_array(x):
                counts[name] += 1
                state[name, (counts[name], repr(x))] = x
            elif not numbers_only:
                is_old = id(x) in self._old_arrays
                state[name, (id(x), zlib.crc32(to_host(x).tobytes()) if is_old else 0)] = x
        return state


def _seen_by_backward(op: Any) -> Iterator[tuple[str, Any]]:
    """The arrays under each name that `backward` uses, and the numbers whose key it mentions.

    So a counter or a timer that lies beside them does not count.
    """
    functions = [vars(op).get(name) or getattr(type(op), name, None) for name in _BACKWARD]
    pending: list[tuple[str, Any, Any]] = [("", None, function) for function in functions]
    seen, words, numbers = {id(op)}, set[Any](), []
    while pending:
        name, key, value = pending.pop()
        if isinstance(value, int | float | np.generic):
            numbers.append((name, key, value))
        elif id(value) not in seen:
            seen.add(id(value))
            if is_array(value):
                yield name, value
            elif isinstance(value, types.FunctionType):
                named = [] if is_ours(value) else _named_by(value, op, words)
                pending += [(name, None, thing) for name, thing in named]
            else:
                pending += [(name, own or key, part) for own, part in _parts(value)]
    yield from [(name, x) for name, key, x in numbers if key is None or key in words]


def _parts(value: Any) -> list[tuple[str | None, Any]]:
    """What an object holds, with its key or attribute where it has one."""
    if isinstance(value, Variable):
        return [(None, value._array)]
    if isinstance(value, dict):
        return [(key if isinstance(key, str) else None, part) for key, part in value.items()]
    if is_record(value) and hasattr(value, "__dict__") and not hasattr(value, "__slots__"):
        return list(vars(value).items())
    if isinstance(value, (*CONTAINERS, types.CellType)) or is_record(value):
        return [(None, part) for part in gc.get_referents(value)]
    return []


@functools.lru_cache(maxsize=256)
def _words_in(code: types.CodeType) -> tuple[list[tuple[str | None, str]], set[str]]:
    """Each name that the code uses, with any global just before it. Then all its words."""
    uses: list[tuple[str | None, str]] = []
    before = None
    for instruction in dis.get_instructions(code):
        if instruction.opcode in dis.hasname:
            uses.append((before, instruction.argval))
        before = instruction.argval if instruction.opname == "LOAD_GLOBAL" else None
    words = {*code.co_names, *[x for x in code.co_consts if isinstance(x, str)]}
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            uses += _words_in(inner)[0]
            words |= _words_in(inner)[1]
    return uses, words


def _named_by(function: types.FunctionType, op: Any, words: set[Any]) -> list[tuple[str, Any]]:
    """The op's attributes, the globals and the cells that it uses. Its words are added."""
    scope, (uses, own_words) = function.__globals__, _words_in(function.__code__)
    words |= own_words
    # The `log` of `np.log` is none of them.
    names = {x: None for before, x in uses if type(scope.get(before or "")) is not types.ModuleType}
    tables = vars(op), scope, *map(vars, type(op).__mro__)
    named = [
        (x, table[x]) for x in names for table in tables if x in table and x not in GRAPH_ATTRIBUTES
    ]
    return [*named, *zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)]
