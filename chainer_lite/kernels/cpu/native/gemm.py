"""GEMM on the CPU: running a plan of `cpu/gemm_plan.py`. K is the index that is summed over.

A task is a block of rows and columns of c. For each stretch of K it packs its part of b into panels
that are one tile wide, and which stay in the L2 cache. Then it runs the microkernel for each tile
of rows, which stays in L1, along the panels. A b that is packed already is not copied.
An a is read where it lies, unless it is transposed: then a strip of its rows is packed at a time.
"""

from __future__ import annotations

from typing import NamedTuple

from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.launching import native
from chainer_lite.kernels.cpu.native.memory import (
    address_of,
    at,
    floats_on_stack,
    integers_on_stack,
    lanes_of,
    load,
    load_whole,
    prefetch,
    store,
    store_whole,
    zeros_for,
)
from chainer_lite.kernels.cpu.native.microkernel import (
    MOST_PANEL_WIDTH,
    TILE_ROWS,
    TILE_VECTORS,
    microkernel,
)
from chainer_lite.kernels.cpu.native.offsets import fill_offsets, offset, stretch
from chainer_lite.kernels.cpu.native.outer_loops import EPILOGUE_ELEMENTS, Operands, apply
from chainer_lite.kernels.cpu.native.packing import STRIP_ROWS, pack_panels, pack_strip

MAX_ROWS, MAX_K, MAX_PANELS = 768, 768, 16
K_UNIT = 16


class Blocks(NamedTuple):
    rows: int
    K: int
    columns: int
    down: int
    across: int
    parts: int
    part_step: int
    longest: int  # stretch of K
    b_step: int  # from column to column, as is the next
    bias_step: int
    pace: int  # the bytes of the next block's b to prefetch for each k of a tile
    packs_a: int  # only if its rows are adjacent


class Nests(NamedTuple):
    a_batch: Pointer
    b_batch: Pointer
    c_batch: Pointer
    bias_batch: Pointer
    a_rows: Pointer
    c_rows: Pointer
    a_ks: Pointer
    b_ks: Pointer


@native
def multiply(
    first: int,
    last: int,
    arrays: tuple[Pointer, Pointer, Pointer, Pointer],
    packed: Pointer,
    room: Pointer,
    blocks: Blocks,
    nests: Nests,
    epilogue: Operands,
) -> None:
    """The arrays are a, b, c and the bias. Either b or `packed` is absent, as the bias may be."""
    lanes = lanes_of(room)
    width = TILE_VECTORS * lanes
    a_rows, c_rows = integers_on_stack(MAX_ROWS), integers_on_stack(MAX_ROWS)
    a_ks, b_ks = integers_on_stack(MAX_K), integers_on_stack(MAX_K)
    bias = floats_on_stack(room, (MAX_PANELS + 1) * MOST_PANEL_WIDTH)
    zeros = at(bias, MAX_PANELS * MOST_PANEL_WIDTH)
    tile, tile_rows = (
        floats_on_stack(room, TILE_ROWS * MOST_PANEL_WIDTH),
        integers_on_stack(TILE_ROWS),
    )
    strip, strip_rows = at(room, MAX_K * MAX_PANELS * width), integers_on_stack(TILE_ROWS)
    strip_ks = integers_on_stack(MAX_K)
    for r in range(TILE_ROWS):
        tile_rows[r], strip_rows[r] = r * width, r
    for k in range(min(blocks.longest, blocks.K) if blocks.packs_a else 0):
        strip_ks[k] = k * TILE_ROWS
    for j in range(0, width, lanes):
        store_whole(zeros, j, zeros_for(room))

    for task in range(first, last):
        rest, column_block = divmod(task, blocks.across)
        rest, row_block = divmod(rest, blocks.down)
        batch, part = divmod(rest, blocks.parts)
        start, columns = stretch(blocks.columns, width, column_block, blocks.across)
        top, rows = stretch(blocks.rows, TILE_ROWS, row_block, blocks.down)
        first_k, all_k = stretch(blocks.K, 1, part, blocks.parts)
        a = at(arrays[0], offset(nests.a_batch, batch))
        b = at(arrays[1], offset(nests.b_batch, batch) + start * blocks.b_step)
        c = at(arrays[2], offset(nests.c_batch, batch) + start + part * blocks.part_step)
        given = at(arrays[3], offset(nests.bias_batch, batch) + start * blocks.bias_step)
        for j in range(0, columns, lanes):
            if address_of(arrays[3]):
                store_whole(
                    bias, j, load(given, j * blocks.bias_step, columns - j, blocks.bias_step)
                )
            else:
                store_whole(bias, j, zeros_for(room))
        fill_offsets(a_rows, nests.a_rows, top, rows)
        fill_offsets(c_rows, nests.c_rows, top, rows)
        ahead = address_of(at(b, columns * blocks.b_step))
        if address_of(packed):
            ahead = address_of(at(packed, (start + columns) * blocks.K))

        stretches = (all_k + blocks.longest - 1) // blocks.longest
        for number in range(stretches):
            k, K = stretch(all_k, K_UNIT, number, stretches)
            fill_offsets(a_ks, nests.a_ks, first_k + k, K)
            if address_of(packed):
                panels, pitch = at(packed, start * blocks.K + (first_k + k) * width), blocks.K
            else:
                fill_offsets(b_ks, nests.b_ks, first_k + k, K)
                pack_panels(room, K, b, b_ks, K, columns, blocks.b_step)
                panels, pitch = room, K
            finished = 0
            for row in range(0, rows, TILE_ROWS):
                height, starts = min(TILE_ROWS, rows - row), at(c_rows, row)
                lines = a, at(a_rows, row), a_ks
                if blocks.packs_a:
                    size = K * TILE_ROWS + lanes
                    if row % STRIP_ROWS == 0:
                        count = min(STRIP_ROWS, rows - row)
                        pack_strip(strip, size, at(a, a_rows[row]), a_ks, K, count)
                    lines = at(strip, row % STRIP_ROWS // TILE_ROWS * size), strip_rows, strip_ks
                for column in range(0, columns, width):
                    left, corner = min(columns - column, width), at(c, column)
                    for r in range(row + height, min(row + 2 * height, rows)):
                        prefetch(corner, c_rows[r])
                        prefetch(corner, c_rows[r] + left - 1)
                    panel = at(panels, column * pitch), K
                    is_ragged = left % lanes != 0
                    target = corner, starts, at(bias, column), number > 0
                    if is_ragged:
                        target = tile, tile_rows, zeros if number else at(bias, column), False
                    vectors = (left + lanes - 1) // lanes
                    microkernel(height, vectors, lines, panel, target, (ahead, blocks.pace))
                    ahead += K * blocks.pace
                    for r in range(height if is_ragged else 0):
                        for j in range(0, left, lanes):
                            total = load_whole(tile, r * width + j)
                            if number:
                                total += load(corner, starts[r] + j, left - j, 1)
                            store(corner, starts[r] + j, left - j, 1, total)
                done = row + height
                is_due = done == rows or (done - finished) * columns >= EPILOGUE_ELEMENTS
                if is_due and number == stretches - 1:
                    apply(epilogue, top + finished, start, done - finished, columns)
                    finished = done
