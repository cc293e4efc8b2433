"""One view of everything that holds Python state: a table of places, each with a key."""

from __future__ import annotations

import dataclasses
import reprlib
import types
from collections.abc import Callable, Hashable
from typing import Any

from chainer_lite.compiler.capture import access
from chainer_lite.compiler.capture.kinds import MISSING, SEQUENCES, is_value
from chainer_lite.compiler.guards import Guard
from chainer_lite.compiler.ir import Constant, Value


@dataclasses.dataclass(eq=False)
class Source:
    """An object from before the call, and how a replay comes by it."""

    thing: Any
    name: str  # for people, such as `model.args`
    operand: Value | Constant
    path: Hashable  # the same in each trace that reaches it in the same way


@dataclasses.dataclass(eq=False)
class Place:
    """One key of a holder, and what the traced call has done there so far."""

    holder: Holder
    key: Any
    value: Any = MISSING  # as it was first read
    reads: int = 0
    read_at: int = 0  # after how many effects it was last read or written
    guards: list[Guard] = dataclasses.field(default_factory=list)  # on its value
    is_stored: bool = False  # so its first value matters only if that was read before

    @property
    def subject(self) -> str:
        return self.holder.subject(self.key)

    @property
    def path(self) -> Hashable:
        return self.holder.source.path, self.key


class Holder:
    """The places of one object, and what the traced call has done with them as a whole."""

    store: Callable[[Any, Any, Any], access.Undo]

    def __init__(self, source: Source) -> None:
        self.source, self.thing = source, source.thing
        self.places: dict[Any, Place] = {}
        self.is_given = False  # its contents need no guards

        # After how many effects each of these was last read.
        self.answers: dict[Hashable, tuple[Guard, int]] = {}  # such as whether it is empty
        self.keys_read_at = self.all_read_at = -1

        self.before: Any = None  # its `contents` when it was first written, or read as a whole
        self.is_written = False
        self.is_rewritten = False  # in an unknown way, so no place has its first value for sure
        self.appended = 0
        self.written_at = -1  # after how many effects
        self.shuffled_at = -1  # likewise, for a write that may have moved any item

    def place(self, key: Any) -> Place:
        return self.places.get(key) or self.places.setdefault(key, Place(self, key))

    def put(self, key: Any, value: Any) -> Any:
        self.store(self.thing, key, value)
        return value

    def is_mostly_unread(self) -> bool:
        """Whether it is long, and the call has read only a few of its items."""
        return self.all_read_at < 0 and len(self.thing) > 64 * (4 + len(self.places))

    def is_only_appended_to(self) -> bool:
        is_read = self.keys_read_at >= 0 or any(x.reads for x in self.places.values())
        is_read |= bool(self.answers)
        return type(self.thing) is list and self.appended > 0 and not is_read

    def get(self, key: Any) -> Any:
        """The value in a place, or MISSING."""
        raise NotImplementedError

    def reading(self, key: Any, is_missing: bool) -> tuple[str, tuple[Any, ...]]:
        """An expression for `get`, and its objects. Where a value is expected, it may raise."""
        raise NotImplementedError

    def subject(self, key: Any) -> str:
        return f"{self.source.name}.{key}"

    def contents(self) -> Any:
        """A copy, as a dict or a list."""
        return {}


class Items(Holder):
    """Of a dict, a sequence or a set. A set has only keys."""

    store = staticmethod(access.store_item)

    def get(self, key: Any) -> Any:
        return access.item_of(self.thing, key)

    def reading(self, key: Any, is_missing: bool) -> tuple[str, tuple[Any, ...]]:
        kind, operand = type(self.thing), self.source.operand
        if kind is dict and is_missing:
            return "{0}.get({1}, {2})", (operand, key, MISSING)
        if (kind is dict or kind in SEQUENCES) and not is_missing:
            return "{0}[{1}]", (operand, key)
        return "{0}({1}, {2})", (access.item_of, operand, key)

    def subject(self, key: Any) -> str:
        name = self.source.name
        if name.endswith("__dict__"):
            return f"{name.removesuffix('__dict__')}{key}"
        return f"{name}[{reprlib.repr(key) if is_value(key) else '...'}]"

    def contents(self) -> Any:
        return access.contents_of(self.thing)


class Members(Holder):
    """The attributes that are not in a dict: slots, `__dict__` itself, a cell's contents."""

    store = staticmethod(access.store_member)

    def get(self, key: Any) -> Any:
        return access.member_of(self.thing, key)

    def reading(self, key: Any, is_missing: bool) -> tuple[str, tuple[Any, ...]]:
        if is_missing or type(type(self.thing).__getattribute__) is types.FunctionType:
            return "{0}({1}, {2})", (access.member_of, self.source.operand, key)
        return f"{{0}}.{key}", (self.source.operand,)

    def subject(self, key: Any) -> str:
        return self.source.name if key == "cell_contents" else super().subject(key)


class ClassAttributes(Holder):
    store = staticmethod(access.store_member)

    def get(self, key: Any) -> Any:
        return vars(self.thing).get(key, MISSING)

    def reading(self, key: Any, is_missing: bool) -> tuple[str, tuple[Any, ...]]:
        if is_missing:
            return "({0}[{1}] if {1} in {0} else {2})", (vars(self.thing), key, MISSING)
        return "{0}[{1}]", (vars(self.thing), key)
