"""The captured state: the objects from before the call that it has reached, with their guards.

An object is *captured* when the call reads it from a place of another captured one. A guard then
tests that place, so a replay would have reached the same. Any other object was made by the call.

A place that held another array, Variable or container in an earlier trace is *dynamic*. A replay
loads what it holds, like an argument, and the guard tests only its type and layout.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
import random
import reprlib
import types
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from chainer_lite.core.link import Link
from chainer_lite.core.parameter import Parameter
from chainer_lite.core.variable import Variable
from chainer_lite.core.watched import Watched
from chainer_lite.optimizers.optimizer import Optimizer
from chainer_lite.transforms.compiling import guards, lines
from chainer_lite.transforms.compiling.capture import holders
from chainer_lite.transforms.compiling.capture.holders import Holder, Items, Members, Source
from chainer_lite.transforms.compiling.capture.kinds import (
    CONTAINERS,
    MISSING,
    RECORDS,
    base_of,
    is_a,
    is_ndarray,
    is_same,
    is_value,
)
from chainer_lite.transforms.compiling.capture.unwrapping import Unwrapper
from chainer_lite.transforms.compiling.guards import GraphBreak, Guard
from chainer_lite.transforms.compiling.templates import Constant, Slot, Step
from chainer_lite.transforms.compiling.values import Values

MAX_ITEMS = 10_000  # of a container that is read as a whole
MAX_GUARDS = 200_000

_Holder = TypeVar("_Holder", bound=Holder)
_WRAPPED = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
APPEND, FILL, DELETE = object(), object(), object()  # the writes that are no store to one key


@dataclasses.dataclass
class Memory:
    """What earlier traces have shown of each place, by its path."""

    held: dict[Hashable, int] = dataclasses.field(default_factory=dict)  # the id of its value
    changing: set[Hashable] = dataclasses.field(default_factory=set)
    pinned: set[Hashable] = dataclasses.field(default_factory=set)  # these cannot be dynamic


def _can_be_dynamic(value: Any) -> bool:
    if is_ndarray(value):
        return not is_a(value, np.ndarray) or (type(value) is np.ndarray and value.dtype.isnative)
    if is_a(value, Variable):
        return not is_a(value, Parameter) and value._array is not None
    is_data = base_of(value) in CONTAINERS or base_of(value) in RECORDS
    return is_data and not (is_value(value) or callable(value) or is_a(value, (Link, Optimizer)))


class CapturedState:
    def __init__(self, values: Values, memory: Memory, line: Callable[[], str]) -> None:
        self.values, self.memory, self._line = values, memory, line
        self.sources: dict[int, Source] = {}
        self.guards: list[Guard] = []
        self.on_capture: Callable[[Source], None] = lambda source: None
        self.functions: dict[int, list[types.FunctionType]] = collections.defaultdict(list)
        # By the id of their code, the cells that the functions made by the call may have inherited.
        self.made: dict[int, dict[str, list[types.CellType]]] = {}
        self.pending: dict[tuple[Holder, Any], Any] = {}  # the writes that no step has yet
        self.late_reads: dict[Hashable, tuple[Any, Guard]] = {}
        self.proxies: dict[int, Watched] = {}  # by the id of the argument that each stands for
        self.volatile: dict[int, Any] = {}  # made by the call, and given to a user's op
        self.holders: dict[tuple[int, type], Holder] = {}
        # The guards that a key or any item is there, and after how many effects each was tested.
        self._present: dict[tuple[Holder, Any], tuple[Guard, int]] = {}
        self._effects: list[Step] = []  # those that may have run any Python

    # Capturing

    def is_captured(self, thing: Any) -> bool:
        return id(thing) in self.sources

    def capture(self, thing: Any, name: str, slot: Slot | None = None, path: Any = None) -> None:
        if id(thing) in self.sources or thing is MISSING or is_value(thing):
            return
        source = Source(thing, name, slot or Constant(thing), path or id(thing))
        self.sources[id(thing)] = source
        self.on_capture(source)
        if type(thing) is types.FunctionType:
            self.functions[id(thing.__code__)].append(thing)
            if lines.role_of(thing.__globals__) is lines.Role.TRUSTED:  # it calls these unwatched
                for cell in thing.__closure__ or ():
                    self.capture(holders.member_of(cell, "cell_contents"), name)
            return
        for part in _WRAPPED.get(base_of(thing), ()):
            inner = holders.member_of(thing, part)
            self.capture(inner, name.rpartition(".")[0] or name if part == "__self__" else name)
        if callable(thing) and type(members := holders.member_of(thing, "__dict__")) is dict:
            self.capture(members.get("__wrapped__"), name)

    def capture_generators(self) -> None:
        """Our own code reaches the global ones through names that nothing guards."""
        self.capture(np.random.get_state.__self__, "numpy.random")  # type: ignore[attr-defined]
        self.capture(random.random.__self__, "random")  # type: ignore[attr-defined]

    def note_function(self, code: types.CodeType, cells: dict[str, list[types.CellType]]) -> None:
        inherited = self.made.setdefault(id(code), {})
        for name in cells.keys() & code.co_freevars:
            known = inherited.setdefault(name, [])
            known += [x for x in cells[name] if self.is_captured(x) and id(x) not in map(id, known)]

    def is_argument(self, proxy: Any) -> bool:
        return any(proxy is x for x in self.proxies.values())

    def holder(self, thing: Any, kind: type[_Holder]) -> _Holder | None:
        """None for what the call has made, and nobody else can see yet."""
        if id(thing) in self.volatile:
            raise GraphBreak(
                "touches the attributes of its own op after it has applied that",
                "Make what you need an output of the op",
            )
        holder = self.holders.get((id(thing), kind))
        if holder is None and id(thing) in self.sources:
            holder = self.holders[id(thing), kind] = kind(self.sources[id(thing)])
        return holder  # type: ignore[return-value]

    def guard(self, subject: str, claim: str, test: str, *objects: Any) -> Guard:
        if len(self.guards) >= MAX_GUARDS:
            raise GraphBreak(f"reads over {MAX_GUARDS:,} Python values", guards.PASS_ARRAYS)
        self.guards.append(Guard(f"`{subject}`", claim, test, objects, self._line()))
        return self.guards[-1]

    # Effects

    def note_effect(self, step: Step) -> None:
        self._effects.append(step)

    def guard_again(self, guard: Guard) -> None:
        """Test it after the latest effect too, which may have changed it."""
        if self._effects:
            self._effects[-1].guards.append(guard)

    # Reading

    def read(self, holder: Holder, key: Any) -> Any:
        value, effects, holder.is_read = holder.get(key), len(self._effects), True
        if holder.is_rewritten or key in holder.stored or (holder.is_given and not effects):
            is_written = (holder, key) not in self.pending and (holder, FILL) not in self.pending
            if effects and is_written and (is_value(value) or self.values.slots.get(value)):
                self._read_again(holder, key, value)
        elif key not in holder.seen and not holder.is_given:
            value = self._read_first(holder, key, value)
        elif not (holder.is_given or is_same(value, holder.seen[key][0])):
            raise GraphBreak(
                f"reads `{holder.subject(key)}`, which a hook or an op changes meanwhile",
                guards.READ_OUTSIDE,
            )
        elif effects and type(value) is not Watched and not is_a(value, tuple):
            self._read_again(holder, key, value)
        return value

    def _read_first(self, holder: Holder, key: Any, value: Any) -> Any:
        subject, path = holder.subject(key), (holder.source.path, key)
        is_fixed = type(holder.source.template) is Constant and is_a(holder.thing, tuple)
        if self._is_dynamic(holder, path, value) and not is_fixed:
            slot = self.values.new_slot(value)
            reading, objects = self._reading(holder, key, value)
            test = f"type({{{len(objects)}}} := {reading}) is {{{len(objects) + 1}}}"
            self.guard(subject, f"is any {type(value).__name__}", test, *objects, slot, type(value))
            self.capture(value, subject, slot, path)
        elif is_fixed:
            self.capture(value, subject)
        elif id(value) in self.proxies and holder.get(key) is value:
            value = self._lend_proxy(holder, key, self.proxies[id(value)])
        else:
            self.guard(subject, *self._test(holder, key, value))
            self.capture(value, subject)
        holder.seen[key] = value, 0
        if self._effects and not is_fixed and type(value) is not Watched:
            self._read_again(holder, key, value)
        return value

    def _lend_proxy(self, holder: Holder, key: Any, proxy: Watched) -> Watched:
        """The place holds an argument, so `is` must find its proxy there."""
        self.guard(holder.subject(key), *self._test(holder, key, proxy._array))
        if not is_a(holder.thing, (tuple, set, frozenset)):
            store = holders.store_item if type(holder) is Items else holders.store_member
            store(holder.thing, key, proxy)
        return holder.get(key)  # type: ignore[no-any-return]

    def _read_again(self, holder: Holder, key: Any, value: Any) -> None:
        effects = len(self._effects)
        if holder.seen.get(key, (None, 0))[1] == effects:
            return
        holder.seen[key] = value, effects
        if type(holder) is not holders.ClassAttributes or is_value(value):
            claim, test, *objects = self._test(holder, key, value)
            guard = Guard(f"`{holder.subject(key)}`", claim, test, objects, self._line())
            self.guard_again(guard)
            if is_value(value):
                self.late_reads[holder.source.path, key, effects] = value, guard

    def _is_dynamic(self, holder: Holder, path: Hashable, value: Any) -> bool:
        memory, is_in_dynamic = self.memory, type(holder.source.template) is Slot
        if memory.held.setdefault(path, id(value)) != id(value):
            memory.changing.add(path)
        return (
            (is_in_dynamic or path in memory.changing)
            and path not in memory.pinned
            and value is not MISSING
            and _can_be_dynamic(value)
            and not (self.is_captured(value) or self.values.slots.get(value))
            and id(value) not in self.proxies
        )

    def _reading(self, holder: Holder, key: Any, value: Any) -> tuple[str, tuple[Any, ...]]:
        source = self.sources.get(id(key))
        return holder.reading(key if source is None else source.template, value is MISSING)

    def _test(self, holder: Holder, key: Any, value: Any) -> tuple[Any, ...]:
        """The claim, the test and the objects of a guard that the place has this value."""
        reading, objects = self._reading(holder, key, value)
        expected, same = f"{{{len(objects)}}}", f"{{{len(objects) + 1}}}"
        test = f"{reading} is {expected}"
        if is_value(value):
            claim = "" if str(key).startswith("__") else f"is {reprlib.repr(value)}"
            return claim, f"{test} or {same}({reading}, {expected})", *objects, value, is_same
        is_code = callable(value) and not is_a(value, Link)
        is_routine = value is MISSING or is_code or str(key).startswith("__")
        claim = "" if is_routine else f"is the same {type(value).__name__}"
        source = self.sources.get(id(value))
        template = source.template if source else self.values.slots.get(value)
        return claim, test, *objects, template or Constant(value)

    def read_presence(self, holder: Items, key: Any) -> None:
        """The call has asked whether a dict has the key, and not for its value."""
        holder.is_read, effects = True, len(self._effects)
        if holder.get(key) is MISSING:
            self.read(holder, key)
        elif not (holder.is_given or holder.is_rewritten or key in holder.stored):
            reading, objects = self._reading(holder, key, MISSING)
            test = f"{reading} is not {{{len(objects)}}}", *objects, MISSING
            if (holder, key) not in self._present:
                self._present[holder, key] = self.guard(holder.subject(key), "", *test), 0
            guard, latest = self._present[holder, key]
            if latest != effects:
                self._present[holder, key] = guard, effects
                self.guard_again(guard)

    def read_truth(self, holder: Items) -> None:
        """The call has asked whether a container is empty."""
        if holder.before is not None or holder.is_given or self._effects:
            self.read_keys(holder)
        elif (holder, FILL) not in self._present:
            base: Any = base_of(holder.thing)
            is_empty, source = not base.__len__(holder.thing), holder.source
            test = "(not {0}({1})) == {2}", base.__len__, source.template, is_empty
            claim = "is empty" if is_empty else "is not empty"
            self._present[holder, FILL] = self.guard(source.name, claim, *test), 0

    def read_keys(self, holder: Items) -> None:
        """The call has looked at a dict's keys, or at the length of anything else."""
        effects = len(self._effects)
        if holder.keys_seen_at == effects:
            return
        if holder.keys_seen_at < 0 and not holder.is_given:
            self.guards.append(self._keys_guard(holder, holder.before))
        if effects and all((holder, x) not in self.pending for x in (APPEND, FILL, *holder.stored)):
            self.guard_again(self._keys_guard(holder, None))
        holder.keys_seen_at = effects

    def _keys_guard(self, holder: Items, contents: Any) -> Guard:
        keys = holders.keys_of(holder.thing if contents is None else contents)
        name, template = f"`{holder.source.name}`", holder.source.template
        if type(keys) is int:
            objects = len if type(holder.thing) in CONTAINERS else holders.keys_of, template, keys
            return Guard(name, f"has {keys} items", "{0}({1}) == {2}", objects, self._line())
        self._check_size(holder, len(keys))
        objects = holders.keys_of, template, keys
        claim = f"has the keys {reprlib.repr([x if is_value(x) else ... for x in keys])}"
        return Guard(name, claim, "{0}({1}) == {2}", objects, self._line())

    def _check_size(self, holder: Items, length: int) -> None:
        if length > MAX_ITEMS:
            raise GraphBreak(
                f"reads all of `{holder.source.name}`, which has over {MAX_ITEMS:,} items",
                guards.PASS_ARRAYS,
            )

    def read_all(self, holder: Items) -> None:
        effects = len(self._effects)
        if holder.all_seen_at == effects:
            return
        is_first, holder.all_seen_at = holder.all_seen_at < 0, effects
        self.read_keys(holder)
        is_shifted = is_first and holder.before is not None and type(holder.before) is list
        contents = holder.before if is_shifted else holder.contents()
        self._check_size(holder, len(contents))
        for key in contents if type(contents) is dict else range(len(contents)):
            self.capture(key if not holder.stored else None, f"a key of {holder.source.name}")
            if not is_shifted:
                self.read(holder, key)
            elif not (key in holder.stored or key in holder.seen or holder.is_given):
                self._read_shifted(holder, key, contents[key])
        holder.is_rewritten |= is_shifted
        if holder.before is None:
            holder.before = holder.contents()

    def _read_shifted(self, holder: Items, key: int, value: Any) -> None:
        """Read what a sequence held at the start, though appends may have pushed that along."""
        effects, self._effects = self._effects, []
        self._read_first(holder, key, value)
        self._effects = effects

    def read_member(self, thing: Any, name: str) -> Any:
        holder = self.holder(thing, Members)
        return holders.member_of(thing, name) if holder is None else self.read(holder, name)

    # Writing. These come before the write itself, but for `appended`.

    def _before_writing(self, holder: Holder) -> None:
        if holder.before is None:
            holder.before = holder.contents()

    def store(self, holder: Holder, key: Any, deletes: bool = False, is_sure: bool = True) -> None:
        """Unless `is_sure`, a replay may only put back what a guard has found there."""
        if deletes or not is_sure:
            self.read(holder, key)
        if deletes:
            self.pending.pop((holder, key), None)
            self.pending[holder, (DELETE, key)] = None
        else:
            self.pending[holder, key] = None
        self._before_writing(holder)
        holder.stored.add(key)

    def append(self, holder: Items) -> list[Any]:
        """Return the list to which the new items must be added."""
        self._before_writing(holder)
        holder.is_rewritten |= holder.all_seen_at >= 0
        items: list[Any] = self.pending.setdefault((holder, APPEND), [])
        return items

    def rewrite(self, holder: Items, is_cleared: bool = False) -> None:
        """The call is about to change a container in some way."""
        if is_cleared:
            holder.is_given, holder.all_seen_at = True, max(holder.all_seen_at, 0)
        else:
            self.read_all(holder)
        holder.is_rewritten = True
        self.pending[holder, FILL] = None

    # At the end

    def check_nothing_else_changed(self) -> None:
        for holder in self.holders.values():
            if holder.all_seen_at >= 0 and not (holder.is_rewritten or holder.stored):
                old, new = holder.before, holder.contents()
                old, new = [[*x, *x.values()] if type(x) is dict else x for x in (old, new)]
                if len(old) != len(new) or not all(map(operator.is_, old, new)):
                    reason = f"reads `{holder.source.name}`, which is changed meanwhile"
                    raise GraphBreak(reason, guards.READ_OUTSIDE)

    def is_only_appended_to(self, container: Any) -> bool:
        holder = self.holders[id(container), Items]
        is_read = holder.is_read or holder.keys_seen_at >= 0
        return type(container) is list and holder.before is not None and not is_read

    def unwrap_with(self, unwrapper: Unwrapper) -> None:
        """Take the proxies out of the places that may have got some, and let go of the rest."""
        for holder in self.holders.values():
            if holder.before is not None or any(type(x) is Watched for x, _ in holder.seen.values()):
                holder.before, holder.seen = None, {}
                unwrapper.mend(holder.thing, self.is_captured)
        vars(self).clear()

    def guard_aliases(self) -> None:
        """Objects that were distinct in the trace must be so in a replay."""
        mutable = [
            x for x in self.sources.values() if not (is_a(x.thing, tuple) or is_ndarray(x.thing))
        ]
        if slots := tuple([x.template for x in mutable if type(x.template) is Slot]):
            fixed = frozenset([id(x.thing) for x in mutable if type(x.template) is Constant])
            kept = [x.thing for x in mutable if type(x.template) is Constant]
            subject = "which of its arguments and its state are one object"
            test = guards.are_distinct, slots, fixed, kept
            self.guards.append(Guard(subject, "", "{0}({1}, {2})", test, self._line()))
