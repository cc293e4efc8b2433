"""Memory planning: when each value is last used, and which results can share a buffer."""

from __future__ import annotations

import collections
import math
from collections.abc import Container

from chainer_lite.backends.arrays import Array
from chainer_lite.compiler.array_types import ArrayType, empty
from chainer_lite.compiler.effects import written_by
from chainer_lite.compiler.ir import (
    Atom,
    Block,
    Instruction,
    Value,
    array_type_of,
    arrays_in,
    operands_of,
    values_in,
)

# Allocating a larger array costs little beside filling it, and a program should not hold it.
MAX_KEPT_BYTES = 1 << 18


def is_worth_keeping(array_type: ArrayType) -> bool:
    """Whether to keep a buffer: only a small one on the CPU, since a GPU's pool reuses memory."""
    size = math.prod(array_type.shape) * array_type.dtype.itemsize
    return array_type.device < 0 and size <= MAX_KEPT_BYTES


def escaping(block: Block) -> set[Atom]:
    """The owners of the arrays that someone may keep after the replay."""
    given = operands_of(x for x in block.instructions if not x.is_kernel)
    return {array.owner for array in arrays_in((given, block.result))}


def written(block: Block) -> set[Atom]:
    """The owners of the arrays that an instruction may write to."""
    return {owner for instruction in block.instructions for owner in written_by(instruction)}


def last_uses(block: Block) -> dict[Value, int]:
    last = {
        value: position
        for position, instruction in enumerate(block.instructions)
        for value in values_in((instruction.result, instruction.operands))
    }
    return last | dict.fromkeys(values_in(block.result), len(block.instructions))


def plan_buffers(block: Block, lowered: Container[Instruction]) -> dict[Value, Array]:
    """An array for each small result of a lowered instruction that stays within the replay."""
    ends: dict[Atom, int] = {}
    for value, position in last_uses(block).items():
        ends[value.owner] = max(ends.get(value.owner, 0), position)
    kept = escaping(block)
    buffers: dict[Value, Array] = {}
    free: dict[ArrayType, list[Array]] = collections.defaultdict(list)
    freed_after = collections.defaultdict(list)
    for position, instruction in enumerate(block.instructions):
        for value in values_in(instruction.result) if instruction in lowered else ():
            array_type = array_type_of(value)
            if is_worth_keeping(array_type) and value not in kept:
                buffers[value] = free[array_type].pop() if free[array_type] else empty(array_type)
                freed_after[ends[value]].append((array_type, buffers[value]))
        for array_type, buffer in freed_after.pop(position, ()):
            free[array_type].append(buffer)
    return buffers
