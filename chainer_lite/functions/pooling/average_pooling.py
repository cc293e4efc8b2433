"""Average pooling, and its adjoint."""

from __future__ import annotations

from typing import Any

from chainer_lite.backends.arrays import Array
from chainer_lite.core.checks import float_input
from chainer_lite.core.op import Gradients, Op, Wanted
from chainer_lite.core.variable import Operand, Variable
from chainer_lite.functions.windows import check_spatial, sliding_window
from chainer_lite.kernels import pooling
from chainer_lite.kernels.windows import Window


class _Scaled(Op):
    makes_new_gradients = True

    def __init__(self, window: Window, scale: float) -> None:
        self.window = window
        self.scale = scale


class AveragePooling(_Scaled):
    def compute(self, x: Array) -> Array:
        return pooling.sum_pool(x, self.window, self.scale)

    def gradients(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Unpooling(self.window, self.scale).of(gy),)


class Unpooling(_Scaled):
    def compute(self, y: Array) -> Array:
        return pooling.spread(y, self.window, self.scale)

    def gradients(self, wanted: Wanted, gx: Operand) -> Gradients:
        return (AveragePooling(self.window, self.scale).of(gx),)


def average_pooling_2d(x: Operand, ksize: Any, stride: Any = None, pad: Any = 0) -> Variable:
    """The mean of each window of x, (batch, channels, height, width).

    `stride` defaults to `ksize`. Padding counts as zeros.
    """
    op = "average_pooling_2d"
    x = float_input(op, "x", x)
    check_spatial(op, "x", x, 2, "batch, channels")
    stride = ksize if stride is None else stride
    window = sliding_window(op, x.shape[2:], ksize, stride, pad, 1, cover_all=False)
    return AveragePooling(window, 1 / window.taps).apply((x,))[0]
