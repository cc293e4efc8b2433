"""GEMM on the CPU: running a plan of `cpu/gemm_plan.py`. K is the index that is summed over.

A task is a block of rows and columns of c. For each stretch of K it packs its part of b into panels
that are one tile wide, and which stay in the L2 cache. Then it runs the microkernel for each tile
of rows, which stays in L1, along the panels. A b that is packed already is not copied.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.cpu.native.instructions import compiled, inlined
from chainer_lite.kernels.cpu.native.memory import (
    aligned,
    at,
    elements,
    lanes_of,
    load,
    load_whole,
    on_stack,
    prefetch,
    store,
    store_whole,
    transpose_square,
)
from chainer_lite.kernels.cpu.native.microkernel import TILE_ROWS, TILE_VECTORS, microkernel
from chainer_lite.kernels.cpu.native.offsets import fill_offsets, offset
from chainer_lite.kernels.cpu.native.pool import threaded
from chainer_lite.kernels.cpu.native.simd import VECTOR_BYTES

A, B, C, BIAS = range(4)
BATCH, ROWS, K_LOOPS, COLUMNS = range(4)
MAX_ROWS, MAX_K, MAX_PANELS = 768, 256, 8
_MAX_WIDTH = TILE_VECTORS * VECTOR_BYTES // 4
_AHEAD = 4  # rows of b


@compiled
def _pack_panels(panels: Array, b: Array, starts: Array, K: int, columns: int, step: int) -> None:
    lanes, is_dense = lanes_of(b), True
    for k in range(K):
        is_dense &= starts[k] == starts[0] + k
    width = TILE_VECTORS * lanes
    whole = columns // width * width if step == 1 else 0
    for k in range(K if whole else 0):
        later = starts[min(k + _AHEAD, K - 1)]
        for first in range(0, whole, width):
            prefetch(b, later + first)
            for j in range(0, width, lanes):
                x = load_whole(b, starts[k] + first + j)
                store_whole(panels, first * K + k * width + j, x)
    for j in range(whole, columns, lanes):
        panel, source = at(panels, j // width * width * K + j % width), at(b, j * step)
        squares = K // lanes * lanes if is_dense and j + lanes <= columns else 0
        for k in range(0, squares, lanes):
            transpose_square(at(panel, k * width), width, at(source, starts[k]), step)
        for k in range(squares, K):
            store_whole(panel, k * width, load(source, starts[k], columns - j, step))


@inlined
def _write_tile(
    tile: Array, c: Array, starts: Array, height: int, columns: int, bias: Array, adds: bool
) -> None:
    """Add the tile to c if `adds`, and otherwise to the bias."""
    lanes = lanes_of(c)
    width = TILE_VECTORS * lanes
    for r in range(height):
        row = at(c, starts[r])
        base = row if adds else bias
        if columns >= width:
            for j in range(0, width, lanes):
                store_whole(row, j, load_whole(tile, r * width + j) + load_whole(base, j))
        else:
            for j in range(0, columns, lanes):
                total = load_whole(tile, r * width + j) + load(base, j, columns - j, 1)
                store(row, j, columns - j, 1, total)


@inlined
def _stretch(total: int, unit: int, part: int, parts: int) -> tuple[int, int]:
    """The start and length of one of some equal parts, which are whole numbers of units."""
    units = (total + unit - 1) // unit
    start = units * part // parts * unit
    return start, min(units * (part + 1) // parts * unit, total) - start


@compiled
def _multiply_block(
    a: Array,
    b: Array,
    c: Array,
    bias: Array,
    tables: Array,
    row_span: tuple[int, int],
    k_span: tuple[int, int],
    columns: int,
    room: Array,
    is_packed: bool,
) -> None:
    (first_row, rows), lanes = row_span, lanes_of(c)
    width, a_step, b_step = TILE_VECTORS * lanes, tables[COLUMNS, 0, A], tables[COLUMNS, 0, B]
    a_rows, c_rows = on_stack(0, MAX_ROWS + 1), on_stack(0, MAX_ROWS)
    a_ks, b_ks = on_stack(0, MAX_K), on_stack(0, MAX_K)
    tile = on_stack(c[0], TILE_ROWS * _MAX_WIDTH)
    fill_offsets(a_rows, tables[ROWS], A, first_row, rows)
    fill_offsets(c_rows, tables[ROWS], C, first_row, rows)
    a_rows[rows] = a_rows[0]  # a tile of odd height computes one row more

    stretches = (k_span[1] + MAX_K - 1) // MAX_K
    for stretch in range(stretches):
        start, K = _stretch(k_span[1], 16, stretch, stretches)
        fill_offsets(a_ks, tables[K_LOOPS], A, k_span[0] + start, K)
        if is_packed:
            panels, pitch = at(b, (k_span[0] + start) * width), b_step
        else:
            fill_offsets(b_ks, tables[K_LOOPS], B, k_span[0] + start, K)
            _pack_panels(room, b, b_ks, K, columns, b_step)
            panels, pitch = room, K
        for row in range(0, rows, TILE_ROWS):
            height, starts = min(TILE_ROWS, rows - row), at(a_rows, row)
            for column in range(0, columns, width):
                left, panel = columns - column, at(panels, column * pitch)
                for r in range(row, row + height):
                    prefetch(c, c_rows[r] + column + width - 1)
                vectors, source = (min(left, width) + lanes - 1) // lanes, at(a, column * a_step)
                microkernel(a_step, height, vectors, tile, source, starts, a_ks, panel, K)
                corner, own_bias = at(c, column), at(bias, column)
                _write_tile(tile, corner, at(c_rows, row), height, left, own_bias, stretch > 0)


@threaded
def multiply(
    first: int,
    last: int,
    zero: Any,
    tables: Array,
    tasks_per_turn: int,
    rows: int,
    K: int,
    down: int,
    across: int,
    parts: int,
    part_step: int,
    is_packed: bool,
    a_id: int,
    b_id: int,
    c_id: int,
    bias_id: int,
) -> None:
    batches, steps = tables[BATCH], tables[COLUMNS, 0]
    bias = on_stack(zero, MAX_PANELS * _MAX_WIDTH)
    width = TILE_VECTORS * lanes_of(bias)
    room = np.empty((MAX_PANELS * MAX_K + 1) * width, type(zero))
    for task in range(first * tasks_per_turn, last * tasks_per_turn):
        rest, column_block = divmod(task, across)
        rest, row_block = divmod(rest, down)
        batch, part = divmod(rest, parts)
        column, columns = _stretch(steps[-1], width, column_block, across)
        a = at(elements(a_id, zero), offset(batches, A, batch) + column * steps[A])
        b = at(elements(b_id, zero), offset(batches, B, batch) + column * steps[B])
        c = at(elements(c_id, zero), offset(batches, C, batch) + column + part * part_step)
        start = offset(batches, BIAS, batch) + column * steps[BIAS]
        for j in range(columns):
            bias[j] = elements(bias_id, zero)[start + j * steps[BIAS]] if bias_id else zero
        row_span = _stretch(rows, TILE_ROWS, row_block, down)
        k_span = _stretch(K, 1, part, parts)
        _multiply_block(a, b, c, bias, tables, row_span, k_span, columns, aligned(room), is_packed)
    room[0] = zero  # Numba frees an array after its last use
