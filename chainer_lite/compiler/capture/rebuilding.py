"""The instructions that make again the objects which a call makes, and then returns or stores."""

from __future__ import annotations

import collections
import functools
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from chainer_lite.autograd.variable import Variable
from chainer_lite.compiler.capture import access
from chainer_lite.compiler.capture.holders import Holder, Items, Members, Source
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
    native_base,
)
from chainer_lite.compiler.capture.state import CapturedState
from chainer_lite.compiler.guards import GraphBreak
from chainer_lite.compiler.ir import Constant, Construct, Instruction, Operand, Value
from chainer_lite.compiler.values import make_variable, parts_of, set_variable
from chainer_lite.configuration import config
from chainer_lite.model.link import Link
from chainer_lite.tracing.proxy import ArrayProxy

_OUTSIDE = "Return the arrays, and make it outside"
# The immutable kinds, and what each is made from.
_PARTS: dict[type, tuple[str, ...]] = {
    slice: ("start", "stop", "step"),
    types.MethodType: ("__func__", "__self__"),
    types.FunctionType: ("__defaults__", "__kwdefaults__"),
    functools.partial: ("func", "args", "keywords"),
}


def make_function(code: Any, namespace: Any, cells: Any, defaults: Any, keywords: Any) -> Any:
    function = types.FunctionType(code, namespace, None, defaults, cells)
    function.__kwdefaults__ = keywords
    return function


def make_partial(function: Any, args: tuple[Any, ...], keywords: Any) -> Any:
    return functools.partial(function, *args, **dict(keywords))


def allocate(kind: type, *settings: Any) -> Any:
    """An empty instance, for which none of its class's Python has run."""
    base: Any = kind if kind is list or kind is dict else native_base(kind)
    instance = base.__new__(kind)
    if settings:
        base.__init__(instance, *settings)
    return instance


# The instructions that make an object, and touch no other.
MAKERS = frozenset(
    {
        allocate,
        make_function,
        make_partial,
        make_variable,
        access.member_of,
        slice,
        types.MethodType,
    }
)


