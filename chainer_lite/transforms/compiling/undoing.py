"""Taking back the start of a replay, when a shape that depends on the data turns out to differ."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.core.listening import Listener
from chainer_lite.core.variable import Variable
from chainer_lite.kernels import basic
from chainer_lite.kernels.recording import paused, recording_with
from chainer_lite.transforms.compiling import knowledge, users_ops
from chainer_lite.transforms.compiling.capture import access, rebuilding
from chainer_lite.transforms.compiling.guards import GraphBreak
from chainer_lite.transforms.compiling.templates import Step
from chainer_lite.transforms.compiling.values import array_of, make_variable

USE_A_MASK = "Multiply by a mask instead of selecting"

# These only make new objects, or note how to take back what they write.
_HARMLESS = access.WRITES | {
    make_variable,
    rebuilding.allocate,
    access.member_of,
    users_ops.forward,
}


def undoable_steps(steps: list[Step]) -> int:
    """How many of the first steps may have to be taken back. No later one may change its shape."""
    count, has_read_gradients = 0, False
    for position, step in enumerate(steps):
        is_reading = knowledge.is_call(step, Variable._read_grad)
        is_clearing = step.function in knowledge.GRADIENT_EFFECTS and not is_reading
        is_repeatable = step.function in knowledge.REPEATABLE
        if not (step.is_kernel or step.function in _HARMLESS or is_repeatable):
            break
        if is_clearing and has_read_gradients:
            break
        has_read_gradients |= is_reading
        if knowledge.may_change_shape(step):
            count = position + 1
    for step in filter(knowledge.is_sized_by_data, steps[count:]):
        reason = "computes a shape from the data after it has stored a gradient or an array"
        raise GraphBreak(reason, USE_A_MASK, step.line)
    return count


def may_draw(steps: list[Step]) -> bool:
    is_known = (knowledge.PURE | {array_of}).__contains__
    return any(step.is_kernel and not is_known(step.function) for step in steps)


class Undo(Listener):
    """What one replay has done so far. A user's op cannot be undone, so its result is kept."""

    def __init__(self, draws: bool) -> None:
        self._calls: list[access.Undo] = []
        self._draws = draws
        self._ops: collections.deque[tuple[Any, ...]] = collections.deque()
        if draws:
            self.add((np.random.set_state, np.random.get_state()))

    def add(self, call: access.Undo) -> None:
        self._calls.append(call)

    def save(self, array: Array) -> None:
        self.add((basic.assign, array, basic.copy(array)))

    def forward(self, op: Any, *arguments: Any) -> Any:
        node, outputs = users_ops.forward(op, *arguments)
        self._ops.append((op, node, outputs, np.random.get_state() if self._draws else None))
        return node, outputs

    def roll_back(self) -> Callable[[Callable[[], Any]], Any]:
        """Return what makes the eager call, in which the ops that have run do not run again."""
        for function, *arguments in reversed(self._calls):
            function(*arguments)
        return self._rerun

    def _rerun(self, call: Callable[[], Any]) -> Any:
        with recording_with(self):
            return call()

    def users_forward(self, run: Callable[..., Any], node: Any, inputs: tuple[Array, ...]) -> Any:
        if not self._ops:
            with paused():
                return run(node, inputs)
        old_op, old_node, outputs, random_state = self._ops.popleft()
        for old, new in ((old_node, node), (old_op, getattr(node, "function", node))):
            kept = {name: x for name, x in vars(old).items() if name not in users_ops.LINKS}
            vars(new).update(kept)
        if random_state is not None:
            np.random.set_state(random_state)
        return outputs
