"""What reading and writing attributes and items does to the captured state.

These follow Python's own rules, but run none of the user's code. Where Python would call some, such
as a property, that code is watched in its own frame, and the result is what it returns.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import gc
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from chainer_lite.backends.devices import Device
from chainer_lite.configuration import GlobalConfig, LocalConfig
from chainer_lite.configuration.scopes import Scope
from chainer_lite.core.variable import Variable
from chainer_lite.core.watched import Watched
from chainer_lite.transforms.compiling import guards, lines
from chainer_lite.transforms.compiling.capture import access, natives
from chainer_lite.transforms.compiling.capture.holders import (
    ClassAttributes,
    Holder,
    Items,
    Members,
)
from chainer_lite.transforms.compiling.capture.instructions import assigns_to_closure
from chainer_lite.transforms.compiling.capture.kinds import (
    CONTAINERS,
    MAPPINGS,
    MISSING,
    RECORDS,
    SEQUENCES,
    base_of,
    is_a,
    is_ndarray,
    is_opaque,
    is_stable_key,
    is_value,
)
from chainer_lite.transforms.compiling.capture.raw_arrays import RawArrays, root_of
from chainer_lite.transforms.compiling.capture.reads import Reads
from chainer_lite.transforms.compiling.capture.state import CapturedState
from chainer_lite.transforms.compiling.capture.writes import Writes
from chainer_lite.transforms.compiling.guards import GraphBreak

MAX_WORK = 1_000_000  # instructions, and objects looked at, between two steps

_IMMUTABLE_TYPE = 1 << 8
_ARRAY_LAYOUT = ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "device")
_ARRAY_VIEWS = ("T", "mT", "real", "imag")
_GRAPH = ("creator", "creator_node", "node", "rank", "_grad", "_current_grad")
_TUPLE_FIELD = type(vars(collections.namedtuple("Pair", "first"))["first"])  # noqa: PYI024
LRU_CACHE = type(functools.cache(len))
# What these hold is in a trace's key or guards, or never changes.
_TAKEN_CARE_OF = (Variable, Watched, Device, LocalConfig, GlobalConfig, Scope)


@dataclasses.dataclass(eq=False)
class Unknown:
    """A value that compiled code has made. All that it has of the captured state is in `sources`."""

    sources: list[Any] = dataclasses.field(default_factory=list)
    is_new: bool = False  # it is a new container or iterator, so it is none of the sources itself


@dataclasses.dataclass(eq=False)
class Returned(Unknown):
    """The value that a frame of one of these is about to return."""

    codes: tuple[types.CodeType, ...] = ()
    is_instance: bool = False  # the value is that frame's `self` instead


def is_known(*values: Any) -> bool:
    return not any(is_a(value, Unknown) for value in values)


def returned_by(*functions: Any, sources: Iterable[Any] = ()) -> Returned:
    codes = [f.__code__ for f in functions if type(f) is types.FunctionType]
    return Returned(list(sources), codes=tuple(codes))


def _is_basic_index(key: Any) -> bool:
    parts = key if type(key) is tuple else (key,)
    return is_value(key) and not any(is_a(part, (tuple, bool, np.bool_)) for part in parts)


def _iterates_natively(thing: Any) -> bool:
    """An iterator, a dict's view or an exception, all of which show `gc` what they hold."""
    base = base_of(thing)
    is_lazy = hasattr(base, "__next__") and base is not types.GeneratorType
    return is_lazy or base.__name__.startswith(("dict_", "odict_")) or is_a(thing, BaseException)


