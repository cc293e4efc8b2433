"""The steps that make again the objects which a call makes, and then returns or stores."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable
from typing import Any

from chainer_lite.core.link import Link
from chainer_lite.core.variable import Variable
from chainer_lite.core.watched import Watched
from chainer_lite.transforms.compiling.capture import access
from chainer_lite.transforms.compiling.capture.holders import Holder, Items, Members, Source
from chainer_lite.transforms.compiling.capture.kinds import (
    CONTAINERS,
    MISSING,
    RECORDS,
    base_of,
    is_a,
    is_ndarray,
    is_opaque,
    is_value,
    native_base,
)
from chainer_lite.transforms.compiling.capture.state import CapturedState
from chainer_lite.transforms.compiling.guards import GraphBreak
from chainer_lite.transforms.compiling.templates import Built, Constant, Slot, Step, Template
from chainer_lite.transforms.compiling.values import make_variable, parts_of, set_variable


def allocate(kind: type, *settings: Any) -> Any:
    """An empty instance, for which none of its class's Python has run."""
    base: Any = kind if kind is list or kind is dict else native_base(kind)
    instance = base.__new__(kind)
    if settings:
        base.__init__(instance, *settings)
    return instance


class Rebuilder:
    """It makes each object empty, and leaves the filling to the two callbacks. So cycles work."""

    def __init__(
        self,
        state: CapturedState,
        add: Callable[[Step], None],
        fill: Callable[[Items], None],
        store: Callable[[Holder, str], None],
    ) -> None:
        self._state, self._values, self._add = state, state.values, add
        self._fill, self._store = fill, store
        self._variables: list[tuple[weakref.ref[Variable], list[int]]] = []  # with their parts' ids

    def step(self, function: Any, *arguments: Template, result: Any = MISSING) -> Any:
        slot = Constant(MISSING) if result is MISSING else self._values.new_slot(result)
        self._add(Step(function, arguments, slot, False))
        return slot

    def template(self, thing: Any) -> Template:
        """How a replay gets this very object. A step makes, once, each that the call has made."""
        if type(thing) is Watched or is_ndarray(thing):
            return self._values.describe(thing, by_value=False)
        if slot := self._values.slots.get(thing):
            return slot
        if thing is MISSING or is_value(thing) or self._state.is_captured(thing):
            return Constant(thing)
        if type(thing) is Variable:
            return self._new_variable(thing)
        base = base_of(thing)
        if base in (tuple, frozenset) and not getattr(thing, "__dict__", None):
            items = tuple(map(self.template, access.contents_of(thing)))
            is_plain = type(thing) is tuple
            return items if is_plain else Built(base.__new__, (Constant(type(thing)), items))
        is_data = base in RECORDS or base in CONTAINERS - {tuple, frozenset}
        if is_data and not is_a(thing, (Link, Variable)) and id(thing) not in self._state.volatile:
            return self._new_object(thing)
        if not (is_data or is_opaque(thing) or getattr(thing, "__closure__", None)):
            return Constant(thing)
        raise GraphBreak(
            f"returns or stores a new {type(thing).__name__}, which cannot be made again",
            "Return the arrays, and make it outside",
        )

    def _adopt(self, thing: Any, slot: Slot, kind: type[Holder]) -> Any:
        """From here on others can see the object, so the writes to it must be repeated."""
        source = Source(thing, f"a new {type(thing).__name__}", slot, ("new", slot.number))
        holder = self._state.holders[id(thing), kind] = kind(source)
        holder.is_given = holder.is_rewritten = True
        return holder

    def _new_object(self, thing: Any) -> Slot:
        base, settings = base_of(thing), []
        if base is collections.defaultdict:
            settings = [self.template(thing.default_factory)]
        elif base is collections.deque:
            settings = [Constant(()), Constant(thing.maxlen)]
        slot: Slot = self.step(allocate, Constant(type(thing)), *settings, result=thing)
        if base in CONTAINERS:
            self._fill(self._adopt(thing, slot, Items))
        members = self._adopt(thing, slot, Members)
        for name in access.slots_of(thing):
            self._store(members, name)
        self._new_attributes(thing, slot)
        return slot

    def _new_attributes(self, thing: Any, slot: Slot) -> None:
        table = access.member_of(thing, "__dict__")
        if table is not MISSING and not self._values.slots.get(table):
            own = self.step(access.member_of, slot, Constant("__dict__"), result=table)
            self._fill(self._adopt(table, own, Items))

    def _new_variable(self, variable: Variable) -> Slot:
        parts = parts_of(variable)
        slot: Slot = self.step(make_variable, *map(self._part, parts), result=variable)
        self._variables.append((weakref.ref(variable), list(map(id, parts))))
        return slot

    def _part(self, part: Any) -> Template:
        return self.template(part) if is_a(part, Variable) else self._values.describe(part)

    def variables(self, flush: Callable[[], None]) -> list[Variable]:
        """Bring the Variables that steps have made up to date, and return those still in use."""
        alive = []
        for reference, ids in self._variables:  # this grows meanwhile
            if (variable := reference()) is not None:
                slot, parts = self._values.slots.get(variable), parts_of(variable)
                assert slot is not None
                if list(map(id, parts)) != ids:
                    self.step(set_variable, slot, *map(self._part, parts))
                if vars(variable):
                    self._new_attributes(variable, slot)
                    flush()
                alive.append(variable)
        return alive
