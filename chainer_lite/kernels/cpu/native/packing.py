"""Packing a matrix b into panels, which are one tile wide and have the axes K and column."""

from __future__ import annotations

from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.launching import native
from chainer_lite.kernels.cpu.native.memory import (
    at,
    integers_on_stack,
    lanes_of,
    load,
    load_whole,
    prefetch,
    store_whole,
    zeros_for,
)
from chainer_lite.kernels.cpu.native.microkernel import TILE_ROWS, TILE_VECTORS
from chainer_lite.kernels.cpu.native.offsets import fill_offsets
from chainer_lite.kernels.cpu.native.subroutines import compiled
from chainer_lite.kernels.cpu.native.transposing import transpose_block

PACKED_K, PACKED_PANELS = 256, 2  # what one task of `pack` takes
STRIP_ROWS = 8 * TILE_ROWS
_AHEAD = 4  # rows of b
_LEAST_RUN = 4


@compiled
def pack_panels(
    panels: Pointer, pitch: int, b: Pointer, starts: Pointer, K: int, columns: int, step: int
) -> None:
    """Row k of b starts at `starts[k]`. A panel has room for `pitch` rows."""
    lanes = lanes_of(b)
    width = TILE_VECTORS * lanes
    whole = columns // width * width if step == 1 else 0
    for k in range(K if whole else 0):
        later = starts[min(k + _AHEAD, K - 1)]
        for first in range(0, whole, width):
            prefetch(b, later + first)
            for j in range(0, width, lanes):
                x = load_whole(b, starts[k] + first + j)
                store_whole(panels, first * pitch + k * width + j, x)
    k = 0 if whole < columns else K
    while k < K:
        end = k + 1  # of the rows that are adjacent in memory
        while end < K and starts[end] == starts[end - 1] + 1:
            end += 1
        for j in range(whole, columns, lanes):
            panel, source = at(panels, j // width * width * pitch + j % width), at(b, j * step)
            count = min(lanes, columns - j)
            if end - k < _LEAST_RUN:
                for row in range(k, end):
                    store_whole(panel, row * width, load(source, starts[row], count, step))
            else:
                for row in range(k, end if count < lanes else k):  # old bits might be slow numbers
                    store_whole(panel, row * width, zeros_for(b))
                first_row = at(source, starts[k])
                transpose_block(at(panel, k * width), width, first_row, step, count, end - k)
        k = end


@compiled
def pack_strip(tiles: Pointer, pitch: int, a: Pointer, starts: Pointer, K: int, rows: int) -> None:
    """Copy adjacent rows of a into tiles, `pitch` apart, that have the axes K and row.

    Column k of a starts at `starts[k]`. A tile needs room for a vector after its end.
    """
    lanes = lanes_of(a)
    for k in range(K):
        later, tile = starts[min(k + 2 * _AHEAD, K - 1)], at(tiles, k * TILE_ROWS)
        for first in range(0, rows, TILE_ROWS):
            prefetch(a, later + first)
            for r in range(0, TILE_ROWS, lanes):
                left = rows - first - r
                if left > 0:
                    store_whole(tile, r, load(a, starts[k] + first + r, left, 1))
            tile = at(tile, pitch)


@native
def pack(
    first: int, last: int, panels: Pointer, b: Pointer, ks: Pointer, K: int, columns: int, step: int
) -> None:
    """Pack all of b, whose rows have the nest `ks`."""
    width, starts = TILE_VECTORS * lanes_of(b), integers_on_stack(PACKED_K)
    for task in range(first, last):
        block, stretch = divmod(task, (K + PACKED_K - 1) // PACKED_K)
        column, k = block * PACKED_PANELS * width, stretch * PACKED_K
        rows, count = min(PACKED_K, K - k), min(PACKED_PANELS * width, columns - column)
        fill_offsets(starts, ks, k, rows)
        corner = at(panels, column * K + k * width)
        pack_panels(corner, K, at(b, column * step), starts, rows, count, step)
