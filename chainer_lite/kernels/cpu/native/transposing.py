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
def _squares(target: Pointer, target_pitch: int, source: Pointer, pitch: int, columns: int) -> None:
    for c in range(0, columns, lanes_of(source)):
        transpose_square(at(target, c * target_pitch), target_pitch, at(source, c), pitch)


@compiled
def transpose_block(
    target: Pointer, target_pitch: int, source: Pointer, pitch: int, rows: int, columns: int
) -> None:
    """`target[c * target_pitch + r] = source[r * pitch + c]`. The target has the working type."""
    lanes, before = lanes_of(source), floats_on_stack(source, 2 * _SQUARE)
    after = at(before, _SQUARE)
    for r in range(0, rows, lanes):
        whole = columns // lanes * lanes if r + lanes <= rows else 0
        _squares(at(target, r), target_pitch, at(source, r * pitch), pitch, whole)
        for c in range(whole, columns, lanes):
            corner, first = at(target, c * target_pitch + r), at(source, r * pitch + c)
            for row in range(min(lanes, rows - r)):
                store_whole(before, row * lanes, load(first, row * pitch, columns - c, 1))
            _squares(after, lanes, before, lanes, lanes)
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
