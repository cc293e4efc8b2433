"""The compiled functions that are known to read nothing but their arguments."""

from __future__ import annotations

import enum
import functools
import operator
import random
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.compiler.capture.kinds import CONTAINERS, base_of, is_a, native_base
from chainer_lite.configuration import current_settings


class Access(enum.Enum):
    """How far a function looks into its arguments."""

    KEEPS = enum.auto()  # not at all
    ITERATES = enum.auto()  # it takes their items
    READS = enum.auto()  # to any depth
    WRITES = enum.auto()  # and it may change them


_BUILTINS = {
    Access.KEEPS: "callable classmethod isinstance issubclass object property slice staticmethod",
    Access.ITERATES: "dict enumerate iter list next reversed tuple zip",
    Access.READS: "abs all any ascii bin bool bytes chr complex divmod filter float format "
    "frozenset hash hex int len map max min oct ord pow range repr round set sorted str sum",
}
_BY_NAME = {
    **{f"builtins.{x}": access for access, names in _BUILTINS.items() for x in names.split()},
    **dict.fromkeys(["functools.partial", "types.SimpleNamespace"], Access.KEEPS),
    **dict.fromkeys(
        ["builtins.mappingproxy", "builtins.method", "sys.exc_info", "sys.exception"], Access.KEEPS
    ),
    **dict.fromkeys(["collections.deque", "collections.OrderedDict"], Access.ITERATES),
    **{f"itertools.{x}": Access.ITERATES for x in ("chain", "islice", "pairwise", "zip_longest")},
    **dict.fromkeys(["collections.defaultdict", "_functools.reduce"], Access.READS),
    **dict.fromkeys(["operator.itemgetter", "nt.fspath", "posix.fspath"], Access.READS),
}
_BY_MODULE = {
    "_abc": Access.KEEPS,
    **dict.fromkeys(["cmath", "itertools", "math"], Access.READS),
    **dict.fromkeys(["_bisect", "_heapq", "_operator"], Access.WRITES),
}
_ARRAY_MODULES = ("numpy", "cupy")
_PURE_PACKAGES = ("", "_core", "core", "dtypes", "exceptions", "fft", "lib", "linalg", "polynomial")
# The rest of NumPy's functions use files, the clock, addresses or global settings.
NOT_PURE_IN_NUMPY = frozenset(
    {"dump", "fromfile", "fromregex", "genfromtxt", "load", "loadtxt", "memmap", "open_memmap"}
    | {"save", "savetxt", "savez", "savez_compressed", "tofile", "datetime64", "info"}
    | {"geterr", "geterrcall", "getbufsize", "seterr", "seterrcall", "setbufsize"}
    | {"get_printoptions", "printoptions", "set_printoptions", "show_config", "show_runtime"}
    | {"may_share_memory", "shares_memory", "nditer", "nested_iters"}
)

KEEPING_METHODS = frozenset({"append", "appendleft", "insert", "get", "setdefault", "pop"})
ITERATING_METHODS = frozenset(
    {"copy", "extend", "extendleft", "items", "keys", "update", "values"}
    | {"__init__", "__iter__", "__new__", "__reversed__"}
)
# A container's other methods may change it.
READING_METHODS = frozenset(
    {"copy", "count", "get", "index", "items", "keys", "values", "difference", "intersection"}
    | {"isdisjoint", "issubset", "issuperset", "symmetric_difference", "union", "fromkeys"}
    | {f"__{x}__" for x in ("contains", "eq", "ne", "getitem", "iter", "len", "repr", "reversed")}
)
_PURE_OWNERS = (
    *(int, float, complex, str, bytes, range, slice, BaseException),
    *(np.ndarray, np.generic, np.dtype, np.ufunc, types.GeneratorType),
)
_OBJECT_METHODS = frozenset(
    f"__{x}__" for x in ("new", "init", "eq", "ne", "hash", "repr", "str", "format")
)

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
# The builtins that reach into objects, each of which is followed in its own way.
REFLECTIVE = ("delattr", "getattr", "globals", "hasattr", "id", "setattr", "vars")
SEEDED = (np.random.default_rng, np.random.RandomState, random.Random)  # pure, given a seed
TYPED_IN_CUPY = ("ascontiguousarray", "broadcast_to", "expand_dims", "hstack", "stack", "vstack")
LRU_CACHE = type(functools.cache(len))
METHOD_TYPES = (types.BuiltinMethodType, types.MethodWrapperType)
DESCRIPTOR_TYPES = (
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType),
)


def receiver_of(function: Any) -> Any:
    """The object that a compiled method is bound to, or None."""
    owner = function.__self__ if is_a(function, (*METHOD_TYPES, types.MethodType)) else None
    return None if is_a(owner, types.ModuleType) else owner


def name_of(function: Any) -> str:
    if not hasattr(function, "__qualname__"):
        return type(function).__qualname__
    module = getattr(function, "__module__", None)
    prefix = "" if module in (None, "builtins") else f"{module}."
    return f"{prefix}{function.__qualname__}"


def is_pure_in_numpy(module: str, name: str) -> bool:
    top, _, rest = module.partition(".")
    package = rest.partition(".")[0]
    is_listed = package in _PURE_PACKAGES or (top == "cupy" and package.startswith("_"))
    return top in _ARRAY_MODULES and is_listed and name not in NOT_PURE_IN_NUMPY


def is_generator_of_numbers(thing: Any) -> bool:
    module = base_of(thing).__module__
    return module == "_random" or module.startswith(("numpy.random", "cupy.random"))


def access_of_method(owner: type, name: str) -> Access | None:
    if owner in CONTAINERS:
        if name in KEEPING_METHODS:
            return Access.KEEPS
        return Access.ITERATES if name in ITERATING_METHODS else Access.READS
    if name in _OBJECT_METHODS and (owner is object or name in ("__new__", "__init__")):
        return Access.KEEPS if owner is object else access_of(owner)
    is_pure = issubclass(owner, _PURE_OWNERS) or owner.__module__ in ("re", "itertools")
    is_pure = is_pure or is_pure_in_numpy(owner.__module__, name) or name == "__next__"
    return Access.READS if is_pure and name not in NOT_PURE_IN_NUMPY else None


def access_of(function: Any) -> Access | None:
    """How a native or NumPy function uses its arguments, or None unless it is known to be pure."""
    if function is current_settings:  # the settings are part of a trace's key
        return Access.KEEPS
    if is_a(function, DESCRIPTOR_TYPES):
        return access_of_method(function.__objclass__, function.__name__)
    if is_a(function, METHOD_TYPES) and (receiver := receiver_of(function)) is not None:
        owner = native_base(receiver) if is_a(receiver, type) else base_of(receiver)
        return access_of_method(owner, function.__name__)
    if is_a(function, type) and issubclass(function, BaseException):
        return Access.KEEPS
    ufunc_of_cupy = getattr(sys.modules.get("cupy"), "ufunc", ())
    if is_a(function, (np.ufunc, ufunc_of_cupy, operator.itemgetter)):
        return Access.READS
    module, name = str(getattr(function, "__module__", "")), getattr(function, "__name__", "")
    if is_pure_in_numpy(module, name):
        return Access.READS
    return _BY_NAME.get(f"{module}.{name}") or _BY_MODULE.get(module)
