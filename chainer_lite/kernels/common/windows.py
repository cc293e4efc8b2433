"""A window that slides over the spatial axes of an array shaped (batch, channels, *spatial)."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, Shape


def get_conv_outsize(size: int, k: int, s: int, p: int, cover_all: bool = False, d: int = 1) -> int:
    """The number of places for a window of `k` taps `d` apart, with stride `s` and padding `p`.

    With `cover_all`, the last window may overhang so that no element is left out.
    """
    room = size + 2 * p - (d * (k - 1) + 1)
    return (room + (s - 1 if cover_all else 0)) // s + 1


def get_deconv_outsize(
    size: int, k: int, s: int, p: int, cover_all: bool = False, d: int = 1
) -> int:
    """The smallest length that `get_conv_outsize` maps to `size`."""
    return s * (size - 1) + d * (k - 1) + 1 - 2 * p - (s - 1 if cover_all else 0)


class Window(NamedTuple):
    """The geometry of a sliding window. Each field has an entry for each spatial axis.

    Tap `k` of output position `o` reads input position `o * stride + k * dilate - pad`.
    """

    ksize: Shape
    stride: Shape
    pad: Shape
    dilate: Shape
    in_size: Shape
    out_size: Shape

    @property
    def taps(self) -> int:
        return math.prod(self.ksize)

    @property
    @functools.lru_cache(maxsize=1024)  # noqa: B019 - a window is only a few numbers
    def padded_size(self) -> Shape:
        """A size that holds the input and everything that the windows reach."""
        return tuple(
            max(p + n, (o - 1) * s + (k - 1) * d + 1)
            for k, s, p, d, n, o in zip(*self, strict=True)
        )

    def tap_slices(self) -> Iterator[tuple[slice, ...]]:
        """For each tap, what it reads of a padded channels-last array."""
        for tap in itertools.product(*map(range, self.ksize)):
            axes = zip(tap, self.stride, self.dilate, self.out_size, strict=True)
            yield (slice(None), *(slice(k * d, k * d + (o - 1) * s + 1, s) for k, s, d, o in axes))


class CoveringWindow(Window):
    """A window that was given `cover_all`, even if it does not overhang an input of this size."""


class ImpliedWindow(Window):
    """A transposed window that was given no `outsize`, so that `in_size` follows from the rest."""


def channels_last(x: Array) -> Array:
    return x.transpose(0, *range(2, x.ndim), 1)


def channels_first(x: Array) -> Array:
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))


def interior(before: Shape, size: Shape) -> tuple[slice, ...]:
    """Where the data lies in a padded channels-last array."""
    return (slice(None), *(slice(b, b + n) for b, n in zip(before, size, strict=True)))


def padded(x: Array, window: Window, fill: float = 0) -> Array:
    """A channels-last NumPy array, with the margins that the windows reach."""
    x = channels_last(x)
    if window.padded_size == window.in_size:
        return x
    result = np.full((len(x), *window.padded_size, x.shape[-1]), fill, x.dtype)
    result[interior(window.pad, window.in_size)] = x
    return result


def unpadded(x: Array, window: Window) -> Array:
    """The inverse of `padded`."""
    return channels_first(np.ascontiguousarray(x[interior(window.pad, window.in_size)]))
