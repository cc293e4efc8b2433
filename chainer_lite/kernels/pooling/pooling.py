"""Pooling kernels. x is (batch, channels, *in_size), and y and `taps` (batch, channels, *out_size).

`taps` holds the flat index of one tap in each window.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import upcast
from chainer_lite.kernels.common.checks import check_fit, check_ids
from chainer_lite.kernels.common.windows import Window
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.pooling import pooling_on_cupy as on_cupy
from chainer_lite.kernels.pooling import pooling_on_numpy as on_numpy
from chainer_lite.kernels.registry import PURE, kernel


def _prepared(array: Array, window: Window) -> tuple[Any, Array]:
    """The backend for an array, and the array in a dtype that it takes."""
    if not isinstance(array, np.ndarray):
        return on_cupy, array
    if jit.is_worthwhile(array.size * window.taps, array.dtype):
        from chainer_lite.kernels.pooling import pooling_on_numba as on_numba

        return on_numba, upcast(array)
    return on_numpy, upcast(array)


@kernel(PURE, "numpy numba cupy")
def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    """The maximum of each window, and the first tap that holds it. NaN wins; padding is -inf."""
    backend, wide = _prepared(x, window)
    y, taps = backend.max_pool(wide, window)
    return y.astype(x.dtype, copy=False), taps


@kernel(PURE, "numpy cupy", may_raise=True)
def as_taps(op: str, indexes: Array, window: Window) -> Array:
    """A checked copy of a user's indexes. On a GPU, one that is out of range stays so."""
    check_ids(op, "index", indexes, window.taps, None)
    return indexes.astype(np.int64, copy=False).clip(-1, window.taps).astype(np.int32)


@kernel(PURE, "numpy cupy")
def pick(x: Array, taps: Array, window: Window) -> Array:
    """The element at the given tap of each window."""
    return (on_numpy if isinstance(x, np.ndarray) else on_cupy).pick(x, taps, window)


@kernel(PURE, "numpy numba cupy")
def place(y: Array, taps: Array, window: Window) -> Array:
    """The adjoint of `pick`."""
    check_fit("pooling", y, taps.shape)
    backend, wide = _prepared(y, window)
    return backend.place(wide, taps, window).astype(y.dtype, copy=False)


@kernel(PURE, "numpy numba cupy")
def sum_pool(x: Array, window: Window, scale: float) -> Array:
    """`scale` times the sum of each window."""
    backend, wide = _prepared(x, window)
    return backend.sum_pool(wide, window, scale).astype(x.dtype, copy=False)


@kernel(PURE, "numpy numba cupy")
def spread(y: Array, window: Window, scale: float) -> Array:
    """The adjoint of `sum_pool`."""
    check_fit("pooling", y, (*y.shape[:2], *window.out_size))
    backend, wide = _prepared(y, window)
    return backend.spread(wide, window, scale).astype(y.dtype, copy=False)
