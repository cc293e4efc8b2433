"""Convolutional layers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

from chainer_lite.core.checks import float_input
from chainer_lite.core.errors import InvalidType
from chainer_lite.core.variable import Operand, Variable
from chainer_lite.functions.connection.convolution import convolution_2d
from chainer_lite.functions.windows import check_spatial, per_axis
from chainer_lite.links.connection.layer import Layer


class Convolution2D(Layer):
    """`functions.convolution_2d`, with W of shape (out_channels, in_channels / groups, *ksize).

    `Convolution2D(out_channels, ksize)` and `Convolution2D(None, ...)` take `in_channels` from the
    first input. The initial values are as for `Linear`.
    """

    def __init__(
        self,
        in_channels: int | None,
        out_channels: Any,
        ksize: Any = None,
        stride: Any = 1,
        pad: Any = 0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
        *,
        dilate: Any = 1,
        groups: int = 1,
    ) -> None:
        if ksize is None:
            in_channels, out_channels, ksize = None, in_channels, out_channels
        super().__init__(out_channels, nobias, initialW, initial_bias)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.ksize = ksize
        self.stride = per_axis("Convolution2D", "stride", stride, 2)
        self.pad = per_axis("Convolution2D", "pad", pad, 2, least=0)
        self.dilate = per_axis("Convolution2D", "dilate", dilate, 2)
        self.groups = int(groups)
        if in_channels is not None:
            self._initialize_params(in_channels)

    @classmethod
    def from_params(
        cls,
        W: Operand,
        b: Operand = None,
        stride: Any = 1,
        pad: Any = 0,
        nobias: bool = False,
        *,
        dilate: Any = 1,
        groups: int = 1,
    ) -> Self:
        """Make the link from copies of these arrays. Without `b` the bias is zero."""
        op = "Convolution2D.from_params"
        check_spatial(op, "W", float_input(op, "W", W), 2, "filters, channels / groups")
        link = cls(None, len(W), W.shape[2:], stride, pad, nobias, dilate=dilate, groups=groups)
        link.in_channels = W.shape[1] * groups
        link._adopt(W, b)
        return link

    def _initialize_params(self, in_channels: int) -> None:
        if self.groups < 1 or in_channels % self.groups or self.out_channels % self.groups:
            raise InvalidType(
                f"Convolution2D: {in_channels} input and {self.out_channels} output channels "
                f"cannot be divided into {self.groups} groups."
            )
        ksize = per_axis("Convolution2D", "ksize", self.ksize, 2)
        self.W.initialize((self.out_channels, in_channels // self.groups, *ksize))

    @property
    def printable_specs(self) -> Iterator[tuple[str, Any]]:
        for name in ("in_channels", "out_channels", "ksize", "stride", "pad"):
            yield name, getattr(self, name)
        yield "nobias", self.b is None
        yield "dilate", self.dilate
        yield "groups", self.groups

    def forward(self, x: Operand) -> Variable:
        if self.W.array is None:
            x = float_input("convolution_2d", "x", x)
            check_spatial("convolution_2d", "x", x, 2, "batch, channels")
            self._initialize_params(x.shape[1])
        return convolution_2d(
            x, self.W, self.b, self.stride, self.pad, dilate=self.dilate, groups=self.groups
        )
