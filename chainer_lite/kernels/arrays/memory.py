"""Whose memory a view looks at, and the same view of a copy of that memory."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module, is_array
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.dtypes import DType


def base_of(array: Array) -> Array:
    """The outermost array that this one is a view of, which may be itself."""
    owner = array.base
    while owner is not None:
        array = owner if is_array(owner) else array
        owner = getattr(owner, "base", None)  # `as_strided` puts another object in between
    return array


def span_of(array: Array) -> tuple[int, int]:
    """The address of its lowest byte, and the one after its highest."""
    if isinstance(array, np.ndarray):
        return np.lib.array_utils.byte_bounds(array)
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    start = array.data.ptr + sum([x for x in reaches if x < 0])
    return start, start + (sum(map(abs, reaches)) + array.itemsize if array.size else 0)


def dense_copy(array: Array, dtype: DType | None = None) -> Array:
    """A copy whose axes have the same order in memory."""
    with device_guard(array):
        return array.astype(array.dtype if dtype is None else dtype, order="K")


def same_view(view: Array, base: Array, copy: Array) -> Array | None:
    """What is to `copy` as `view` is to `base`. None if those two are laid out differently.

    The copy may have a wider dtype, if the view has that of the base.
    """
    if view is base:
        return copy
    factor = copy.itemsize // base.itemsize
    if copy.strides != tuple([stride * factor for stride in base.strides]):
        return None
    dtype = view.dtype if copy.dtype == base.dtype else copy.dtype
    strides = tuple([stride * factor for stride in view.strides])
    if isinstance(view, np.ndarray):
        offset = view.__array_interface__["data"][0] - base.__array_interface__["data"][0]
        memory = copy.ravel("K").view(np.uint8)
        return np.ndarray(view.shape, dtype, memory, offset * factor, strides)
    with device_guard(copy):
        start = copy.data + (view.data.ptr - base.data.ptr) * factor
        return array_module(copy).ndarray(view.shape, dtype, start, strides)
