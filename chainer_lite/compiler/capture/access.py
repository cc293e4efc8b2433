"""Reading and writing Python's objects past any hooks that their classes define.

Those hooks have run, and were watched, in the traced call. A write returns a call that undoes it.
"""

from __future__ import annotations

import collections
import types
from collections.abc import Callable
from typing import Any, TypeAlias

from chainer_lite.compiler.capture.kinds import MAPPINGS, MISSING, SEQUENCES, base_of, is_a

Undo: TypeAlias = tuple[Any, ...]  # a function and its arguments


def item_of(container: Any, key: Any) -> Any:
    base: Any = base_of(container)
    if base in MAPPINGS:
        return dict.get(container, key, MISSING)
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
    """The length of a sequence, or else the keys in order."""
    base: Any = base_of(container)
    return base.__len__(container) if base in SEQUENCES else tuple(base.__iter__(container))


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


def add(store: Callable[..., Undo], thing: Any, key: Any, term: float) -> Undo:
    """`+=` on a number, in the kind of place that `store` writes to."""
    if store is store_item:
        return store(thing, key, item_of(thing, key) + term)
    old = vars(thing)[key] if is_a(thing, type) else member_of(thing, key)
    return store(thing, key, old + term)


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


WRITES = frozenset({store_item, store_member, add, extend, fill})
