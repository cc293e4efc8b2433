"""What a call does to the captured state, besides what the frames that it starts do."""

from __future__ import annotations

import collections
import functools
import operator
import random
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.compiler import guards
from chainer_lite.compiler.capture import access, attributes, natives, subscripts
from chainer_lite.compiler.capture.callables import check_is_pure, impure, is_python
from chainer_lite.compiler.capture.holders import Items
from chainer_lite.compiler.capture.kinds import (
    CONTAINERS,
    MAPPINGS,
    MISSING,
    RECORDS,
    SEQUENCES,
    base_of,
    is_a,
    is_ndarray,
    is_same,
    is_stable_key,
    is_value,
    native_base,
)
from chainer_lite.compiler.capture.natives import Access
from chainer_lite.compiler.capture.operands import Operands
from chainer_lite.compiler.capture.stand_ins import BUILTINS
from chainer_lite.compiler.capture.unknowns import Returned, Unknown, folded, is_known, returned_by
from chainer_lite.compiler.guards import GraphBreak
from chainer_lite.tracing import lines
from chainer_lite.tracing.proxy import ArrayProxy

_FOLDED = ("abs", "bool", "divmod", "float", "int", "max", "min", "range", "round", "slice", "str")
_VIEWS = (
    *("asarray", "asanyarray", "broadcast_to", "expand_dims", "moveaxis", "ravel", "reshape"),
    *("squeeze", "swapaxes", "transpose", "view"),
)
_LAYOUT_ONLY = ("empty_like", "ndim", "ones_like", "result_type", "shape", "size", "zeros_like")

_GETTERS = (operator.attrgetter, operator.itemgetter)
_COPYING = ("__getstate__", "__reduce__", "__reduce_ex__")


