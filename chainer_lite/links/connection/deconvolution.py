"""Transposed convolutional layers."""

from __future__ import annotations

from typing import Any, ClassVar

from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import WindowSize
from chainer_lite.functions.connection.deconvolution import deconvolution_2d, deconvolution_nd
from chainer_lite.functions.windows import OptionalSize, spatial_input
from chainer_lite.links.connection.sliding import GroupedLayer


class Deconvolution2D(GroupedLayer):
    """`functions.deconvolution_2d`, with W of shape (in_channels, out_channels / groups, *ksize).

    `Deconvolution2D(out_channels, ksize)` and `Deconvolution2D(None, ...)` take `in_channels` from
    the first input. The initial values are as for `Linear`. An initializer takes the second axis
    of W for the inputs, so its fan-in counts the output channels.
    """

    _is_transposed = True

    def __init__(
        self,
        in_channels: int | None,
        out_channels: WindowSize,
        ksize: WindowSize | None = None,
        stride: WindowSize = 1,
        pad: WindowSize = 0,
        nobias: bool = False,
        outsize: OptionalSize = None,
        initialW: Any = None,
        initial_bias: Any = None,
        *,
        dilate: WindowSize = 1,
        groups: int = 1,
    ) -> None:
        self.outsize = (None, None) if outsize is None else outsize
        sizes = (in_channels, out_channels, ksize, stride, pad)
        super().__init__(2, *sizes, nobias, initialW, initial_bias, dilate, groups)

    def forward(self, x: Operand) -> Variable:
        """x is (batch, in_channels, height, width)."""
        inputs = (x, self._filters(x), self.b)
        return deconvolution_2d(
            *inputs, self.stride, self.pad, self.outsize, dilate=self.dilate, groups=self.groups
        )


class DeconvolutionND(GroupedLayer):
    """`Deconvolution2D` for `ndim` spatial axes."""

    _is_nd = _is_transposed = True

    def __init__(
        self,
        ndim: int,
        in_channels: int | None,
        out_channels: WindowSize,
        ksize: WindowSize | None = None,
        stride: WindowSize = 1,
        pad: WindowSize = 0,
        nobias: bool = False,
        outsize: OptionalSize = None,
        initialW: Any = None,
        initial_bias: Any = None,
        dilate: WindowSize = 1,
        groups: int = 1,
    ) -> None:
        self.outsize = outsize
        sizes = (in_channels, out_channels, ksize, stride, pad)
        super().__init__(ndim, *sizes, nobias, initialW, initial_bias, dilate, groups)

    def forward(self, x: Operand) -> Variable:
        """x is (batch, in_channels, *spatial)."""
        x = spatial_input(type(self).__name__, x, self._ndim)
        options = (self.stride, self.pad, self.outsize, self.dilate, self.groups)
        return deconvolution_nd(x, self._filters(x), self.b, *options)


class _FixedDeconvolution(DeconvolutionND):
    _fixed_ndim: ClassVar[int]

    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        ksize: WindowSize,
        stride: WindowSize = 1,
        pad: WindowSize = 0,
        nobias: bool = False,
        outsize: OptionalSize = None,
        initialW: Any = None,
        initial_bias: Any = None,
        dilate: WindowSize = 1,
        groups: int = 1,
    ) -> None:
        sizes = (self._fixed_ndim, in_channels, out_channels, ksize, stride, pad)
        super().__init__(*sizes, nobias, outsize, initialW, initial_bias, dilate, groups)


class Deconvolution1D(_FixedDeconvolution):
    """`DeconvolutionND` for sequences, (batch, channels, length)."""

    _fixed_ndim = 1


class Deconvolution3D(_FixedDeconvolution):
    """`DeconvolutionND` for volumes, (batch, channels, depth, height, width)."""

    _fixed_ndim = 3
