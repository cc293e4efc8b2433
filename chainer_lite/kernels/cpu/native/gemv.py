"""GEMV: a vector of length K times a matrix, which is read only once and so is not packed."""

from __future__ import annotations

from typing import Any

from chainer_lite.kernels.cpu.native.memory import elements, lanes_of, load, load_whole, store
from chainer_lite.kernels.cpu.native.pool import threaded
from chainer_lite.kernels.cpu.native.simd import broadcast, lane_sum, multiply_add

COLUMNS_PER_TURN = 256
DOTS_PER_TURN = 4


@threaded
def dot_columns(
    start: int,
    stop: int,
    zero: Any,
    K: int,
    pitch: int,
    columns: int,
    x_id: int,
    b_id: int,
    y_id: int,
) -> None:
    """For a matrix whose columns are dense. A turn is `DOTS_PER_TURN` columns."""
    x, b, y = elements(x_id, zero), elements(b_id, zero), elements(y_id, zero)
    lanes = lanes_of(x)
    for j in range(DOTS_PER_TURN * start, min(DOTS_PER_TURN * stop, columns), DOTS_PER_TURN):
        j1, j2, j3 = min(j + 1, columns - 1), min(j + 2, columns - 1), min(j + 3, columns - 1)
        sum0 = sum1 = sum2 = sum3 = broadcast(zero)
        whole = K // lanes * lanes
        for k in range(0, whole, lanes):
            factor = load_whole(x, k)
            sum0 = multiply_add(factor, load_whole(b, j * pitch + k), sum0)
            sum1 = multiply_add(factor, load_whole(b, j1 * pitch + k), sum1)
            sum2 = multiply_add(factor, load_whole(b, j2 * pitch + k), sum2)
            sum3 = multiply_add(factor, load_whole(b, j3 * pitch + k), sum3)
        for column, sums in ((j, sum0), (j1, sum1), (j2, sum2), (j3, sum3)):
            total = lane_sum(sums)
            for k in range(whole, K):
                total += x[k] * b[column * pitch + k]
            y[column] = total


@threaded
def add_rows(
    start: int,
    stop: int,
    zero: Any,
    K: int,
    pitch: int,
    columns: int,
    x_id: int,
    b_id: int,
    y_id: int,
) -> None:
    """For a matrix whose rows are dense. A turn is `COLUMNS_PER_TURN` columns."""
    x, b, y = elements(x_id, zero), elements(b_id, zero), elements(y_id, zero)
    first, last = COLUMNS_PER_TURN * start, min(COLUMNS_PER_TURN * stop, columns)
    for j in range(first, last):
        y[j] = zero
    for top in range(0, K, 8):
        for j in range(first, last, lanes_of(x)):
            total = broadcast(zero)
            for k in range(top, min(top + 8, K)):
                total = multiply_add(x[k], load(b, k * pitch + j, last - j, 1), total)
            store(y, j, last - j, 1, load(y, j, last - j, 1) + total)
