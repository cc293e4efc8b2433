"""Making the arrays that a plan returns."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import DType

CACHE_LINE = 64


def allocator(shape: Shape, dtype: DType, order: Shape) -> Callable[[], Array]:
    """A function that makes arrays whose axes lie in memory in `order`, from the outermost."""
    make = functools.partial(np.empty, tuple([shape[axis] for axis in order]), dtype)
    if list(order) == sorted(order):
        return make
    axes = tuple(map(order.index, range(len(order))))
    return lambda: make().transpose(axes)


def aligned(x: Array) -> Array:
    """A dense array, or its copy, that starts at a cache line. No vector then straddles two."""
    if x.nbytes < CACHE_LINE or x.ctypes.data % CACHE_LINE == 0:
        return x
    room = np.empty(x.nbytes + CACHE_LINE, np.uint8)
    copy: Array = np.ndarray(x.shape, x.dtype, room, -room.ctypes.data % CACHE_LINE, x.strides)
    copy[...] = x
    return copy
