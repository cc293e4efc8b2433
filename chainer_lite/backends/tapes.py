"""The recorders that are open, for code below the kernels that has to tell them something."""

from __future__ import annotations

from threading import get_ident
from typing import Any

# By thread. While it is empty, recording costs a kernel one truth test.
open_tapes: dict[int, Any] = {}


def report_read(value: Any, how: str) -> None:
    """Code outside kernels is about to look at the numbers in an array."""
    if open_tapes and (tape := open_tapes.get(get_ident())) is not None:
        tape.reads(value, how)


def report_refusal(reason: str) -> None:
    """Code outside kernels does something that no replay can."""
    if open_tapes and (tape := open_tapes.get(get_ident())) is not None:
        tape.refuses(reason)
