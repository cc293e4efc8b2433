"""Kernels for a sparse matrix whose entry i lies at (rows[i], columns[i]).

The indexes are int64 arrays of one shape. Entries may repeat, and one with a negative index is
padding. An index that is too large may occur only on a GPU, which is not waited for to find out.
The work grows with the number of entries, not with the number of dense rows that they leave out.
"""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.registry import PURE, kernel
from chainer_lite.kernels.sparse import products_on_cupy as on_cupy
from chainer_lite.kernels.sparse import products_on_numpy as on_cpu


@kernel(PURE, "numpy cupy")
def sparse_product(values: Array, rows: Array, columns: Array, dense: Array, height: int) -> Array:
    """The sparse matrix times a dense one, in the dtype of the latter.

    A column that is too large makes its row NaN, and a row that is too large is left out.
    """
    backend = on_cpu if isinstance(dense, np.ndarray) else on_cupy
    y = backend.sparse_product(values.ravel(), rows.ravel(), columns.ravel(), dense, height)
    return y.astype(dense.dtype, copy=False)


@kernel(PURE, "numpy numba cupy")
def entry_dots(a: Array, b: Array, rows: Array, columns: Array, dtype: DType) -> Array:
    """`a @ b.T` at the entries alone: 0 for padding, and NaN where an index is too large."""
    backend = on_cpu if isinstance(a, np.ndarray) else on_cupy
    dots = backend.entry_dots(a, b, rows.ravel(), columns.ravel())
    return dots.astype(dtype, copy=False).reshape(rows.shape)
