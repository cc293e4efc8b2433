"""Sorting Python's objects by how they hold state. None of this runs an object's own code."""

from __future__ import annotations

import collections
import enum
import functools
import re
import sys
import types
from typing import Any

import numpy as np

from chainer_lite.backends.devices import Device

MISSING: Any = object()

_ATOMS = frozenset(
    {bool, int, float, complex, str, bytes, range, types.NoneType}
    | {types.EllipsisType, types.NotImplementedType}
)
SEQUENCES = (list, tuple, collections.deque)
MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict)
SETS = (set, frozenset)
CONTAINERS = frozenset({*SEQUENCES, *MAPPINGS, *SETS})
# All their state is in attributes.
RECORDS = (object, types.SimpleNamespace)
# Nothing that reads one of these, short of asking for an attribute, finds anything that changes.
_INERT = frozenset(
    {*_ATOMS, *RECORDS, type, slice, types.ModuleType, types.FunctionType, types.CodeType}
    | {types.UnionType, types.GenericAlias, re.Pattern, property}
)
_INERT_MODULES = ("datetime", "decimal", "typing")
_HOOKS = ("__getattr__", "__setattr__", "__delattr__", "__str__")
_HEAP_TYPE = 1 << 9


def is_a(thing: Any, kinds: Any) -> bool:
    """An `isinstance` that does not ask for `__class__`, which proxies answer."""
    return issubclass(type(thing), kinds)


def is_ndarray(thing: Any) -> bool:
    """A NumPy or CuPy array, and no proxy of one."""
    return is_a(thing, (np.ndarray, getattr(sys.modules.get("cupy"), "ndarray", ())))


def is_value(thing: Any) -> bool:
    """Whether it is immutable all through, so that an equal one will do as well."""
    kind = type(thing)
    if kind in _ATOMS:
        return True
    if kind is tuple or kind is frozenset:
        return all(map(is_value, thing))
    if kind is slice:
        return is_value((thing.start, thing.stop, thing.step))
    return issubclass(kind, (np.number, np.bool_, np.character, np.dtype, Device))


def is_same(a: Any, b: Any) -> bool:
    """One object, or values that no program can tell apart."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and all(map(is_same, a, b))
    if type(a) in (float, complex, slice, range) or is_a(a, np.inexact):
        return is_value(a) and is_value(b) and repr(a) == repr(b)  # right for NaN and -0.0
    return is_value(a) and is_value(b) and bool(a == b)


def _is_native(kind: type) -> bool:
    members = vars(kind)
    return (
        not kind.__flags__ & _HEAP_TYPE
        or type(members.get("__new__")) is types.BuiltinFunctionType
        or any(
            type(x) in (types.WrapperDescriptorType, types.MethodDescriptorType)
            and x.__objclass__ is kind
            for x in members.values()
        )
    )


@functools.lru_cache(maxsize=1024)
def native_base(kind: type) -> type:
    """The first class of the MRO that is not written in Python."""
    return next(filter(_is_native, kind.__mro__))


def base_of(thing: Any) -> type:
    return native_base(type(thing))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=1024)
def _borrows_native_methods(kind: type) -> bool:
    """Whether a special method is a foreign native function, as in `__float__ = time.time`.

    The hooks for attributes do not count: they are looked at where they run.
    """
    natives = types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType
    return any(
        type(x) in natives and name.startswith("__") and name not in (x.__name__, *_HOOKS)
        for base in kind.__mro__
        if not _is_native(base)
        for name, x in vars(base).items()
    )


def is_opaque(thing: Any) -> bool:
    """Whether it may have state that Python cannot see, as a file or an iterator has."""
    base = base_of(thing)
    is_known = base in _INERT or base in CONTAINERS or base.__module__ in _INERT_MODULES
    is_known = is_known and not _borrows_native_methods(type(thing))  # type: ignore[arg-type]
    return not (is_known or is_value(thing) or is_ndarray(thing))


def is_stable_key(key: Any) -> bool:
    """Whether a dict finds it without running code that may answer otherwise next time."""
    if type(key) is tuple:
        return all(map(is_stable_key, key))
    if type(key) is slice:
        return False
    kind: Any = type(key)
    return is_value(key) or is_a(key, enum.Enum) or kind.__hash__ is object.__hash__
