"""GEMM on the CPU: running a plan of `cpu/gemm_plan.py`. K is the index that is summed over.

A task is a block of rows and columns of c. For each stretch of K it packs its part of b into panels
that are one tile wide, and which stay in the L2 cache. Then it runs the microkernel for each tile
of rows, which stays in L1, along the panels. A b that is packed already, or small, is not copied.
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
    store,
    store_whole,
    zeros_for,
)
from chainer_lite.kernels.cpu.native.microkernel import (
    MOST_PANEL_WIDTH,
    TILE_ROWS,
    TILE_VECTORS,
    Panels,
    Prefetch,
    Rows,
    Sums,
    microkernel,
)
from chainer_lite.kernels.cpu.native.offsets import fill_offsets, offset, stretch
from chainer_lite.kernels.cpu.native.outer_loops import Operands, apply
from chainer_lite.kernels.cpu.native.packing import STRIP_ROWS, pack_panels, pack_strip
from chainer_lite.kernels.cpu.native.subroutines import compiled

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
    strip: int  # the rows that are multiplied, and then given to the epilogue, at a time
    panel_pitch: int  # of a b that is not packed here, as is the next
    k_step: int


class Nests(NamedTuple):
    a_batch: Pointer
    b_batch: Pointer
    c_batch: Pointer
    bias_batch: Pointer
    a_rows: Pointer
    c_rows: Pointer
    a_ks: Pointer
    b_ks: Pointer


@compiled
def _ragged_columns(rows: int, count: int, a: Rows, b: Panels, c: Sums) -> None:
    """`microkernel` for the last columns, which do not fill the vectors of one panel."""
    lanes, tile = lanes_of(b.first), floats_on_stack(b.first, (STRIP_ROWS + 1) * MOST_PANEL_WIDTH)
    tile_rows, zeros = integers_on_stack(STRIP_ROWS), at(tile, STRIP_ROWS * MOST_PANEL_WIDTH)
    for r in range(min(rows, STRIP_ROWS)):
        tile_rows[r] = r * MOST_PANEL_WIDTH
    for j in range(0, count, lanes):
        store_whole(zeros, j, zeros_for(tile))
    sums, vectors = Sums(tile, tile_rows, zeros if c.adds else c.start, False), -(-count // lanes)
    for top in range(0, rows, STRIP_ROWS):
        height, own = min(STRIP_ROWS, rows - top), Rows(a.first, at(a.rows, top), a.ks)
        microkernel(height, vectors, own, b, sums, Prefetch(address_of(tile), 0, 0))
        for r in range(height):
            for j in range(0, count, lanes):
                total, place = load_whole(tile, tile_rows[r] + j), c.rows[top + r] + j
                if c.adds:
                    total += load(c.first, place, count - j, 1)
                store(c.first, place, count - j, 1, total)


@native
def multiply(
    first: int,
    last: int,
    arrays: tuple[Pointer, Pointer, Pointer, Pointer],
    ready: Pointer,
    room: Pointer,
    blocks: Blocks,
    nests: Nests,
    epilogue: Operands,
) -> None:
    """The arrays are a, b, c and the bias. If b needs no packing, it is `ready` instead."""
    lanes = lanes_of(room)
    width = TILE_VECTORS * lanes
    a_rows, c_rows = integers_on_stack(MAX_ROWS), integers_on_stack(MAX_ROWS)
    a_ks, b_ks = integers_on_stack(MAX_K), integers_on_stack(MAX_K)
    bias = floats_on_stack(room, MAX_PANELS * MOST_PANEL_WIDTH)
    strip, strip_rows = at(room, MAX_K * MAX_PANELS * width), integers_on_stack(STRIP_ROWS)
    strip_ks, tile_size = integers_on_stack(MAX_K), blocks.longest * TILE_ROWS + lanes
    if blocks.packs_a:
        for r in range(STRIP_ROWS):
            strip_rows[r] = r // TILE_ROWS * tile_size + r % TILE_ROWS
        for k in range(min(blocks.longest, blocks.K)):
            strip_ks[k] = k * TILE_ROWS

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
        own = at(ready, offset(nests.b_batch, batch) + start // width * blocks.panel_pitch)
        ahead = address_of(at(b, columns * blocks.b_step))
        if address_of(ready):
            ahead = address_of(at(own, columns // width * blocks.panel_pitch))
        ahead = ahead if blocks.pace else address_of(bias)
        below = c_rows[TILE_ROWS] - c_rows[0] if rows > TILE_ROWS else 0
        whole = columns // width * width if columns % lanes else columns

        stretches = (all_k + blocks.longest - 1) // blocks.longest
        for number in range(stretches):
            k, K = stretch(all_k, K_UNIT, number, stretches)
            fill_offsets(a_ks, nests.a_ks, first_k + k, K)
            corner = at(own, (first_k + k) * blocks.k_step)
            panels = Panels(corner, blocks.panel_pitch, blocks.k_step, K)
            if not address_of(ready):
                fill_offsets(b_ks, nests.b_ks, first_k + k, K)
                pack_panels(room, K, b, b_ks, K, columns, blocks.b_step)
                panels = Panels(room, K * width, width, K)
            for row in range(0, rows, blocks.strip):
                height, lines = min(blocks.strip, rows - row), Rows(a, at(a_rows, row), a_ks)
                if blocks.packs_a:
                    pack_strip(strip, tile_size, at(a, a_rows[row]), a_ks, K, height)
                    lines = Rows(strip, strip_rows, strip_ks)
                sums = Sums(c, at(c_rows, row), bias, number > 0)
                fetch = Prefetch(ahead, blocks.pace, below)
                ahead = microkernel(height, whole // lanes, lines, panels, sums, fetch)
                if whole < columns:
                    edge = Panels(
                        at(panels.first, whole // width * panels.pitch), 0, panels.step, K
                    )
                    sums = Sums(at(c, whole), sums.rows, at(bias, whole), sums.adds)
                    _ragged_columns(height, columns - whole, lines, edge, sums)
                if number == stretches - 1:
                    apply(epilogue, top + row, start, height, columns)
