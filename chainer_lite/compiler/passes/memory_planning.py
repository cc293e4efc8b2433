"""When a replay is done with each value, and which results can share arrays that it keeps."""

from __future__ import annotations

import collections
import math
from collections.abc import Container

from chainer_lite.backends.arrays import Array
from chainer_lite.compiler.effects import VIEWS, is_call, written_by
from chainer_lite.compiler.ir import Constant, Slot, Step, Template, arrays_in, plain, slots_in
from chainer_lite.compiler.layouts import Layout, empty
from chainer_lite.kernels.arrays import basic

# Allocating a larger array costs little beside filling it, and a trace should not hold it.
MAX_KEPT_BYTES = 1 << 18


def _is_kept(layout: Layout) -> bool:
    """A GPU's pool reuses memory by itself, and knows of streams."""
    return layout.device < 0 and math.prod(layout.shape) * layout.dtype.itemsize <= MAX_KEPT_BYTES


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
            if _is_kept(layout) and slot not in kept:
                buffers[slot] = free[layout].pop() if free[layout] else empty(layout)
                freed_after[ends[slot]].append((layout, buffers[slot]))
        for layout, buffer in freed_after.pop(position, ()):
            free[layout].append(buffer)
    return buffers


def precomputed(steps: list[Step], result: Template) -> tuple[list[Step], dict[Slot, Array]]:
    """Run now the steps that only make small constants, such as the seed of a backward pass."""
    changing = escaping(steps, result).union(*map(written_by, steps))
    values: dict[Slot, Array] = {}
    others = []
    for step in steps:
        slot = step.result
        is_seed = is_call(step, basic.full) and _is_kept(slot.layout) and slot not in changing
        is_seed = is_seed and not arrays_in(step.arguments)
        is_view = step.function in VIEWS and type(slot) is Slot and slot.viewed in values
        if is_seed:
            values[slot] = step.function(*plain(step.arguments))
        elif is_view:
            values[slot] = step.function(values[step.arguments[0]], *plain(step.arguments[1:]))
        else:
            others.append(step)
    return others, values
