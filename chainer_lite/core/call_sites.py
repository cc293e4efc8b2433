"""Finding the operands of the instruction that a Python frame is running.

Python does not show a running frame's stack. So the frame's bytecode is read once, with an
expression such as "the attribute `exp` of the global `math`" in place of each value. Evaluating
one runs none of the user's code. Whatever cannot be followed in this way is `UNKNOWN`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from types import BuiltinMethodType, FrameType, MethodDescriptorType
from typing import Any, NamedTuple, TypeAlias

UNKNOWN = object()

Expression: TypeAlias = Callable[[FrameType], Any]


class Site(NamedTuple):
    """An instruction. `function` is what it calls, and `operator` the symbol of a binary one."""

    operands: tuple[Expression, ...]
    function: Expression | None = None
    operator: str = ""


class Result(NamedTuple):
    """The value of an earlier call, which is known only by how it was made."""

    function: Any
    arguments: tuple[Expression, ...]


class Member(NamedTuple):
    """An attribute that is known only by its name."""

    name: str


class Either(NamedTuple):
    """The value of a conditional expression."""

    first: Any
    second: Any


# By the code's id, since hashing a code object takes time in proportion to its length.
_sites: dict[int, dict[int, Site]] = {}


def running_site(frame: FrameType) -> Site:
    """The instruction that the frame is in the middle of."""
    code = frame.f_code
    if (sites := _sites.get(id(code))) is None:
        from chainer_lite.core.bytecode import read_sites  # many programs never get here

        sites = _sites[id(code)] = read_sites(code)
        weakref.finalize(code, _sites.pop, id(code), None)
    offset = frame.f_lasti
    while offset not in sites:  # it may point into the cache that follows the instruction
        offset -= 2
    return sites[offset]


_SEARCHES = ("count", "index", "remove")


def is_searching(frame: FrameType | None) -> bool:
    """Whether the frame is looking for an item in a sequence, with `in` or a method."""
    if frame is None:
        return False
    site = running_site(frame)
    function = site.function and site.function(frame)
    if type(function) is Member:
        return function.name in _SEARCHES
    if type(function) in (MethodDescriptorType, BuiltinMethodType):
        return getattr(function, "__name__", None) in _SEARCHES
    return site.operator == "in"
