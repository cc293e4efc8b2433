"""Taking back the start of a replay, so that an eager call can take its place.

That is needed if a shape turns out to differ, or a kernel raises where the function has a handler.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.tracers import TraceHooks, paused, tracing_with
from chainer_lite.compiler import effects, users_ops
from chainer_lite.compiler.capture import access, rebuilding
from chainer_lite.compiler.capture.kinds import CONTAINERS, base_of, is_a, is_same
from chainer_lite.compiler.guards import GraphBreak
from chainer_lite.compiler.ir import Block, Instruction
from chainer_lite.compiler.values import array_of
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.registry import declaration_of

USE_A_MASK = "Multiply by a mask instead of selecting"

# These only make new objects, or note how to take back what they write.
_HARMLESS = access.WRITES | rebuilding.MAKERS | {users_ops.forward}


def undoable_count(instructions: list[Instruction], wants_all: bool = False) -> int:
    """Count the first instructions that may need undoing. Raise if a later one may need it."""
    count, has_read_gradients = 0, False
    for position, instruction in enumerate(instructions):
        kind, is_repeatable = effects.effect_kind(instruction), effects.is_idempotent(instruction)
        if not (instruction.is_kernel or instruction.function in _HARMLESS or is_repeatable):
            break
        if kind == "writes_grad" and has_read_gradients:
            break
        has_read_gradients |= kind == "reads_grad"
        if (
            wants_all
            or effects.may_change_shape(instruction)
            or (instruction.is_handled and not effects.is_bookkeeping(instruction))
        ):
            count = position + 1
    for instruction in filter(effects.is_sized_by_data, instructions[count:]):
        reason = "computes a shape from the data after it has stored a gradient or an array"
        raise GraphBreak(reason, USE_A_MASK, instruction.line)
    for instruction in instructions[count:]:
        if instruction.is_handled and not effects.is_bookkeeping(instruction):
            reason = (
                "updates a gradient, a parameter or an array inside or before a `try` or a `with`"
            )
            raise GraphBreak(reason, "Move the `try` or `with` outside", instruction.line)
    return count


def verify_undoable(block: Block) -> Block:
    """Break the graph if a replay might have to be undone past an effect that cannot be."""
    undoable_count(block.instructions)
    return dataclasses.replace(block, has_handlers=any(x.is_handled for x in block.instructions))


def may_draw(instructions: list[Instruction]) -> bool:
    kernels = [each.function for each in instructions if each.is_kernel]
    return any(function is not array_of and declaration_of(function).draws for function in kernels)


def _left_by(undo: access.Undo) -> Any:
    """What is now where the write went."""
    function, target, *rest = undo
    if function is access.store_item:
        return access.item_of(target, rest[0])
    if function is access.store_member:
        return (
            vars(target).get(rest[0]) if is_a(target, type) else access.member_of(target, rest[0])
        )
    return (
        len(target)
        if base_of(target) in CONTAINERS and function is not np.random.set_state
        else None
    )


class _Outcome(NamedTuple):
    """Of a user's op in a replay."""

    op: Any
    node: Any
    inputs: tuple[Array, ...]
    outputs: Any
    error: Exception | None
    random_state: Any


class Undo(TraceHooks):
    """What one replay has done so far. A user's op cannot be undone, so its result is kept."""

    def __init__(self, draws: bool) -> None:
        self._calls: list[access.Undo] = []
        self._written: list[Any] = []  # what each write has left
        self._draws = draws
        self._ops: collections.deque[_Outcome] = collections.deque()
        if draws:
            self.add((np.random.set_state, np.random.get_state()))

    def add(self, call: access.Undo) -> None:
        self._calls.append(call)
        self._written.append(_left_by(call))

    def save(self, array: Array) -> None:
        self.add((basic.assign, array, basic.copy(array)))

    def forward(self, op: Any, *arguments: Any) -> Any:
        """`users_ops.forward`, whose outcome is kept for the eager call."""
        node, outputs, error = op, None, None
        try:
            node, outputs = users_ops.forward(op, *arguments)
        except Exception as raised:
            error = raised
            raise
        finally:
            random_state = np.random.get_state() if self._draws else None
            self._ops.append(_Outcome(op, node, arguments[-1], outputs, error, random_state))
        return node, outputs

    def roll_back(self) -> Callable[[Callable[[], Any]], Any] | None:
        """Return what makes the eager call, in which the ops that have run do not run again.

        That is None if one of them has written where the function has too.
        """
        for call, left in zip(reversed(self._calls), reversed(self._written), strict=True):
            if not is_same(_left_by(call), left):
                return None
            call[0](*call[1:])
        return self._rerun

    def _rerun(self, call: Callable[[], Any]) -> Any:
        with tracing_with(self):
            return call()

    def users_forward(self, run: Callable[..., Any], node: Any, inputs: tuple[Array, ...]) -> Any:
        if not self._ops:
            with paused():
                return run(node, inputs)
        outcome = self._ops.popleft()
        for old, new in zip(outcome.inputs, inputs, strict=True):  # it may have written to them
            if old is not new and old is not None and getattr(new.flags, "writeable", True):
                basic.assign(new, old)
        if outcome.random_state is not None:
            np.random.set_state(outcome.random_state)
        if outcome.error is not None:
            raise outcome.error
        for old, new in ((outcome.node, node), (outcome.op, getattr(node, "function", node))):
            vars(new).update(
                {name: x for name, x in vars(old).items() if name not in users_ops.LINKS}
            )
        return outcome.outputs
