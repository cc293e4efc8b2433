"""The text of `explain`."""

from __future__ import annotations

import collections
import reprlib
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from chainer_lite.autograd.variable import Variable
from chainer_lite.compiler.capture.kinds import is_ndarray, is_value
from chainer_lite.compiler.guards import GraphBreak, Guard

if TYPE_CHECKING:
    from chainer_lite.compiler.codegen.program import CompiledProgram
    from chainer_lite.compiler.function import Entry

_MAX_EVENTS, _MAX_ITEMS = 40, 6


class History:
    """How each call so far has run, and the latest events."""

    def __init__(self) -> None:
        self.replays = self.traces = self.eager = 0
        self.events: collections.deque[str] = collections.deque(maxlen=_MAX_EVENTS)

    @property
    def calls(self) -> int:
        return self.replays + self.traces + self.eager

    def note(self, event: str) -> None:
        self.events.append(f"Call {self.calls} {event}")

    def note_trace(self, arguments: str, failed: Guard | None) -> None:
        self.traces += 1
        cause = "" if failed is None else f", because {failed.subject} had changed ({failed.line})"
        self.note(f"traced {arguments}{cause}.")


def _describe(value: Any, depth: int = 2) -> str:
    if is_ndarray(value) or (isinstance(value, Variable) and value._array is not None):
        text = f"{value.dtype}{list(value.shape)}"
        return text if is_ndarray(value) else f"Variable {text}"
    if is_value(value):
        return reprlib.repr(value)
    if depth and type(value) in (tuple, list, dict) and len(value) <= _MAX_ITEMS:
        if type(value) is dict:
            return (
                "{"
                + ", ".join(f"{_describe(k)}: {_describe(x, depth - 1)}" for k, x in value.items())
                + "}"
            )
        return "[" + ", ".join(_describe(x, depth - 1) for x in value) + "]"
    return type(value).__name__


def describe_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    parts = [*map(_describe, args), *[f"{name}={_describe(x)}" for name, x in kwargs.items()]]
    return f"({', '.join(parts)})"


def _program_lines(program: CompiledProgram) -> Iterator[str]:
    guards, instructions = program.optimized.guards, program.optimized.instructions
    claims = {(guard.subject, guard.claim): guard.line for guard in guards if guard.claim}
    yield f"  It replays {len(instructions)} instructions while these guards hold:"
    for (subject, claim), line in claims.items():
        yield f"    {subject} {claim} ({line})"
    if rest := len(guards) - len(claims):
        yield f"    {rest} on the functions and classes that it uses, and on names that are absent"


def explain(
    name: str, history: History, problem: GraphBreak | None, entries: Collection[Entry]
) -> str:
    has_program = any(entry.programs for entry in entries)
    if problem or any(entry.problem for entry in entries):
        status = "replays some calls, and runs others eagerly" if has_program else "runs eagerly"
    else:
        status = "replays" if has_program else "does not replay yet"
    counts = f"{history.replays} replayed, {history.traces} traced, {history.eager} eager"
    text = [f"{name} {status}. Calls so far: {counts}."]
    if problem:
        text.append(f"It traces no more, because {problem}")
    for entry in entries:
        text.append(f"With the arguments {entry.description}:")
        for program in entry.programs:
            text += _program_lines(program)
        if entry.problem:
            start = "Otherwise it" if entry.programs else "It"
            text.append(f"  {start} runs eagerly, because {entry.problem}")
        elif not entry.programs:
            text.append("  It waits for two calls that find the same state.")
    if history.events:
        text += ["History:", *[f"  {event}" for event in history.events]]
    return "\n".join(text)
