"""Telling the functions whose frames are watched from the compiled ones, which must be pure."""

from __future__ import annotations

import types
from typing import Any

from chainer_lite.transforms.compiling import guards, lines
from chainer_lite.transforms.compiling.capture import natives
from chainer_lite.transforms.compiling.capture.kinds import (
    MISSING,
    is_a,
)
from chainer_lite.transforms.compiling.capture.unknowns import (
    Unknown,
)
from chainer_lite.transforms.compiling.guards import GraphBreak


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


def check_is_pure(function: Any) -> None:
    if function is None or is_python(function):
        return
    inner = function.__func__ if type(function) is types.MethodType else function
    if natives.access_of(inner) is None:
        raise impure(function)


def impure(function: Any) -> GraphBreak:
    name, receiver = natives.name_of(function), natives.receiver_of(function)
    if natives.is_generator_of_numbers(receiver) or ".random." in name:
        return GraphBreak(guards.DRAWS, guards.PASS_DRAWS)
    return GraphBreak(f"calls `{name}`, which may have effects or state", guards.PASS_RESULT)
