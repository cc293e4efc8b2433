"""GEMV: a few vectors of length K times a matrix, which is read only once and so is not packed.

Each operand is a stack: a tuple of its start, its step for each vector or line, and its nest.
"""

from __future__ import annotations

from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.launching import native
from chainer_lite.kernels.cpu.native.memory import (
    at,
    lanes_of,
    load,
    load_whole,
    prefetch,
    store,
    zeros_for,
)
from chainer_lite.kernels.cpu.native.offsets import offset
from chainer_lite.kernels.cpu.native.simd import filled_from, lane_sum, multiply_add

Stack = tuple[Pointer, int, Pointer]

DOTS_PER_TASK, COLUMNS_PER_TASK = 16, 256
_PATCH = 8


@native
def dot_columns(
    first: int, last: int, xs: Stack, bs: Stack, ys: Stack, y_step: int, sizes: tuple[int, int, int]
) -> None:
    """For a matrix whose columns are dense. The sizes are the vectors, K and the columns."""
    (vectors, K, columns), pitch, lanes = sizes, bs[1], lanes_of(xs[0])
    whole, left = K // lanes * lanes, K % lanes
    for task in range(first, last):
        matrix, block = divmod(task, (columns + DOTS_PER_TASK - 1) // DOTS_PER_TASK)
        b, y = at(bs[0], offset(bs[2], matrix)), at(ys[0], offset(ys[2], matrix))
        stack = at(xs[0], offset(xs[2], matrix))
        for j in range(block * DOTS_PER_TASK, min((block + 1) * DOTS_PER_TASK, columns), 4):
            j1, j2, j3 = min(j + 1, columns - 1), min(j + 2, columns - 1), min(j + 3, columns - 1)
            b0, b1, b2, b3 = (
                at(b, j * pitch),
                at(b, j1 * pitch),
                at(b, j2 * pitch),
                at(b, j3 * pitch),
            )
            for vector in range(vectors):
                x = at(stack, vector * xs[1])
                sum0 = sum1 = sum2 = sum3 = zeros_for(x)
                for k in range(0, whole, lanes):
                    for line in range(4):
                        prefetch(b0, (8 + line) * pitch + k)
                    factor = load_whole(x, k)
                    sum0 = multiply_add(factor, load_whole(b0, k), sum0)
                    sum1 = multiply_add(factor, load_whole(b1, k), sum1)
                    sum2 = multiply_add(factor, load_whole(b2, k), sum2)
                    sum3 = multiply_add(factor, load_whole(b3, k), sum3)
                for column, sums in ((j, sum0), (j1, sum1), (j2, sum2), (j3, sum3)):
                    if whole < K:
                        rest = load(x, whole, left, 1) * load(b, column * pitch + whole, left, 1)
                        sums += filled_from(rest, left, 0)
                    y[vector * ys[1] + column * y_step] = lane_sum(sums)


@native
def add_rows(
    first: int, last: int, xs: Stack, bs: Stack, ys: Stack, y_step: int, sizes: tuple[int, int, int]
) -> None:
    """For one vector, and a matrix whose rows are dense."""
    (_, K, columns), pitch = sizes, bs[1]
    for task in range(first, last):
        matrix, block = divmod(task, (columns + COLUMNS_PER_TASK - 1) // COLUMNS_PER_TASK)
        b, y = at(bs[0], offset(bs[2], matrix)), at(ys[0], offset(ys[2], matrix))
        x = at(xs[0], offset(xs[2], matrix))
        start, stop = COLUMNS_PER_TASK * block, min(COLUMNS_PER_TASK * (block + 1), columns)
        for top in range(0, K, _PATCH):
            for j in range(start, stop, lanes_of(x)):
                total = zeros_for(x)
                for k in range(top, min(top + _PATCH, K)):
                    total = multiply_add(x[k], load(b, k * pitch + j, stop - j, 1), total)
                if top:
                    total += load(y, j * y_step, stop - j, y_step)
                store(y, j * y_step, stop - j, y_step, total)
