"""A convolution of each channel by itself."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import WindowSize
from chainer_lite.functions.connection.convolution import depthwise_convolution_2d
from chainer_lite.links.connection.sliding import SlidingLayer


class DepthwiseConvolution2D(SlidingLayer):
    """`functions.depthwise_convolution_2d`, with W of shape (multiplier, in_channels, *ksize).

    If `in_channels` is None it comes from the first input. The initial values are as for `Linear`.
    """

    def __init__(
        self,
        in_channels: int | None,
        channel_multiplier: int,
        ksize: WindowSize,
        stride: WindowSize = 1,
        pad: WindowSize = 0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        super().__init__(2, ksize, stride, nobias, initialW, initial_bias)
        self.channel_multiplier = channel_multiplier
        self.pad = self._per_axis("pad", pad, least=0)
        self.nobias = nobias
        if in_channels is not None:
            self._initialize_params(in_channels)

    def _initialize_params(self, in_channels: int) -> None:
        ksize = self._per_axis("ksize", self.ksize)
        self.W.initialize((self.channel_multiplier, in_channels, *ksize))
        self._initialize_bias(self.channel_multiplier * in_channels)

    def forward(self, x: Operand) -> Variable:
        """x is (batch, in_channels, height, width)."""
        return depthwise_convolution_2d(x, self._filters(x), self.b, self.stride, self.pad)
