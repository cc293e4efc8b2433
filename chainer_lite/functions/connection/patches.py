"""Copying the patches of an image into its channels, and convolution with unshared filters."""

from __future__ import annotations

from chainer_lite.autograd.autocasting import in_half
from chainer_lite.autograd.batching.rules import as_a_larger_batch
from chainer_lite.autograd.checks import check_ndim, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.products import matmul
from chainer_lite.autograd.ops.shaping import reshape, transpose
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, WindowSize
from chainer_lite.functions.connection.weights import check_input_channels, layer_inputs
from chainer_lite.functions.windows import sliding_window, spatial_input
from chainer_lite.kernels import convolution as kernels
from chainer_lite.kernels.common.windows import Window


class _Patches(LinearOp):
    window: Window

    makes_new_gradients = True
    batch = as_a_larger_batch


class Im2Col(_Patches):
    def compute(self, x: Array) -> Array:
        return kernels.im2col(x, self.window)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Col2Im(self.window).of(gy),)


class Col2Im(_Patches):
    def compute(self, y: Array) -> Array:
        return kernels.col2im(y, self.window)

    def vjp(self, wanted: Wanted, gx: Operand) -> Gradients:
        return (Im2Col(self.window).of(gx),)


def im2col(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize = 1,
    pad: WindowSize = 0,
    cover_all: bool = False,
    dilate: WindowSize = 1,
) -> Variable:
    """The patches that `convolution_2d` would see of x, (batch, channels, height, width).

    The result is (batch, channels * kh * kw, output height, output width).
    """
    x = spatial_input("im2col", x, 2)
    window = sliding_window("im2col", x.shape[2:], ksize, stride, pad, dilate, cover_all)
    return Im2Col(window).apply((x,))[0]


def local_convolution_2d(
    x: Operand, W: Operand, b: Operand | None = None, stride: WindowSize = 1
) -> Variable:
    """Like `convolution_2d` without padding, with different filters at each output position.

    x is (batch, channels, height, width), W is (filters, output height, output width, channels,
    kh, kw), and b is (filters, output height, output width).
    """
    op = "local_convolution_2d"
    x, W = spatial_input(op, x, 2), float_input(op, "W", W)
    check_ndim(op, "W", W, 6, "(filters, output height, output width, channels, kh, kw)")
    check_input_channels(op, x, W, W.shape[3])
    window = sliding_window(op, x.shape[2:], W.shape[4:], stride, 0, 1, cover_all=False)
    if window.out_size != W.shape[1:3]:
        raise InvalidType(
            f"{op}: the output has size {window.out_size}, but W has filters for {W.shape[1:3]} "
            f"(x: {x.shape}, W: {W.shape}, stride: {stride})."
        )
    x, W, *bias = in_half(*layer_inputs(op, x, W, b, W.shape[:3]))
    # One matrix product for each output position.
    patches = transpose(Im2Col(window).of(x), (2, 3, 0, 1))
    filters = transpose(reshape(W, (*W.shape[:3], patches.shape[-1])), (1, 2, 3, 0))
    y = transpose(matmul(patches, filters), (2, 3, 0, 1))
    return y + bias[0] if bias else y
