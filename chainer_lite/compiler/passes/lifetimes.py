"""Lifetimes: when each value is last used, and which arrays outlive a replay or change in it."""

from __future__ import annotations

from chainer_lite.compiler.effects import written_by
from chainer_lite.compiler.ir import (
    Atom,
    Block,
    Value,
    arrays_in,
    operands_of,
    values_in,
)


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
        for value in instruction.defines + instruction.uses
    }
    return last | dict.fromkeys(values_in(block.result), len(block.instructions))
