"""Telling whose code a frame runs, and finding the line that a message should name."""

from __future__ import annotations

import enum
import functools
import sys
import sysconfig
from collections.abc import Mapping
from types import FrameType
from typing import Any

from chainer_lite.support.declarations import declared, is_our_module, provides

ARRAY_PACKAGES = ["numpy.", "cupy.", "cupy_backends."]  # an emulated GPU adds its own
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class Role(enum.Enum):
    USER = enum.auto()
    OURS = enum.auto()  # watched like the user's, as links and optimizers are
    TRUSTED = enum.auto()
    ARRAYS = enum.auto()  # NumPy and CuPy
    LIBRARY = enum.auto()  # watched, unless trusted code calls it


@functools.lru_cache(maxsize=4096)
def _role(module: str, file: str) -> Role:
    dotted, top = module + ".", module.partition(".")[0]
    if is_our_module(module):
        is_trusted = declared(module, "__capture__") in ("trusted", "relay")
        return Role.TRUSTED if is_trusted else Role.OURS
    if dotted.startswith(tuple(ARRAY_PACKAGES)):
        return Role.ARRAYS
    is_standard = top in sys.stdlib_module_names and (
        file.startswith(_STANDARD_LIBRARY) or not file
    )
    is_generated = module.startswith("namedtuple_")
    return (
        Role.LIBRARY if is_standard or is_generated or top in ("numba", "llvmlite") else Role.USER
    )


def role_of(namespace: Mapping[str, Any]) -> Role:
    """The role of the code that has these globals."""
    return _role(namespace.get("__name__", ""), namespace.get("__file__") or "")


def role_of_class(kind: type) -> Role:
    module = str(kind.__module__)
    return _role(module, str(getattr(sys.modules.get(module), "__file__", None) or ""))


def is_trusted_class(kind: type) -> bool:
    return role_of_class(kind) is Role.TRUSTED


@functools.lru_cache(maxsize=4096)
def _is_relay(module: str) -> bool:
    return declared(module, "__capture__") == "relay"


def is_asked_by_watched_code(giver: FrameType) -> bool:
    """Tell whether what the function of this frame returns goes to code that is not trusted."""
    frame = giver.f_back
    while frame is not None and (
        _is_relay(str(frame.f_globals.get("__name__"))) or role_of(frame.f_globals) is Role.ARRAYS
    ):
        frame = frame.f_back
    return frame is None or role_of(frame.f_globals) is not Role.TRUSTED


def is_asked_by_users_code(giver: FrameType) -> bool:
    """Tell whether it goes to the user's own code, and not to a link or other code of ours."""
    frame = giver.f_back
    while frame is not None and (
        _is_relay(str(frame.f_globals.get("__name__")))
        or frame.f_globals.get("__package__") == __package__
        or role_of(frame.f_globals) in (Role.ARRAYS, Role.LIBRARY)
    ):
        frame = frame.f_back
    return frame is not None and role_of(frame.f_globals) is Role.USER


@functools.lru_cache(maxsize=4096)
def _is_just_passed(module: str) -> bool:
    return is_our_module(module) and not provides(module, "links")


def current_line(boundary: FrameType) -> str:
    """The innermost line of the user's, or that of a built-in link if it is inside the boundary."""
    frame, of_link = sys._getframe(1), None
    while (caller := frame.f_back) is not None:
        if not _is_just_passed(module := frame.f_globals.get("__name__", "")):
            if role_of(frame.f_globals) is Role.USER:
                break
            of_link = of_link or (frame if provides(module, "links") else None)
        if frame is boundary and of_link is not None:
            return line_of(of_link)
        frame = caller
    return line_of(frame)


def line_of(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
