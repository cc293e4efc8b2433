"""How a compiled loop walks arrays of any strides that broadcast together.

The two innermost loops are cut into tiles of rows. Where there are sums, a tile is cut further
into patches, each of which is summed in a register and then added to a sum in float64.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from chainer_lite.backends.arrays import Shape
from chainer_lite.formulas.emit_numba import PATCH_ROWS
from chainer_lite.kernels.common.loops import Loop, merged, turns
from chainer_lite.kernels.cpu.memrefs import MemRef, axis_order
from chainer_lite.kernels.cpu.native.outer_loops import Tiles

_TILE_ELEMENTS = 1 << 13
_ELEMENTS_PER_TASK = 1 << 14
_MAX_TASKS = 64
_SHORT_ROW = 8
_WIDEST_VECTOR = 16


class Tiling(NamedTuple):
    """Each loop has a step for each operand. The outermost is first."""

    outer: list[Loop]
    rows: Loop
    columns: Loop
    tiles: Tiles  # its tasks depend on the sizes alone, so no sum depends on the number of threads


def order_for(shape: Shape, arrays: Sequence[MemRef]) -> Shape:
    """The order of the loops and the results' axes: that of the first array not repeated."""
    for x in arrays:
        if x.size == math.prod(shape) and x.broadcast_to(shape).steps.count(0) == shape.count(1):
            return axis_order(shape, x.broadcast_to(shape).steps)
    return tuple(range(len(shape)))


def loops_for(shape: Shape, order: Shape, steps: Sequence[Shape]) -> list[Loop]:
    return merged([Loop(shape[axis], tuple([own[axis] for own in steps])) for axis in order])


@functools.lru_cache(maxsize=4096)
def tiling_for(shape: Shape, order: Shape, steps: tuple[Shape, ...], sums: int) -> Tiling:
    """`sums` is the number of elements in each result, or 0 if nothing is summed."""
    nest = loops_for(shape, order, steps)
    *outer, rows, columns = [Loop(1, (0,) * len(steps))] * (2 - len(nest)) + nest
    if not sums and columns.length < _SHORT_ROW < rows.length:
        rows, columns = columns, rows
    width = min(columns.length, _TILE_ELEMENTS // (PATCH_ROWS if sums else 1))
    height = min(rows.length, _TILE_ELEMENTS // width)
    down, across = -(-rows.length // height), -(-columns.length // width)
    count = turns(outer) * down * across
    tasks = max(1, min(turns(nest) // max(_ELEMENTS_PER_TASK, 16 * sums), count, _MAX_TASKS))
    room = sums + _WIDEST_VECTOR if sums else 0
    sizes = rows.length, columns.length, height, width, down, across
    return Tiling(outer, rows, columns, Tiles(count, tasks, *sizes, len(outer), room))


def as_rows(nest: list[Loop], width: int) -> tuple[Loop, Loop] | None:
    """The same turns as a loop over rows and one over `width` columns, if there are such."""
    if len(nest) == 1 and nest[0].length % width == 0:
        length, steps = nest[0]
        return Loop(length // width, tuple([width * step for step in steps])), Loop(width, steps)
    return (nest[0], nest[1]) if len(nest) == 2 and nest[1].length == width else None
