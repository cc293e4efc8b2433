"""Converting matrices in coordinate format, one or a batch. An entry at (-1, -1) is padding."""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.dtypes import is_float
from chainer_lite.kernels.arrays.basic import scatter
from chainer_lite.kernels.common.checks import may_read, out_of_range
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy cupy", may_raise=True)
def block_entries(
    op: str, row: Array, col: Array, batch: int, shape: Shape, transposed: bool
) -> tuple[Array, Array]:
    """The entries of the one matrix that has `batch` matrices along its diagonal.

    An entry outside `shape` raises, or on a GPU gets a column that is too large.
    """
    xp = array_module(row)
    row, col = row.astype(np.int64), col.astype(np.int64)
    is_padding = (row == -1) & (col == -1)
    is_wrong = ~is_padding & (out_of_range(row, shape[0]) | out_of_range(col, shape[1]))
    if may_read(row) and is_wrong.any():
        raise ValueError(
            f"{op}: the entry at ({int(row[is_wrong][0])}, {int(col[is_wrong][0])}) is outside a "
            f"matrix of shape {shape}. Padding must be at (-1, -1)."
        )
    if transposed:
        row, col, shape = col, row, shape[::-1]
    if batch > 1:
        blocks = xp.where(is_padding, 0, xp.arange(batch)[:, None])
        row, col = row + blocks * shape[0], col + blocks * shape[1]
    if xp is np:
        return row, col
    return xp.where(is_wrong, 0, row), xp.where(is_wrong, batch * shape[1], col)


@kernel(PURE, "numpy cupy")
def in_blocks(indexes: Array, length: int, axis: int) -> Array:
    """Add `i * length` to the indexes at position i of an axis.

    Padding stays padding, and an index that is too large for its block is so for them all.
    """
    xp, count = array_module(indexes), indexes.shape[axis]
    with device_guard(indexes):
        starts = (xp.arange(count) * length).reshape(count, *[1] * (indexes.ndim - axis - 1))
        moved = xp.where(indexes < length, indexes + starts, count * length)
        return xp.where(indexes < 0, indexes, moved)


@kernel(PURE, "numpy cupy", may_raise=True)
def to_dense(data: Array, row: Array, col: Array, shape: Shape) -> Array:
    xp, (height, width), batch = array_module(data), shape, math.prod(data.shape[:-1])
    rows, columns = block_entries("CooMatrix.to_dense", row, col, batch, shape, False)
    if xp is not np and is_float(data.dtype):
        data = xp.where(columns >= batch * width, data.dtype.type(np.nan), data)
    # Padding goes to a spare last element.
    size = batch * height * width
    positions = xp.where(rows < 0, size, rows * width + columns % max(width, 1))
    return scatter(data, (positions,), (size + 1,))[:size].reshape(data.shape[:-1] + shape)


@kernel(PURE, "numpy cupy", sized_by_data="always")
def from_dense(x: Array, least: int) -> tuple[Array, Array, Array]:
    """The values, rows and columns of what is not zero, padded to at least `least` entries."""
    xp, stack = array_module(x), x if x.ndim == 3 else x[None]
    is_entry = stack != 0
    matrices, rows, columns = xp.nonzero(is_entry)
    counts = is_entry.sum((1, 2))
    slots = xp.arange(len(rows)) - (counts.cumsum() - counts)[matrices]
    shape = (len(stack), max(int(counts.max()) if len(stack) else 0, least))
    data, (row, col) = xp.zeros(shape, x.dtype), xp.full((2, *shape), -1, np.int32)
    data[matrices, slots] = stack[matrices, rows, columns]
    row[matrices, slots], col[matrices, slots] = rows, columns
    return (data, row, col) if x.ndim == 3 else (data[0], row[0], col[0])


def is_sorted(indexes: Array) -> bool:
    """Tell whether each matrix's indexes ascend, with any padding at the end."""
    unsigned = indexes.astype(np.uint64)  # which makes -1 the largest
    return bool((unsigned[..., :-1] <= unsigned[..., 1:]).all())
