"""Convolution. It and its two adjoints are each other's derivatives."""

from __future__ import annotations

from typing import Any

from chainer_lite.backends.arrays import Array
from chainer_lite.core.checks import float_input
from chainer_lite.core.errors import InvalidType
from chainer_lite.core.op import Gradients, Op, Wanted
from chainer_lite.core.ops.averaging import Sum
from chainer_lite.core.variable import Operand, Variable
from chainer_lite.functions.connection.weights import layer_inputs
from chainer_lite.functions.windows import check_spatial, sliding_window
from chainer_lite.kernels import convolution as kernels
from chainer_lite.kernels.windows import Window


class _Bilinear(Op):
    _retained_inputs = (0, 1)
    makes_new_gradients = True

    def __init__(self, window: Window, groups: int) -> None:
        self.geometry = (window, groups)


def _bias_gradient(gy: Operand) -> Operand:
    return Sum((0, *range(2, gy.ndim)), keepdims=False).of(gy)


class Convolution(_Bilinear):
    def compute(self, x: Array, W: Array, b: Array = None) -> Array:
        return kernels.convolve(x, W, b, *self.geometry)

    def gradients(self, wanted: Wanted, gy: Operand, x: Operand, W: Operand) -> Gradients:
        return (
            Deconvolution(*self.geometry).of(gy, W) if 0 in wanted else None,
            Correlation(*self.geometry).of(x, gy) if 1 in wanted else None,
            _bias_gradient(gy) if 2 in wanted else None,
        )


class Deconvolution(_Bilinear):
    def compute(self, y: Array, W: Array, b: Array = None) -> Array:
        return kernels.deconvolve(y, W, b, *self.geometry)

    def gradients(self, wanted: Wanted, gx: Operand, y: Operand, W: Operand) -> Gradients:
        return (
            Convolution(*self.geometry).of(gx, W) if 0 in wanted else None,
            Correlation(*self.geometry).of(gx, y) if 1 in wanted else None,
            _bias_gradient(gx) if 2 in wanted else None,
        )


class Correlation(_Bilinear):
    def compute(self, x: Array, y: Array) -> Array:
        return kernels.correlate(x, y, *self.geometry)

    def gradients(self, wanted: Wanted, gW: Operand, x: Operand, y: Operand) -> Gradients:
        return (
            Deconvolution(*self.geometry).of(y, gW) if 0 in wanted else None,
            Convolution(*self.geometry).of(x, gW) if 1 in wanted else None,
        )


def _convolution(
    op: str,
    ndim: int | None,
    x: Operand,
    W: Operand,
    b: Operand,
    stride: Any,
    pad: Any,
    cover_all: bool,
    dilate: Any,
    groups: int,
) -> Variable:
    x, W = float_input(op, "x", x), float_input(op, "W", W)
    check_spatial(op, "x", x, ndim, "batch, channels")
    check_spatial(op, "W", W, x.ndim - 2, "filters, channels / groups")
    if groups < 1 or len(W) % groups:
        raise InvalidType(f"{op}: {len(W)} filters cannot be divided into {groups} groups.")
    if x.shape[1] != W.shape[1] * groups:
        raise InvalidType(
            f"{op}: x has {x.shape[1]} channels, but W expects {W.shape[1] * groups} "
            f"(x: {x.shape}, W: {W.shape}, groups: {groups})."
        )
    window = sliding_window(op, x.shape[2:], W.shape[2:], stride, pad, dilate, cover_all)
    return Convolution(window, int(groups)).apply(layer_inputs(op, x, W, b, len(W)))[0]


def convolution_2d(
    x: Operand,
    W: Operand,
    b: Operand = None,
    stride: Any = 1,
    pad: Any = 0,
    cover_all: bool = False,
    *,
    dilate: Any = 1,
    groups: int = 1,
) -> Variable:
    """Slide filters over images, without flipping them.

    x is (batch, channels, height, width), W is (filters, channels / groups, kh, kw), and b is
    (filters,). `stride`, `pad` and `dilate` are an integer or a pair. With `cover_all`, windows may
    overhang at the end so that every pixel is used.
    """
    return _convolution("convolution_2d", 2, x, W, b, stride, pad, cover_all, dilate, groups)
