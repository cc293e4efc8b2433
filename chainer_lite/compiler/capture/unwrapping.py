"""Putting the real arrays in place of the proxies that outlive a traced call."""

from __future__ import annotations

import functools
import gc
import itertools
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from chainer_lite.autograd.variable import Variable
from chainer_lite.compiler.capture import access
from chainer_lite.compiler.capture.instructions import locals_asked_for
from chainer_lite.compiler.capture.kinds import (
    CONTAINERS,
    MISSING,
    RECORDS,
    SEQUENCES,
    base_of,
    is_a,
)
from chainer_lite.model.link import Link
from chainer_lite.tracing.proxy import ArrayProxy

_DEPTH = 4
_PROXIES_PER_SEARCH = 64

_Test = Callable[[Any], bool]


def _always(thing: Any) -> bool:
    return True


class Unwrapper:
    """Makes the proxies of one traced call, and finds them again."""

    def __init__(self) -> None:
        self._proxies: dict[tuple[int, bool], weakref.ref[ArrayProxy]] = {}
        self.originals: dict[int, Any] = {}  # the arguments, by the ids of their traced views

    def proxy(self, array: Any, is_scalar: bool = False) -> ArrayProxy:
        """An array has one proxy at a time, so that `is` gives what it would for the array."""
        reference = self._proxies.get((id(array), is_scalar))
        if (proxy := None if reference is None else reference()) is None:
            proxy = ArrayProxy(array, is_scalar)
            self._proxies[id(array), is_scalar] = weakref.ref(proxy)
        return proxy

    def unwrapped(self, thing: Any, is_skipped: _Test = _always, depth: int = _DEPTH) -> Any:
        """The thing with no proxy near its surface. Only a tuple is made anew for that."""
        if type(thing) is ArrayProxy:
            array: Any = self.originals.get(id(thing._array), thing._array)
            return array[()] if thing._is_scalar else array
        base: Any = base_of(thing)
        if base is tuple:
            old = access.contents_of(thing)
            new: Any = [self.unwrapped(item, is_skipped, depth) for item in old]
            is_same = all(a is b for a, b in zip(old, new, strict=True))
            return thing if is_same else tuple.__new__(type(thing), new)
        if base is slice:
            parts = thing.start, thing.stop, thing.step
            return thing if (new := self.unwrapped(parts)) is parts else slice(*new)
        is_data = (
            base in (*CONTAINERS, functools.partial)
            or is_a(thing, BaseException)
            or (base in RECORDS and not is_a(thing, (Variable, Link)))
        )
        if depth and is_data and not is_skipped(thing):
            self.mend(thing, is_skipped, depth - 1)
        return thing

    def mend(self, thing: Any, is_skipped: _Test = _always, depth: int = _DEPTH) -> None:
        """Unwrap its items and attributes, and what is inside those that are not skipped."""
        if base_of(thing) in CONTAINERS - {tuple, frozenset}:
            self._mend_items(thing, is_skipped, depth)
        elif is_a(thing, BaseException):
            thing.args = self.unwrapped(thing.args, is_skipped, depth)
        elif is_a(thing, functools.partial):
            self.mend(thing.keywords, is_skipped, depth)
            thing.__setstate__(
                (thing.func, self.unwrapped(thing.args), thing.keywords, vars(thing))
            )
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

    def _mend_items(self, container: Any, is_skipped: _Test, depth: int) -> None:
        contents = access.contents_of(container)
        if base_of(container) not in SEQUENCES:
            old = tuple(contents)
            if (keys := self.unwrapped(old)) is not old:
                is_dict = type(contents) is dict
                base_of(container).clear(container)  # type: ignore[attr-defined]
                access.fill(container, *((keys, contents.values()) if is_dict else (None, keys)))
                contents = access.contents_of(container)
        if base_of(container) is not set:
            for key, item in contents.items() if type(contents) is dict else enumerate(contents):
                if (new := self.unwrapped(item, is_skipped, depth)) is not item:
                    access.store_item(container, key, new)

    def mend_locals(self, frame: types.FrameType, is_skipped: _Test | None) -> bool:
        """Unwrap a frame's locals from its trace function: bare proxies only, without `is_skipped`.

        A variable that is asked for its `.array` stays. The result tells if any has changed.
        """
        variables, has_changed = frame.f_locals, False
        for name, old in list(variables.items()):
            if is_skipped is None and type(old) is not ArrayProxy:
                continue
            new = self.unwrapped(old, is_skipped or _always)
            if new is not old and name not in locals_asked_for(frame.f_code, ("array", "data")):
                variables[name], has_changed = new, True
        return has_changed

    def _alive(self) -> Iterable[ArrayProxy]:
        return (proxy for reference in self._proxies.values() if (proxy := reference()) is not None)

    def search(self) -> None:
        """Find the rest in the heap. That takes long, but few calls leave any."""
        while wanted := tuple(itertools.islice(self._alive(), _PROXIES_PER_SEARCH)):
            for proxy in wanted:
                del self._proxies[id(proxy._array), proxy._is_scalar]
            del proxy
            while wanted:  # a tuple or a slice is replaced in what holds it
                found = [x for x in gc.get_referrers(*wanted) if x is not wanted]
                wanted = tuple([x for x in found if is_a(x, (tuple, slice))])
                for holder in found:
                    is_known = base_of(holder) in (*CONTAINERS, *RECORDS, types.CellType)
                    if is_known or is_a(holder, (BaseException, functools.partial)):
                        self.mend(holder)
                del found