class Objects:
    def __init__(
        self, state: CapturedState, reads: Reads, writes: Writes, arrays: RawArrays
    ) -> None:
        self.state, self.reads, self.writes, self.arrays = state, reads, writes, arrays
        self.work = 0
        self.call: Callable[[Any, list[Any], dict[str, Any]], Any]  # that of the running frame
        self.raw: list[Any] = []  # the arrays that the running instruction may give to NumPy

    def count_work(self) -> None:
        self.work += 1
        if self.work > MAX_WORK:
            reason = f"runs over {MAX_WORK:,} Python instructions between two ops"
            raise GraphBreak(reason, guards.DO_IT_OUTSIDE)

    # Attributes

    def class_attribute(self, kind: type, name: str, after: type | None = None) -> Any:
        order = kind.__mro__
        for base in order[order.index(after) + 1 :] if after in order else order:
            if base.__flags__ & _IMMUTABLE_TYPE or lines.is_trusted_class(base):
                value = vars(base).get(name, MISSING)
            else:
                value = self.reads.read(self._class_holder(base), name)
            if value is not MISSING:
                return value
        return MISSING

    def _class_holder(self, kind: type) -> Holder:
        self.state.capture(kind, kind.__name__)
        holder = self.state.holder(kind, ClassAttributes)
        assert holder is not None
        return holder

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

    def attribute(self, owner: Any, name: str, is_plain: bool = False) -> Any:
        """`owner.name`, or MISSING. With `is_plain` it is `object.__getattribute__`."""
        if name in natives.NOT_PURE_IN_NUMPY and not is_known(owner):
            raise GraphBreak(f"calls `{name}`", guards.DO_IT_OUTSIDE)
        if is_a(owner, Unknown):
            found = [self.attribute(x, name) for x in self.candidates(owner)]
            return Unknown([owner, *found] if owner.is_new else found)
        if is_ndarray(owner):
            return self._array_attribute(owner, name)
        if type(owner) is super:
            return self._inherited(owner.__thisclass__, owner.__self__, name)
        if is_value(owner) and not is_a(owner, Device):
            return getattr(owner, name, MISSING)
        kind = type(owner)
        if self.state.is_captured(owner):
            self._check_attribute(owner, name)
        fallback = MISSING if is_plain else self._unguarded(kind, "__getattr__")
        hook = self._unguarded(kind, "__getattribute__")
        if type(hook) is types.FunctionType and not is_plain:
            return returned_by(hook, fallback)
        value = self._found(owner, name)
        if is_a(owner, types.ModuleType) and value is MISSING:
            fallback = vars(owner).get("__getattr__", MISSING)
        if fallback is not MISSING and value is MISSING and not self.is_python(fallback):
            return self.call(fallback, [owner, name], {})
        if fallback is not MISSING and (value is MISSING or type(value) is Returned):
            result = returned_by(fallback)
            result.codes += getattr(value, "codes", ())
            return result
        return value

    def _unguarded(self, kind: type, name: str) -> Any:
        return next((vars(x)[name] for x in kind.__mro__ if name in vars(x)), MISSING)

    def _check_attribute(self, owner: Any, name: str) -> None:
        source = self.state.sources[id(owner)]
        if is_a(owner, Variable) and name in _GRAPH:
            raise GraphBreak(f"looks at `{source.name}.{name}`", guards.READ_OUTSIDE)
        if is_a(owner, Variable) and name in ("name", "label"):
            self.state.guard(source.name, "", "{0}.name == {1}", source.template, owner.name)
        is_method = callable(self._unguarded(type(owner), name))
        if not (callable(owner) or is_method or type(owner) is types.CellType):
            self.check_is_transparent(owner)

    def _found(self, owner: Any, name: str) -> Any:
        """The order is: data descriptors, the instance's own, and the rest of the class."""
        shared = self.class_attribute(type(owner), name)
        if shared is not MISSING and hasattr(type(shared), "__set__"):
            return self._bound(shared, owner, type(owner))
        if not is_a(owner, type):
            own = self.entry(self.namespace(owner), name)
        elif (own := self.class_attribute(owner, name)) is not MISSING:
            own = self._bound(own, None, owner)
        if own is not MISSING or shared is MISSING:
            return own
        return self._bound(shared, owner, type(owner))

    def _inherited(self, after: type, owner: Any, name: str) -> Any:
        is_class = is_a(owner, type) and after in owner.__mro__
        kind = owner if is_class else type(owner)
        value = self.class_attribute(kind, name, after)
        return value if value is MISSING else self._bound(value, None if is_class else owner, kind)

    def _bound(self, value: Any, owner: Any, kind: type) -> Any:
        """What a class's attribute gives. `owner` is None if the class itself is asked."""
        if not hasattr(type(value), "__get__"):
            return value
        getter = self.class_attribute(type(value), "__get__")
        if type(getter) is types.FunctionType:
            return returned_by(getter)
        if is_a(value, property) and owner is not None:
            self.check_is_pure(value.fget)
            return returned_by(value.fget)
        if type(value) is _TUPLE_FIELD and owner is not None:
            return self.item(owner, value.__reduce__()[1][0])
        if is_a(value, (types.MemberDescriptorType, types.GetSetDescriptorType)):
            return value if owner is None else self._member(owner, value)
        return value.__get__(owner, kind)

    def _member(self, owner: Any, descriptor: Any) -> Any:
        name = descriptor.__name__
        if is_a(owner, (types.FrameType, types.TracebackType, types.GeneratorType)):
            raise GraphBreak("looks into a running frame", guards.DO_IT_OUTSIDE)
        if is_a(owner, type):
            return Unknown([owner]) if name == "__dict__" else descriptor.__get__(owner)
        if name == "__dict__":
            return self.namespace(owner)
        if name == "__class__" or (is_a(owner, _TAKEN_CARE_OF) and name.startswith("_")):
            return access.member_of(owner, name)
        return self.reads.member(owner, name)

    def _array_attribute(self, array: Any, name: str) -> Any:
        if name in _ARRAY_VIEWS and type(array) is not np.ma.MaskedArray:
            self.arrays.check_view(array)
        elif name not in _ARRAY_LAYOUT and not callable(getattr(type(array), name, None)):
            self.raw.append(array)
            return Unknown([array])
        return getattr(array, name, MISSING)

    def set_attribute(
        self, owner: Any, name: str, deletes: bool, is_plain: bool = False, is_sure: bool = True
    ) -> None:
        if is_a(owner, Unknown):
            for candidate in self.candidates(owner):
                if not is_ndarray(candidate):
                    self.set_attribute(candidate, name, deletes, is_plain, is_sure=False)
            return
        kind, special = type(owner), "__delattr__" if deletes else "__setattr__"
        hook = self.class_attribute(kind, special)
        if not is_plain and (self.is_python(hook) or getattr(hook, "__name__", "") != special):
            self.call(hook, [owner, name if is_sure else Unknown(), Unknown()][: 3 - deletes], {})
            return
        shared = self.class_attribute(kind, name)
        is_member = is_a(shared, (types.MemberDescriptorType, types.GetSetDescriptorType))
        if hasattr(type(shared), "__set__") and not is_member:
            self.check_is_pure(getattr(shared, "fdel" if deletes else "fset", None))
            return
        if self.state.is_captured(owner) and (is_ndarray(owner) or name in ("__class__", "_grad")):
            name = f"{self.state.sources[id(owner)].name}.{name}"
            raise GraphBreak(f"sets `{name}`", guards.DO_IT_OUTSIDE)
        if not (callable(owner) or type(owner) is types.CellType):
            self.check_is_transparent(owner)
        holder: Holder | None
        if is_a(owner, type):
            holder = self._class_holder(owner)
        elif is_member:
            holder = self.state.holder(owner, Members)
        else:
            holder = self.state.holder(self.namespace(owner), Items)
        if holder is not None:
            self.writes.store(holder, name, deletes and is_sure, is_sure)

    # Items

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

    def python_method(self, thing: Any, name: str) -> Any:
        """The class's special method, if that is written in Python and is not NumPy's."""
        method = None if is_a(thing, Unknown) else self._unguarded(type(thing), name)
        if type(method) is not types.FunctionType:
            return None
        return None if lines.role_of(method.__globals__) is lines.Role.ARRAYS else method

    def item(self, container: Any, key: Any) -> Any:
        """`container[key]` as compiled code does it, or MISSING."""
        container = self.underlying(container)
        if is_ndarray(container) and is_known(key) and _is_basic_index(key):
            return self.view(container, lambda: container[key])
        base = Unknown if is_a(container, Unknown) else base_of(container)
        if base in MAPPINGS and is_known(key) and is_stable_key(key):
            return self.entry(container, key)
        if base in SEQUENCES and is_a(key, (int, np.integer)):
            holder = self.items(container)
            if holder is None:
                return access.item_of(container, int(key))
            if -holder.appended <= key < 0 and not holder.is_rewritten:
                holder.place(int(key)).is_stored = True
                return self.reads.read(holder, int(key))
            return self.reads.read(holder, self._position(holder, int(key)))
        if is_known(container, key) and is_value(container) and is_value(key):
            return self.folded(lambda: container[key])
        self.consume([key])
        if base in CONTAINERS:
            self.iterate(container)
        else:
            self.consume([container])
        return Unknown([container], is_new=base in SEQUENCES and type(key) is slice)

    def _position(self, holder: Items, index: int) -> int:
        """Once a sequence has been written to, each place needs a single name."""
        if not holder.is_written:
            return index
        if holder.is_rewritten or holder.appended:
            self.reads.all(holder)
        self.reads.keys(holder)
        return index + access.keys_of(holder.thing) if index < 0 else index

    def view(self, array: Any, make: Any) -> Any:
        """What `make()` gives if that is a view of the array, for which no number is read."""
        view = self.folded(make) if type(array) is not np.ma.MaskedArray else None
        if is_ndarray(view) and (view is array or view.base is not None):
            if root_of(view) is root_of(array):
                self.arrays.check_view(array)
                return view
        self.raw.append(array)
        return Unknown([array])

    def folded(self, compute: Any) -> Any:
        """Compute on values what Python is about to. If that fails, so will Python."""
        try:
            return compute()
        except Exception:  # noqa: BLE001
            return Unknown()

    def set_item(self, container: Any, key: Any, value: Any, deletes: bool = False) -> None:
        base = Unknown if is_a(container, Unknown) else base_of(container)
        holder = self.items(container) if base in CONTAINERS else None
        if base not in CONTAINERS:
            self.consume([key, value])
            self.consume([container], may_write=True)
        elif holder is None:
            self.consume([key])
            if not is_a(key, int) and base in SEQUENCES:
                self.iterate(value)
        elif base in MAPPINGS and is_known(key) and is_stable_key(key):
            self.writes.store(holder, key, deletes)
        elif base is list and type(key) is int and not deletes and not holder.is_rewritten:
            self.reads.keys(holder)
            if holder.appended:
                self.writes.rewrite(holder)
            elif access.item_of(container, key) is not MISSING:
                self.writes.store(holder, key % len(container))
        else:
            self.consume([key])
            self.writes.rewrite(holder)
            if base in SEQUENCES and not is_a(key, int):
                self.iterate(value)

    def length(self, thing: Any) -> Any:
        """`len(thing)` as compiled code does it."""
        thing = self.underlying(thing)
        if is_a(thing, Unknown):
            for candidate in self.candidates(thing):
                self.length(candidate)
            return Unknown()
        if (holder := self.items(thing)) is not None:
            self.reads.length(holder)
        self.check_is_transparent(thing)
        base: Any = base_of(thing)
        return self.folded(lambda: base.__len__(thing))

    def truth(self, thing: Any) -> None:
        for x in self.candidates(thing) if is_a(thing, Unknown) else [self.underlying(thing)]:
            if is_ndarray(x) and x.size == 1:
                self.raw.append(x)
            elif (holder := self.items(x)) is not None:
                self.reads.length(holder, is_only_truth=True)
            elif hasattr(base_of(x), "__len__") or hasattr(base_of(x), "__bool__"):
                self.check_is_transparent(x)

    def contains(self, table: Any, key: Any) -> None:
        if (holder := self.items(table)) is not None:
            self.reads.presence(holder, key)

    # Giving objects to compiled code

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
        """The objects that it may be. No item has left a container that nothing has read."""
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
                if is_ndarray(x) and length not in (None, *x.shape):
                    continue
                if length is None or not is_sized or is_ndarray(x) or len(x) == length:
                    self.iterate(x)
        elif is_ndarray(thing):
            self.raw.append(thing)
        elif (holder := self.items(self.underlying(thing))) is not None:
            self.reads.all(holder)
        elif callable(thing) and not (is_a(thing, type) or hasattr(type(thing), "__iter__")):
            self.check_is_pure(thing)
        else:
            self.check_is_transparent(self.underlying(thing))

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
            if is_ndarray(thing):
                self.arrays.give(thing) if is_ours else self.raw.append(thing)
                if thing.dtype.hasobject and not self.state.is_captured(thing):
                    pending += thing.ravel().tolist()
            elif (holder := self.items(thing)) is not None:
                can_change = may_write and not is_a(thing, (tuple, frozenset))
                self.writes.rewrite(holder) if can_change else self.reads.all(holder)
            elif callable(thing):
                pending += self._called_with(thing)
            elif is_a(thing, types.SimpleNamespace) or (is_ours and self._is_our_data(thing)):
                pending.append(self.namespace(thing))
            elif not is_a(thing, Unknown):
                self.check_is_transparent(thing)
            pending += self.inside(thing)

    def _is_our_data(self, thing: Any) -> bool:
        is_ours = lines.is_trusted_class(type(thing)) and not is_a(thing, _TAKEN_CARE_OF)
        return is_ours and self.state.is_captured(thing)

    def read_raw(self) -> None:
        """Note at once that NumPy reads the arrays that were found."""
        while self.raw:
            self.arrays.after(self.arrays.before(self.raw.pop(), may_write=False))

    def lose_sight_of(self, op: Any, attributes: Iterable[Any]) -> None:
        """A user's op has run unwatched. It may have changed what the call made and gave it."""
        state, pending = self.state, [vars(op), *attributes]
        while pending and not state.is_captured(op):
            thing = pending.pop()
            if id(thing) in state.volatile or state.is_captured(thing) or is_value(thing):
                continue
            if type(thing) is types.FunctionType:
                if assigns_to_closure(thing.__code__):
                    reason = "gives its own op a function that assigns to a `nonlocal`"
                    raise GraphBreak(reason, "Make what you need an output of the op")
                pending += [access.member_of(x, "cell_contents") for x in thing.__closure__ or ()]
            elif base_of(thing) in CONTAINERS:
                pending += self.inside(thing) if thing is not vars(op) else ()
                if not is_a(thing, (tuple, frozenset)):
                    state.volatile[id(thing)] = thing
            elif base_of(thing) in RECORDS and not is_a(thing, _TAKEN_CARE_OF):
                pending.append(access.member_of(thing, "__dict__"))

    def check_is_callable(self, function: Any) -> None:
        """The compiled function itself may be anything."""
        self.consume([function])
        self.read_raw()

    def _called_with(self, function: Any) -> list[Any]:
        """Compiled code may call this. Return what it brings along."""
        if type(function) is functools.partial:
            is_watched = self.is_python(function.func)
            return (
                [function.func] if is_watched else [function.func, function.args, function.keywords]
            )
        if is_a(function, type) or self.is_python(function):
            return []
        self.check_is_pure(function)
        receiver = natives.receiver_of(function)
        if (holder := self.items(receiver)) and function.__name__ not in natives.READING_METHODS:
            self.writes.rewrite(holder)
        return [receiver]

    def is_python(self, function: Any) -> bool:
        """Whether a call of it starts in a frame that is watched or trusted."""
        if type(function) is types.MethodType:
            return self.is_python(function.__func__)
        if type(function) is types.FunctionType:
            return lines.role_of(function.__globals__) is not lines.Role.ARRAYS
        return self.python_method(function, "__call__") is not None

    def check_is_pure(self, function: Any) -> None:
        if function is None or self.is_python(function):
            return
        inner = function.__func__ if type(function) is types.MethodType else function
        if natives.access_of(inner) is None:
            raise impure(function)

    def check_is_transparent(self, thing: Any) -> None:
        if self.state.is_captured(thing) and is_opaque(thing):
            if natives.is_generator_of_numbers(thing):
                raise GraphBreak(guards.DRAWS, guards.PASS_DRAWS)
            name = self.state.sources[id(thing)].name
            reason = f"uses `{name}`, a {type(thing).__name__} whose state no guard can see"
            raise GraphBreak(reason, guards.PASS_RESULT)


def impure(function: Any) -> GraphBreak:
    name, receiver = natives.name_of(function), natives.receiver_of(function)
    if natives.is_generator_of_numbers(receiver) or ".random." in name:
        return GraphBreak(guards.DRAWS, guards.PASS_DRAWS)
    return GraphBreak(f"calls `{name}`, which may have effects or state", guards.PASS_RESULT)
