"""Convolution whose taps move (Dai et al. 2017)."""

from __future__ import annotations

from chainer_lite.autograd.checks import check_same_dtype, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import WindowSize
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.functions.connection.convolution import convolution_3d, filters_input
from chainer_lite.functions.connection.weights import layer_inputs
from chainer_lite.functions.sampling.interpolation import interpolate
from chainer_lite.functions.windows import images_input, sliding_window
from chainer_lite.kernels.interpolation.positions import tap_positions


def deformable_convolution_2d_sampler(
    x: Operand,
    offset: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: WindowSize = 1,
    pad: WindowSize = 0,
) -> Variable:
    """`convolution_2d`, where each tap reads x at an offset, by bilinear interpolation.

    `offset` is (batch, 2 * kh * kw, output height, output width), in pixels. The first half of its
    channels move the taps to the right, and the second half down. x is surrounded by zeros.
    """
    op = "deformable_convolution_2d_sampler"
    x, offset = images_input(op, x), float_input(op, "offset", offset)
    check_same_dtype(op, offset=offset, x=x)
    W = filters_input(op, x, W, groups=1)
    window = sliding_window(op, x.shape[2:], W.shape[2:], stride, pad, 1, cover_all=False)
    expected = (len(x), 2 * window.taps, *window.out_size)
    if offset.shape != expected:
        raise InvalidType(
            f"{op}: offset must have shape {expected} "
            f"(x: {x.shape}, W: {W.shape}, offset: {offset.shape})."
        )
    W = layer_inputs(op, x, W, b, len(W))[1]

    wide = working_dtype(x.dtype)
    moves = reshape(cast(offset, wide), (len(x), 2, window.taps, *window.out_size))
    rows, columns = tap_positions(window, wide, x.device)
    seen = interpolate(x, moves[:, 1:] + rows, moves[:, :1] + columns)
    # The taps are now an axis of their own, which each filter spans.
    y = convolution_3d(seen, reshape(W, (*W.shape[:2], window.taps, 1, 1)), b)
    return reshape(y, (len(x), len(W), *window.out_size))
