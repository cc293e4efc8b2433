"""Filters that make a convolution resize its input (Long et al. 2015)."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.initializers.base import Initializer

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class _ResamplingFilter(Initializer):
    def __init__(self, interpolation: str = "linear", dtype: DTypeLike | None = None) -> None:
        if interpolation != "linear":
            raise ValueError(f"interpolation must be 'linear', not {interpolation!r}.")
        super().__init__(dtype)

    def _taps(self, ksize: int) -> Array:
        """A triangle whose copies, one stride apart, add up to 1."""
        stride = (ksize + 1) // 2
        return 1 - abs(np.arange(ksize) - (ksize - 1) / 2) / stride

    def __call__(self, array: Array) -> None:
        shape = array.shape
        if len(shape) < 3 or shape[1] not in (1, shape[0]):
            raise ValueError(
                f"{type(self).__name__} needs the shape (channels, channels, *ksize), or "
                f"(channels, 1, *ksize) with a group for each channel, but it is {shape}."
            )
        same_channel = np.ones(shape[:2]) if shape[1] == 1 else np.eye(shape[0])
        factors = [same_channel, *map(self._taps, shape[2:])]
        self._fill(array, functools.reduce(np.multiply.outer, factors))


class UpsamplingDeconvFilter(_ResamplingFilter):
    """Makes a deconvolution with the stride `(ksize + 1) // 2` interpolate each channel."""


class DownsamplingConvFilter(_ResamplingFilter):
    """Makes a convolution with the stride `(ksize + 1) // 2` shrink each channel smoothly."""

    def _taps(self, ksize: int) -> Array:
        taps = super()._taps(ksize)
        normalized: Array = taps / taps.sum()
        return normalized
