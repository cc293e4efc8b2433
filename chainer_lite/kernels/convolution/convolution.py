"""The three bilinear maps that relate a convolution's input x, weights W and output y.

x is (batch, channels, *in_size), y is (batch, filters, *out_size), and W is
(filters, channels / groups, *ksize). In memory, x and y come out channels-last on the CPU, and with
channels outermost on a GPU.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.backends.dtypes import upcast, working_dtype
from chainer_lite.kernels.common.checks import check_fit
from chainer_lite.kernels.common.windows import Window
from chainer_lite.kernels.convolution import convolution_on_cupy as on_cupy
from chainer_lite.kernels.convolution import convolution_on_numpy as on_numpy
from chainer_lite.kernels.convolution import depthwise_on_cupy
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.elementwise.common import plus
from chainer_lite.kernels.registry import PURE, kernel

_MOST_WORK_PER_USEFUL_WORK = 3


def _on_numba(given: Array, shape: Shape, window: Window) -> Any:
    """The module of compiled kernels, if it should turn this array into one of this shape."""
    size = math.prod(shape)
    cost = max(given.size, size) * max(window.taps, 8) if size and given.size else 0
    if not (isinstance(given, np.ndarray) and jit.is_worthwhile(cost, given.dtype)):
        return None
    from chainer_lite.kernels.convolution import convolution_on_numba as on_numba

    return on_numba


def _is_mostly_padding(window: Window) -> bool:
    """Numba's `deconvolve` runs each tap at each input position, even where no window puts it."""
    useful = math.prod(window.stride) * math.prod(window.out_size)
    return math.prod(window.in_size) > _MOST_WORK_PER_USEFUL_WORK * useful


def _run(name: str, shape: Shape, a: Array, b: Array, window: Window, groups: int) -> Array:
    if a.size == 0 or b.size == 0 or 0 in shape:
        return array_module(a).zeros(shape, a.dtype)
    if not isinstance(a, np.ndarray):
        channels = (shape if name == "deconvolve" else a.shape)[1]
        backend = (
            depthwise_on_cupy if depthwise_on_cupy.suits(channels, window, groups) else on_cupy
        )
        return getattr(backend, name)(a, b.astype(a.dtype, copy=False), window, groups)
    return _widely(getattr(on_numpy, name), (a, b), window, groups)


def _widely(function: Callable[..., Array], arrays: tuple[Array, ...], *geometry: Any) -> Array:
    dtype = working_dtype(arrays[0].dtype)
    wide = [None if x is None else x.astype(dtype, copy=False) for x in arrays]
    return function(*wide, *geometry).astype(arrays[0].dtype, copy=False)


def _add_bias(y: Array, b: Array | None) -> Array:
    if b is not None:
        plus.update((y, b.reshape(-1, *[1] * (y.ndim - 2))), ())
    return y


@kernel(PURE, "numpy numba cupy")
def convolve(x: Array, W: Array, b: Array | None, window: Window, groups: int) -> Array:
    """Return y."""
    check_fit("convolution", x, (len(x), W.shape[1] * groups, *window.in_size))
    check_fit("convolution", W, (*W.shape[:2], *window.ksize))
    shape = (len(x), len(W), *window.out_size)
    if compiled := _on_numba(x, shape, window):
        return _widely(compiled.convolve, (x, W, b), window, groups)
    return _add_bias(_run("convolve", shape, x, W, window, groups), b)


@kernel(PURE, "numpy numba cupy")
def deconvolve(y: Array, W: Array, b: Array | None, window: Window, groups: int) -> Array:
    """Return an array like x: the adjoint of `convolve` in its first argument."""
    check_fit("convolution", y, (len(y), len(W), *window.out_size))
    check_fit("convolution", W, (*W.shape[:2], *window.ksize))
    shape = (len(y), W.shape[1] * groups, *window.in_size)
    if not _is_mostly_padding(window) and (compiled := _on_numba(y, shape, window)):
        return _widely(compiled.deconvolve, (y, W, b), window, groups)
    return _add_bias(_run("deconvolve", shape, y, W, window, groups), b)


@kernel(PURE, "numpy numba cupy")
def weight_gradient(x: Array, y: Array, window: Window, groups: int) -> Array:
    """Return an array like W: the adjoint of `convolve` in its second argument."""
    check_fit("convolution", x, (len(y), x.shape[1], *window.in_size))
    check_fit("convolution", y, (*y.shape[:2], *window.out_size))
    if compiled := _on_numba(x, y.shape, window):
        return _widely(compiled.weight_gradient, (x, y), window, groups)
    return _run(
        "weight_gradient", (y.shape[1], x.shape[1] // groups, *window.ksize), x, y, window, groups
    )


@kernel(PURE, "numpy cupy")
def im2col(x: Array, window: Window) -> Array:
    """What each window sees: (batch, channels * taps, *out_size)."""
    check_fit("im2col", x, (*x.shape[:2], *window.in_size))
    return (on_numpy if isinstance(x, np.ndarray) else on_cupy).im2col(x, window)


@kernel(PURE, "numpy cupy")
def col2im(patches: Array, window: Window) -> Array:
    """The adjoint of `im2col`."""
    check_fit("im2col", patches, (*patches.shape[:2], *window.out_size))
    if isinstance(patches, np.ndarray):
        return on_numpy.col2im(upcast(patches), window).astype(patches.dtype, copy=False)
    return on_cupy.col2im(patches, window)
