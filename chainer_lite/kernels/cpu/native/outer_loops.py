"""The outer loops that all formulas share, so that each compiles only its loop over one tile.

A formula's `Operands` are a list of words: the address of its tile loop, a pointer to its scalars,
and for each array and result a pointer, a step along the columns and a pitch along the rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from chainer_lite.kernels.cpu.native.caching import cached_c_function
from chainer_lite.kernels.cpu.native.instructions import Pointer, call_address
from chainer_lite.kernels.cpu.native.launching import INTEGERS, native
from chainer_lite.kernels.cpu.native.memory import integers_on_stack, pointer
from chainer_lite.kernels.cpu.native.subroutines import inlined

Operands = tuple[Pointer, Pointer]  # the plan's bases, and the words; those of no formula are [0]
EPILOGUE_ELEMENTS = 2048  # enough to repay a call, and few enough to be in L1
_FIRST_OPERAND, _OPERAND_WORDS = 3, 4


def compile_tile_loop(loop: Callable[..., int]) -> Any:
    """For `loop(bases, words, row, column, rows, columns)`. The result has its `address`."""
    return cached_c_function(loop, types.int64(INTEGERS, INTEGERS, *[types.int64] * 4))


@inlined
def apply(operands: Operands, row: int, column: int, rows: int, columns: int) -> None:
    """Run the formula, if there is one, on the tile whose corner is at this row and column."""
    bases, words = operands
    if words[0]:
        top, start = np.int64(row), np.int64(column)
        call_address(words[0], (bases, words, top, start, np.int64(rows), np.int64(columns)))


@native
def whole_tile(first: int, last: int, operands: Operands, rows: int, columns: int) -> None:
    apply(operands, 0, 0, rows, columns)


class Tiles(NamedTuple):
    total: int
    tasks: int
    rows: int
    columns: int
    height: int
    width: int
    down: int
    across: int
    depth: int  # of the loops outside the rows
    room: int  # the number of float64 sums that each task has for each result, or 0


@native
def walk(
    first: int, last: int, operands: Operands, count: int, sums: int, tiles: Tiles, outer: Pointer
) -> None:
    """Run a formula of `count` operands on each tile. The last `sums` of them are sums.

    For each outer loop, from the innermost, `outer` has its length and each operand's byte step.
    """
    bases, given = operands
    size = _FIRST_OPERAND + count * _OPERAND_WORDS
    words = integers_on_stack(size)
    for index in range(size):
        words[index] = given[index]
    for task in range(first, last):
        for number in range(count - sums, count):
            place = _FIRST_OPERAND + number * _OPERAND_WORDS
            own = pointer(given[place] + bases[given[place + 1]], np.float64)
            for index in range(task * tiles.room, (task + 1) * tiles.room):
                own[index] = 0
        for tile in range(
            tiles.total * task // tiles.tasks, tiles.total * (task + 1) // tiles.tasks
        ):
            rest, column = divmod(tile, tiles.across)
            rest, row = divmod(rest, tiles.down)
            for number in range(count):
                place = _FIRST_OPERAND + number * _OPERAND_WORDS
                words[place] = given[place] + (number >= count - sums) * task * tiles.room * 8
            for level in range(0, tiles.depth * (count + 1), count + 1):
                rest, turn = divmod(rest, outer[level])
                for number in range(count):
                    words[_FIRST_OPERAND + number * _OPERAND_WORDS] += (
                        turn * outer[level + 1 + number]
                    )
            row, column = row * tiles.height, column * tiles.width
            rows = min(tiles.height, tiles.rows - row)
            apply((bases, words), row, column, rows, min(tiles.width, tiles.columns - column))


@native
def add_parts(
    first: int, last: int, total: Pointer, parts: Pointer, tiles: Tiles, divisor: float
) -> None:
    """Add up the sums of `walk`'s tasks. A task here is one element of the total."""
    for task in range(1, tiles.tasks):
        for index in range(first, last):
            parts[index] += parts[task * tiles.room + index]
    for index in range(first, last):
        total[index] = parts[index] / divisor
