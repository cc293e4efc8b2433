"""Threaded group normalization. A row is one group of one example, and is finished while in cache.

Loops run over a row's channels where each has one position, and otherwise over the positions, so
that the inner loop is the long one. Sums are kept in float64.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.cpu.native.instructions import compiled
from chainer_lite.kernels.cpu.native.pool import threaded

_ELEMENTS_PER_TASK = 1 << 15
_MAX_TASKS = 64


def _add(total: float, value: float) -> float:
    return total + value


# Only these additions may be reordered, which is what lets a sum be vectorized.
_accumulate = numba.njit(_add, fastmath={"reassoc"})


@threaded
def _normalize_rows(
    start: int,
    stop: int,
    zero: Any,
    x: Array,
    gamma: Array,
    beta: Array,
    eps: float,
    y: Array,
    means: Array,
    inverse_stds: Array,
) -> None:
    groups, channels = gamma.shape
    width = x.shape[1]
    positions = width // channels
    for row in range(start, stop):
        total = squares = 0.0
        for j in range(width):
            total = _accumulate(total, x[row, j])
        means[row] = total / width
        mean = means[row]
        for j in range(width):
            deviation = x[row, j] - mean
            squares = _accumulate(squares, deviation * deviation)
        inverse_stds[row] = 1 / np.sqrt(squares / width + eps)
        inverse_std, group = inverse_stds[row], row % groups
        if positions == 1:
            for c in range(channels):
                y[row, c] = (x[row, c] - mean) * inverse_std * gamma[group, c] + beta[group, c]
            continue
        for c in range(channels):
            scale, shift = inverse_std * gamma[group, c], beta[group, c]
            for i in _span(c, positions):
                y[row, i] = (x[row, i] - mean) * scale + shift


@compiled
def _span(channel: int, positions: int) -> range:
    """A channel's indexes in a row. Unsigned indexes need no test for being negative."""
    return range(np.uint64(channel * positions), np.uint64((channel + 1) * positions))


@threaded
def _gradients_of_rows(
    first_task: int,
    last_task: int,
    zero: Any,
    gy: Array,
    x: Array,
    gamma: Array,
    means: Array,
    inverse_stds: Array,
    gx: Array,
    ggamma: Array,
    gbeta: Array,
) -> None:
    tasks, groups, channels = ggamma.shape
    rows, width = x.shape
    positions = width // channels
    for task in range(first_task, last_task):
        for row in range(rows * task // tasks, rows * (task + 1) // tasks):
            mean, inverse_std, group = means[row], inverse_stds[row], row % groups
            total = moment = 0.0
            if positions == 1:
                for c in range(channels):
                    product = gy[row, c] * ((x[row, c] - mean) * inverse_std)
                    ggamma[task, group, c] += product
                    gbeta[task, group, c] += gy[row, c]
                    total = _accumulate(total, gy[row, c] * gamma[group, c])
                    moment = _accumulate(moment, product * gamma[group, c])
            else:
                for c in range(channels):
                    own_total = own_moment = 0.0
                    for i in _span(c, positions):
                        standard = (x[row, i] - mean) * inverse_std
                        own_total = _accumulate(own_total, gy[row, i])
                        own_moment = _accumulate(own_moment, gy[row, i] * standard)
                    ggamma[task, group, c] += own_moment
                    gbeta[task, group, c] += own_total
                    total += own_total * gamma[group, c]
                    moment += own_moment * gamma[group, c]

            offset, tilt = x.dtype.type(total / width), x.dtype.type(moment / width * inverse_std)
            if positions == 1:
                for c in range(channels):
                    shared = offset + (x[row, c] - mean) * tilt
                    gx[row, c] = (gy[row, c] * gamma[group, c] - shared) * inverse_std
                continue
            for c in range(channels):
                scale = gamma[group, c]
                for i in _span(c, positions):
                    shared = offset + (x[row, i] - mean) * tilt
                    gx[row, i] = (gy[row, i] * scale - shared) * inverse_std


def _rows(x: Array) -> Array:
    return x.reshape(x.shape[0] * x.shape[1], -1)


def normalize(x: Array, gamma: Array, beta: Array, eps: float) -> tuple[Array, Array, Array]:
    y = np.empty_like(x)
    mean, inverse_std = np.empty((2, *x.shape[:2], 1, 1), x.dtype)
    inputs = (_rows(x), gamma[..., 0], beta[..., 0], float(eps))
    _normalize_rows(x.dtype, mean.size, *inputs, _rows(y), mean.ravel(), inverse_std.ravel())
    return y, mean, inverse_std


def gradients(
    gy: Array, x: Array, gamma: Array, mean: Array, inverse_std: Array
) -> tuple[Array, Array, Array]:
    # Each task has its own sums. Their number depends on the sizes, not on the number of threads.
    worthwhile = x.size // max(_ELEMENTS_PER_TASK, 16 * gamma.size)
    tasks = max(1, min(worthwhile, mean.size, _MAX_TASKS))
    gx, sums = np.empty_like(x), np.zeros((2, tasks, *gamma.shape[:2]))
    inputs = (_rows(gy), _rows(x), gamma[..., 0], mean.ravel(), inverse_std.ravel())
    _gradients_of_rows(x.dtype, tasks, *inputs, _rows(gx), *sums)
    return gx, sums[0].sum(0).astype(x.dtype), sums[1].sum(0).astype(x.dtype)
