"""Sparse products on a GPU. The results have the working dtype, which the CUDA source calls `W`."""

from __future__ import annotations

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import upcast, working_dtype
from chainer_lite.kernels.arrays.basic import warn_of_atomic_adds

_WARP = 32

# A thread for each entry and each column of the result.
_PRODUCT = """
const long long entry = i / width, at = i % width, row = rows[entry], column = columns[entry];
if (0 <= row && row < height && 0 <= column) {
    const W factor = column < dense_height ? W(dense[column * width + at]) : W(0.0f / 0.0f);
    atomicAdd(&y[row * width + at], values[entry] * factor);
}
"""

# A warp for each entry, so that neighbouring threads read neighbouring numbers. Blocks and the
# thread count are multiples of 32, so no lane misses the shuffle.
_DOTS = """
const long long entry = i / 32, row = rows[entry], column = columns[entry];
W total = 0;
if (0 <= row && 0 <= column) {
    if (row >= a_height || column >= b_height) total = W(0.0f / 0.0f);
    else for (long long at = i % 32; at < width; at += 32)
        total += W(a[row * width + at]) * W(b[column * width + at]);
}
for (int offset = 16; offset > 0; offset /= 2)
    total += __shfl_down_sync(0xffffffff, total, offset);
if (i % 32 == 0) y[entry] = total;
"""


def sparse_product(values: Array, rows: Array, columns: Array, dense: Array, height: int) -> Array:
    warn_of_atomic_adds("the terms of a sparse product")
    xp, width = array_module(dense), dense.shape[1]
    y = xp.zeros((height, width), working_dtype(dense.dtype))
    cuda.elementwise(
        "raw W values, raw int64 rows, raw int64 columns, raw T dense, "
        "int64 height, int64 dense_height, int64 width",
        "raw W y",
        _PRODUCT,
        "sparse_product",
    )(upcast(values), rows, columns, dense, height, *dense.shape, y, size=len(rows) * width)
    return y


def entry_dots(a: Array, b: Array, rows: Array, columns: Array) -> Array:
    y = array_module(a).empty(len(rows), working_dtype(a.dtype))
    cuda.elementwise(
        "raw T a, raw T b, raw int64 rows, raw int64 columns, "
        "int64 a_height, int64 b_height, int64 width",
        "raw W y",
        _DOTS,
        "entry_dots",
    )(a, b, rows, columns, len(a), *b.shape, y, size=len(rows) * _WARP)
    return y
