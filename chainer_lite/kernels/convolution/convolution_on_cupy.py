"""Convolution on a GPU: unfold the input into columns, a bounded stretch at a time, and multiply.

With channels outermost, a batch of images is one matrix, and the product needs no rearranging.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from chainer_lite.backends.arrays import Array, GpuArray
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.kernels.common.loops import stretches
from chainer_lite.kernels.common.windows import Window
from chainer_lite.kernels.convolution import depthwise_on_cupy
from chainer_lite.kernels.cuda.cublas import multiply
from chainer_lite.kernels.cuda.layouts import contiguous, empty
from chainer_lite.kernels.cuda.modules import Module, blocks_for
from chainer_lite.kernels.cuda.windows import window_kernel

_MODULE = Module("cuda/windows.cuh", "convolution/columns.cu")
WORKSPACE_BYTES = 1 << 28
_ALIGNMENT = 8  # in elements: tensor cores are fastest on rows that start at multiples of 16 bytes


def _matrix(images: Array) -> Array:
    """(channels, images * positions), which is a view if the channels are outermost."""
    by_channel = contiguous(images.swapaxes(0, 1))
    return by_channel.reshape(len(by_channel), math.prod(by_channel.shape[1:]))


def _grouped(matrix: Array, groups: int) -> Array:
    """Split the rows into groups. One group stays a plain matrix."""
    return matrix if groups == 1 else matrix.reshape(groups, -1, matrix.shape[1])


def _is_pointwise(window: Window) -> bool:
    """Tell whether the window is 1 x 1 and visits each position, so that x is its own columns."""
    reads_one_position = window.taps == math.prod(window.stride) == 1 and not any(window.pad)
    return reads_one_position and window.in_size == window.out_size


def _workspace(rows: int, width: int, like: Array) -> Array:
    return empty((rows, -(-width // _ALIGNMENT) * _ALIGNMENT), like.dtype)[:, :width]


def _pitch(matrix: Array) -> int:
    return int(matrix.strides[0] // matrix.itemsize)


def _unfold(x: Array, first: int, columns: Array, window: Window) -> Array:
    width, kernel = columns.shape[1], window_kernel(_MODULE, "unfold", x.dtype, window)
    kernel(blocks_for(len(x) * width), len(x), first, width, x, _pitch(x), columns, _pitch(columns))
    return columns


def _fold(columns: Array, x: Array, window: Window) -> None:
    kernel = window_kernel(_MODULE, "fold", x.dtype, window)
    kernel(blocks_for(x.size), *x.shape, columns, _pitch(columns), x, _pitch(x))


def _columns(images: Array, window: Window) -> Iterator[tuple[slice, Array]]:
    """Yield each stretch of the outputs with its columns, which the next one overwrites."""
    x, total = _matrix(images), len(images) * math.prod(window.out_size)
    if _is_pointwise(window):
        yield slice(None), x
        return
    rows = len(x) * window.taps
    most = max(WORKSPACE_BYTES // (rows * x.itemsize * _ALIGNMENT), 1) * _ALIGNMENT
    workspace = _workspace(rows, min(most, total), x)
    for some in stretches(total, most):
        yield some, _unfold(x, some.start, workspace[:, : some.stop - some.start], window)


def convolve(x: Array, W: Array, window: Window, groups: int) -> Array:
    if depthwise_on_cupy.suits(x.shape[1], window, groups):
        return depthwise_on_cupy.convolve(x, W, window, groups)
    y = empty((len(x), len(W), *window.out_size), x.dtype, channels_outermost=True)
    filters, outputs = _grouped(W.reshape(len(W), -1), groups), _grouped(_matrix(y), groups)
    for some, columns in _columns(x, window):
        multiply(filters, _grouped(columns, groups), outputs[..., some])
    return y


def weight_gradient(x: Array, y: Array, window: Window, groups: int) -> Array:
    if depthwise_on_cupy.suits(x.shape[1], window, groups):
        return depthwise_on_cupy.weight_gradient(x, y, window, groups)
    shape, outputs = (y.shape[1], x.shape[1] // groups, *window.ksize), _matrix(y)
    W: GpuArray = None
    for some, columns in _columns(x, window):
        if is_first := W is None:
            is_whole = columns.shape[1] == outputs.shape[1]
            W = empty(shape, x.dtype if is_whole else working_dtype(x.dtype))
        factors = _grouped(outputs, groups)[..., some], _grouped(columns, groups).swapaxes(-1, -2)
        multiply(*factors, _grouped(W.reshape(len(W), -1), groups), adds=not is_first)
    return W.astype(x.dtype, copy=False)


def deconvolve(y: Array, W: Array, window: Window, groups: int) -> Array:
    if depthwise_on_cupy.suits(W.shape[1] * groups, window, groups):
        return depthwise_on_cupy.deconvolve(y, W, window, groups)
    x = empty((len(y), W.shape[1] * groups, *window.in_size), y.dtype, channels_outermost=True)
    inputs, outputs = _matrix(x), _grouped(_matrix(y), groups)
    filters = _grouped(W.reshape(len(W), -1), groups).swapaxes(-1, -2)
    if _is_pointwise(window):
        multiply(filters, outputs, _grouped(inputs, groups))
        return x

    # Folding needs whole planes. So a stretch is some images, or else some channels of one.
    in_count, out_count, taps = math.prod(window.in_size), math.prod(window.out_size), window.taps
    planes = WORKSPACE_BYTES // (taps * out_count * y.itemsize)
    unit = W.shape[1] if groups > 1 else 1
    most_channels = min(max(planes // unit, 1) * unit, len(inputs))
    most_images = min(max(planes // len(inputs), 1), len(y))
    workspace = _workspace(most_channels * taps, most_images * out_count, y)
    for images in stretches(len(y), most_images):
        some_outputs = outputs[..., _scaled(images, out_count)]
        for channels in stretches(len(inputs), most_channels):
            rows = _scaled(channels, taps)
            columns = workspace[: rows.stop - rows.start, : some_outputs.shape[-1]]
            if groups == 1:
                multiply(filters[rows], some_outputs, columns)
            else:
                own = slice(channels.start // unit, channels.stop // unit)
                by_group = columns.reshape(-1, unit * taps, columns.shape[1])
                multiply(filters[own], some_outputs[own], by_group)
            _fold(columns, inputs[channels, _scaled(images, in_count)], window)
    return x


def _scaled(stretch: slice, factor: int) -> slice:
    return slice(stretch.start * factor, stretch.stop * factor)


def im2col(x: Array, window: Window) -> Array:
    shape = (len(x), x.shape[1] * window.taps, *window.out_size)
    patches = empty(shape, x.dtype, channels_outermost=True)
    _unfold(_matrix(x), 0, _matrix(patches), window)
    return patches


def col2im(patches: Array, window: Window) -> Array:
    shape = (len(patches), patches.shape[1] // window.taps, *window.in_size)
    x = empty(shape, patches.dtype, channels_outermost=True)
    _fold(_matrix(patches), _matrix(x), window)
    return x
