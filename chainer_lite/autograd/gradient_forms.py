"""The forms that a stored gradient takes.

It is None when cleared. Otherwise it is an array, a Variable (when it has a graph or someone asked
for `grad_var`), a `RowSparse`, or an `UnsetGradient`.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.kernels.sparse.rows import RowSparse

Gradient: TypeAlias = Any


class UnsetGradient:
    """A new parameter's gradient. It counts as cleared until a number is written into it."""

    def __init__(self, fill: float = float("nan")) -> None:
        self._fill = fill
        self._array: Array = None

    def read(self, like: Array) -> Array:
        if self._array is None and like is not None:
            device = get_device_from_array(like)
            with device.create_context():
                self._array = device.xp.full(like.shape, self._fill, like.dtype)
        return self._array

    def written(self) -> Array:
        """The array if it is more than NaN, and otherwise None."""
        array = self._array
        return None if array is None or array_module(array).isnan(array).all() else array

    def emptied(self) -> UnsetGradient:
        return UnsetGradient(self._fill)


def densified(gradient: Gradient) -> Gradient:
    return gradient.dense() if isinstance(gradient, RowSparse) else gradient