class Calls:
    """`call` returns the result, as far as it is known. It may leave some work `afterwards`."""

    def __init__(self, operands: Operands) -> None:
        self._operands, self._state = operands, operands.state
        self.afterwards: Callable[[], Any] | None = None  # its result, unless None, is the call's
        self.callee: types.FunctionType | None = None
        self.hides_frames = False  # those of libraries that it starts are a part of it
        self.folds = False  # it may give an array to NumPy and to a frame too, as `sum` does
        self.reads_results = False  # compiled code reads what its callbacks return

    def call(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        function = BUILTINS.get(id(function), function)
        kind = type(function)
        if is_a(function, Unknown):
            return self._unknown(function, [*args, *keywords.values()])
        if kind is types.MethodType and self._is_own_generator(function.__self__):
            return self._draw(function.__name__, [*args, *keywords.values()])
        if kind is types.MethodType:
            return self.call(function.__func__, [function.__self__, *args], keywords)
        if kind is functools.partial:
            self._operands.iterate(function.args)
            self._operands.iterate(function.keywords)
            return self.call(function.func, [*function.args, *args], function.keywords | keywords)
        if kind is types.FunctionType and is_python(function):
            self.callee = function
            return returned_by(function)
        if (method := attributes.special_method(self._operands, function, "__call__")) is not None:
            return self.call(method, [function, *args], keywords)
        if is_a(function, type) and function not in (type, super):
            return self._instance(function, args, keywords)
        if kind is operator.attrgetter and len(args) == 1:
            paths = [path.split(".") for path in function.__reduce__()[1]]
            found = [functools.reduce(self._attribute, path, args[0]) for path in paths]
            return Unknown(found, is_new=True) if found[1:] else found[0]
        if kind is natives.LRU_CACHE:
            return self._cached(function, args, keywords)
        name, receiver = getattr(function, "__name__", ""), natives.receiver_of(function)
        if is_a(function, natives.DESCRIPTOR_TYPES) and args:
            receiver, *args = args
        if receiver is not None:
            return self._method(function, name, receiver, args, keywords)
        is_builtin = getattr(function, "__module__", None) == "builtins"
        if is_builtin and not keywords and (result := self._builtin(name, args)) is not MISSING:
            return result
        return self._native(function, args, keywords)

    def _attribute(self, owner: Any, name: str) -> Any:
        if type(owner) is Returned:  # nothing would show what happens to it
            raise GraphBreak("gives `attrgetter` a path through a property", "Write the path out")
        return attributes.get(self._operands, owner, name)

    def _unknown(self, function: Unknown, given: list[Any]) -> Any:
        candidates = list(self._operands.candidates(function))
        for kind in [x for x in candidates if is_a(x, type)]:
            check_is_pure(native_base(kind))
        are_watched = [is_python(x) for x in candidates if callable(x)]
        if not (are_watched and all(are_watched)):
            self._operands.consume([x for x in candidates if callable(x)])
            self._operands.consume(given)
            self.reads_results = True
        return Unknown([function, *given])

    def _instance(self, kind: type, args: list[Any], keywords: dict[str, Any]) -> Any:
        base, given = native_base(kind), [*args, *keywords.values()]
        if lines.role_of_class(kind) is lines.Role.ARRAYS or base is kind or kind is random.Random:
            return self._native(kind, args, keywords)
        new, init = [
            attributes.class_attribute(self._operands, kind, x) for x in ("__new__", "__init__")
        ]
        new = getattr(new, "__func__", new)
        if type(init) is not types.FunctionType and type(new) is not types.FunctionType:
            return Unknown([self._native(base, args, keywords), kind])
        if type(new) is types.FunctionType:
            return returned_by(new, sources=[kind, *given])
        if natives.access_of(base) is None:
            raise impure(base)
        if base not in CONTAINERS or base in (tuple, frozenset):
            self._native(base, args, keywords)
        self.callee = init
        return Returned(given, codes=(init.__code__,), is_instance=True)

    def _cached(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        """A replay asks the cache as well, and must get the same."""
        given = [*args, *keywords.values()]
        is_fixed = all(is_value(x) or self._state.is_static(x) for x in given)
        if not (is_known(*given) and is_fixed) or function.cache_parameters()["maxsize"] == 0:
            raise impure(function)
        misses = function.cache_info().misses

        def guard() -> Any:
            name = f"{natives.name_of(function)}(...)"
            if function.cache_info().misses != misses:
                raise GraphBreak(f"fills the cache of `{name}`", guards.PASS_RESULT)
            call = functools.partial(function, *args, **keywords)
            self._state.guard(name, "gives the same", "{0}({1}(), {2})", is_same, call, x := call())
            self._state.capture(x, name)
            return x

        self.afterwards = guard
        return Unknown()

    def _builtin(self, name: str, args: list[Any]) -> Any:
        """Handle a Python built-in that reaches into objects. Returns MISSING for the others."""
        operands = self._operands
        first: Any = args[0] if args else None
        if name in ("getattr", "hasattr", "setattr", "delattr") and len(args) > 1:
            if type(args[1]) is not str:
                raise GraphBreak(
                    f"gives `{name}` a name that it computes in the same expression",
                    "Assign that name to a local variable first",
                )
            if name in ("setattr", "delattr"):
                return attributes.store(operands, first, args[1], deletes=name == "delattr")
            value = attributes.get(operands, first, args[1])
            if is_a(value, Unknown):
                value.sources += args[2:]
            return Unknown() if name == "hasattr" else args[-1] if value is MISSING else value
        if len(args) != 1:
            is_super = name == "super" and len(args) == 2 and is_known(*args)
            return folded(lambda: super(*args)) if is_super else MISSING
        if name == "len":
            method = attributes.special_method(operands, first, "__len__")
            return subscripts.length(operands, first) if method is None else returned_by(method)
        if name == "vars":
            return attributes.get(operands, first, "__dict__")
        if name == "type":
            kinds = map(type, operands.candidates(first)) if is_a(first, Unknown) else None
            kind = first.__class__ if type(first) is ArrayProxy else type(first)
            return kind if kinds is None else Unknown(list(kinds))
        if name == "id":
            is_dynamic = self._state.is_captured(first) and not self._state.is_static(first)
            return MISSING if is_dynamic or type(first) is ArrayProxy else Unknown()
        return MISSING

    def _method(
        self, function: Any, name: str, receiver: Any, args: list[Any], keywords: dict[str, Any]
    ) -> Any:
        operands, receiver = self._operands, self._operands.underlying(receiver)
        if args and type(args[0]) is str and not is_a(receiver, Unknown):
            if name == "__getattribute__":
                value = attributes.get(operands, receiver, args[0], skips_hooks=True)
                return Unknown() if value is MISSING else value
            if name in ("__setattr__", "__delattr__"):
                return attributes.store(operands, receiver, args[0], name == "__delattr__", True)
        if name == "__call__" and is_a(receiver, type):
            return self._instance(receiver, args, keywords)
        if name in _COPYING and not is_ndarray(receiver):
            return self._state_of(receiver)
        if is_a(receiver, Unknown):
            operands.consume([receiver], may_write=True)
        elif base_of(receiver) in CONTAINERS:
            return self.container_method(receiver, name, args, keywords)
        elif self._is_own_generator(receiver):
            return self._draw(name, [*args, *keywords.values()])
        elif name in ("format", "format_map") and is_a(receiver, str) and "." in receiver:
            for x in operands.candidates(Unknown([*args, *keywords.values()])):
                self._state_of(x)  # a field such as `{0.rate}` reads an attribute
        return self._native(function, [receiver, *args], keywords)

    def _is_own_generator(self, thing: Any) -> bool:
        return natives.is_generator_of_numbers(thing) and not self._state.is_captured(thing)

    def _draw(self, name: str, given: list[Any]) -> Unknown:
        if name == "seed" and not (given and type(given[0]) is int):
            raise GraphBreak(guards.DRAWS, guards.PASS_DRAWS)
        self._operands.consume(given, may_write=name == "shuffle")
        self.hides_frames = True
        return Unknown(given)

    def _state_of(self, thing: Any) -> Unknown:
        operands = self._operands
        names = access.slots_of(thing)
        parts = [
            operands.namespace(thing),
            *[attributes.get(operands, thing, x, True) for x in names],
        ]
        operands.iterate(parts[0])
        operands.iterate(thing)
        return Unknown([thing, *parts])

    def container_method(
        self, container: Any, name: str, args: list[Any], keywords: dict[str, Any]
    ) -> Any:
        operands, base = self._operands, base_of(container)
        holder, given = operands.items(container), [*args, *keywords.values()]
        has_key = bool(args) and is_known(args[0]) and is_stable_key(args[0]) and not keywords
        if name == "__len__":
            return subscripts.length(operands, container)
        if name in ("__setitem__", "__delitem__") and args:
            return subscripts.set_item(
                operands, container, args[0], args[-1], name == "__delitem__"
            )
        if base in MAPPINGS and has_key and name in ("get", "pop", "setdefault", "__contains__"):
            value = operands.entry(container, args[0])
            if holder and name == ("setdefault" if value is MISSING else "pop"):
                self._operands.writes.store(holder, args[0], deletes=name == "pop")
            return Unknown() if name == "__contains__" else _or_default(value, args)
        if name == "__getitem__" and args:
            return self.subscript(container, args[0])
        if name == "update" and base in MAPPINGS and self._updates(holder, args, keywords):
            return None
        adds = name in ("append", "extend", "__iadd__") and base in SEQUENCES and len(args) == 1
        if adds and self._appends(holder, args[0], name == "append"):
            return container if name == "__iadd__" else None
        if holder is not None and name in natives.READING_METHODS:
            self._operands.reads.all(holder)
        elif holder is not None:
            self._operands.writes.rewrite(holder, clears=name == "clear")
        result = self._access(
            natives.access_of_method(base, name), given, name in ("update", "__init__")
        )
        if name in ("pop", "popleft") and base in SEQUENCES and not args:
            return _or_default(access.item_of(container, -1 if name == "pop" else 0), [])
        is_view = name in ("copy", "items", "keys", "values")
        leaving = access.contents_of(container) if name.startswith("pop") else None
        return Unknown([container, result, leaving], is_new=is_view)

    def _updates(self, holder: Items | None, args: list[Any], keywords: dict[str, Any]) -> bool:
        """Note a store for each key, if they are all known."""
        if holder is None or not all(type(x) is dict for x in args) or "**" in keywords:
            return False
        keys = [key for table in (*args, keywords) for key in table]
        if not all(map(is_stable_key, keys)):
            return False
        for table in args:
            self._operands.iterate(table)
        for key in keys:
            self._operands.writes.store(holder, key)
        return True

    def _appends(self, holder: Items | None, operand: Any, is_one: bool) -> bool:
        """Note what is added to a sequence. A full deque does not show how much that is."""
        if holder is not None and not is_one and is_a(holder.thing, collections.deque):
            return False
        if not is_one:
            self._operands.iterate(operand)
        self._operands.note_new_item(operand)
        if holder is not None:
            sequence, writes = holder.thing, self._operands.writes
            writes.before_writing(holder)
            start = -1 if is_one else access.keys_of(sequence)

            def note() -> None:
                stop = 0 if is_one else access.keys_of(sequence)
                writes.append(holder, [access.item_of(sequence, i) for i in range(start, stop)])

            self.afterwards = note
        return True

    def subscript(self, container: Any, key: Any) -> Any:
        """`container[key]`, where the container's own `__getitem__` is compiled."""
        value = subscripts.item(self._operands, container, key)
        if is_a(container, collections.defaultdict) and (value is MISSING or not is_known(value)):
            self._operands.consume([self._operands.reads.member(container, "default_factory")])
            if (holder := self._operands.items(container)) is not None and value is MISSING:
                raise guards.Retrace(
                    f"adds a default to `{holder.source.name}`", "Give it that key beforehand"
                )
            if holder is not None:
                self._operands.writes.rewrite(holder)
        return Unknown([container]) if value is MISSING else value

    def _native(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        operands, given = self._operands, [*args, *keywords.values()]
        name, usage = getattr(function, "__name__", ""), natives.access_of(function)
        if function in natives.SEEDED:
            if len(given) == 1 and is_value(given[0]) and given[0] is not None:
                self.hides_frames = True
                return Unknown()  # it is seeded, so it gives the same in each call
            raise GraphBreak(guards.DRAWS, guards.PASS_DRAWS)
        if function in (operator.attrgetter, np.errstate) and all(map(is_value, given)):
            return folded(lambda: function(*args, **keywords))
        if usage is None:
            raise impure(function)
        is_ufunc = is_a(function, np.ufunc) or is_a(natives.receiver_of(function), np.ufunc)
        self.folds = not (is_ufunc or natives.name_of(function).startswith(("numpy.", "cupy.")))
        if base_of(function) in RECORDS:  # such as a polynomial
            given.append(function)
        is_bound = natives.receiver_of(function) is not None
        again = functools.partial(function, *args[is_bound:], **keywords)
        if args and is_ndarray(args[0]) and all(map(is_value, given[1:])):
            if name in _LAYOUT_ONLY:
                return Unknown()
            if name in _VIEWS and (self._state.is_captured(args[0]) or args[0].base is not None):
                return subscripts.view(operands, args[0], again)
        if all(map(is_value, given)) and (name in _FOLDED or (args and type(args[0]) is str)):
            is_numpys = any(is_a(x, np.generic) for x in given)
            if not is_numpys and (is_bound or getattr(function, "__module__", "") == "builtins"):
                return folded(again) if name != "iter" else Unknown()
        is_lazy = is_a(function, type) and hasattr(function, "__next__")
        if is_lazy and usage is Access.READS:
            self._check_lazy(function, given)
        if function is next and args:  # an iterator lets go of what it holds at its end
            operands.iterate(args[0])
            return Unknown([*given, *operands.inside(args[0])])
        return self._access(usage, given, takes_pairs=function in MAPPINGS)

    def _check_lazy(self, function: Any, given: list[Any]) -> None:
        """Refuse a lazy call such as `map` that would hand a generator's items to native code."""
        has_native = any(callable(x) and not (is_python(x) or is_a(x, _GETTERS)) for x in given)
        are_inert = all(is_known(x) and not hasattr(type(x), "__next__") for x in given)
        if has_native and not are_inert:
            raise GraphBreak(
                f"gives `{natives.name_of(function)}` a compiled function and an iterator",
                "Write a comprehension instead",
            )

    def _access(self, usage: Access | None, given: list[Any], takes_pairs: bool) -> Unknown:
        if usage is Access.ITERATES:
            for operand in given:
                if takes_pairs and is_ndarray(operand):  # the value of a keyword
                    continue
                self._operands.iterate(operand)
                if takes_pairs and base_of(operand) not in MAPPINGS:
                    self._operands.iterate(Unknown([operand]), 2)
        elif usage is not Access.KEEPS:
            getters = [x for x in given if type(x) is operator.attrgetter]  # as for `map`
            given = [x for x in given if type(x) is not operator.attrgetter]
            for x in given if getters else ():
                self._operands.iterate(x)
            given += [self.call(getter, [Unknown(given)], {}) for getter in getters]
            self._operands.consume(given, may_write=usage is Access.WRITES)
            self.reads_results = True
        return Unknown(given, is_new=usage is Access.ITERATES)


def _or_default(value: Any, args: list[Any]) -> Any:
    return value if value is not MISSING else args[1] if len(args) > 1 else None
