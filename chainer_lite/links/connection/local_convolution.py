"""A convolution with other filters at each position."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import WindowSize
from chainer_lite.functions.connection.patches import local_convolution_2d
from chainer_lite.functions.windows import sliding_window, spatial_input
from chainer_lite.links.connection.sliding import SlidingLayer


class LocalConvolution2D(SlidingLayer):
    """`functions.local_convolution_2d` of images whose height and width are `in_size`.

    `ksize` is required. If `in_channels` or `in_size` is None, both come from the first input. The
    initial values are as for `Linear`.
    """

    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        in_size: WindowSize | None = None,
        ksize: WindowSize | None = None,
        stride: WindowSize = 1,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        if ksize is None:
            raise InvalidType("LocalConvolution2D needs a ksize, which comes after in_size.")
        super().__init__(2, ksize, stride, nobias, initialW, initial_bias)
        self.out_channels = out_channels
        self.nobias = nobias
        if in_channels is not None and in_size is not None:
            self._initialize_params(in_channels, in_size)

    def _initialize_params(self, in_channels: int, in_size: Any) -> None:
        size = self._per_axis("in_size", in_size)
        window = sliding_window(type(self).__name__, size, self.ksize, self.stride, 0, 1, False)
        outputs = (self.out_channels, *window.out_size)
        self.W.initialize((*outputs, in_channels, *window.ksize))
        self._initialize_bias(outputs)

    def _initialize_for(self, x: Operand) -> None:
        shape = spatial_input(type(self).__name__, x, 2).shape
        self._initialize_params(shape[1], shape[2:])

    def forward(self, x: Operand) -> Variable:
        """x is (batch, in_channels, *in_size)."""
        return local_convolution_2d(x, self._filters(x), self.b, self.stride)
