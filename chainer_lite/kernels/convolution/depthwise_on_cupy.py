"""Depthwise convolution on a GPU, by depthwise.cu. As a GEMM it would have matrices of one row."""

from __future__ import annotations

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.kernels.common.windows import Window
from chainer_lite.kernels.cuda.block_reduction import BlockReduction
from chainer_lite.kernels.cuda.layouts import contiguous, empty
from chainer_lite.kernels.cuda.modules import THREADS, Module, blocks_for
from chainer_lite.kernels.cuda.windows import window_kernel

_MODULE = Module("cuda/windows.cuh", "convolution/depthwise.cu")
_MAX_TAPS = 64  # a thread keeps a sum for each in its registers


def suits(channels: int, window: Window, groups: int) -> bool:
    return 1 < groups == channels and window.taps <= _MAX_TAPS


def _by_channel(x: Array) -> Array:
    return contiguous(x.swapaxes(0, 1))


def _filtered(name: str, x: Array, W: Array, shape: Shape, window: Window, groups: int) -> Array:
    result = empty((len(x), *shape), x.dtype, channels_outermost=True)
    sizes, inputs = (result.size, len(x), len(W) // groups), (_by_channel(x), contiguous(W))
    window_kernel(_MODULE, name, x.dtype, window)(blocks_for(result.size), *sizes, *inputs, result)
    return result


def convolve(x: Array, W: Array, window: Window, groups: int) -> Array:
    return _filtered("convolve_depthwise", x, W, (len(W), *window.out_size), window, groups)


def deconvolve(y: Array, W: Array, window: Window, groups: int) -> Array:
    return _filtered("deconvolve_depthwise", y, W, (groups, *window.in_size), window, groups)


def weight_gradient(x: Array, y: Array, window: Window, groups: int) -> Array:
    W = empty((y.shape[1], 1, *window.ksize), x.dtype)
    reduction = BlockReduction(THREADS, 1, len(W))
    parts = reduction.parts_for(y.size // len(W))
    room = reduction.room(parts, window.taps * working_dtype(x.dtype).itemsize)
    kernel = window_kernel(_MODULE, "weight_gradient_depthwise", x.dtype, window)
    kernel((len(W), parts), len(x), len(W) // groups, _by_channel(x), _by_channel(y), W, *room)
    return W
