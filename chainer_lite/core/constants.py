"""Protecting a transform's graph from NumPy code that goes on to change its arrays in place."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.configuration import config
from chainer_lite.kernels import basic


def as_it_is_now(array: Array) -> Array:
    """In a transform, a copy. A matrix that a loop uses unchanged is copied only once."""
    copies = config._transform_constants
    if copies is None or array is None or config._in_backward:
        return array
    if not isinstance(array, np.ndarray):  # comparing would wait for the device
        with array.device:
            return basic.copy(array)
    key = (array.__array_interface__["data"], array.shape, array.strides, array.dtype)
    if key not in copies or not np.array_equal(copies[key], array):
        copies[key] = basic.copy(array)
    return copies[key]


def in_transform() -> bool:
    return config._transform_constants is not None
