"""Finding the operands of the instruction that a Python frame is running.

Python does not show a running frame's stack. So the frame's bytecode is read once, with an
expression such as "the attribute `exp` of the global `math`" in place of each value. Evaluating
one runs none of the user's code. Whatever cannot be followed in this way is `UNKNOWN`.
"""

from __future__ import annotations

import weakref
from types import BuiltinMethodType, FrameType, MethodDescriptorType

from chainer_lite.support.bytecode import Member, Site, read_sites

# By the code's id, since hashing a code object takes time in proportion to its length.
_sites: dict[int, dict[int, Site]] = {}


def running_site(frame: FrameType) -> Site:
    """The instruction that the frame is in the middle of."""
    code = frame.f_code
    if (sites := _sites.get(id(code))) is None:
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


def callee_name(frame: FrameType | None) -> str:
    """The name of the function or method that a frame is calling, if that can be told."""
    function = frame and running_site(frame).function
    callee = frame and function and function(frame)
    return str(getattr(callee, "name" if type(callee) is Member else "__name__", ""))
