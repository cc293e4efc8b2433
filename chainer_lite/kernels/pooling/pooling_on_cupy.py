"""Launching the kernels of pooling.cu. The results have the first array's order in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.kernels.common.checks import check_fit
from chainer_lite.kernels.common.windows import Window
from chainer_lite.kernels.cuda.layouts import contiguous, empty, has_channels_outermost
from chainer_lite.kernels.cuda.modules import Module, blocks_for
from chainer_lite.kernels.cuda.windows import window_kernel

_MODULE = Module("cuda/windows.cuh", "pooling/pooling.cu")
_TAPS = np.dtype(np.int32)


def _result(like: Array, size: Shape, dtype: Any = None) -> Array:
    return empty(like.shape[:2] + size, dtype or like.dtype, has_channels_outermost(like))


def _run(
    name: str, window: Window, inputs: tuple[Array, ...], result: Array, *others: Any
) -> Array:
    size = window.out_size if name in ("place", "spread") else window.in_size
    check_fit("pooling", inputs[0], (*result.shape[:2], *size))
    inputs = tuple([contiguous(x, like=inputs[0]) for x in inputs])
    kernel = window_kernel(_MODULE, name, result.dtype, window)
    kernel(blocks_for(result.size), result.size, *inputs, result, *others)
    return result


def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    taps = _result(x, window.out_size, _TAPS)
    return _run("max_pool", window, (x,), _result(x, window.out_size), taps), taps


def pick(x: Array, taps: Array, window: Window) -> Array:
    check_fit("pooling", taps, (*x.shape[:2], *window.out_size))
    return _run("pick", window, (x, taps.astype(_TAPS, copy=False)), _result(x, window.out_size))


def place(y: Array, taps: Array, window: Window) -> Array:
    return _run("place", window, (y, taps.astype(_TAPS, copy=False)), _result(y, window.in_size))


def sum_pool(x: Array, window: Window, scale: float) -> Array:
    return _run("sum_pool", window, (x,), _result(x, window.out_size), float(scale))


def spread(y: Array, window: Window, scale: float) -> Array:
    return _run("spread", window, (y,), _result(y, window.in_size), float(scale))
