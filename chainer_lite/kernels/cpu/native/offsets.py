"""Finding an operand's place in a table of loops, as `common.loops.as_table` makes them."""

from __future__ import annotations

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.cpu.native.instructions import compiled


@compiled
def offset(table: Array, operand: int, turn: int) -> int:
    total = level = 0
    while turn:
        length = table[level, -1]
        if turn < length:
            return total + turn * table[level, operand]  # type: ignore[no-any-return]
        turn, position = divmod(turn, length)
        total += position * table[level, operand]
        level += 1
    return total


@compiled
def fill_offsets(offsets: Array, table: Array, operand: int, first: int, count: int) -> None:
    """Write the offsets of `count` turns from `first`."""
    step, length = table[0, operand], table[0, -1]
    done, position = 0, first % length
    while done < count:
        start, run = offset(table, operand, first + done), min(length - position, count - done)
        for turn in range(run):
            offsets[done + turn] = start + turn * step
        done, position = done + run, 0
