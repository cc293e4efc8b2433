"""When a replay is done with each value, and which results can share arrays that it keeps."""

from __future__ import annotations

import collections
import math
from collections.abc import Container

from chainer_lite.backends.arrays import Array
from chainer_lite.transforms.compiling.lowering import empty
from chainer_lite.transforms.compiling.templates import (
    Constant,
    Layout,
    Slot,
    Step,
    Template,
    arrays_in,
    slots_in,
)

# Allocating a larger array costs little beside filling it, and a trace should not hold it.
MAX_KEPT_BYTES = 1 << 18


def escaping(steps: list[Step], result: Template) -> set[Slot | Constant]:
    """The owners of the arrays that someone may keep after the replay."""
    given = tuple([step.arguments for step in steps if not step.is_kernel])
    return {array.owner for array in arrays_in((given, result))}


def last_uses(steps: list[Step], result: Template) -> dict[Slot, int]:
    last = {
        slot: position
        for position, step in enumerate(steps)
        for slot in slots_in((step.result, step.arguments))
    }
    return last | dict.fromkeys(slots_in(result), len(steps))


def shared_buffers(
    steps: list[Step], result: Template, lowered: Container[Step]
) -> dict[Slot, Array]:
    """An array for each small result of a lowered step that stays within the replay."""
    ends: dict[Slot | Constant, int] = {}
    for slot, position in last_uses(steps, result).items():
        ends[slot.owner] = max(ends.get(slot.owner, 0), position)
    kept = escaping(steps, result)
    buffers: dict[Slot, Array] = {}
    free: dict[Layout, list[Array]] = collections.defaultdict(list)
    freed_after = collections.defaultdict(list)
    for position, step in enumerate(steps):
        for slot in slots_in(step.result) if step in lowered else ():
            layout = slot.layout
            assert layout is not None
            is_small = math.prod(layout.shape) * layout.dtype.itemsize <= MAX_KEPT_BYTES
            if is_small and layout.device < 0 and slot not in kept:
                buffers[slot] = free[layout].pop() if free[layout] else empty(layout)
                freed_after[ends[slot]].append((layout, buffers[slot]))
        for layout, buffer in freed_after.pop(position, ()):
            free[layout].append(buffer)
    return buffers
