"""What the convolutions and deconvolutions share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from chainer_lite.autograd.checks import as_integer
from chainer_lite.autograd.variable import Operand
from chainer_lite.backends.arrays import Shape
from chainer_lite.functions.windows import per_axis, spatial_input
from chainer_lite.links.connection.layer import Layer, group_size


class SlidingLayer(Layer):
    """A layer whose filters slide over `ndim` spatial axes."""

    ksize: Any
    stride: Any
    _initialize_params: Callable[..., None]

    def __init__(
        self,
        ndim: int,
        ksize: Any,
        stride: Any,
        nobias: bool,
        initialW: Any,
        initial_bias: Any,
    ) -> None:
        super().__init__(nobias, initialW, initial_bias)
        self._ndim = as_integer(type(self).__name__, "ndim", ndim, 1)
        self._per_axis("ksize", ksize)
        self.ksize = ksize
        self.stride = self._per_axis("stride", stride)

    def _per_axis(self, name: str, value: Any, least: int = 1) -> Shape:
        return per_axis(type(self).__name__, name, value, self._ndim, least)

    def _initialize_for(self, x: Operand) -> None:
        """The first input is checked, since a bad one must not decide the parameters' shapes."""
        self._initialize_params(spatial_input(type(self).__name__, x, self._ndim).shape[1])

    def _filters(self, x: Operand) -> Operand:
        if self.W._array is None:
            self._initialize_for(x)
        return self.W


class GroupedLayer(SlidingLayer):
    """A sliding layer with padding, dilation and groups of channels.

    Without `ksize`, the two sizes that are given are `out_channels` and `ksize`.
    """

    pad: Any
    _is_nd = _is_transposed = False

    def __init__(
        self,
        ndim: int,
        in_channels: int | None,
        out_channels: Any,
        ksize: Any,
        stride: Any,
        pad: Any,
        nobias: bool,
        initialW: Any,
        initial_bias: Any,
        dilate: Any = 1,
        groups: int = 1,
    ) -> None:
        if ksize is None:
            in_channels, out_channels, ksize = None, in_channels, out_channels
        if out_channels is None:
            raise TypeError(f"{type(self).__name__} needs out_channels and a ksize.")
        super().__init__(ndim, ksize, stride, nobias, initialW, initial_bias)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.pad = self._per_axis("pad", pad, least=0)
        self.dilate = self._per_axis("dilate", dilate)
        self.groups = int(groups)
        if self._is_nd:  # Chainer's N-dimensional links store these the other way round
            self.ksize, self.stride, self.pad = self._per_axis("ksize", ksize), stride, pad
        if in_channels is not None:
            self._initialize_params(in_channels)
        self._initialize_bias(out_channels)

    def _initialize_params(self, in_channels: int) -> None:
        op = type(self).__name__
        inputs = group_size(op, "input channels", in_channels, self.groups)
        outputs = group_size(op, "output channels", self.out_channels, self.groups)
        channels = (in_channels, outputs) if self._is_transposed else (self.out_channels, inputs)
        self.W.initialize((*channels, *self._per_axis("ksize", self.ksize)))

    @property
    def printable_specs(self) -> Iterator[tuple[str, Any]]:
        for name in ("in_channels", "out_channels", "ksize", "stride", "pad"):
            yield name, getattr(self, name)
        yield "nobias", self.b is None
        yield "dilate", self.dilate
        yield "groups", self.groups
