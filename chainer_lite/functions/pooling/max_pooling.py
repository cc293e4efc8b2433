"""Max pooling. Its derivatives move values to and from the winning tap of each window."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.variable import Operand
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.functions.windows import sliding_window, spatial_input
from chainer_lite.kernels import pooling
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.common.windows import Window


class MaxPooling(Op):
    makes_new_gradients = True

    def __init__(self, window: Window) -> None:
        self.window = window

    def compute(self, x: Array) -> Array:
        y, self.indexes = pooling.max_pool(x, self.window)
        return y

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Place(self.window, self.indexes).of(gy),)


class _AtTaps(Op):
    makes_new_gradients = True

    def __init__(self, window: Window, taps: Array) -> None:
        self.window = window
        self.taps = taps


class Place(_AtTaps):
    def compute(self, y: Array) -> Array:
        return pooling.place(y, self.taps, self.window)

    def vjp(self, wanted: Wanted, gx: Operand) -> Gradients:
        return (Pick(self.window, self.taps).of(gx),)


class Pick(_AtTaps):
    def compute(self, x: Array) -> Array:
        return pooling.pick(x, self.taps, self.window)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Place(self.window, self.taps).of(gy),)


def _max_pooling(
    op: str,
    ndim: int | None,
    x: Operand,
    ksize: Any,
    stride: Any,
    pad: Any,
    cover_all: bool,
    return_indices: bool,
) -> Any:
    x = spatial_input(op, x, ndim)
    stride = ksize if stride is None else stride
    node = MaxPooling(sliding_window(op, x.shape[2:], ksize, stride, pad, 1, cover_all))
    (y,) = node.apply((x,))
    if not return_indices:
        return y
    indices = basic.cast(node.indexes, np.dtype(np.int64 if x.xp is np else np.int32))
    return y, active_tracer().expose(indices)


def max_pooling_2d(
    x: Operand,
    ksize: Any,
    stride: Any = None,
    pad: Any = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of x, (batch, channels, height, width).

    `stride` defaults to `ksize`. With `cover_all`, windows may overhang at the end so that every
    pixel is used. The first maximum in a window gets the gradient. `return_indices` also returns
    an array of its row-major positions within the windows.
    """
    return _max_pooling("max_pooling_2d", 2, x, ksize, stride, pad, cover_all, return_indices)


def max_pooling_1d(
    x: Operand,
    ksize: Any,
    stride: Any = None,
    pad: Any = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Any:
    """`max_pooling_2d` for sequences, (batch, channels, length)."""
    return _max_pooling("max_pooling_1d", 1, x, ksize, stride, pad, cover_all, return_indices)


def max_pooling_3d(
    x: Operand,
    ksize: Any,
    stride: Any = None,
    pad: Any = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Any:
    """`max_pooling_2d` for volumes, (batch, channels, depth, height, width)."""
    return _max_pooling("max_pooling_3d", 3, x, ksize, stride, pad, cover_all, return_indices)


def max_pooling_nd(
    x: Operand,
    ksize: Any,
    stride: Any = None,
    pad: Any = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Any:
    """`max_pooling_2d` for any number of spatial axes, (batch, channels, *spatial)."""
    return _max_pooling("max_pooling_nd", None, x, ksize, stride, pad, cover_all, return_indices)
