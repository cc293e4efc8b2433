"""Transposed convolution."""

from __future__ import annotations

from chainer_lite.autograd.checks import as_integer, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import WindowSize
from chainer_lite.functions.connection.convolution import Deconvolution
from chainer_lite.functions.connection.weights import check_input_channels, layer_inputs
from chainer_lite.functions.windows import (
    OptionalSize,
    check_spatial,
    spatial_input,
    transposed_window,
)


def _deconvolution(
    op: str,
    ndim: int | None,
    x: Operand,
    W: Operand,
    b: Operand | None,
    stride: WindowSize,
    pad: WindowSize,
    outsize: OptionalSize,
    dilate: WindowSize,
    groups: int,
) -> Variable:
    x, W = spatial_input(op, x, ndim), float_input(op, "W", W)
    check_spatial(op, "W", W, x.ndim - 2, "channels, outputs / groups")
    check_input_channels(op, x, W, len(W))
    groups = as_integer(op, "groups", groups, 1)
    if len(W) % groups:
        raise InvalidType(f"{op}: {len(W)} channels cannot be divided into {groups} groups.")
    window = transposed_window(op, x.shape[2:], W.shape[2:], stride, pad, dilate, outsize, None)
    return Deconvolution(window, groups).apply(layer_inputs(op, x, W, b, W.shape[1] * groups))[0]


def deconvolution_2d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: WindowSize = 1,
    pad: WindowSize = 0,
    outsize: OptionalSize = None,
    *,
    dilate: WindowSize = 1,
    groups: int = 1,
) -> Variable:
    """The transpose of `convolution_2d`: each pixel adds a scaled filter to the output.

    x is (batch, channels, height, width), W is (channels, outputs / groups, kh, kw), and b is
    (outputs,). A length n becomes `stride * (n - 1) + dilate * (k - 1) + 1 - 2 * pad`. `outsize`
    picks any other length that the convolution, with or without `cover_all`, turns into n.
    """
    return _deconvolution("deconvolution_2d", 2, x, W, b, stride, pad, outsize, dilate, groups)


def deconvolution_1d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: WindowSize = 1,
    pad: WindowSize = 0,
    outsize: OptionalSize = None,
    dilate: WindowSize = 1,
    groups: int = 1,
) -> Variable:
    """`deconvolution_2d` for sequences, (batch, channels, length)."""
    return _deconvolution("deconvolution_1d", 1, x, W, b, stride, pad, outsize, dilate, groups)


def deconvolution_3d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: WindowSize = 1,
    pad: WindowSize = 0,
    outsize: OptionalSize = None,
    dilate: WindowSize = 1,
    groups: int = 1,
) -> Variable:
    """`deconvolution_2d` for volumes, (batch, channels, depth, height, width)."""
    return _deconvolution("deconvolution_3d", 3, x, W, b, stride, pad, outsize, dilate, groups)


def deconvolution_nd(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: WindowSize = 1,
    pad: WindowSize = 0,
    outsize: OptionalSize = None,
    dilate: WindowSize = 1,
    groups: int = 1,
) -> Variable:
    """`deconvolution_2d` for any number of spatial axes, (batch, channels, *spatial)."""
    return _deconvolution("deconvolution_nd", None, x, W, b, stride, pad, outsize, dilate, groups)
