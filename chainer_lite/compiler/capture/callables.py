"""Telling the functions whose frames are watched from the compiled ones, which must be pure."""

from __future__ import annotations

import functools
import operator
import types
from typing import Any

import numpy as np

from chainer_lite.compiler import guards
from chainer_lite.compiler.capture import natives
from chainer_lite.compiler.capture.kinds import MISSING, is_a, native_base
from chainer_lite.compiler.capture.unknowns import Unknown
from chainer_lite.compiler.guards import GraphBreak
from chainer_lite.tracing import lines


def class_member(kind: type, name: str) -> Any:
    return next((vars(x)[name] for x in kind.__mro__ if name in vars(x)), MISSING)


def python_method(thing: Any, name: str) -> Any:
    """The class's special method, if that is written in Python and is not NumPy's."""
    method = None if is_a(thing, Unknown) else class_member(type(thing), name)
    if type(method) is not types.FunctionType:
        return None
    return None if lines.role_of(method.__globals__) is lines.Role.ARRAYS else method


def is_python(function: Any) -> bool:
    """Whether a call of it starts in a frame that is watched or trusted."""
    if type(function) is types.MethodType:
        return is_python(function.__func__)
    if type(function) is types.FunctionType:
        return lines.role_of(function.__globals__) is not lines.Role.ARRAYS
    return python_method(function, "__call__") is not None


def takes_proxies(function: Any) -> bool:
    """False for compiled code that is a graph break anyway, and may need real arrays."""
    if is_a(function, (Unknown, functools.partial, operator.attrgetter)) or not callable(function):
        return True
    if is_python(function) or function in natives.SEEDED or is_a(function, natives.LRU_CACHE):
        return True
    if is_a(function, type):
        return function in (type, super, operator.attrgetter) or _is_pure(native_base(function))
    if is_a(function, natives.DESCRIPTOR_TYPES):  # as in `np.ndarray.sum(x)`
        return function.__objclass__ is not np.ndarray
    name, receiver = getattr(function, "__name__", ""), natives.receiver_of(function)
    if name == "shuffle" or (name in natives.TYPED_IN_CUPY and "cupy" in natives.name_of(function)):
        return False
    if receiver is None:
        return name in natives.REFLECTIVE or (name != "frombuffer" and _is_pure(function))
    return name.startswith("__") or natives.is_generator_of_numbers(receiver) or _is_pure(function)


def _is_pure(function: Any) -> bool:
    inner = function.__func__ if type(function) is types.MethodType else function
    return natives.access_of(inner) is not None


def check_is_pure(function: Any) -> None:
    if not (function is None or is_python(function) or _is_pure(function)):
        raise impure(function)


def impure(function: Any) -> GraphBreak:
    name, receiver = natives.name_of(function), natives.receiver_of(function)
    if natives.is_generator_of_numbers(receiver) or ".random." in name:
        return GraphBreak(guards.DRAWS, guards.PASS_DRAWS)
    if _is_pure(function):
        return GraphBreak(f"calls `{name}`, which needs a real array", guards.PASS_RESULT)
    return GraphBreak(f"calls `{name}`, which may have effects or state", guards.PASS_RESULT)
