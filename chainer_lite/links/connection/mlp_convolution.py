"""The layer of Network in Network (Lin et al. 2014)."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from chainer_lite.autograd.checks import as_integers
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import WindowSize
from chainer_lite.functions.activation.pointwise import relu
from chainer_lite.links.connection.convolution import Convolution2D
from chainer_lite.model.chain import ChainList


class MLPConvolution2D(ChainList):
    """A convolution and then 1x1 convolutions, with `activation` between them but not at the end.

    `out_channels` has a number for each. `MLPConvolution2D(out_channels, ksize)` and
    `MLPConvolution2D(None, ...)` take `in_channels` from the first input.
    """

    def __init__(
        self,
        in_channels: Any,
        out_channels: Any,
        ksize: WindowSize | None = None,
        stride: WindowSize = 1,
        pad: WindowSize = 0,
        activation: Callable[[Variable], Variable] = relu,
        *,
        conv_init: Any = None,
        bias_init: Any = None,
    ) -> None:
        if ksize is None:
            in_channels, out_channels, ksize = None, in_channels, out_channels
        widths = as_integers("MLPConvolution2D", "out_channels", out_channels)
        if not widths:
            raise InvalidType("MLPConvolution2D: out_channels is empty.")
        initial = {"initialW": conv_init, "initial_bias": bias_init}
        super().__init__(
            Convolution2D(in_channels, widths[0], ksize, stride, pad, **initial),
            *(Convolution2D(m, n, 1, **initial) for m, n in itertools.pairwise(widths)),
        )
        self.activation = activation

    def forward(self, x: Operand) -> Variable:
        """x is (batch, in_channels, height, width)."""
        first, *others = self
        h: Variable = first(x)
        for convolution in others:
            h = convolution(self.activation(h))
        return h
