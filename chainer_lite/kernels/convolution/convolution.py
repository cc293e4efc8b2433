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
from chainer_lite.kernels.convolution import (
    convolution_on_cupy,
    convolution_on_numpy,
)
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.elementwise.common import plus
from chainer_lite.kernels.registry import PURE, kernel

_numba = jit.back_end(__package__, "convolution_on_numba")


def _on_numba(
    name: str, arrays: tuple[Any, ...], shape: Shape, window: Window, groups: int
) -> Array | None:
    """A planner's result, if Numba should turn the first array into one of this shape, and can."""
    cost = max(arrays[0].size, math.prod(shape)) * max(window.taps, 8)
    if not jit.is_worthwhile(cost, arrays[0].dtype):
        return None
    return getattr(_numba(), name).run(arrays, window, groups)


def _in_working_dtype(
    function: Callable[..., Array], arrays: tuple[Array, Array], *geometry: Any
) -> Array:
    dtype = working_dtype(arrays[0].dtype)
    wide = [x.astype(dtype, copy=False) for x in arrays]
    return function(*wide, *geometry).astype(arrays[0].dtype, copy=False)


def _add_bias(y: Array, b: Array | None) -> Array:
    if b is not None:
        plus.update((y, b.reshape(-1, *[1] * (y.ndim - 2))), ())
    return y


@kernel(PURE, "numpy numba cupy", plan="convolution_on_numba.convolve")
def convolve(x: Array, W: Array, b: Array | None, window: Window, groups: int) -> Array:
    """Return y."""
    check_fit("convolution", x, (len(x), W.shape[1] * groups, *window.in_size))
    check_fit("convolution", W, (*W.shape[:2], *window.ksize))
    shape = (len(x), len(W), *window.out_size)
    if 0 in shape or x.size == 0:
        y = array_module(x).zeros(shape, x.dtype)
    elif not isinstance(x, np.ndarray):
        y = convolution_on_cupy.convolve(x, W.astype(x.dtype, copy=False), window, groups)
    elif (y := _on_numba("convolve", (x, W, b), shape, window, groups)) is not None:
        return y
    else:
        y = _in_working_dtype(convolution_on_numpy.convolve, (x, W), window, groups)
    return _add_bias(y, b)


@kernel(PURE, "numpy numba cupy", plan="convolution_on_numba.deconvolve")
def deconvolve(y: Array, W: Array, b: Array | None, window: Window, groups: int) -> Array:
    """Return an array like x: the adjoint of `convolve` in its first argument."""
    check_fit("convolution", y, (len(y), len(W), *window.out_size))
    check_fit("convolution", W, (*W.shape[:2], *window.ksize))
    shape = (len(y), W.shape[1] * groups, *window.in_size)
    if 0 in shape or y.size == 0:
        x = array_module(y).zeros(shape, y.dtype)
    elif not isinstance(y, np.ndarray):
        x = convolution_on_cupy.deconvolve(y, W.astype(y.dtype, copy=False), window, groups)
    elif (x := _on_numba("deconvolve", (y, W, b), shape, window, groups)) is not None:
        return x
    else:
        x = _in_working_dtype(convolution_on_numpy.deconvolve, (y, W), window, groups)
    return _add_bias(x, b)


@kernel(PURE, "numpy numba cupy", plan="convolution_on_numba.weight_gradient")
def weight_gradient(x: Array, y: Array, window: Window, groups: int) -> Array:
    """Return an array like W: the adjoint of `convolve` in its second argument."""
    check_fit("convolution", x, (len(y), x.shape[1], *window.in_size))
    check_fit("convolution", y, (*y.shape[:2], *window.out_size))
    if x.size == 0 or y.size == 0:
        return array_module(x).zeros((y.shape[1], x.shape[1] // groups, *window.ksize), x.dtype)
    if not isinstance(x, np.ndarray):
        return convolution_on_cupy.weight_gradient(x, y.astype(x.dtype, copy=False), window, groups)
    if (W := _on_numba("weight_gradient", (x, y), y.shape, window, groups)) is not None:
        return W
    return _in_working_dtype(convolution_on_numpy.weight_gradient, (x, y), window, groups)


@kernel(PURE, "numpy cupy")
def im2col(x: Array, window: Window) -> Array:
    """What each window sees: (batch, channels * taps, *out_size)."""
    check_fit("im2col", x, (*x.shape[:2], *window.in_size))
    if not isinstance(x, np.ndarray):
        return convolution_on_cupy.im2col(x, window)
    return convolution_on_numpy.im2col(x, window)


@kernel(PURE, "numpy cupy")
def col2im(patches: Array, window: Window) -> Array:
    """The adjoint of `im2col`."""
    check_fit("im2col", patches, (*patches.shape[:2], *window.out_size))
    if not isinstance(patches, np.ndarray):
        return convolution_on_cupy.col2im(patches, window)
    return convolution_on_numpy.col2im(upcast(patches), window).astype(patches.dtype, copy=False)
