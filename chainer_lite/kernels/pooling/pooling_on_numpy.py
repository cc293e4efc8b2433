"""Pooling as one NumPy operation for each tap."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.kernels.common.windows import (
    Window,
    channels_first,
    channels_last,
    padded,
    unpadded,
)


def _zeros(like: Array, size: Shape) -> Array:
    return np.zeros((len(like), *size, like.shape[1]), like.dtype)


def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    source = padded(x, window, -np.inf)
    first, *others = (source[where] for where in window.tap_slices())
    y, taps = first.copy(), np.zeros(first.shape, np.int32)
    for tap, values in enumerate(others, 1):
        wins = ~(values <= y) & (y == y)
        np.maximum(taps, wins * np.int32(tap), out=taps)
        np.maximum(y, values, out=y)
    return channels_first(y), channels_first(taps)


def pick(x: Array, taps: Array, window: Window) -> Array:
    source, taps, y = padded(x, window), channels_last(taps), _zeros(x, window.out_size)
    for tap, where in enumerate(window.tap_slices()):
        np.copyto(y, source[where], where=taps == tap)
    return channels_first(y)


def place(y: Array, taps: Array, window: Window) -> Array:
    x, y, taps = _zeros(y, window.padded_size), channels_last(y), channels_last(taps)
    for tap, where in enumerate(window.tap_slices()):
        x[where] += np.where(taps == tap, y, 0)
    return unpadded(x, window)


def sum_pool(x: Array, window: Window, scale: float) -> Array:
    source, y = padded(x, window), _zeros(x, window.out_size)
    for where in window.tap_slices():
        y += source[where]
    y *= scale
    return channels_first(y)


def spread(y: Array, window: Window, scale: float) -> Array:
    x, share = _zeros(y, window.padded_size), channels_last(y) * scale
    for where in window.tap_slices():
        x[where] += share
    return unpadded(x, window)
