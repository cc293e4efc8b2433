"""Convolution. It and its two adjoints are each other's derivatives."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.checks import as_integer, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.autograd.ops.shaping import reshape, transpose
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.connection.weights import check_input_channels, layer_inputs
from chainer_lite.functions.windows import check_spatial, sliding_window, spatial_input
from chainer_lite.kernels import convolution as kernels
from chainer_lite.kernels.common.windows import Window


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

    def vjp(self, wanted: Wanted, gy: Operand, x: Operand, W: Operand) -> Gradients:
        return (
            Deconvolution(*self.geometry).of(gy, W) if 0 in wanted else None,
            ConvolutionWeightGradient(*self.geometry).of(x, gy) if 1 in wanted else None,
            _bias_gradient(gy) if 2 in wanted else None,
        )


class Deconvolution(_Bilinear):
    def compute(self, y: Array, W: Array, b: Array = None) -> Array:
        return kernels.deconvolve(y, W, b, *self.geometry)

    def vjp(self, wanted: Wanted, gx: Operand, y: Operand, W: Operand) -> Gradients:
        return (
            Convolution(*self.geometry).of(gx, W) if 0 in wanted else None,
            ConvolutionWeightGradient(*self.geometry).of(gx, y) if 1 in wanted else None,
            _bias_gradient(gx) if 2 in wanted else None,
        )


class ConvolutionWeightGradient(_Bilinear):
    def compute(self, x: Array, y: Array) -> Array:
        return kernels.weight_gradient(x, y, *self.geometry)

    def vjp(self, wanted: Wanted, gW: Operand, x: Operand, y: Operand) -> Gradients:
        return (
            Deconvolution(*self.geometry).of(y, gW) if 0 in wanted else None,
            Convolution(*self.geometry).of(x, gW) if 1 in wanted else None,
        )


def filters_input(op: str, x: Variable, value: Operand, groups: int) -> Variable:
    """The input W, whose filters must suit the channels and axes of x."""
    W = float_input(op, "W", value)
    check_spatial(op, "W", W, x.ndim - 2, "filters, channels / groups")
    if len(W) % groups:
        raise InvalidType(f"{op}: {len(W)} filters cannot be divided into {groups} groups.")
    check_input_channels(op, x, W, W.shape[1] * groups, f", groups: {groups}")
    return W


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
    x, groups = spatial_input(op, x, ndim), as_integer(op, "groups", groups, 1)
    W = filters_input(op, x, W, groups)
    window = sliding_window(op, x.shape[2:], W.shape[2:], stride, pad, dilate, cover_all)
    return Convolution(window, groups).apply(layer_inputs(op, x, W, b, len(W)))[0]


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


def convolution_1d(
    x: Operand,
    W: Operand,
    b: Operand = None,
    stride: Any = 1,
    pad: Any = 0,
    cover_all: bool = False,
    dilate: Any = 1,
    groups: int = 1,
) -> Variable:
    """`convolution_2d` for sequences, (batch, channels, length)."""
    return _convolution("convolution_1d", 1, x, W, b, stride, pad, cover_all, dilate, groups)


def convolution_3d(
    x: Operand,
    W: Operand,
    b: Operand = None,
    stride: Any = 1,
    pad: Any = 0,
    cover_all: bool = False,
    dilate: Any = 1,
    groups: int = 1,
) -> Variable:
    """`convolution_2d` for volumes, (batch, channels, depth, height, width)."""
    return _convolution("convolution_3d", 3, x, W, b, stride, pad, cover_all, dilate, groups)


def convolution_nd(
    x: Operand,
    W: Operand,
    b: Operand = None,
    stride: Any = 1,
    pad: Any = 0,
    cover_all: bool = False,
    dilate: Any = 1,
    groups: int = 1,
) -> Variable:
    """`convolution_2d` for any number of spatial axes, (batch, channels, *spatial)."""
    return _convolution("convolution_nd", None, x, W, b, stride, pad, cover_all, dilate, groups)


def dilated_convolution_2d(
    x: Operand,
    W: Operand,
    b: Operand = None,
    stride: Any = 1,
    pad: Any = 0,
    dilate: Any = 1,
    cover_all: bool = False,
) -> Variable:
    """`convolution_2d` with the taps of each filter `dilate` pixels apart."""
    return _convolution("dilated_convolution_2d", 2, x, W, b, stride, pad, cover_all, dilate, 1)


def depthwise_convolution_2d(
    x: Operand, W: Operand, b: Operand = None, stride: Any = 1, pad: Any = 0
) -> Variable:
    """Convolve each channel of x, (batch, channels, height, width), with filters of its own.

    W is (multiplier, channels, kh, kw). Filter m of channel c gives output channel
    `c * multiplier + m`, and b has an entry for each of those.
    """
    op = "depthwise_convolution_2d"
    x, W = spatial_input(op, x, 2), float_input(op, "W", W)
    check_spatial(op, "W", W, 2, "multiplier, channels")
    multiplier, channels, *ksize = W.shape
    check_input_channels(op, x, W, channels)
    window = sliding_window(op, x.shape[2:], ksize, stride, pad, 1, cover_all=False)
    x, W, *bias = layer_inputs(op, x, W, b, channels * multiplier)
    groups = max(channels, 1)
    shape = (channels * multiplier, channels // groups, *ksize)
    filters = reshape(transpose(W, (1, 0, 2, 3)), shape)
    return Convolution(window, groups).apply((x, filters, *bias))[0]
