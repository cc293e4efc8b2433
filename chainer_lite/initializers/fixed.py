"""Initializers that involve no chance."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from chainer_lite.backends.arrays import Array, as_plain, is_array
from chainer_lite.initializers.base import Initializer
from chainer_lite.initializers.deferring import for_later

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class Constant(Initializer):
    """Fills with a number, or with an array that broadcasts to the parameter's shape."""

    fill_value: Any

    def __init__(
        self, fill_value: float | np.generic | Array, dtype: DTypeLike | None = None
    ) -> None:
        if not (is_array(fill_value) or np.isscalar(fill_value)):
            raise ValueError(
                f"fill_value must be a number or an array, not a {type(fill_value).__name__}."
            )
        super().__init__(dtype)
        self.fill_value = as_plain(fill_value)

    def __call__(self, array: Array) -> None:
        self._fill(array, self.fill_value)

    def _for_later(self) -> Initializer | None:
        return None if is_array(self.fill_value) else Constant(self.fill_value, self.dtype)


class Zero(Constant):
    """Fills with 0."""

    def __init__(self, dtype: DTypeLike | None = None) -> None:
        super().__init__(0.0, dtype)


class One(Constant):
    """Fills with 1."""

    def __init__(self, dtype: DTypeLike | None = None) -> None:
        super().__init__(1.0, dtype)


class NaN(Constant):
    """Fills with NaN, so that a parameter that nobody set is noticed."""

    def __init__(self, dtype: DTypeLike | None = None) -> None:
        super().__init__(np.nan, dtype)


class Identity(Initializer):
    """Makes a square matrix `scale` times the identity."""

    def __init__(self, scale: float = 1.0, dtype: DTypeLike | None = None) -> None:
        super().__init__(dtype)
        self.scale = scale

    def __call__(self, array: Array) -> None:
        if array.ndim != 2 or array.shape[0] != array.shape[1]:
            raise ValueError(f"Identity needs a square matrix, but the shape is {array.shape}.")
        self._fill(array, np.eye(len(array)) * self.scale)


def as_initializer(initializer: Any, default: Initializer) -> Any:
    """Accept what links accept for a weight: a callable, a number, an array, or None."""
    if initializer is None:
        return default
    if is_array(initializer) or np.isscalar(initializer):
        return Constant(initializer)
    if not callable(initializer):
        raise TypeError(
            "An initializer must be a callable, a number or an array, "
            f"not a {type(initializer).__name__}."
        )
    return initializer


class _WithDtype(Initializer):
    def __init__(self, initializer: Any, dtype: Any) -> None:
        super().__init__(dtype)
        self._initializer = initializer

    def __call__(self, array: Array) -> None:
        self._initializer(array)

    def _for_later(self) -> Initializer | None:
        return for_later(self._initializer)


def with_dtype(initializer: Any, dtype: Any) -> Any:
    """Give a dtype to an initializer that has none, without changing the original."""
    has_dtype = getattr(initializer, "dtype", None) is not None
    return initializer if has_dtype else _WithDtype(initializer, dtype)
