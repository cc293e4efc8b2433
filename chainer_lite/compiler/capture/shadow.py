"""A shadow of one frame's stack, which Python hides.

Each entry is the very object that Python has there, or else an `Unknown`.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable
from typing import Any

from chainer_lite.compiler import guards
from chainer_lite.compiler.array_types import root_of
from chainer_lite.compiler.capture.calls import Calls
from chainer_lite.compiler.capture.holders import Items, Place
from chainer_lite.compiler.capture.instructions import BytecodeInstruction, instructions_of
from chainer_lite.compiler.capture.kinds import MISSING, is_a
from chainer_lite.compiler.capture.operands import Operands
from chainer_lite.compiler.capture.raw_arrays import Use
from chainer_lite.compiler.capture.unknowns import Returned, Unknown
from chainer_lite.compiler.guards import GraphBreak
from chainer_lite.tracing import lines

NULL = object()  # the empty entry beside a function on the stack
UNREPORTED = "has run instructions that Python did not report", "Do not trace it in other ways"
_LOADS_A_PLACE = ("LOAD_ATTR", "LOAD_DEREF", "LOAD_GLOBAL", "BINARY_SUBSCR")
_ITERATED = ("__iter__", "__reversed__", "keys")  # by the compiled code that calls them
_DISPATCHED = ("__array_ufunc__", "__array_function__")


class Shadow:
    """One watched frame: its stack, and what its running instruction has started."""

    def __init__(self, frame: types.FrameType, operands: Operands) -> None:
        self.frame, self.role = frame, lines.role_of(frame.f_globals)
        self.cells: dict[str, list[types.CellType]] = {}  # that each free variable may be in
        self.has_exact_cells = False
        self.has_raised = False  # in the running instruction
        self.instruction: BytecodeInstruction | None = None
        self.calls = Calls(operands)
        # Of the frames that the running instruction has started:
        self.returns: list[tuple[types.CodeType, Any, Any]] = []  # their code, `self` and result
        self.handed_on: set[int] = set()  # the ids of the roots of the arrays that they got
        self.uses: list[Use] = []  # the arrays that it may have given to NumPy
        self.rewritten: list[Items] = []  # the containers that it may change
        self.restore: Callable[[], Any] | None = None  # undoes what was set up for it

        self.operands, self.state = operands, operands.state
        self._instructions = instructions_of(frame.f_code)
        self.stack: list[Any] = []
        self.places: dict[int, Place] = {}  # of the numbers on the stack, by their positions
        self.exits: list[int] = []  # the positions of the `__exit__`s that may do anything
        self.keywords: tuple[str, ...] = ()
        self._offset = -1
        self.awaited: Unknown | None = None  # the result, which `returns` may tell more of

    def advance(self) -> BytecodeInstruction | None:
        """Finish the last instruction. Return the next, unless its prefix has announced it."""
        offset, operands = self.frame.f_lasti, self.operands
        instruction = self._instructions[offset]
        is_announced = instruction is self.instruction and offset == self._offset + 2
        self._offset = offset
        if is_announced:
            return None
        if self.instruction and not (self.has_raised or offset in self.instruction.successors):
            raise GraphBreak(*UNREPORTED)
        self.finish()
        self.instruction, self.has_raised = instruction, False
        del self.stack[instruction.kept :]
        self._forget_places()
        while self.exits and self.exits[-1] >= len(self.stack):
            self.exits.pop()
        while len(self.stack) < instruction.depth:
            self.stack.append(Unknown())
        if self.role is lines.Role.USER and not instruction.name.startswith(("SWAP", "STORE")):
            operands.writes.expected_sum = None
        operands.count_work()
        operands.call, operands.reads.latest = self.calls.call, None
        operands.writes.rewritten = self.rewritten
        return instruction

    def handles_exceptions(self) -> bool:
        """Whether some of the user's code would run if the instruction raised."""
        is_ours = self.role is lines.Role.OURS or self.frame.f_globals is vars(contextlib)
        return not is_ours and bool(self.exits or (self.instruction and self.instruction.is_in_try))

    def note_operands(self, instruction: BytecodeInstruction) -> None:
        """Note where a number was read, which may go into an `+=`, and what arrays hold now."""
        place = self.operands.reads.latest
        is_load = instruction.name in _LOADS_A_PLACE or instruction.symbol == "[]"
        if is_load and place is not None and type(self.stack[-1]) in (int, float):
            self.places[len(self.stack) - 1] = place
        if self.operands.raw:
            is_read_only = instruction.name.startswith(("BINARY", "COMPARE", "UNARY"))
            self._note_raw(may_write=not is_read_only or instruction.symbol.endswith("="))

    def _note_raw(self, may_write: bool) -> None:
        self.uses += [self.operands.arrays.before(x, may_write) for x in self.operands.raw]
        self.operands.raw.clear()

    def abandon(self) -> None:
        """Undo what was set up for the running instruction."""
        if self.restore is not None:
            self.restore()
            self.restore = None

    def finish(self) -> None:
        calls = self.calls
        self.abandon()
        if self.returns:
            self._take_returns()
        while self.rewritten:  # a kernel or an effect may have come before the change was made
            self.operands.writes.fill(self.rewritten.pop())
        if calls.afterwards is not None and (result := calls.afterwards()) is not None:
            self._replace_awaited(result)
        for use in self.uses:
            if calls.folds or id(root_of(use.array)) not in self.handed_on:
                self.operands.arrays.after(use)
        self.uses, self.awaited = [], None
        self.handed_on.clear()
        calls.afterwards = calls.callee = None
        calls.reads_results = calls.hides_frames = calls.folds = False

    def fail(self) -> None:
        """The instruction has raised, so what was to follow it cannot."""
        self.has_raised = True
        if self.calls.afterwards is not None:
            raise GraphBreak("catches an exception", guards.DO_IT_OUTSIDE)

    def _take_returns(self) -> None:
        returns, self.returns = self.returns, []
        if (result := self._exact_result(returns)) is not None:
            self._replace_awaited(result)
            return
        results = [result for _, _, result in returns]
        if self.awaited is not None:
            self.awaited.sources += results
        for code, _, result in returns:
            if code.co_name in _ITERATED:
                self.operands.iterate(result)
        if self.calls.reads_results:
            self.operands.consume(results)
        self._note_raw(may_write=False)

    def _exact_result(self, returns: list[tuple[types.CodeType, Any, Any]]) -> Any:
        """The result that a frame has shown, or None. A frame that raises also returns None."""
        awaited = self.awaited if type(self.awaited) is Returned else Returned()
        for code, instance, result in returns:
            is_expected = any(code is x for x in awaited.codes)
            result = instance if is_expected and awaited.is_instance else result
            is_dispatched = code.co_name in _DISPATCHED and len(returns) == 1
            if (
                (is_expected or is_dispatched)
                and result is not None
                and result is not NotImplemented
            ):
                return result
        return None

    def _replace_awaited(self, value: Any) -> None:
        self.stack[-2:] = [value if x is self.awaited else x for x in self.stack[-2:]]

    def pop(self, count: int) -> list[Any]:
        start = len(self.stack) - count
        taken, self.stack[start:] = self.stack[start:], []
        self._forget_places()
        return taken

    def _forget_places(self) -> None:
        if self.places:
            self.places = {at: x for at, x in self.places.items() if at < len(self.stack)}

    def push(self, value: Any, nulls: int = 0) -> None:
        """Push a result. Python's versions put the empty entry on either side of a function."""
        value = Unknown() if value is MISSING else value
        self.awaited = value if is_a(value, Unknown) else None
        self.stack += [*[NULL] * nulls, value]
