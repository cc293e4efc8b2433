"""Protecting a transform's graph from NumPy code that goes on to change its arrays in place."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.tracers import active_tracers, is_tracing
from chainer_lite.configuration import config
from chainer_lite.kernels.arrays import basic


class Copies:
    """The copies that one transform has taken of plain arrays, by where the originals lie."""

    def __init__(self, outer: Copies | None = None) -> None:
        # The traced arrays that had no derivative until one was written into them, by their ids.
        self.workspaces: Any = weakref.WeakValueDictionary() if outer is None else outer.workspaces
        self.retained: weakref.WeakValueDictionary[Any, Array] = weakref.WeakValueDictionary()
        self.traced: dict[Any, Any] = {}


def as_it_is_now(array: Array) -> Array:
    """The array or, in a transform, a copy. One that a loop uses unchanged is copied only once."""
    copies: Copies | None = config._transform_constants
    if copies is None or array is None or config._in_backward:
        return array
    if not isinstance(array, np.ndarray):  # comparing would wait for the device
        with array.device:
            return basic.copy(array)
    if active_tracers and is_tracing():
        return _in_a_trace(array, copies.traced)
    key = (array.__array_interface__["data"], array.shape, array.strides, array.dtype)
    copy = copies.retained.get(key)
    if copy is None or not basic.have_same_bits(copy, array):
        copy = copies.retained[key] = basic.copy(array)
    return copy


def _in_a_trace(array: Array, copies: dict[Any, Any]) -> Array:
    """A copy that each replay checks for itself. Addresses recur by chance, so they are no key."""
    owner = array.base if isinstance(array.base, np.ndarray) else array
    offset = array.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
    key = (id(owner), offset, array.shape, array.strides, array.dtype)
    reference, earlier = copies.get(key, (None, None))
    now = basic.snapshot(array, earlier if reference and reference() is owner else None)
    if now.base is None:  # a new copy
        copies[key] = weakref.ref(owner), now
    return now


def in_transform() -> bool:
    return config._transform_constants is not None
