"""The recorders that are open, for code below the kernels that has to tell them something."""

from __future__ import annotations

from threading import get_ident
from typing import Any

# By thread. While it is empty, recording costs a kernel one truth test.
active_tracers: dict[int, Any] = {}


def report_concretization(value: Any, how: str) -> None:
    """Code outside kernels is about to look at the numbers in an array."""
    if active_tracers and (tape := active_tracers.get(get_ident())) is not None:
        tape.concretize(value, how)


def report_graph_break(reason: str) -> None:
    """Code outside kernels does something that no replay can."""
    if active_tracers and (tape := active_tracers.get(get_ident())) is not None:
        tape.graph_break(reason)
