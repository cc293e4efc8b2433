"""The guards on what a call reads from the places of captured objects.

A place is *dynamic* if it held another array, Variable or container in an earlier trace. A replay
loads what it holds then, like an argument, and the guard tests only its type and layout.
"""

from __future__ import annotations

import dataclasses
import operator
import reprlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import Variable
from chainer_lite.compiler import guards
from chainer_lite.compiler.capture import access, holders
from chainer_lite.compiler.capture.holders import ClassAttributes, Holder, Items, Place
from chainer_lite.compiler.capture.kinds import (
    CONTAINERS,
    MISSING,
    RECORDS,
    SETS,
    base_of,
    is_a,
    is_ndarray,
    is_same,
    is_value,
)
from chainer_lite.compiler.capture.state import CapturedState
from chainer_lite.compiler.capture.unwrapping import Unwrapper
from chainer_lite.compiler.guards import GraphBreak, Guard
from chainer_lite.compiler.ir import Constant, Value
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter
from chainer_lite.optimizers.optimizer import Optimizer
from chainer_lite.tracing.proxy import ArrayProxy

MAX_ITEMS = 10_000  # of a container that is read as a whole


@dataclasses.dataclass
class Memory:
    """What earlier traces have shown of each place, by its path."""

    held: dict[Hashable, int] = dataclasses.field(default_factory=dict)  # the id of its value
    changing: set[Hashable] = dataclasses.field(default_factory=set)
    stored: set[Hashable] = dataclasses.field(default_factory=set)  # by a traced call
    totals: set[Hashable] = dataclasses.field(default_factory=set)  # a call stored a traced scalar
    pinned: set[Hashable] = dataclasses.field(default_factory=set)  # these cannot be dynamic


def _can_be_dynamic(value: Any) -> bool:
    if is_ndarray(value):
        is_numeric = type(value) is np.ndarray and value.dtype.isnative and value.dtype.kind != "O"
        return is_numeric or not is_a(value, np.ndarray)
    if is_a(value, Variable):
        return not is_a(value, Parameter) and value._array is not None
    is_data = base_of(value) in CONTAINERS or base_of(value) in RECORDS
    is_fixed = value is MISSING or is_value(value) or callable(value)
    return is_data and not (is_fixed or is_a(value, (Link, Optimizer)))


def _name_of(place: Place) -> str:
    if type(place.key) is not str:
        return ""
    return place.holder.source.name if place.key == "cell_contents" else place.key


