"""How a compiled loop walks arrays of any strides that broadcast together.

The two innermost loops are cut into tiles of rows. Where there are sums, a tile is cut further
into patches, each of which is summed in a register and then added to a sum in float64.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy import broadcast_shapes, ndarray

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, DType
from chainer_lite.kernels.common.loops import (
    Loop,
    as_table,
    dense_steps,
    element_steps,
    merged,
    turns,
)

_TILE_ELEMENTS = 1 << 13
_ELEMENTS_PER_TASK = 1 << 14
_MAX_TASKS = 64
_SHORT_ROW = 8
_PATCH_ROWS = 16
_WIDEST_VECTOR = 16

_layout = operator.attrgetter("shape", "strides", "dtype", "__class__")


class Tiling(NamedTuple):
    """The loops have steps for each array and for the results.

    Those over tiles have two more, which count the columns and the rows that come before a tile.
    """

    tasks: int  # depends on the sizes alone, so sums do not depend on the number of threads
    arguments: tuple[Any, ...]  # of `native.outer_loops.walk`
    result_shape: Shape  # as a result lies in memory
    result_axes: Shape | None  # transposes that to the arrays' order, if it is another
    whole_arrays: int  # so many of the first have an element of their own for each of a result's

    @property
    def room(self) -> int:
        """The number of elements for the sums of one task."""
        return int(self.arguments[-1])


def find_tiling(arrays: Sequence[Array], summed: Shape | None = None) -> Tiling | None:
    """Return None if the loop cannot take these arrays."""
    try:
        return tiling_for(tuple(map(_layout, arrays)), summed)
    except AttributeError:  # a Python number
        return None


@functools.lru_cache(maxsize=4096)
def tiling_for(
    operands: tuple[tuple[Shape, Shape, DType, type], ...], summed: Shape | None
) -> Tiling | None:
    shapes, dtype = [own for own, *_ in operands], operands[0][2]
    try:
        shape = broadcast_shapes(*shapes)
    except ValueError:
        return None
    steps = []
    for own, strides, own_dtype, kind in operands:
        if kind is not ndarray:
            return None
        found = element_steps(own, strides, dtype.itemsize, len(shape))
        if found is None or own_dtype != dtype or dtype not in (FLOAT32, FLOAT64):
            return None
        steps.append(found)
    if 0 in shape:
        return None

    # The first array that is not repeated decides the order of the loops and of the results.
    model = min(steps, key=lambda own: own.count(0))
    if math.prod(shape) not in map(math.prod, shapes):  # an outer product
        model = dense_steps(shape)
    order = sorted(range(len(shape)), key=lambda axis: -abs(model[axis]) or -math.inf)
    if [axis for axis in order if shape[axis] > 1] == [a for a, n in enumerate(shape) if n > 1]:
        order.sort()
    kept = tuple([1 if axis in (summed or ()) else n for axis, n in enumerate(shape)])
    steps.append(dense_steps(kept, order))
    nest = merged([Loop(shape[axis], tuple([own[axis] for own in steps])) for axis in order])
    *outer, rows, columns = [Loop(1, (0,) * len(steps))] * (2 - len(nest)) + nest
    if summed is None and columns.length < _SHORT_ROW < rows.length:
        rows, columns = columns, rows

    tasks, arguments = _cut(outer, rows, columns, 0 if summed is None else math.prod(kept))
    whole = [own.count(0) == shape.count(1) for own in steps[:-1]]
    axes = None if order == sorted(order) else tuple(map(order.index, range(len(order))))
    return Tiling(
        tasks, arguments, tuple([kept[axis] for axis in order]), axes, [*whole, False].index(False)
    )


def _cut(outer: list[Loop], rows: Loop, columns: Loop, sums: int) -> tuple[int, tuple[Any, ...]]:
    width = min(columns.length, _TILE_ELEMENTS // (_PATCH_ROWS if sums else 1))
    height = min(rows.length, _TILE_ELEMENTS // width)
    tiles = [
        *[Loop(length, (*steps, 0, 0)) for length, steps in outer],
        Loop(-(-rows.length // height), (*[height * step for step in rows.steps], 0, height)),
        Loop(-(-columns.length // width), (*[width * step for step in columns.steps], width, 0)),
    ]
    size = turns([*outer, rows, columns])
    tasks = max(1, min(size // max(_ELEMENTS_PER_TASK, 16 * sums), turns(tiles), _MAX_TASKS))
    patch_height = _PATCH_ROWS if rows.steps[-1] == 0 and columns.steps[-1] else 1
    operands = len(rows.steps)
    tables = as_table([rows, columns], operands), as_table(merged(tiles), operands + 2)
    room = sums + _WIDEST_VECTOR if sums else 0
    return tasks, (*tables, tasks, turns(tiles), height, width, patch_height, room)
