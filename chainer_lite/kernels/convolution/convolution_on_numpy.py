"""Convolution as matrix products of channels-last patches, a few images at a time."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.common.loops import stretches
from chainer_lite.kernels.common.windows import (
    Window,
    channels_first,
    channels_last,
    padded,
    unpadded,
)

_PATCH_ELEMENTS = 1 << 19  # about what stays in cache


def _blocks(batch: int, channels: int, window: Window) -> list[slice]:
    per_image = channels * window.taps * math.prod(window.out_size)
    return stretches(batch, max(1, _PATCH_ELEMENTS // per_image))


def _patches(x: Array, window: Window, groups: int) -> Array:
    """Copy what each window sees: (groups, images * positions, taps * channels of a group)."""
    x = padded(x, window)
    image, *spatial, channel = x.strides
    channels = x.shape[-1] // groups
    view = as_strided(
        x,
        (groups, len(x), *window.out_size, *window.ksize, channels),
        (
            channel * channels,
            image,
            *np.multiply(spatial, window.stride),
            *np.multiply(spatial, window.dilate),
            channel,
        ),
    )
    return view.reshape(groups, -1, window.taps * channels)


def _filters(W: Array, groups: int) -> Array:
    """(groups, filters of a group, taps * channels of a group)."""
    return channels_last(W).reshape(groups, len(W) // groups, -1)


def _by_group(y: Array, groups: int) -> Array:
    """Rearrange channels-last as (groups, images * positions, filters of a group)."""
    return y.reshape(-1, groups, y.shape[-1] // groups).swapaxes(0, 1)


def convolve(x: Array, W: Array, window: Window, groups: int) -> Array:
    filters = _filters(W, groups).swapaxes(1, 2)
    y = np.empty((len(x), *window.out_size, len(W)), x.dtype)
    for block in _blocks(len(x), x.shape[1], window):
        np.matmul(_patches(x[block], window, groups), filters, out=_by_group(y[block], groups))
    return channels_first(y)


def deconvolve(y: Array, W: Array, window: Window, groups: int) -> Array:
    filters = _filters(W, groups)
    x = np.zeros((len(y), *window.padded_size, groups, W.shape[1]), y.dtype)
    for block in _blocks(len(y), groups * W.shape[1], window):
        patches = _by_group(channels_last(y[block]), groups) @ filters
        patches = patches.reshape(groups, -1, *window.out_size, window.taps, W.shape[1])
        patches = np.moveaxis(patches, (-2, 0), (0, -2))
        for tap, where in enumerate(window.tap_slices()):
            x[block][where] += patches[tap]
    return unpadded(x.reshape(*x.shape[:-2], -1), window)


def weight_gradient(x: Array, y: Array, window: Window, groups: int) -> Array:
    W = sum(
        _by_group(channels_last(y[block]), groups).swapaxes(1, 2)
        @ _patches(x[block], window, groups)
        for block in _blocks(len(x), x.shape[1], window)
    )
    return np.ascontiguousarray(channels_first(np.reshape(W, (y.shape[1], *window.ksize, -1))))


def im2col(x: Array, window: Window) -> Array:
    source = padded(x, window)
    patches = np.stack([channels_first(source[where]) for where in window.tap_slices()], axis=2)
    return patches.reshape(len(x), x.shape[1] * window.taps, *window.out_size)


def col2im(patches: Array, window: Window) -> Array:
    x = np.zeros(
        (len(patches), *window.padded_size, patches.shape[1] // window.taps), patches.dtype
    )
    for tap, where in enumerate(window.tap_slices()):
        x[where] += channels_last(patches[:, tap :: window.taps])
    return unpadded(x, window)
