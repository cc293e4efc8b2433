"""Finding an operand's place in a nest of loops, as `common.loops.as_nest` lists them."""

from __future__ import annotations

from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.subroutines import compiled, inlined


@compiled
def offset(nest: Pointer, turn: int) -> int:
    total = level = 0
    while turn >= nest[level]:
        turn, position = divmod(turn, nest[level])
        total += position * nest[level + 1]
        level += 2
    return total + turn * nest[level + 1]  # type: ignore[no-any-return]


@inlined
def stretch(total: int, unit: int, part: int, parts: int) -> tuple[int, int]:
    """The start and length of one of some equal parts, which are whole numbers of units."""
    if parts == 1:
        return 0, total
    units = (total + unit - 1) // unit
    start = units * part // parts * unit
    return start, min(units * (part + 1) // parts * unit, total) - start


@compiled
def fill_offsets(offsets: Pointer, nest: Pointer, first: int, count: int) -> None:
    """Write the offsets of `count` turns from `first`."""
    length, step = nest[0], nest[1]
    done, position = 0, first % length if first else 0
    while done < count:
        start, run = offset(nest, first + done), min(length - position, count - done)
        for turn in range(done, done + run):
            offsets[turn] = start
            start += step  # AVX2 has no product of 64-bit integers
        done, position = done + run, 0
