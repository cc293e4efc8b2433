"""A convolution that learns where its taps look (Dai et al. 2017)."""

from __future__ import annotations

import math
from typing import Any

from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import WindowSize
from chainer_lite.functions.connection.deformable_convolution import (
    deformable_convolution_2d_sampler,
)
from chainer_lite.functions.windows import per_axis
from chainer_lite.initializers.fixed import Zero, as_initializer
from chainer_lite.links.connection.convolution import Convolution2D
from chainer_lite.links.connection.sliding import GroupedLayer
from chainer_lite.model.chain import Chain


class DeformableConvolution2DSampler(GroupedLayer):
    """The filters of `DeformableConvolution2D`, applied at given offsets."""

    def forward(self, x: Operand, offset: Operand) -> Variable:
        """`offset` is (batch, 2 * kh * kw, output height, output width)."""
        W = self._filters(x)
        return deformable_convolution_2d_sampler(x, offset, W, self.b, self.stride, self.pad)


class DeformableConvolution2D(Chain):
    """A convolution, `deform_conv`, whose taps are moved by the output of another, `offset_conv`.

    If `in_channels` is None it comes from the first input. The initial values are as for `Linear`,
    except that the weights of `deform_conv` start at zero.
    """

    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        ksize: WindowSize,
        stride: WindowSize = 1,
        pad: WindowSize = 0,
        offset_nobias: bool = False,
        offset_initialW: Any = None,
        offset_initial_bias: Any = None,
        deform_nobias: bool = False,
        deform_initialW: Any = None,
        deform_initial_bias: Any = None,
    ) -> None:
        super().__init__()
        offsets = 2 * math.prod(per_axis(type(self).__name__, "ksize", ksize, 2))
        window = (ksize, stride, pad)
        offset = (offset_nobias, offset_initialW, offset_initial_bias)
        deform = (deform_nobias, as_initializer(deform_initialW, Zero()), deform_initial_bias)
        with self.init_scope():
            self.offset_conv = Convolution2D(in_channels, offsets, *window, *offset)
            self.deform_conv = DeformableConvolution2DSampler(
                2, in_channels, out_channels, *window, *deform
            )

    def forward(self, x: Operand) -> Variable:
        """x is (batch, in_channels, height, width)."""
        y: Variable = self.deform_conv(x, self.offset_conv(x))
        return y
