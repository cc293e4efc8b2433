"""Convolution. It and its two adjoints are each other's derivatives."""

from __future__ import annotations

from typing import ClassVar

from chainer_lite.autograd.batching.rules import batch_size, folded_into, unfolded_from
from chainer_lite.autograd.bilinear import BilinearOp
from chainer_lite.autograd.checks import as_integer, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Wanted
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.autograd.ops.shaping import Reshape, reshape, transpose
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape, WindowSize
from chainer_lite.backends.promotion import Autocast
from chainer_lite.functions.connection.weights import check_input_channels, layer_inputs
from chainer_lite.functions.windows import check_spatial, sliding_window, spatial_input
from chainer_lite.kernels import convolution as kernels
from chainer_lite.kernels.common.windows import Window


class _Product(BilinearOp):
    """One of the three maps that relate a convolution's input x, filters W and output y.

    Under `vmap`, the examples of one factor join an axis that it shares only with the result. If
    both factors are batched, each example becomes further groups. So nothing shared is copied.
    """

    window: Window
    groups: int

    # The layouts of the two factors and the result. A letter stands for the batch (n), all filters
    # (F), all channels (C), or the channels of one group (c).
    _autocast = Autocast.HALF
    _layouts: ClassVar[tuple[str, str, str]]

    def _result_shape(self, a: Shape, b: Shape) -> Shape:
        raise NotImplementedError

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        a, b, *bias = inputs
        if 0 not in axes[1:]:
            return self._product_of_batches(inputs, axes)
        y = self._product_of_batches((a, b), axes) if 0 in axes[:2] else self.fresh().of(a, b)
        if not bias:
            return y
        *examples, length = bias[0].shape
        ones = (1,) * len(self.window.ksize)
        return y + Reshape((*examples, 1, length, *ones)).of(bias[0])

    def _product_of_batches(self, inputs: Inputs, axes: BatchAxes) -> Variable:
        size, (a, b, *bias), layouts = batch_size(inputs, axes), inputs, self._layouts
        shape = (size, *self._result_shape(a.shape[axes[0] == 0 :], b.shape[axes[1] == 0 :]))
        if axes[:2] == (0, 0):
            if not size:  # there would be no groups
                return self._product_of_batches((a, Sum((0,), keepdims=False).of(b)), (0, None))
            of_a, of_b, of_result = (int(layout[0] == "n") for layout in layouts)
            y = self.fresh(groups=size * self.groups).of(folded_into(a, of_a), folded_into(b, of_b))
            return unfolded_from(y, shape, of_result)
        factors, index = [a, b], axes.index(0)
        (letter,) = set(layouts[index].lower()) & set(layouts[2].lower())

        def place(layout: str) -> tuple[int, int]:
            axis = layout.lower().index(letter)
            return axis, self.groups if layout[axis].isupper() else 1

        factors[index] = folded_into(factors[index], *place(layouts[index]))
        return unfolded_from(self.fresh().apply((*factors, *bias))[0], shape, *place(layouts[2]))


def _bias_gradient(gy: Operand) -> Operand:
    return Sum((0, *range(2, gy.ndim)), keepdims=False).of(gy)


class Convolution(_Product):
    _layouts = ("nC", "Fc", "nF")

    def _result_shape(self, x: Shape, W: Shape) -> Shape:
        return x[0], W[0], *self.window.out_size

    def compute(self, x: Array, W: Array, b: Array | None = None) -> Array:
        return kernels.convolve(x, W, b, self.window, self.groups)

    def vjp(self, wanted: Wanted, gy: Operand, x: Operand, W: Operand) -> Gradients:
        window, groups = self.window, self.groups
        return (
            Deconvolution(window, groups).of(gy, W) if 0 in wanted else None,
            ConvolutionWeightGradient(window, groups).of(x, gy) if 1 in wanted else None,
            _bias_gradient(gy) if 2 in wanted else None,
        )


class Deconvolution(_Product):
    _layouts = ("nF", "Fc", "nC")

    def _result_shape(self, y: Shape, W: Shape) -> Shape:
        return y[0], W[1] * self.groups, *self.window.in_size

    def compute(self, y: Array, W: Array, b: Array | None = None) -> Array:
        return kernels.deconvolve(y, W, b, self.window, self.groups)

    def vjp(self, wanted: Wanted, gx: Operand, y: Operand, W: Operand) -> Gradients:
        window, groups = self.window, self.groups
        return (
            Convolution(window, groups).of(gx, W) if 0 in wanted else None,
            ConvolutionWeightGradient(window, groups).of(gx, y) if 1 in wanted else None,
            _bias_gradient(gx) if 2 in wanted else None,
        )


