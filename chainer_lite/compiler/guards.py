"""A guard is a test that a replay would be right. A graph break is a reason why none can be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

# A reason completes "it ...", and a remedy is a sentence without its full stop.
DRAWS = "draws random numbers of its own"
COMPUTE_ON_IT = "Leave out `np.asarray`, and index or fill only arrays that come from the arguments"
DO_IT_OUTSIDE = "Do that outside the compiled function"
PASS_ARRAYS = "Keep the numbers in an array instead"
PASS_DRAWS = "Draw them outside, and pass them as an array"
PASS_IT = "Pass it as an argument, in an array"
PASS_RESULT = "Do that outside, and pass what it gives as an argument"
READ_OUTSIDE = "Read it outside the compiled function"
RETURN_IT = "Return the value and look at it outside, or use `F.where`"


class GraphBreak(Exception):
    def __init__(self, reason: str, remedy: str, line: str = "") -> None:
        super().__init__(reason, remedy, line)
        self.reason, self.remedy, self.line = reason, remedy, line

    def found_at(self, line: str) -> GraphBreak:
        """A copy that has a line, and no traceback to keep the call's frames alive."""
        return type(self)(self.reason, self.remedy, self.line or line)

    def __str__(self) -> str:
        return f"it {self.reason} ({self.line}). {self.remedy}."


class Retrace(GraphBreak):
    """A graph break that the next trace will not meet, so it counts for less."""


class Guard(NamedTuple):
    """`test` is an expression in which `{0}`, `{1}` and so on stand for the objects."""

    subject: str
    claim: str  # what `explain` says of the subject; empty for a routine one, as that of a method
    test: str
    objects: Sequence[Any]
    line: str

    def as_break(self) -> GraphBreak:
        remedy = "Keep a number that changes in an array, and decide on branches outside"
        return GraphBreak(f"depends on {self.subject}, which keeps changing", remedy, self.line)


def are_distinct(things: tuple[Any, ...], others: frozenset[int]) -> bool:
    ids = set(map(id, things))
    return len(ids) == len(things) and others.isdisjoint(ids)
