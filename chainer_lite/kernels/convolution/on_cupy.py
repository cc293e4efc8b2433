"""Convolution on a GPU: unfold the input into columns, and multiply."""

from __future__ import annotations

import math

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.kernels.matmul import product
from chainer_lite.kernels.windows import Window
from chainer_lite.kernels.windows_cuda import launch


def _unfold(x: Array, window: Window) -> Array:
    """What each window sees: (channels * taps, images * positions)."""
    images, channels = x.shape[:2]
    shape = (channels * window.taps, images * math.prod(window.out_size))
    columns = array_module(x).empty(shape, x.dtype)
    body = """
        const long long row = i / out_count / images, image = i / out_count % images;
        const long long at = source(i % out_count, row % TAPS, sizes);
        column = at < 0 ? T(0.0f) : x[(image * channels + row / TAPS) * in_count + at];
    """
    inputs = "raw T x, int64 images, int64 channels"
    launch("unfold", inputs, "T column", body, window, (x, images, channels), (columns,))
    return columns


def _fold(columns: Array, images: int, channels: int, window: Window) -> Array:
    """The adjoint of `_unfold`. Each element gathers its own sum, so no atomics are needed."""
    x = array_module(columns).empty((images, channels, *window.in_size), columns.dtype)
    body = """
        const long long image = i / in_count / channels, channel = i / in_count % channels;
        W total = 0;
        for (int tap = 0; tap < TAPS; ++tap) {
            const long long at = reader(i % in_count, tap, sizes);
            const long long row = channel * TAPS + tap;
            if (at >= 0) total += W(columns[(row * images + image) * out_count + at]);
        }
        x = T(total);
    """
    inputs = "raw T columns, int64 images, int64 channels"
    launch("fold", inputs, "T x", body, window, (columns, images, channels), (x,))
    return x


def _grouped(matrix: Array, groups: int) -> Array:
    """Split the first axis into groups and flatten the others. One group stays a plain matrix."""
    stack = (groups,) if groups > 1 else ()
    return matrix.reshape(*stack, len(matrix) // groups, -1)


def convolve(x: Array, W: Array, window: Window, groups: int) -> Array:
    y = product(_grouped(W, groups), _grouped(_unfold(x, window), groups))
    return y.reshape(len(W), len(x), *window.out_size).swapaxes(0, 1).copy()


def deconvolve(y: Array, W: Array, window: Window, groups: int) -> Array:
    columns = product(_grouped(W, groups).swapaxes(-1, -2), _grouped(y.swapaxes(0, 1), groups))
    return _fold(columns, len(y), W.shape[1] * groups, window)


def correlate(x: Array, y: Array, window: Window, groups: int) -> Array:
    columns = _grouped(_unfold(x, window), groups)
    W = product(_grouped(y.swapaxes(0, 1), groups), columns.swapaxes(-1, -2))
    return W.reshape(y.shape[1], -1, *window.ksize)


def im2col(x: Array, window: Window) -> Array:
    columns = _unfold(x, window)
    return columns.reshape(len(columns), len(x), *window.out_size).swapaxes(0, 1)


def col2im(patches: Array, window: Window) -> Array:
    return _fold(patches.swapaxes(0, 1), len(patches), patches.shape[1] // window.taps, window)
