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
from chainer_lite.kernels.pooling import pooling_on_cupy, pooling_on_numpy
from chainer_lite.kernels.registry import PURE, kernel

_numba = jit.back_end(__package__, "pooling_on_numba")


def _on_cpu(name: str, arrays: tuple[Array, ...], window: Window, *options: float) -> Any:
    """Run the function of this name in Numba's back end, or else in NumPy's."""
    x = arrays[0]
    is_large = jit.is_worthwhile(x.size * window.taps, x.dtype)
    if is_large and (y := getattr(_numba(), name).run(arrays, window, *options)) is not None:
        return y
    return getattr(pooling_on_numpy, name)(upcast(x), *arrays[1:], window, *options)


@kernel(PURE, "numpy numba cupy", plan="pooling_on_numba.max_pool")
def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    """The maximum of each window, and the first tap that holds it. NaN wins; padding is -inf."""
    if not isinstance(x, np.ndarray):
        return pooling_on_cupy.max_pool(x, window)
    y, taps = _on_cpu("max_pool", (x,), window)
    return y.astype(x.dtype, copy=False), taps


@kernel(PURE, "numpy cupy", may_raise=True)
def as_taps(op: str, indexes: Array, window: Window) -> Array:
    """A checked copy of a user's indexes. On a GPU, one that is out of range stays so."""
    check_ids(op, "index", indexes, window.taps, None)
    return indexes.astype(np.int64, copy=False).clip(-1, window.taps).astype(np.int32)


@kernel(PURE, "numpy cupy")
def pick(x: Array, taps: Array, window: Window) -> Array:
    """The element at the given tap of each window."""
    if not isinstance(x, np.ndarray):
        return pooling_on_cupy.pick(x, taps, window)
    return pooling_on_numpy.pick(x, taps, window)


@kernel(PURE, "numpy numba cupy", plan="pooling_on_numba.place")
def place(y: Array, taps: Array, window: Window) -> Array:
    """The adjoint of `pick`."""
    check_fit("pooling", y, taps.shape)
    if not isinstance(y, np.ndarray):
        return pooling_on_cupy.place(y, taps, window)
    return _on_cpu("place", (y, taps), window).astype(y.dtype, copy=False)


@kernel(PURE, "numpy numba cupy", plan="pooling_on_numba.sum_pool")
def sum_pool(x: Array, window: Window, scale: float) -> Array:
    """`scale` times the sum of each window."""
    if not isinstance(x, np.ndarray):
        return pooling_on_cupy.sum_pool(x, window, scale)
    return _on_cpu("sum_pool", (x,), window, scale).astype(x.dtype, copy=False)


@kernel(PURE, "numpy numba cupy", plan="pooling_on_numba.spread")
def spread(y: Array, window: Window, scale: float) -> Array:
    """The adjoint of `sum_pool`."""
    check_fit("pooling", y, (*y.shape[:2], *window.out_size))
    if not isinstance(y, np.ndarray):
        return pooling_on_cupy.spread(y, window, scale)
    return _on_cpu("spread", (y,), window, scale).astype(y.dtype, copy=False)
