"""When a replay is done with each value, and which results can share arrays that it keeps."""

from __future__ import annotations

import collections
import math
from collections.abc import Container

from chainer_lite.backends.arrays import Array
from chainer_lite.compiler.array_types import ArrayType, empty
from chainer_lite.compiler.effects import VIEWS, is_call, written_by
from chainer_lite.compiler.ir import (
    Constant,
    Instruction,
    Operand,
    Value,
    arrays_in,
    evaluate,
    values_in,
)
from chainer_lite.kernels.arrays import basic

# Allocating a larger array costs little beside filling it, and a trace should not hold it.
MAX_KEPT_BYTES = 1 << 18


def _is_kept(array_type: ArrayType) -> bool:
    """A GPU's pool reuses memory by itself, and knows of streams."""
    return (
        array_type.device < 0
        and math.prod(array_type.shape) * array_type.dtype.itemsize <= MAX_KEPT_BYTES
    )


def escaping(instructions: list[Instruction], result: Operand) -> set[Value | Constant]:
    """The owners of the arrays that someone may keep after the replay."""
    given = tuple(
        [instruction.operands for instruction in instructions if not instruction.is_kernel]
    )
    return {array.owner for array in arrays_in((given, result))}


def last_uses(instructions: list[Instruction], result: Operand) -> dict[Value, int]:
    last = {
        value: position
        for position, instruction in enumerate(instructions)
        for value in values_in((instruction.result, instruction.operands))
    }
    return last | dict.fromkeys(values_in(result), len(instructions))


def plan_buffers(
    instructions: list[Instruction], result: Operand, lowered: Container[Instruction]
) -> dict[Value, Array]:
    """An array for each small result of a lowered instruction that stays within the replay."""
    ends: dict[Value | Constant, int] = {}
    for value, position in last_uses(instructions, result).items():
        ends[value.owner] = max(ends.get(value.owner, 0), position)
    kept = escaping(instructions, result)
    buffers: dict[Value, Array] = {}
    free: dict[ArrayType, list[Array]] = collections.defaultdict(list)
    freed_after = collections.defaultdict(list)
    for position, instruction in enumerate(instructions):
        for value in values_in(instruction.result) if instruction in lowered else ():
            array_type = value.type
            assert array_type is not None
            if _is_kept(array_type) and value not in kept:
                buffers[value] = free[array_type].pop() if free[array_type] else empty(array_type)
                freed_after[ends[value]].append((array_type, buffers[value]))
        for array_type, buffer in freed_after.pop(position, ()):
            free[array_type].append(buffer)
    return buffers


def fold_constants(
    instructions: list[Instruction], result: Operand
) -> tuple[list[Instruction], dict[Value, Array]]:
    """Run now the instructions that make small constants, such as a backward pass's seed."""
    changing = escaping(instructions, result).union(*map(written_by, instructions))
    values: dict[Value, Array] = {}
    others = []
    for instruction in instructions:
        value = instruction.result
        is_seed = (
            is_call(instruction, basic.full) and _is_kept(value.type) and value not in changing
        )
        is_seed = is_seed and not arrays_in(instruction.operands)
        is_view = instruction.function in VIEWS and type(value) is Value and value.viewed in values
        if is_seed:
            values[value] = instruction.function(*evaluate(instruction.operands))
        elif is_view:
            values[value] = instruction.function(
                values[instruction.operands[0]], *evaluate(instruction.operands[1:])
            )
        else:
            others.append(instruction)
    return others, values