class Rebuilder:
    """Remakes a call's objects in a replay: first empty, then filled, so that cycles work."""

    def __init__(
        self,
        state: CapturedState,
        add: Callable[[Instruction], None],
        fill: Callable[[Items], None],
        store: Callable[[Holder, str], None],
    ) -> None:
        self._state, self._values, self._add = state, state.values, add
        self._fill, self._store = fill, store
        self._cells: list[tuple[types.CellType, Any]] = []  # with what each held
        self._unfinished: list[types.FunctionType] = []
        self._variables: list[tuple[weakref.ref[Variable], list[int]]] = []  # with their parts' ids

    def instruction(self, function: Any, *arguments: Operand, result: Any = MISSING) -> Value:
        value: Any = Constant(MISSING) if result is MISSING else self._values.new_value(result)
        self._add(Instruction(function, arguments, value, False))
        return value  # type: ignore[no-any-return]

    def operand(self, thing: Any) -> Operand:
        """How a replay gets this very object. One that the call has made is made again, once."""
        if type(thing) is ArrayProxy or is_ndarray(thing):
            return self._values.describe(thing, by_value=False)
        if value := self._values.traced.get(thing):
            return value
        if thing is MISSING or is_value(thing) or self._state.is_captured(thing):
            return Constant(thing, name=self._state.name_of(thing))
        if type(thing) is types.FunctionType and not (thing.__closure__ or thing.__defaults__):
            return Constant(thing)
        if type(thing) is Variable:
            return self._new_variable(thing)
        if type(thing) in _PARTS:
            return self._new_wrapper(thing)
        base = base_of(thing)
        if base in (tuple, frozenset) and not getattr(thing, "__dict__", None):
            items = tuple(map(self.operand, access.contents_of(thing)))
            if type(thing) is tuple:
                return items
            return Construct(base.__new__, (Constant(type(thing)), items))
        is_data = base in RECORDS or base in CONTAINERS - {tuple, frozenset}
        if is_data and not is_a(thing, (Link, Variable)) and id(thing) not in self._state.volatile:
            return self._new_object(thing)
        if not (is_data or is_opaque(thing)):
            return Constant(thing)
        raise GraphBreak(
            f"returns or stores a new {type(thing).__name__}, which cannot be made again",
            _OUTSIDE,
        )

    def _new_wrapper(self, thing: Any) -> Value:
        parts = [access.member_of(thing, name) for name in _PARTS[type(thing)]]
        maker: Any = type(thing)
        if maker is types.FunctionType:
            if thing in self._unfinished or vars(thing) or assigns_to_closure(thing.__code__):
                raise GraphBreak("gives away a new function that cannot be made again", _OUTSIDE)
            self._unfinished.append(thing)
            cells = tuple(map(self._cell, thing.__closure__ or ()))
            operands = Constant(thing.__code__), Constant(thing.__globals__), cells
            self._unfinished.pop()
            return self.instruction(
                make_function, *operands, *map(self.operand, parts), result=thing
            )
        if maker is functools.partial:
            parts, maker = [*parts[:2], tuple(parts[2].items())], make_partial
        value = self.instruction(maker, *map(self.operand, parts), result=thing)
        if maker is make_partial:
            self._new_attributes(thing, value)
        return value

    def _cell(self, cell: types.CellType) -> Operand:
        if self._state.is_captured(cell):
            return Constant(cell)
        if (contents := access.member_of(cell, "cell_contents")) is MISSING:
            raise GraphBreak("returns or stores a function whose variable is unset", _OUTSIDE)
        self._cells.append((cell, contents))
        return Construct(types.CellType, (self.operand(contents),))

    def check_cells(self) -> None:
        """Refuse a write to a cell of a closure that was given away: replays make new cells."""
        for cell, contents in self._cells:
            if access.member_of(cell, "cell_contents") is not contents:
                reason = "assigns to a variable after it has given away a function that uses it"
                raise GraphBreak(reason, "Bind the value with a default, as in `lambda x, k=k:`")

    def make_all(self, things: Iterable[Any]) -> None:
        """Add instructions that make the new objects in an effect's tuples, lists and dicts."""
        for thing in things:
            if self._state.is_captured(thing) or type(thing) is Construct:
                continue
            if type(thing) in (tuple, list, dict):
                self.make_all(thing.values() if type(thing) is dict else thing)
            elif is_a(thing, Variable):
                if config.keep_graph_on_report:  # only a rebuilt one gets a graph
                    self.operand(thing)
            elif not (type(thing) is ArrayProxy or is_ndarray(thing)):
                self.operand(thing)

    def _adopt(self, thing: Any, value: Value, kind: type[Holder]) -> Any:
        """Treat an object that others can now see as captured, so writes to it are repeated."""
        source = Source(thing, f"a new {type(thing).__name__}", value, ("new", value.number))
        holder = self._state.holders[id(thing), kind] = kind(source)
        holder.is_given = holder.is_rewritten = True
        return holder

    def _new_object(self, thing: Any) -> Value:
        base, settings = base_of(thing), []
        if base is collections.defaultdict:
            settings = [self.operand(thing.default_factory)]
        elif base is collections.deque:
            settings = [Constant(()), Constant(thing.maxlen)]
        value: Value = self.instruction(allocate, Constant(type(thing)), *settings, result=thing)
        if base in CONTAINERS:
            self._fill(self._adopt(thing, value, Items))
        members = self._adopt(thing, value, Members)
        for name in access.slots_of(thing):
            self._store(members, name)
        self._new_attributes(thing, value)
        return value

    def _new_attributes(self, thing: Any, value: Value) -> None:
        table = access.member_of(thing, "__dict__")
        if table is not MISSING and not self._values.traced.get(table):
            own = self.instruction(access.member_of, value, Constant("__dict__"), result=table)
            self._fill(self._adopt(table, own, Items))

    def _new_variable(self, variable: Variable) -> Value:
        parts = parts_of(variable)
        value: Value = self.instruction(make_variable, *map(self._part, parts), result=variable)
        self._variables.append((weakref.ref(variable), list(map(id, parts))))
        return value

    def _part(self, part: Any) -> Operand:
        return self.operand(part) if is_a(part, Variable) else self._values.describe(part)

    def variables(self, flush: Callable[[], None]) -> list[Variable]:
        """Bring the rebuilt Variables up to date, and return those still in use."""
        alive = []
        for reference, ids in self._variables:  # this grows meanwhile
            if (variable := reference()) is not None:
                value, parts = self._values.traced.get(variable), parts_of(variable)
                assert value is not None
                if list(map(id, parts)) != ids:
                    self.instruction(set_variable, value, *map(self._part, parts))
                if vars(variable):
                    self._new_attributes(variable, value)
                    flush()
                alive.append(variable)
        return alive
