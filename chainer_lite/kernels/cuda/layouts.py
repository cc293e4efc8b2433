"""The two orders in which GPU kernels leave their results: C order, and channels outermost.

In the second, axes 0 and 1 have changed places in memory. A convolution then is one matrix product.
"""

from __future__ import annotations

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.cupy_loader import load_cupy
from chainer_lite.backends.dtypes import DType


def has_channels_outermost(x: Array) -> bool:
    return x.ndim > 2 and not x.flags.c_contiguous and x.swapaxes(0, 1).flags.c_contiguous


def empty(shape: Shape, dtype: DType, channels_outermost: bool = False) -> Array:
    if not channels_outermost:
        return load_cupy().ndarray(shape, dtype)
    return load_cupy().ndarray((shape[1], shape[0], *shape[2:]), dtype).swapaxes(0, 1)


def empty_like(x: Array) -> Array:
    return empty(x.shape, x.dtype, has_channels_outermost(x))


def contiguous(x: Array, like: Array | None = None) -> Array:
    """x or a copy of it, in C order or in the order of `like`."""
    if like is not None and has_channels_outermost(like):
        return contiguous(x.swapaxes(0, 1)).swapaxes(0, 1)
    return x if x.flags.c_contiguous else x.copy()
