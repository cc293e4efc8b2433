"""One view of everything that holds Python state: a table of places, each with a key.

The functions at the end are the steps by which a replay writes. Each returns a call that undoes it.
"""

from __future__ import annotations

import collections
import dataclasses
import reprlib
import types
from collections.abc import Hashable
from typing import Any, TypeAlias

from chainer_lite.transforms.compiling.capture.kinds import (
    MAPPINGS,
    MISSING,
    SEQUENCES,
    base_of,
    is_a,
    is_value,
)
from chainer_lite.transforms.compiling.templates import Constant, Slot

Undo: TypeAlias = tuple[Any, ...]  # a function and its arguments


@dataclasses.dataclass(eq=False)
class Source:
    """An object from before the call, and how a replay comes by it."""

    thing: Any
    name: str  # for people, such as `model.args`
    template: Slot | Constant
    path: Hashable  # the same in each trace that reaches it in the same way


class Holder:
    """The places of one object, and what the traced call has done with them so far."""

    def __init__(self, source: Source) -> None:
        self.source, self.thing = source, source.thing
        self.seen: dict[Any, tuple[Any, int]] = {}  # what was read, and after how many effects
        self.stored: set[Any] = set()  # the keys whose old values do not matter
        self.keys_seen_at = -1  # after how many effects its keys were last read
        self.all_seen_at = -1  # likewise for all its places
        self.before: Any = None  # its `contents` before the first write
        self.is_rewritten = False  # it was changed in an unknown way, after a look at all of it
        self.is_read = False
        self.is_given = False  # its contents need no guards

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
    """Of a dict, a sequence or a set. A set's items are numbered as they come."""

    def get(self, key: Any) -> Any:
        return item_of(self.thing, key)

    def reading(self, key: Any, is_missing: bool) -> tuple[str, tuple[Any, ...]]:
        kind, template = type(self.thing), self.source.template
        if kind is dict and is_missing:
            return "{0}.get({1}, {2})", (template, key, MISSING)
        if (kind is dict or kind in SEQUENCES) and not is_missing:
            return "{0}[{1}]", (template, key)
        return "{0}({1}, {2})", (item_of, template, key)

    def subject(self, key: Any) -> str:
        name = self.source.name
        if name.endswith("__dict__"):
            return f"{name.removesuffix('__dict__')}{key}"
        return f"{name}[{reprlib.repr(key) if is_value(key) else '...'}]"

    def contents(self) -> Any:
        return contents_of(self.thing)


class Members(Holder):
    """The attributes that are not in a dict: slots, `__dict__` itself, a cell's contents."""

    def get(self, key: Any) -> Any:
        return member_of(self.thing, key)

    def reading(self, key: Any, is_missing: bool) -> tuple[str, tuple[Any, ...]]:
        if is_missing or type(type(self.thing).__getattribute__) is types.FunctionType:
            return "{0}({1}, {2})", (member_of, self.source.template, key)
        return f"{{0}}.{key}", (self.source.template,)

    def subject(self, key: Any) -> str:
        return self.source.name if key == "cell_contents" else super().subject(key)


class ClassAttributes(Holder):
    def get(self, key: Any) -> Any:
        return vars(self.thing).get(key, MISSING)

    def reading(self, key: Any, is_missing: bool) -> tuple[str, tuple[Any, ...]]:
        return "{0}.get({1}, {2})", (vars(self.thing), key, MISSING)


def item_of(container: Any, key: Any) -> Any:
    base: Any = base_of(container)
    if base in MAPPINGS:
        return dict.get(container, key, MISSING)
    if base not in SEQUENCES:
        container, base = contents_of(container), list
    length = base.__len__(container)
    return base.__getitem__(container, key) if -length <= key < length else MISSING


def member_of(thing: Any, name: str) -> Any:
    try:
        return object.__getattribute__(thing, name)
    except (AttributeError, ValueError):  # the second is an empty cell's
        return MISSING


def slots_of(thing: Any) -> list[str]:
    classes = [base for base in type(thing).__mro__ if "__slots__" in vars(base)]
    members = [x for base in classes for x in vars(base).values()]
    return [x.__name__ for x in members if type(x) is types.MemberDescriptorType]


def contents_of(container: Any) -> Any:
    base: Any = base_of(container)
    return dict(base.items(container)) if base in MAPPINGS else list(base.__iter__(container))


def keys_of(container: Any) -> Any:
    """A dict's keys in order, or the length of anything else."""
    base: Any = base_of(container)
    return list(base.__iter__(container)) if base in MAPPINGS else base.__len__(container)


def store_item(container: Any, key: Any, value: Any) -> Undo:
    base: Any = dict if type(container) is dict else base_of(container)
    old = container.get(key, MISSING) if type(container) is dict else item_of(container, key)
    if value is not MISSING:
        base.__setitem__(container, key, value)
    elif old is not MISSING:
        base.__delitem__(container, key)
    return store_item, container, key, old


def store_member(thing: Any, name: str, value: Any) -> Undo:
    base: Any = type if is_a(thing, type) else object
    old = vars(thing).get(name, MISSING) if base is type else member_of(thing, name)
    if value is not MISSING:
        base.__setattr__(thing, name, value)
    elif old is not MISSING:
        base.__delattr__(thing, name)
    return store_member, thing, name, old


def extend(sequence: Any, items: tuple[Any, ...]) -> Undo:
    base: Any = base_of(sequence)
    if base is collections.deque and sequence.maxlen is not None:
        undo: Undo = fill, sequence, None, contents_of(sequence)
    else:
        undo = _shorten, sequence, len(items)
    base.extend(sequence, items)
    return undo


def _shorten(sequence: Any, count: int) -> None:
    base: Any = base_of(sequence)
    for _ in range(count):
        base.pop(sequence)


def fill(container: Any, keys: Any, values: Any) -> Undo:
    """Replace all the contents. Only a dict has `keys`."""
    base: Any = base_of(container)
    old = contents_of(container)
    if keys is None:
        base.clear(container)
        (base.update if base is set else base.extend)(container, values)
        return fill, container, None, old
    if list(old) != list(keys)[: len(old)]:
        base.clear(container)
    for key, value in zip(keys, values, strict=True):
        base.__setitem__(container, key, value)
    return fill, container, tuple(old), tuple(old.values())


WRITES = frozenset({store_item, store_member, extend, fill})