class Reads:
    """Is told of each read before it happens, and adds the guards that it needs."""

    def __init__(self, state: CapturedState, memory: Memory, unwrapper: Unwrapper) -> None:
        self._state, self.memory, self._unwrapper = state, memory, unwrapper
        self._traced = state.values.traced
        self.latest: Place | None = None
        self.lent: list[Hashable] = []  # the paths of the dynamic arrays that have a proxy
        # The values that were read after an effect. Two traces must agree on them.
        self.late: dict[Hashable, tuple[Any, Guard]] = {}

    def read(self, holder: Holder, key: Any) -> Any:
        value, place = holder.get(key), holder.place(key)
        place.reads += 1
        self.latest = place
        if not (place.is_stored or holder.is_rewritten or holder.is_given):
            if place.reads == 1:
                value = place.value = self._read_first(place, value)
            elif not is_same(value, place.value):
                reason = f"reads `{place.subject}`, which a hook or an op changes meanwhile"
                raise GraphBreak(reason, guards.READ_OUTSIDE)
        if max(place.read_at, holder.shuffled_at) < len(self._state.effects):
            self._read_after_effect(place, value)
        return value

    def _read_first(self, place: Place, value: Any, may_lend: bool = True) -> Any:
        state, holder = self._state, place.holder
        may_lend = may_lend and not is_a(holder.thing, tuple)
        if is_a(holder.thing, tuple) and type(holder.source.operand) is Constant:
            state.capture(value, place.subject)
        elif may_lend and id(value) in state.proxies:  # an argument, which `is` must recognize
            self._guard(place, state.proxies[id(value)])
            return holder.put(place.key, state.proxies[id(value)])
        elif may_lend and is_a(value, np.number) and self._is_total(place):
            traced = state.values.new_value(array := np.asarray(value))
            self._load(place, traced, value, "({0} := {2}(value)) is not None", np.asarray)
            return self._lend(place, array, is_scalar=True)
        elif self._is_dynamic(place, value):
            self._load(place, traced := state.values.new_value(value), value, "[{0} := value]")
            state.capture(value, place.subject, traced, place.path)
            return self._lend(place, value) if may_lend and is_ndarray(value) else value
        else:
            self._guard(place, value)
            state.capture(value, place.subject)
        return value

    def _is_total(self, place: Place) -> bool:
        return place.path in self.memory.totals and place.path not in self.memory.pinned

    def _is_dynamic(self, place: Place, value: Any) -> bool:
        memory, path = self.memory, place.path
        if memory.held.setdefault(path, id(value)) != id(value):
            memory.changing.add(path)
        return (
            (path in memory.changing or type(place.holder.source.operand) is Value)
            and path not in memory.pinned
            and (path in memory.stored or not self._state.effects)  # or an effect may replace it
            and _can_be_dynamic(value)
            and not (self._state.is_captured(value) or self._traced.get(value))
            and id(value) not in self._state.proxies
        )

    def _load(self, place: Place, traced: Value, value: Any, assignment: str, *more: Any) -> None:
        """Add a guard that loads what the place holds into a `Value`."""
        objects = traced, type(value), *more
        reading, holders_objects = self._reading(place, False, first=len(objects))
        test = f"type(value := {reading}) is {{1}} and {assignment}"
        claim = f"is any {type(value).__name__}"
        self._state.guard(place.subject, claim, test, *objects, *holders_objects)

    def _lend(self, place: Place, array: Any, is_scalar: bool = False) -> Any:
        self.lent.append(place.path)
        return place.holder.put(place.key, self._unwrapper.proxy(array, is_scalar))

    def _reading(self, place: Place, is_missing: bool, first: int) -> tuple[str, tuple[Any, ...]]:
        """An expression for the place's value, in which its objects are numbered from `first`."""
        source = self._state.sources.get(id(place.key))
        text, objects = place.holder.reading(source.operand if source else place.key, is_missing)
        return text.format(*[f"{{{first + at}}}" for at in range(len(objects))]), objects

    def _test(self, place: Place, value: Any) -> tuple[Any, ...]:
        """The arguments for a guard that the place has this value."""
        value = value._array if type(value) is ArrayProxy else value
        reading, objects = self._reading(place, value is MISSING, first=2)
        is_code = callable(value) and not is_a(value, Link)
        is_shared = type(place.holder) is ClassAttributes and not is_value(value)
        is_routine = value is MISSING or is_code or is_shared or _name_of(place).startswith("_")
        expected: Value | Constant
        if is_value(value):
            claim, expected = f"is {reprlib.repr(value)}", Constant(value)
            test = f"{reading} is {{0}} or {{1}}({reading}, {{0}})"
        else:
            claim, test = f"is the same {type(value).__name__}", f"{reading} is {{0}}"
            source = self._state.sources.get(id(value))
            expected = source.operand if source else self._traced.get(value) or Constant(value)
        return place.subject, "" if is_routine else claim, test, expected, is_same, *objects

    def _guard(self, place: Place, value: Any) -> None:
        place.guards.append(self._state.guard(*self._test(place, value)))

    def _read_after_effect(self, place: Place, value: Any) -> None:
        """A replay's effect may change the place, though it did not in the trace."""
        state, holder = self._state, place.holder
        place.read_at = len(state.effects)
        if _name_of(place) in state.assigned_by_effects and value is not MISSING:
            reason = f"reads `{place.subject}` after a hook or an op that may assign to it"
            raise GraphBreak(reason, guards.READ_OUTSIDE)
        if type(value) is ArrayProxy:
            is_comparable = not value._is_scalar
        else:
            is_shared = type(holder) is ClassAttributes  # a method, most likely
            is_known = value is MISSING or state.is_captured(value) or self._traced.get(value)
            is_comparable = is_value(value) or (bool(is_known) and not is_shared)
        if is_comparable and not is_a(holder.thing, tuple):
            place.guards.append(guard := state.new_guard(*self._test(place, value)))
            state.guard_again(guard)
            if is_value(value):
                self.late[place.path, place.read_at] = value, guard

    def guard_type(self, place: Place) -> None:
        """Guard only that the place has a number. The call has done nothing but add to it."""
        reading, objects = self._reading(place, False, first=0)
        test = f"type({reading}) in (int, float)"
        self._state.guard(place.subject, "is any number", test, *objects)
        self.late = {at: read for at, read in self.late.items() if read[1] not in place.guards}

    def member(self, thing: Any, name: str) -> Any:
        holder = self._state.holder(thing, holders.Members)
        return access.member_of(thing, name) if holder is None else self.read(holder, name)

    # Less than a value, and more

    def _once(self, holder: Holder, question: Hashable, *guard: Any) -> None:
        """Guard the answer at the start, and after each effect that the question follows."""
        state = self._state
        known, asked_at = holder.answers.get(question) or (state.guard(*guard), 0)
        holder.answers[question] = known, len(state.effects)
        if asked_at < len(state.effects):
            state.guard_again(known)

    def presence(self, holder: Items, key: Any) -> None:
        """The call has asked `key in container`."""
        if not is_a(holder.thing, dict):
            self._membership(holder, key)
        elif holder.get(key) is MISSING:
            self.read(holder, key)
        elif not (holder.is_given or holder.is_rewritten or (place := holder.place(key)).is_stored):
            reading, objects = self._reading(place, True, first=1)
            self._once(
                holder, place, place.subject, "", f"{reading} is not {{0}}", MISSING, *objects
            )

    def _membership(self, holder: Items, item: Any) -> None:
        if (
            holder.is_written
            or holder.is_given
            or self._state.is_captured(item) != self._state.is_static(item)
        ):
            self.all(holder)
            return
        base: Any = base_of(holder.thing)
        source, answer = holder.source, base.__contains__(holder.thing, item)
        claim = f"{'has' if answer else 'lacks'} {reprlib.repr(item)}" if is_value(item) else ""
        test = "{0}({1}, {2}) is {3}", base.__contains__, source.operand, Constant(item), answer
        self._once(holder, (type(item).__name__, item), source.name, claim, *test)

    def length(self, holder: Items, is_only_truth: bool = False) -> None:
        """The call has asked how many items a container has, or only whether it has any."""
        if holder.before is not None or holder.is_given:
            self.keys(holder)
            return
        base: Any = base_of(holder.thing)
        source, length = holder.source, base.__len__(holder.thing)
        test, claim = ("> 0", "is not empty") if is_only_truth and length else (f"== {length}", "")
        guard = (
            claim or f"has {length} items",
            f"{{0}}({{1}}) {test}",
            base.__len__,
            source.operand,
        )
        self._once(holder, test, source.name, *guard)

    def keys(self, holder: Items) -> None:
        """The call has looked at a dict's keys, or at the length of anything else."""
        state, effects = self._state, len(self._state.effects)
        if holder.keys_read_at < 0 and not holder.is_given:
            state.guard(*self._keys_test(holder, holder.before))
        if max(holder.keys_read_at, holder.written_at, 0) < effects:
            state.guard_again(state.new_guard(*self._keys_test(holder, None)))
        holder.keys_read_at = effects

    def _keys_test(self, holder: Items, contents: Any) -> tuple[Any, ...]:
        keys = access.keys_of(holder.thing if contents is None else contents)
        keys = tuple(contents) if contents is not None and is_a(holder.thing, SETS) else keys
        name, operand = holder.source.name, holder.source.operand
        if type(keys) is int:
            function = len if type(holder.thing) in CONTAINERS else access.keys_of
            return name, f"has {keys} items", "{0}({1}) == {2}", function, operand, keys
        _check_size(holder, len(keys))
        claim = f"has the keys {reprlib.repr([x if is_value(x) else ... for x in keys])}"
        same = operator.eq if all(type(x) is str for x in keys) else is_same
        return name, claim, "{0}({1}({2}), {3})", same, access.keys_of, operand, Constant(keys)

    def all(self, holder: Items) -> None:
        if holder.all_read_at == len(self._state.effects):
            return
        is_first, holder.all_read_at = holder.all_read_at < 0, len(self._state.effects)
        self.keys(holder)
        is_shifted = is_first and holder.appended > 0  # so its items may have other positions now
        contents = holder.before if is_shifted else holder.contents()
        _check_size(holder, len(contents))
        is_set = is_a(holder.thing, SETS)
        for key in contents if is_set or type(contents) is dict else range(len(contents)):
            place = holder.place(key)
            if not (place.is_stored or holder.is_rewritten):
                self._capture_key(holder, key)
            if is_set:
                continue
            if not is_shifted:
                self.read(holder, key)
            elif not (place.is_stored or place.reads or holder.is_given):
                self._read_first(place, contents[key], may_lend=False)
        holder.is_rewritten |= is_shifted
        if holder.before is None:
            holder.before = holder.contents()

    def _capture_key(self, holder: Items, key: Any) -> None:
        """The guard on the keys has this very object, so it can be dynamic no more."""
        self._state.capture(key, f"a key of {holder.source.name}")
        if (source := self._state.sources.get(id(key))) and type(source.operand) is Value:
            self._state.guard(source.name, "", "{0} is {1}", source.operand, Constant(key))

    def check_nothing_changed_unseen(self) -> None:
        for holder in self._state.holders.values():
            if holder.all_read_at >= 0 and not (holder.is_rewritten or holder.is_written):
                old, new = holder.before, holder.contents()
                old, new = [[*x, *x.values()] if type(x) is dict else x for x in (old, new)]
                if len(old) != len(new) or not all(map(operator.is_, old, new)):
                    reason = f"reads `{holder.source.name}`, which is changed meanwhile"
                    raise GraphBreak(reason, guards.READ_OUTSIDE)


def _check_size(holder: Items, length: int) -> None:
    if length > MAX_ITEMS:
        reason = f"reads all of `{holder.source.name}`, which has over {MAX_ITEMS:,} items"
        raise GraphBreak(reason, guards.PASS_ARRAYS)
