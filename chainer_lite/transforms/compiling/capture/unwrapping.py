"""Putting the real arrays in place of the proxies that outlive a traced call."""

from __future__ import annotations

import collections
import gc
import itertools
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from chainer_lite.core.link import Link
from chainer_lite.core.variable import Variable
from chainer_lite.core.watched import Watched
from chainer_lite.transforms.compiling.capture import access
from chainer_lite.transforms.compiling.capture.kinds import (
    CONTAINERS,
    MAPPINGS,
    MISSING,
    RECORDS,
    base_of,
    is_a,
)

_DEPTH = 4
_SEARCHES, _PROXIES_PER_SEARCH = 8, 16

_Test = Callable[[Any], bool]


def _always(thing: Any) -> bool:
    return True


class Unwrapper:
    def __init__(self) -> None:
        self._proxies: dict[tuple[int, bool], weakref.ref[Watched]] = {}
        self.originals: dict[int, Any] = {}  # the arguments, by the ids of their traced views

    def proxy(self, array: Any, is_scalar: bool = False) -> Watched:
        """An array has one proxy at a time, so that `is` gives what it would for the array."""
        reference = self._proxies.get((id(array), is_scalar))
        if (proxy := None if reference is None else reference()) is None:
            proxy = Watched(array, is_scalar)
            self._proxies[id(array), is_scalar] = weakref.ref(proxy)
        return proxy

    def unwrapped(self, thing: Any, is_skipped: _Test = _always, depth: int = _DEPTH) -> Any:
        """The thing with no proxy near its surface. Only a tuple is made anew for that."""
        if type(thing) is Watched:
            array: Any = self.originals.get(id(thing._array), thing._array)
            return array[()] if thing._is_scalar else array
        base: Any = base_of(thing)
        if base is tuple:
            old = access.contents_of(thing)
            new = [self.unwrapped(item, is_skipped, depth) for item in old]
            is_same = all(a is b for a, b in zip(old, new, strict=True))
            return thing if is_same else tuple.__new__(type(thing), new)
        is_data = base in CONTAINERS or (base in RECORDS and not is_a(thing, (Variable, Link)))
        if depth and is_data and not is_skipped(thing):
            self.mend(thing, is_skipped, depth - 1)
        return thing

    def mend(self, thing: Any, is_skipped: _Test = _always, depth: int = _DEPTH) -> None:
        """Unwrap its items and attributes, and what is inside those that are not skipped."""
        if base_of(thing) in (list, collections.deque, *MAPPINGS):
            contents = access.contents_of(thing)
            for key, old in contents.items() if type(contents) is dict else enumerate(contents):
                if (new := self.unwrapped(old, is_skipped, depth)) is not old:
                    access.store_item(thing, key, new)
        if is_a(thing, type):
            members = dict(vars(thing))
        else:
            names = ["cell_contents"] if type(thing) is types.CellType else access.slots_of(thing)
            members = {name: access.member_of(thing, name) for name in names}
            if (table := access.member_of(thing, "__dict__")) is not MISSING:
                self.mend(table, is_skipped, depth)
        for name, old in members.items():
            if (new := self.unwrapped(old, is_skipped, depth)) is not old:
                access.store_member(thing, name, new)

    def _alive(self) -> Iterable[Watched]:
        return (proxy for reference in self._proxies.values() if (proxy := reference()) is not None)

    def search(self) -> None:
        """Find the rest in the heap, which takes long. A call leaves some only after a break."""
        for _ in range(_SEARCHES):
            wanted: tuple[Any, ...] = tuple(itertools.islice(self._alive(), _PROXIES_PER_SEARCH))
            tried = set(map(id, wanted))
            while wanted:  # a tuple is replaced in what holds it
                found = [x for x in gc.get_referrers(*wanted) if x is not wanted]
                wanted = tuple([x for x in found if is_a(x, tuple)])
                for holder in found:
                    if base_of(holder) in (*CONTAINERS, *RECORDS, types.CellType):
                        self.mend(holder)
            self._proxies = {key: x for key, x in self._proxies.items() if id(x()) not in tried}
