"""Pooling regions through one sparse matrix, which has a row for each sample of each bin."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.kernels.interpolation.bins import Bins
from chainer_lite.kernels.interpolation.corners import as_rows, from_rows, sampling_matrix

_BLOCK_ELEMENTS = 1 << 18  # about what stays in cache


class _Samples:
    """The samples of bin b are the `counts[b]` rows of `matrix` from `starts[b]`."""

    def __init__(self, bins: Bins, shape: Shape) -> None:
        images, rows, columns = bins
        tables = np.broadcast_arrays(rows[:, :, None], columns[:, None, :])
        (top, down, tall, v_divisor), (left, right, wide, u_divisor) = (
            table.reshape(-1, 4).T for table in tables
        )
        wide = wide.astype(np.int64)
        self.counts = tall.astype(np.int64) * wide
        self.starts = self.counts.cumsum() - self.counts
        self.divisors = (v_divisor * u_divisor)[:, None]

        owner = np.repeat(np.arange(len(self.counts)), self.counts)
        i, j = np.divmod(np.arange(len(owner)) - self.starts[owner], wide[owner])
        v = (top[owner] + i.astype(rows.dtype) * down[owner]).clip(0, shape[2] - 1)
        u = (left[owner] + j.astype(rows.dtype) * right[owner]).clip(0, shape[3] - 1)
        region = owner // (rows.shape[1] * columns.shape[1])
        self.matrix = sampling_matrix(shape, images[region], v, u)

    def summing_matrix(self) -> Any:
        """The matrix with a row for each bin, the sum of its samples' rows."""
        from scipy.sparse import csr_array

        matrix = self.matrix
        bounds = np.append(matrix.indptr[self.starts], matrix.indptr[-1])
        return csr_array((matrix.data, matrix.indices, bounds), (len(self.counts), matrix.shape[1]))

    def choosing_matrix(self, values: Array, winners: Array) -> Any:
        """A sparse (channels, samples), which holds each value at the sample that won it."""
        from scipy.sparse import csr_array

        filled = np.flatnonzero(self.counts)
        chosen = self.starts[filled] + winners[filled].T
        bounds = np.arange(len(chosen) + 1) * len(filled)
        shape = (len(chosen), self.matrix.shape[0])
        return csr_array((values[filled].T.ravel(), chosen.ravel(), bounds), shape)

    def blocks(self, x: Array) -> Iterator[tuple[Array, Array]]:
        """Sets of bins with equally many samples, and their values: (bins, samples, channels)."""
        pixels, channels = as_rows(x), x.shape[1]
        for count in np.unique(self.counts[self.counts > 0]):
            alike = np.flatnonzero(self.counts == count)
            step = max(1, _BLOCK_ELEMENTS // max(1, count * channels))
            for block in np.split(alike, range(step, len(alike), step)):
                samples = (self.starts[block, None] + np.arange(count)).ravel()
                yield block, (self.matrix[samples] @ pixels).reshape(len(block), count, channels)


def maximum(x: Array, bins: Bins, empty: float, shape: Shape) -> tuple[Array, Array]:
    samples = _Samples(bins, x.shape)
    y = np.full((len(samples.counts), x.shape[1]), empty, x.dtype)
    winners = np.zeros(y.shape, np.int32)
    for block, values in samples.blocks(x):
        y[block], winners[block] = values.max(axis=1), values.argmax(axis=1)
    return from_rows(y, shape), from_rows(winners, shape)


def gather(x: Array, bins: Bins, winners: Array | None, shape: Shape) -> Array:
    samples = _Samples(bins, x.shape)
    if winners is None:
        return from_rows(samples.summing_matrix() @ as_rows(x) / samples.divisors, shape)
    winners = as_rows(winners)
    y = np.zeros(winners.shape, x.dtype)
    for block, values in samples.blocks(x):
        y[block] = np.take_along_axis(values, winners[block, None], axis=1)[:, 0]
    return from_rows(y, shape)


def scatter(y: Array, bins: Bins, winners: Array | None, shape: Shape) -> Array:
    samples = _Samples(bins, shape)
    if winners is None:
        return from_rows(samples.summing_matrix().T @ (as_rows(y) / samples.divisors), shape)
    by_channel = samples.choosing_matrix(as_rows(y), as_rows(winners)) @ samples.matrix
    return from_rows(by_channel.toarray().T, shape)
