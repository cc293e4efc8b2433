"""Telling NumPy arrays from CuPy arrays, without importing CuPy."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from chainer_lite.backends.tracers import Proxy, reads_no_numbers

# A NumPy or CuPy array. CuPy ships no types, so to a type checker its arrays fit anywhere.
Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
GpuArray: TypeAlias = Any  # where only a CuPy array will do
ArrayModule: TypeAlias = Any  # numpy or cupy
Shape: TypeAlias = tuple[int, ...]

# What public functions take
Axes: TypeAlias = int | Sequence[int]
ShapeLike: TypeAlias = int | Sequence[int]
WindowSize: TypeAlias = int | Sequence[int]  # one length for all spatial axes, or one for each


class MaskedArrayError(TypeError, ValueError):
    """An array has masked elements, in a place that would lose the mask."""


@reads_no_numbers
def is_gpu_array(value: object) -> TypeGuard[GpuArray]:
    # No CuPy array can exist until someone has imported CuPy.
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


@reads_no_numbers
def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_gpu_array(value)


@reads_no_numbers
def array_module(array: Array) -> ArrayModule:
    if type(array) is np.ndarray or not is_gpu_array(array):
        return np
    return sys.modules["cupy"]


def as_plain(value: Any) -> Any:
    """Return a NumPy array as kernels need it: an exact ndarray in the machine's byte order.

    A subclass such as `np.matrix` gives a view, and the other byte order a copy. An array with
    masked elements is refused. Anything but a NumPy array is returned as it is.
    """
    if type(value) is not np.ndarray:
        if not issubclass(type(value), np.ndarray):  # a compiled function's proxies fool isinstance
            return value
        if np.ma.is_masked(value):
            raise MaskedArrayError(
                "This array has masked elements, and the values under the mask would be used as "
                "data. Replace them with `.filled(value)`, or select the others with "
                "`[~np.ma.getmaskarray(array)]`."
            )
        value = np.asarray(value)
    return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))


def as_ndarray(values: Any, dtype: Any = None) -> Array:
    """Convert to a NumPy array. Arrays, also inside nested lists, go through `as_plain` first."""
    return np.asarray(_with_plain_arrays(values), dtype)


def _with_plain_arrays(values: Any) -> Any:
    if not isinstance(values, list | tuple):
        return as_plain(values)
    return values if {*map(type, values)} <= {int, float} else [*map(_with_plain_arrays, values)]


def to_host(array: Array) -> Array:
    """Return the values as a plain NumPy array. This waits for a GPU."""
    return array.get() if is_gpu_array(array) else as_ndarray(array)


def force_array(x: Any, dtype: Any = None) -> Array:
    """Return `x` as an array. NumPy turns 0-dimensional results into scalars; this undoes that."""
    if type(x) is np.ndarray and dtype is None:
        return x
    if isinstance(x, Proxy):
        x = x[...] if x._is_scalar else x  # type: ignore[index]
    elif array_module(x) is np:
        return np.asanyarray(x, dtype)
    return x if dtype is None else x.astype(dtype, copy=False)  # it stays on its own GPU


def force_type(dtype: Any, value: Any) -> Any:
    """Convert a scalar to a NumPy scalar of `dtype`, or an array to an array of it."""
    if np.isscalar(value) and not isinstance(value, Proxy):
        return np.dtype(dtype).type(value)
    return value.astype(dtype, copy=False)
