"""The three bilinear maps that relate a convolution's input x, weights W and output y.

x is (batch, channels, *in_size), y is (batch, filters, *out_size), and W is
(filters, channels / groups, *ksize). On the CPU, x and y come out channels-last in memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.backends.dtypes import widen
from chainer_lite.kernels import jit
from chainer_lite.kernels.convolution import on_cupy, on_numpy
from chainer_lite.kernels.formulas import Term, formula
from chainer_lite.kernels.recording import kernel
from chainer_lite.kernels.windows import Window

_MOST_WORK_PER_USEFUL_WORK = 3


def _wastes_work_on_numba(name: str, window: Window) -> bool:
    """Numba's `deconvolve` runs each tap at each input position, even where no window puts it."""
    useful = math.prod(window.stride) * math.prod(window.out_size)
    return name == "deconvolve" and math.prod(window.in_size) > _MOST_WORK_PER_USEFUL_WORK * useful


def _run(name: str, shape: Shape, a: Array, b: Array, window: Window, *options: Any) -> Array:
    if a.size == 0 or b.size == 0:
        return array_module(a).zeros(shape, a.dtype)
    backend: Any = on_numpy
    elements = max(a.size, math.prod(shape)) * window.taps
    if not isinstance(a, np.ndarray):
        backend = on_cupy
    elif not _wastes_work_on_numba(name, window) and jit.is_worthwhile(elements):
        from chainer_lite.kernels.convolution import on_numba

        backend = on_numba
    function: Callable[..., Array] = getattr(backend, name)
    if backend is on_cupy:
        return function(a, b, window, *options)
    return function(widen(a), widen(b), window, *options).astype(a.dtype, copy=False)


def _add_bias(y: Array, b: Array | None) -> Array:
    if b is not None:
        _shift.update((y, b.reshape(-1, *[1] * (y.ndim - 2))), ())
    return y


@formula
def _shift(y: Term, b: Term) -> Term:
    return y + b


@kernel
def convolve(x: Array, W: Array, b: Array | None, window: Window, groups: int) -> Array:
    """Return y."""
    shape = (len(x), len(W), *window.out_size)
    return _add_bias(_run("convolve", shape, x, W, window, groups), b)


@kernel
def deconvolve(y: Array, W: Array, b: Array | None, window: Window, groups: int) -> Array:
    """Return an array like x: the adjoint of `convolve` in its first argument."""
    shape = (len(y), W.shape[1] * groups, *window.in_size)
    return _add_bias(_run("deconvolve", shape, y, W, window, groups), b)


@kernel
def correlate(x: Array, y: Array, window: Window, groups: int) -> Array:
    """Return an array like W: the adjoint of `convolve` in its second argument."""
    shape = (y.shape[1], x.shape[1] // groups, *window.ksize)
    return _run("correlate", shape, x, y, window, groups)


@kernel
def im2col(x: Array, window: Window) -> Array:
    """What each window sees: (batch, channels * taps, *out_size)."""
    return (on_numpy if isinstance(x, np.ndarray) else on_cupy).im2col(x, window)


@kernel
def col2im(patches: Array, window: Window) -> Array:
    """The adjoint of `im2col`."""
    if isinstance(patches, np.ndarray):
        return on_numpy.col2im(widen(patches), window).astype(patches.dtype, copy=False)
    return on_cupy.col2im(patches, window)
