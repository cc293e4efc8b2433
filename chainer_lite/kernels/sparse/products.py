"""Kernels for a sparse matrix whose entry i lies at (rows[i], columns[i]).

The indexes are int64 arrays of one shape. Entries may repeat, and one with a negative index is
padding. An index that is too large may occur only on a GPU, which is not waited for to find out.
The work grows with the number of entries, not with the number of dense rows that they leave out.
"""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import DType, working_dtype
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.registry import PURE, kernel
from chainer_lite.kernels.sparse import products_on_cupy, products_on_numpy
from chainer_lite.kernels.sparse.products_on_numpy import compact

_numba = jit.back_end(__package__, "products_on_numba")


@kernel(PURE, "numpy cupy")
def sparse_product(values: Array, rows: Array, columns: Array, dense: Array, height: int) -> Array:
    """The sparse matrix times a dense one, in the dtype of the latter.

    A column that is too large makes its row NaN, and a row that is too large is left out.
    """
    entries = values.ravel(), rows.ravel(), columns.ravel()
    if not isinstance(dense, np.ndarray):
        y = products_on_cupy.sparse_product(*entries, dense, height)
    else:
        y = products_on_numpy.sparse_product(*entries, dense, height)
    return y.astype(dense.dtype, copy=False)


@kernel(PURE, "numpy numba cupy")
def entry_dots(a: Array, b: Array, rows: Array, columns: Array, dtype: DType) -> Array:
    """`a @ b.T` at the entries alone: 0 for padding, and NaN where an index is too large."""
    shape, rows, columns = rows.shape, rows.ravel(), columns.ravel()
    if not isinstance(a, np.ndarray):
        dots = products_on_cupy.entry_dots(a, b, rows, columns)
    elif (is_entry := (rows | columns) >= 0).all():
        dots = _unpadded_dots(a, b, rows, columns)
    else:
        dots = np.zeros(len(rows), working_dtype(a.dtype))
        dots[is_entry] = _unpadded_dots(a, b, rows[is_entry], columns[is_entry])
    return dots.astype(dtype, copy=False).reshape(shape)


def _unpadded_dots(a: Array, b: Array, rows: Array, columns: Array) -> Array:
    (a, rows), (b, columns) = compact(a, rows), compact(b, columns)
    if jit.is_worthwhile(len(rows) * a.shape[1], a.dtype):
        y = _numba().dots.run((a, b, rows.astype(np.int64), columns.astype(np.int64)))
        if y is not None:
            return y
    return products_on_numpy.dots(a, b, rows, columns)
