"""Telling the user's code from ours, and finding the line that a message should name."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

ROOT = __name__.partition(".")[0] + "."
_NOT_USERS = (ROOT, "numpy.", "contextlib.")
_COMPILING = __package__ + "."
# Frames of these only pass an array on to whoever asked for it.
_DOORS = (
    _COMPILING,
    "numpy.",
    *[
        f"{ROOT}core.{name}"
        for name in ("variable", "array_methods", "numpy_dispatch", "watched", "listening")
    ],
)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def line_of(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def is_asked_by_user(giver: FrameType) -> bool:
    """Tell whether what the function of this frame returns goes to code that is not ours."""
    frame = giver.f_back
    while frame is not None and _module(frame).startswith(_DOORS):
        frame = frame.f_back
    return frame is None or not _module(frame).startswith(ROOT)


def current_line(boundary: FrameType) -> str:
    """The innermost line of the user's, or that of a built-in link if it is inside the boundary."""
    frame, of_link = sys._getframe(1), None
    while frame.f_back is not None and (_module(frame) + ".").startswith(_NOT_USERS):
        if of_link is None and _module(frame).startswith(ROOT + "links."):
            of_link = frame
        if frame is boundary and of_link is not None:
            return line_of(of_link)
        frame = frame.f_back
    return line_of(frame)


@contextlib.contextmanager
def after_each_line(check: Callable[[str], None]) -> Iterator[None]:
    """Call `check` with each of the user's lines once it has run, unless a debugger is attached."""
    latest = ""

    def on_event(frame: FrameType, event: str, _: Any) -> Any:
        nonlocal latest
        if event == "call" and (_module(frame) + ".").startswith((*_NOT_USERS, "random.")):
            return None
        check(latest)
        latest = line_of(frame.f_back if event == "return" and frame.f_back else frame)
        return on_event

    if sys.gettrace() is not None:
        yield
        return
    sys.settrace(on_event)
    try:
        yield
    finally:
        sys.settrace(None)