class ConvolutionWeightGradient(_Product):
    _layouts = ("nC", "nF", "Fc")

    def _result_shape(self, x: Shape, y: Shape) -> Shape:
        return y[1], x[1] // self.groups, *self.window.ksize

    def compute(self, x: Array, y: Array) -> Array:
        return kernels.weight_gradient(x, y, self.window, self.groups)

    def vjp(self, wanted: Wanted, gW: Operand, x: Operand, y: Operand) -> Gradients:
        return (
            Deconvolution(self.window, self.groups).of(y, gW) if 0 in wanted else None,
            Convolution(self.window, self.groups).of(x, gW) if 1 in wanted else None,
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
    b: Operand | None,
    stride: WindowSize,
    pad: WindowSize,
    cover_all: bool,
    dilate: WindowSize,
    groups: int,
) -> Variable:
    x, groups = spatial_input(op, x, ndim), as_integer(op, "groups", groups, 1)
    W = filters_input(op, x, W, groups)
    window = sliding_window(op, x.shape[2:], W.shape[2:], stride, pad, dilate, cover_all)
    return Convolution(window, groups).apply(layer_inputs(op, x, W, b, len(W)))[0]


def convolution_2d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: WindowSize = 1,
    pad: WindowSize = 0,
    cover_all: bool = False,
    *,
    dilate: WindowSize = 1,
    groups: int = 1,
) -> Variable:
    """Slide filters over images, without flipping them.

    `y[n, f, i, j] = sum(W[f, c, k, l] * x[n, c, i * stride + k * dilate, j * stride + l * dilate])
    + b[f]`, summed over c, k and l, where x has first been padded with zeros on each side.

    x is (batch, channels, height, width), W is (filters, channels / groups, kh, kw), and b is
    (filters,). Each group of filters sees its own group of channels. A length n becomes
    `(n + 2 * pad - dilate * (k - 1) - 1) // stride + 1`. `stride`, `pad` and `dilate` are an
    integer or a pair. With `cover_all`, windows may overhang at the end so every pixel is used.

    ```python
    x, W = np.ones((8, 3, 32, 32), np.float32), np.ones((16, 3, 3, 3), np.float32)
    assert F.convolution_2d(x, W, stride=2, pad=1).shape == (8, 16, 16, 16)
    ```
    """
    return _convolution("convolution_2d", 2, x, W, b, stride, pad, cover_all, dilate, groups)


def convolution_1d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: WindowSize = 1,
    pad: WindowSize = 0,
    cover_all: bool = False,
    dilate: WindowSize = 1,
    groups: int = 1,
) -> Variable:
    """`convolution_2d` for sequences, (batch, channels, length)."""
    return _convolution("convolution_1d", 1, x, W, b, stride, pad, cover_all, dilate, groups)


def convolution_3d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: WindowSize = 1,
    pad: WindowSize = 0,
    cover_all: bool = False,
    dilate: WindowSize = 1,
    groups: int = 1,
) -> Variable:
    """`convolution_2d` for volumes, (batch, channels, depth, height, width)."""
    return _convolution("convolution_3d", 3, x, W, b, stride, pad, cover_all, dilate, groups)


def convolution_nd(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: WindowSize = 1,
    pad: WindowSize = 0,
    cover_all: bool = False,
    dilate: WindowSize = 1,
    groups: int = 1,
) -> Variable:
    """`convolution_2d` for any number of spatial axes, (batch, channels, *spatial)."""
    return _convolution("convolution_nd", None, x, W, b, stride, pad, cover_all, dilate, groups)


def dilated_convolution_2d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: WindowSize = 1,
    pad: WindowSize = 0,
    dilate: WindowSize = 1,
    cover_all: bool = False,
) -> Variable:
    """`convolution_2d` with the taps of each filter `dilate` pixels apart."""
    return _convolution("dilated_convolution_2d", 2, x, W, b, stride, pad, cover_all, dilate, 1)


def depthwise_convolution_2d(
    x: Operand, W: Operand, b: Operand | None = None, stride: WindowSize = 1, pad: WindowSize = 0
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
