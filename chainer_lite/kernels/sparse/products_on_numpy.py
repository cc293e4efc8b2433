"""Sparse products on the host. The results have the working dtype."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import upcast, working_dtype
from chainer_lite.kernels.common.loops import stretches

# In multiplications. Below the first, building a SciPy matrix costs more than it saves. The second
# keeps the gathered rows in the cache.
_SCIPY_FROM = 1 << 14
_CHUNK = 1 << 15


def compact(table: Array, ids: Array) -> tuple[Array, Array]:
    """A contiguous table of the working dtype, and ids into it. Unused rows are not converted."""
    if len(ids) < len(table) and (table.itemsize == 2 or not table.flags.c_contiguous):
        table, ids = table[ids], np.arange(len(ids))
    return np.ascontiguousarray(upcast(table)), ids


def sparse_product(values: Array, rows: Array, columns: Array, dense: Array, height: int) -> Array:
    is_entry = (rows | columns) >= 0
    if not is_entry.all():
        values, rows, columns = values[is_entry], rows[is_entry], columns[is_entry]
    values, width = upcast(values), dense.shape[1]
    if len(values) * width >= _SCIPY_FROM:
        from scipy.sparse import coo_array, csr_array

        dense, columns = compact(dense, columns)
        kind = coo_array if width == 1 else csr_array  # sorting costs more than one column does
        return kind((values, (rows, columns)), (height, len(dense))) @ dense
    y = np.zeros((height, width), working_dtype(dense.dtype))
    positions = rows[:, None] * width + np.arange(width)  # add.at is fast only on one axis
    np.add.at(y.ravel(), positions.ravel(), (values[:, None] * upcast(dense[columns])).ravel())
    return y


def dots(a: Array, b: Array, rows: Array, columns: Array) -> Array:
    count, width = len(rows), a.shape[1]
    y = np.empty(count, a.dtype)
    for some in stretches(count, _CHUNK // (width + 1) + 1):
        np.einsum("ij,ij->i", a.take(rows[some], 0), b.take(columns[some], 0), out=y[some])
    return y
