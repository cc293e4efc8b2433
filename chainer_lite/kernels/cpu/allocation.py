"""Making the arrays that a plan returns."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import DType


def allocator(shape: Shape, dtype: DType, order: Shape) -> Callable[[], Array]:
    """A function that makes arrays whose axes lie in memory in `order`, from the outermost."""
    make = functools.partial(np.empty, tuple([shape[axis] for axis in order]), dtype)
    if list(order) == sorted(order):
        return make
    axes = tuple(map(order.index, range(len(order))))
    return lambda: make().transpose(axes)
