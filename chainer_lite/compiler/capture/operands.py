"""What happens to the captured state when objects go to code that is not watched.

Such code is taken to read all that it can reach through containers.
"""

from __future__ import annotations

import functools
import gc
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.devices import Device
from chainer_lite.compiler import guards
from chainer_lite.compiler.capture import access, natives
from chainer_lite.compiler.capture.callables import check_is_pure, is_python
from chainer_lite.compiler.capture.holders import Items
from chainer_lite.compiler.capture.instructions import assigns_to_closure
from chainer_lite.compiler.capture.kinds import (
    CONTAINERS,
    MISSING,
    RECORDS,
    base_of,
    is_a,
    is_ndarray,
    is_opaque,
    is_value,
)
from chainer_lite.compiler.capture.raw_arrays import RawArrays
from chainer_lite.compiler.capture.reads import Reads
from chainer_lite.compiler.capture.state import CapturedState
from chainer_lite.compiler.capture.unknowns import Unknown
from chainer_lite.compiler.capture.writes import Writes
from chainer_lite.compiler.guards import GraphBreak
from chainer_lite.configuration import GlobalConfig, LocalConfig
from chainer_lite.configuration.scopes import Scope
from chainer_lite.tracing import lines
from chainer_lite.tracing.proxy import ArrayProxy

MAX_WORK = 1_000_000  # bytecode instructions and objects looked at, between two ops

# What these hold is in a trace's key or guards, or never changes.
TAKEN_CARE_OF = (Variable, ArrayProxy, Device, LocalConfig, GlobalConfig, Scope)


def _iterates_natively(thing: Any) -> bool:
    """An iterator, a dict's view or an exception, all of which show `gc` what they hold."""
    base = base_of(thing)
    is_lazy = hasattr(base, "__next__") and base is not types.GeneratorType
    return is_lazy or base.__name__.startswith(("dict_", "odict_")) or is_a(thing, BaseException)


