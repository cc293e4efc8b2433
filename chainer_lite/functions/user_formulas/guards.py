"""Telling whether a function would trace to the same formula as before.

Its bytecode shows the globals, closure variables and attributes that it can read. If each leads to
something immutable, or to a function that is known to be pure, then a *guard* tests that they are
still the same objects. Any other function has no guard, and is traced for each call.
"""

from __future__ import annotations

import builtins
import functools
import inspect
import operator
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from chainer_lite.support import generated
from chainer_lite.support.bytecode import Load, read_loads
from chainer_lite.tracing.numpy_purity import facts_of

Guard = Callable[[tuple[Any, ...]], bool]  # of a call's positional arguments

_GUARD = """\
def holds(args):
    try:
        return {tests}
    except (AttributeError, LookupError, TypeError, ValueError):
        return False
"""
_BUILTINS = (
    *(abs, all, any, bool, divmod, enumerate, float, int, isinstance, len, list, map, max, min),
    *(pow, range, reversed, round, sum, tuple, zip, functools.reduce, TypeError, ValueError),
)
_NUMPY = (np.errstate, np.finfo, np.float16, np.float32, np.float64, np.ndarray)
_PURE = frozenset(map(id, _BUILTINS + _NUMPY))
_MAX_ITEMS = 64
_MISSING = object()

# Only these may be taken of a value that the bytecode does not name, such as `x` or `table[key]`.
# They are those of symbols, containers and `finfo`, which have no state beyond what is guarded.
_STATELESS_ATTRIBUTES = frozenset(
    [
        *("astype", "clip", "copy", "dtype", "imag", "real", "round", "type"),
        *("append", "get", "items", "keys", "values", "eps", "max", "min", "tiny"),
    ]
)

# Exact types, since an instance of a subclass may have attributes.
IMMUTABLE = frozenset(
    [bool, int, float, str, types.NoneType, range]
    + [kind for x in map(np.dtype, "?bhilqBHILQefd") for kind in (x.type, type(x))]
)


class _Unknown(Exception):
    """The function can reach something that no guard covers."""


@functools.lru_cache(maxsize=1024)
def _loads(code: types.CodeType) -> list[Load | None]:
    return list(read_loads(code))


def _is_pure(value: Any) -> bool:
    if type(value) in (np.ufunc, type(np.where)):
        return (facts := facts_of(value)) is not None and not facts.writes
    is_compiled = isinstance(value, types.BuiltinFunctionType)
    return id(value) in _PURE or (is_compiled and value.__module__ == "math")


class _Writer:
    """Collects the tests of a guard. A *place* is an expression that gives a value again."""

    def __init__(self, parts: Mapping[type, tuple[str, ...]]) -> None:
        self.tests: dict[str, None] = {}
        self.objects: dict[str, Any] = {}
        self._parts = {functools.partial: ("func", "args", "keywords"), **parts}
        self._followed: set[int] = set()

    def _name(self, value: Any) -> str:
        name = f"object{id(value)}"
        self.objects[name] = value
        return name

    def _read(self, place: str, value: Any, attributes: list[str]) -> None:
        if value is np and attributes and _is_pure(inspect.getattr_static(np, attributes[0], None)):
            self.tests[f"{place} is {self._name(np)}"] = None  # nobody rebinds NumPy's ufuncs
            return
        for name in attributes:
            if type(value) in IMMUTABLE:
                break
            place, value = f"{place}.{name}", inspect.getattr_static(value, name, _MISSING)
        self.tests[f"{place} is {self._name(value)}"] = None
        self.follow(value)

    def follow(self, value: Any) -> None:
        """Cover all that can be reached through an object."""
        kind, place = type(value), self._name(value)
        if type(value) in IMMUTABLE or _is_pure(value) or id(value) in self._followed:
            return
        self._followed.add(id(value))
        if kind is types.FunctionType:
            self.follow_function(value, {})
        elif kind is types.MethodType:
            owner = self._name(value.__self__), value.__self__
            self.follow_function(value.__func__, {_first_parameter(value.__func__): owner})
        elif kind in self._parts and _STATELESS_ATTRIBUTES.isdisjoint(vars(value)):
            for name in self._parts[kind]:
                self._read(f"{place}.{name}", getattr(value, name), [])
        elif kind is tuple:
            for item in value:
                self.follow(item)
        elif kind in (list, dict) and len(value) <= _MAX_ITEMS:
            self.tests[f"len({place}) == {len(value)}"] = None
            if kind is dict:  # a loop over it sees the order of its keys
                same, keys = self._name(operator.is_), self._name(tuple(value))
                self.tests[f"all(map({same}, {place}, {keys}))"] = None
            for key in value if kind is dict else range(len(value)):
                self.follow(key)
                self._read(f"{place}[{self._name(key)}]", value[key], [])
        else:
            raise _Unknown

    def follow_function(self, function: Any, bound: Mapping[str, tuple[str, Any]]) -> None:
        """`bound` has the place and the value of each parameter that is an object."""
        if type(function) is not types.FunctionType or vars(function).keys() - {"__wrapped__"}:
            raise _Unknown
        place, code = self._name(function), function.__code__
        self.tests[f"{place}.__code__ is {self._name(code)}"] = None
        for name in ("__defaults__", "__kwdefaults__"):
            if (defaults := getattr(function, name)) is not None:
                self._read(f"{place}.{name}", defaults, [])
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for load in _loads(code):
            if load is None:
                raise _Unknown
            is_global, name, attributes = load
            if is_global:
                scope = function.__globals__
                if name not in scope:
                    self.tests[f"{name!r} not in {self._name(scope)}"] = None
                    scope = vars(builtins)
                self._read(f"{self._name(scope)}[{name!r}]", scope.get(name, _MISSING), attributes)
            elif name in bound:
                self._read(*bound[name], attributes)
            elif name in cells:
                cell = cells[name]
                self._read(f"{self._name(cell)}.cell_contents", cell.cell_contents, attributes)
            elif not _STATELESS_ATTRIBUTES.issuperset(attributes):
                raise _Unknown


def _first_parameter(function: Any) -> str:
    if type(function) is not types.FunctionType or not function.__code__.co_argcount:
        raise _Unknown
    return function.__code__.co_varnames[0]


def never(args: tuple[Any, ...]) -> bool:
    """The guard of a function that may read anything."""
    return False


def guard_of(functions: list[Any], owner: Any, parts: Mapping[type, tuple[str, ...]]) -> Guard:
    """A guard for these functions as they are now.

    `owner`, unless None, is the first argument of the first function: `self` of a method. The
    others may have that parameter too. `parts` has the attributes that hold all of a class's state.
    """
    writer = _Writer(parts)
    try:
        for function in functions:
            if owner is None:
                writer.follow(function)
            else:
                writer.follow_function(
                    function, {_first_parameter(functions[0]): ("args[0]", owner)}
                )
    except (_Unknown, ValueError):  # the latter is from an empty cell
        return never
    namespace = {"__name__": __name__, **writer.objects}
    generated.execute(_GUARD.format(tests=" and ".join(writer.tests) or True), "guard", namespace)
    guard: Guard = namespace["holds"]
    return guard if guard((owner,)) else never  # an attribute may not be what its dict holds
