"""Whose memory a view looks at, and the same view of a copy of that memory."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module, is_array
from chainer_lite.backends.devices import beside


def base_of(array: Array) -> Array:
    """The outermost array that this one is a view of, which may be itself."""
    owner = array.base
    while owner is not None:
        array = owner if is_array(owner) else array
        owner = getattr(owner, "base", None)  # `as_strided` puts another object in between
    return array


def copy_with_strides(array: Array) -> Array:
    """A copy whose axes have the same order in memory."""
    with beside(array):
        return array.copy(order="K")


def same_view(view: Array, base: Array, copy: Array) -> Array | None:
    """What is to `copy` as `view` is to `base`. None if those two are laid out differently."""
    if view is base:
        return copy
    if copy.strides != base.strides:
        return None
    if isinstance(view, np.ndarray):
        offset = view.__array_interface__["data"][0] - base.__array_interface__["data"][0]
        return np.ndarray(
            view.shape, view.dtype, copy.ravel("K").view(np.uint8), offset, view.strides
        )
    with beside(copy):
        start = copy.data + (view.data.ptr - base.data.ptr)
        return array_module(copy).ndarray(view.shape, view.dtype, start, view.strides)
