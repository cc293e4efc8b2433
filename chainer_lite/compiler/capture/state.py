"""The captured state: the objects from before the call that it has reached, and their guards.

An object is *captured* when the call reads it from a place of another captured one. A guard then
tests that place, so a replay would have reached the same. Any other object was made by the call.
"""

from __future__ import annotations

import collections
import functools
import random
import types
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from chainer_lite.compiler import guards
from chainer_lite.compiler.capture.access import member_of
from chainer_lite.compiler.capture.holders import Holder, Source
from chainer_lite.compiler.capture.kinds import MISSING, base_of, is_a, is_ndarray, is_value
from chainer_lite.compiler.guards import GraphBreak, Guard
from chainer_lite.compiler.ir import Constant, Instruction, Value
from chainer_lite.compiler.values import ValueTable
from chainer_lite.tracing import lines
from chainer_lite.tracing.proxy import ArrayProxy

MAX_GUARDS = 200_000

_Holder = TypeVar("_Holder", bound=Holder)
_Cells = dict[str, list[types.CellType]]
# The parts that a call or a lookup reaches with no instruction. None of them can be assigned.
_WRAPPED: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class CapturedState:
    """The captured objects of one traced call, a holder of the places of each, and the guards."""

    def __init__(self, values: ValueTable, line: Callable[[], str]) -> None:
        self.values, self.line = values, line
        self.sources: dict[int, Source] = {}
        self.holders: dict[tuple[int, type], Holder] = {}
        self.guards: list[Guard] = []  # which a replay tests first
        self.effects: list[Instruction] = []  # the instructions so far that may have run any Python
        self.assigned_by_effects: set[str] = set()  # names that the user's code in those may set
        self.on_capture: Callable[[Source], None] = lambda source: None
        self.proxies: dict[int, ArrayProxy] = {}  # by the id of the argument that each stands for
        self.made_parameters: dict[int, Any] = {}  # any other counts as captured
        self.volatile: dict[int, Any] = {}  # made by the call, and given to a user's op
        # Both by the id of the code. The call's own functions may have inherited captured cells.
        self.functions: dict[int, list[types.FunctionType]] = collections.defaultdict(list)
        self.made_functions: dict[int, _Cells] = {}

    def is_captured(self, thing: Any) -> bool:
        return id(thing) in self.sources

    def name_of(self, thing: Any) -> str:
        """How the call has reached a captured object, and nothing for any other."""
        return self.sources[id(thing)].name if id(thing) in self.sources else ""

    def is_static(self, thing: Any) -> bool:
        """Whether a replay has this very object."""
        return id(thing) in self.sources and type(self.sources[id(thing)].operand) is Constant

    def capture(
        self, thing: Any, name: str, value: Value | None = None, path: Hashable = None
    ) -> None:
        if id(thing) in self.sources or thing is MISSING or is_value(thing):
            return
        name = thing.__name__ if is_a(thing, type) else name
        source = Source(thing, name, value or Constant(thing, name=name), path or id(thing))
        self.sources[id(thing)] = source
        self.on_capture(source)
        if type(thing) is types.FunctionType:
            self.functions[id(thing.__code__)].append(thing)
            if lines.role_of(thing.__globals__) is lines.Role.TRUSTED:  # it calls these unwatched
                for cell in thing.__closure__ or ():
                    self.capture(member_of(cell, "cell_contents"), name)
            return
        for part in _WRAPPED.get(base_of(thing), ()):
            owner = name.rpartition(".")[0] if part == "__self__" else ""
            self.capture(member_of(thing, part), owner or name)
        if callable(thing) and type(members := member_of(thing, "__dict__")) is dict:
            self.capture(members.get("__wrapped__"), name)

    def capture_generators(self) -> None:
        """Our own code reaches the global ones through names that nothing guards."""
        self.capture(member_of(np.random.get_state, "__self__"), "numpy.random")
        self.capture(member_of(random.random, "__self__"), "random")

    def note_function(self, code: types.CodeType, cells: _Cells) -> None:
        """A frame with these cells makes a function."""
        inherited = self.made_functions.setdefault(id(code), {})
        for name in cells.keys() & code.co_freevars:
            known = inherited.setdefault(name, [])
            known += [x for x in cells[name] if self.is_captured(x) and id(x) not in map(id, known)]

    def holder(self, thing: Any, kind: type[_Holder]) -> _Holder | None:
        """The holder of an object, or None if the call made it and nobody else sees it yet."""
        if id(thing) in self.volatile:
            raise GraphBreak(
                "touches an object that it has made and given to an op or a hook",
                "Make what you need an output of the op, or make the object outside",
            )
        holder = self.holders.get((id(thing), kind))
        if holder is None and id(thing) in self.sources:
            holder = self.holders[id(thing), kind] = kind(self.sources[id(thing)])
        return holder  # type: ignore[return-value]

    # Guards

    def new_guard(self, subject: str, claim: str, test: str, *objects: Any) -> Guard:
        return Guard(f"`{subject}`", claim, test, objects, self.line())

    def guard(self, subject: str, claim: str, test: str, *objects: Any) -> Guard:
        if len(self.guards) >= MAX_GUARDS:
            raise GraphBreak(f"reads over {MAX_GUARDS:,} Python values", guards.PASS_ARRAYS)
        self.guards.append(self.new_guard(subject, claim, test, *objects))
        return self.guards[-1]

    def guard_again(self, guard: Guard) -> None:
        """Test it after the latest effect too, which may have changed its subject."""
        if self.effects:
            self.effects[-1].guards.append(guard)

    def drop_guards(self, dropped: list[Guard]) -> None:
        ids = set(map(id, dropped))
        for listed in (
            (self.guards, *[instruction.guards for instruction in self.effects]) if ids else ()
        ):
            listed[:] = [guard for guard in listed if id(guard) not in ids]

    def guard_aliases(self) -> None:
        """Objects that were distinct in the trace must be so in a replay."""
        sources = self.sources.values()
        mutable = [x for x in sources if not (is_a(x.thing, tuple) or is_ndarray(x.thing))]
        if values := tuple([x.operand for x in mutable if type(x.operand) is Value]):
            fixed = [x.thing for x in mutable if type(x.operand) is Constant]
            test = guards.are_distinct, values, frozenset(map(id, fixed)), fixed  # which keeps them
            subject = "which of its arguments and its state are one object"
            self.guards.append(Guard(subject, "", "{0}({1}, {2})", test, self.line()))

    # Arrays

    def is_argument(self, proxy: Any) -> bool:
        return any(proxy is x for x in self.proxies.values())

    def is_array_from_outside(self, thing: Any) -> bool:
        if type(thing) is ArrayProxy and (value := self.values.traced.get(thing._array)):
            return value.is_outside
        return is_ndarray(thing) and self.is_captured(thing)
