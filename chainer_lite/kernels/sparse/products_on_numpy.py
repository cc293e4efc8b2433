"""Sparse products on the host. The results have the working dtype."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import upcast, working_dtype
from chainer_lite.kernels.common.loops import stretches
from chainer_lite.kernels.cpu import jit

# In multiplications. Below the first, building a SciPy matrix costs more than it saves. The second
# keeps the gathered rows in the cache.
_SCIPY_FROM = 1 << 14
_CHUNK = 1 << 15


def _compact(table: Array, ids: Array) -> tuple[Array, Array]:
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
        from scipy.sparse import csr_array

        dense, columns = _compact(dense, columns)
        return csr_array((values, (rows, columns)), (height, len(dense))) @ dense
    y = np.zeros((height, width), working_dtype(dense.dtype))
    positions = rows[:, None] * width + np.arange(width)  # add.at is fast only on one axis
    np.add.at(y.ravel(), positions.ravel(), (values[:, None] * upcast(dense[columns])).ravel())
    return y


def entry_dots(a: Array, b: Array, rows: Array, columns: Array) -> Array:
    is_entry = (rows | columns) >= 0
    if is_entry.all():
        return _dots(a, b, rows, columns)
    dots = np.zeros(len(rows), working_dtype(a.dtype))
    dots[is_entry] = _dots(a, b, rows[is_entry], columns[is_entry])
    return dots


def _dots(a: Array, b: Array, rows: Array, columns: Array) -> Array:
    (a, rows), (b, columns) = _compact(a, rows), _compact(b, columns)
    count, width = len(rows), a.shape[1]
    if jit.is_worthwhile(count * width, a.dtype):
        from chainer_lite.kernels.sparse import products_on_numba as on_numba

        return on_numba.dots(a, b, rows, columns)
    dots = np.empty(count, a.dtype)
    for some in stretches(count, _CHUNK // (width + 1) + 1):
        np.einsum("ij,ij->i", a.take(rows[some], 0), b.take(columns[some], 0), out=dots[some])
    return dots
