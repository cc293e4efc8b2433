"""Copying a matrix so that its rows become columns, a square of vectors at a time."""

from __future__ import annotations

from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.launching import native
from chainer_lite.kernels.cpu.native.memory import (
    at,
    floats_on_stack,
    lanes_of,
    load,
    load_whole,
    store,
    store_whole,
    transpose_square,
)
from chainer_lite.kernels.cpu.native.offsets import offset
from chainer_lite.kernels.cpu.native.subroutines import compiled
from chainer_lite.kernels.cpu.native.target import VECTOR_BYTES

BLOCK = 64
_SQUARE = (VECTOR_BYTES // 4) ** 2


@compiled
def _square(target: Pointer, target_pitch: int, source: Pointer, pitch: int) -> None:
    transpose_square(target, target_pitch, source, pitch)


@compiled
def transpose_block(
    target: Pointer, target_pitch: int, source: Pointer, pitch: int, rows: int, columns: int
) -> None:
    """`target[c * target_pitch + r] = source[r * pitch + c]`. The target has the working type."""
    lanes, before = lanes_of(source), floats_on_stack(source, 2 * _SQUARE)
    after = at(before, _SQUARE)
    for r in range(0, rows, lanes):
        for c in range(0, columns, lanes):
            corner, first = at(target, c * target_pitch + r), at(source, r * pitch + c)
            if r + lanes <= rows and c + lanes <= columns:
                _square(corner, target_pitch, first, pitch)
                continue
            for row in range(min(lanes, rows - r)):
                store_whole(before, row * lanes, load(first, row * pitch, columns - c, 1))
            _square(after, lanes, before, lanes)
            for row in range(min(lanes, columns - c)):
                store(corner, row * target_pitch, rows - r, 1, load_whole(after, row * lanes))


@native
def transpose(
    first: int,
    last: int,
    target: tuple[Pointer, int, Pointer],
    source: tuple[Pointer, int, Pointer],
    rows: int,
    columns: int,
) -> None:
    """Each side is a stack of matrices: its start, its pitch, and its nest. A task is a block."""
    down, across = (rows + BLOCK - 1) // BLOCK, (columns + BLOCK - 1) // BLOCK
    for task in range(first, last):
        rest, c = divmod(task, across)
        matrix, r = divmod(rest, down)
        r, c = r * BLOCK, c * BLOCK
        corner = at(target[0], offset(target[2], matrix) + c * target[1] + r)
        start = at(source[0], offset(source[2], matrix) + r * source[1] + c)
        height, width = min(BLOCK, rows - r), min(BLOCK, columns - c)
        transpose_block(corner, target[1], start, source[1], height, width)