class Operands:
    """Follows objects into unwatched code, and holds the parts of the capture that it tells."""

    def __init__(
        self, state: CapturedState, reads: Reads, writes: Writes, arrays: RawArrays
    ) -> None:
        self.state, self.reads, self.writes, self.arrays = state, reads, writes, arrays
        self.work = 0
        self.call: Callable[[Any, list[Any], dict[str, Any]], Any]  # that of the running frame
        self.raw: list[Any] = []  # the arrays that the running instruction may give to NumPy

        self._unpacked: dict[tuple[int, int | None], Any] = {}  # the iterators, by id and length

    def count_work(self) -> None:
        self.work += 1
        if self.work > MAX_WORK:
            reason = f"runs over {MAX_WORK:,} Python instructions between two ops"
            raise GraphBreak(reason, guards.DO_IT_OUTSIDE)

    def namespace(self, owner: Any) -> Any:
        """The object's `__dict__`, or MISSING."""
        if is_a(owner, types.ModuleType):
            self.state.capture(owner, owner.__name__)
            self.state.capture(vars(owner), f"{owner.__name__}.__dict__")
            return vars(owner)
        if not type(owner).__dictoffset__:
            return MISSING
        return self.reads.member(owner, "__dict__")

    def entry(self, table: Any, key: Any) -> Any:
        if table is MISSING or (id(table) in self.state.volatile and key not in table):
            return MISSING
        holder = self.state.holder(table, Items)
        return access.item_of(table, key) if holder is None else self.reads.read(holder, key)

    def items(self, container: Any) -> Items | None:
        if base_of(container) not in CONTAINERS:
            return None
        self.check_is_transparent(container)
        return self.state.holder(container, Items)

    def underlying(self, thing: Any) -> Any:
        """The dict that a read-only view shows, or else the thing itself."""
        if type(thing) is not types.MappingProxyType:
            return thing
        (table,) = gc.get_referents(thing)
        if self.state.is_captured(thing):
            self.state.capture(table, self.state.sources[id(thing)].name)
        return table

    def inside(self, thing: Any) -> Iterable[Any]:
        if is_a(thing, Unknown):
            return thing.sources  # type: ignore[no-any-return]
        if base_of(thing) in CONTAINERS:
            contents = access.contents_of(thing)
            return [*contents, *contents.values()] if type(contents) is dict else contents
        if type(thing) is slice:
            return thing.start, thing.stop, thing.step
        if _iterates_natively(thing) and not self.state.is_captured(thing):
            return [x for x in gc.get_referents(thing) if not is_a(x, (type, types.TracebackType))]
        return ()

    def candidates(self, unknown: Unknown) -> Iterator[Any]:
        """The objects that it may be. A captured container's items count once it has been read."""
        seen: dict[int, Any] = {}
        pending = [] if unknown.is_new else list(unknown.sources)
        while pending:
            self.count_work()
            thing = self.underlying(pending.pop())
            if id(thing) in seen or thing is MISSING:
                continue
            seen[id(thing)] = thing
            holder = self.state.holders.get((id(thing), Items))
            if not self.state.is_captured(thing) or (holder and holder.all_read_at >= 0):
                pending += self.inside(thing)
            if not (is_a(thing, Unknown) or is_value(thing)):
                yield thing

    def iterate(self, thing: Any, length: int | None = None) -> None:
        """Compiled code takes the items of this, which may be known to have some length."""
        if is_a(thing, Unknown):
            for x in self.candidates(thing):
                is_sized = base_of(x) in CONTAINERS or is_ndarray(x)
                if callable(x) and not hasattr(type(x), "__iter__"):
                    continue
                if is_ndarray(x) and length not in (None, *x.shape):
                    continue
                if length is None or not is_sized or is_ndarray(x) or len(x) == length:
                    self.iterate(x)
        elif is_ndarray(thing):
            self.raw.append(thing)
        elif (holder := self.items(self.underlying(thing))) is not None:
            self.reads.all(holder)
        elif callable(thing) and not (is_a(thing, type) or hasattr(type(thing), "__iter__")):
            check_is_pure(thing)
        else:
            self.check_is_transparent(self.underlying(thing))

    def unpack(self, thing: Any, length: int | None) -> None:
        """Note an unpacking. For a loop's items, one look at all that they may be is enough."""
        if type(thing) is not Unknown or not thing.sources:
            self.iterate(thing, length)
            return
        iterator, *others = thing.sources
        is_iterator = is_a(iterator, Unknown) or _iterates_natively(iterator)
        is_new = (id(iterator), length) not in self._unpacked or not is_iterator
        self._unpacked[id(iterator), length] = iterator
        self.iterate(Unknown(thing.sources if is_new else others), length)

    def note_new_item(self, item: Any) -> None:
        """A loop may yet come to this."""
        if self.state.is_captured(item) and base_of(item) in CONTAINERS:
            self._unpacked.clear()

    def consume(
        self, things: Iterable[Any], may_write: bool = False, is_ours: bool = False
    ) -> None:
        """Compiled code, or our trusted code, reads these to any depth."""
        seen: dict[int, Any] = {}
        pending = list(things)
        while pending:
            thing = self.underlying(pending.pop())
            if id(thing) in seen or thing is MISSING or type(thing) in (int, float, str):
                continue
            seen[id(thing)] = thing
            self.count_work()
            if is_a(thing, Variable) and not callable(thing):  # the usual operand
                continue
            if is_ndarray(thing):
                self.arrays.give(thing) if is_ours else self.raw.append(thing)
                if thing.dtype.hasobject and not self.state.is_captured(thing):
                    pending += thing.ravel().tolist()
            elif (holder := self.items(thing)) is not None:
                can_change = may_write and not is_a(thing, (tuple, frozenset))
                self.writes.rewrite(holder) if can_change else self.reads.all(holder)
            elif self._is_numpys_object(thing):
                pending.append(self.namespace(thing))
            elif callable(thing):
                pending += self._called_with(thing)
            elif is_a(thing, types.SimpleNamespace) or (is_ours and self._is_our_data(thing)):
                pending.append(self.namespace(thing))
            elif not is_a(thing, Unknown):
                self.check_is_transparent(thing)
            pending += self.inside(thing)

    def _is_numpys_object(self, thing: Any) -> bool:
        return base_of(thing) in RECORDS and lines.role_of_class(type(thing)) is lines.Role.ARRAYS

    def _is_our_data(self, thing: Any) -> bool:
        is_ours = lines.is_trusted_class(type(thing)) and not is_a(thing, TAKEN_CARE_OF)
        return is_ours and self.state.is_captured(thing)

    def read_raw(self) -> None:
        """Note at once that NumPy reads the arrays that were found."""
        while self.raw:
            self.arrays.after(self.arrays.before(self.raw.pop(), may_write=False))

    def lose_sight_of(self, things: Iterable[Any]) -> None:
        """An effect has run unwatched. It may have changed these, which the call has made."""
        state, pending = self.state, list(things)
        seen: dict[int, Any] = {}
        while pending:
            thing = pending.pop()
            if id(thing) in seen or id(thing) in state.volatile:
                continue
            seen[id(thing)] = thing
            if state.is_captured(thing) or is_value(thing):
                continue
            if type(thing) is types.FunctionType:
                if assigns_to_closure(thing.__code__):
                    reason = "gives its own op a function that assigns to a `nonlocal`"
                    raise GraphBreak(reason, "Make what you need an output of the op")
                pending += [access.member_of(x, "cell_contents") for x in thing.__closure__ or ()]
            elif base_of(thing) in CONTAINERS:
                pending += self.inside(thing)
                if not is_a(thing, (tuple, frozenset)):
                    state.volatile[id(thing)] = thing
            elif base_of(thing) in RECORDS and not is_a(thing, TAKEN_CARE_OF):
                pending += [
                    access.member_of(thing, x) for x in ("__dict__", *access.slots_of(thing))
                ]
                if access.slots_of(thing):
                    state.volatile[id(thing)] = thing

    def _called_with(self, function: Any) -> list[Any]:
        """Compiled code may call this. Return what it brings along."""
        if type(function) is functools.partial:
            self.iterate(function.args)
            self.iterate(function.keywords)
            return (
                [function.func]
                if is_python(function.func)
                else [function.func, function.args, function.keywords]
            )
        if is_a(function, type) or is_python(function):
            return []
        check_is_pure(function)
        receiver = natives.receiver_of(function)
        if (holder := self.items(receiver)) and function.__name__ not in natives.READING_METHODS:
            self.writes.rewrite(holder)
        return [receiver]

    def check_is_transparent(self, thing: Any) -> None:
        if self.state.is_captured(thing) and is_opaque(thing):
            if natives.is_generator_of_numbers(thing):
                raise GraphBreak(guards.DRAWS, guards.PASS_DRAWS)
            name = self.state.sources[id(thing)].name
            reason = f"uses `{name}`, a {type(thing).__name__} whose state no guard can see"
            raise GraphBreak(reason, guards.PASS_RESULT)
