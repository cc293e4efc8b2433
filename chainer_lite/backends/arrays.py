"""Telling NumPy arrays from CuPy arrays, without importing CuPy."""

from __future__ import annotations

import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # numpy.ndarray or cupy.ndarray
ArrayModule: TypeAlias = Any  # numpy or cupy
Shape: TypeAlias = tuple[int, ...]


def is_gpu_array(value: object) -> bool:
    # No CuPy array can exist until someone has imported CuPy.
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_gpu_array(value)


def array_module(array: Array) -> ArrayModule:
    if type(array) is np.ndarray or not is_gpu_array(array):
        return np
    return sys.modules["cupy"]


def to_host(array: Array) -> Array:
    """Return the values as a NumPy array. This waits for a GPU."""
    return array.get() if is_gpu_array(array) else np.asarray(array)


def force_array(x: Any, dtype: Any = None) -> Array:
    """Return `x` as an array. NumPy turns 0-dimensional results into scalars; this undoes that."""
    if array_module(x) is np:
        return np.asanyarray(x, dtype)
    return x if dtype is None else x.astype(dtype, copy=False)  # it stays on its own GPU


def force_type(dtype: Any, value: Any) -> Any:
    """Convert a scalar to a NumPy scalar of `dtype`, or an array to an array of it."""
    if np.isscalar(value):
        return np.dtype(dtype).type(value)
    return value.astype(dtype, copy=False)
