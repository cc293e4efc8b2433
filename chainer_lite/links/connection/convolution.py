"""Convolutional layers."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from chainer_lite.autograd.checks import float_input
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Shape, WindowSize
from chainer_lite.functions.connection.convolution import convolution_2d, convolution_nd
from chainer_lite.functions.windows import check_spatial, spatial_input
from chainer_lite.links.connection.sliding import GroupedLayer


def _filter_shape(link_class: type, W: Operand, ndim: int | None) -> Shape:
    op = f"{link_class.__name__}.from_params"
    filters = float_input(op, "W", W)
    check_spatial(op, "W", filters, ndim, "filters, channels / groups")
    return filters.shape


class Convolution2D(GroupedLayer):
    """`functions.convolution_2d`, with W of shape (out_channels, in_channels / groups, *ksize).

    `Convolution2D(out_channels, ksize)` and `Convolution2D(None, ...)` take `in_channels` from the
    first input. The initial values are as for `Linear`.

    ```python
    layer = L.Convolution2D(3, 16, ksize=3, pad=1)
    assert layer(np.ones((8, 3, 32, 32), np.float32)).shape == (8, 16, 32, 32)
    ```
    """

    def __init__(
        self,
        in_channels: int | None,
        out_channels: WindowSize,
        ksize: WindowSize | None = None,
        stride: WindowSize = 1,
        pad: WindowSize = 0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
        *,
        dilate: WindowSize = 1,
        groups: int = 1,
    ) -> None:
        sizes = (in_channels, out_channels, ksize, stride, pad)
        super().__init__(2, *sizes, nobias, initialW, initial_bias, dilate, groups)

    @classmethod
    def from_params(
        cls,
        W: Operand,
        b: Operand | None = None,
        stride: WindowSize = 1,
        pad: WindowSize = 0,
        nobias: bool = False,
        *,
        dilate: WindowSize = 1,
        groups: int = 1,
    ) -> Self:
        """Make the link from copies of these arrays. Without `b` the bias is zero."""
        shape = _filter_shape(cls, W, 2)
        link = cls(None, shape[0], shape[2:], stride, pad, nobias, dilate=dilate, groups=groups)
        link.in_channels = shape[1] * groups
        link._adopt(W, b)
        return link

    def forward(self, x: Operand) -> Variable:
        """x is (batch, in_channels, height, width)."""
        W = self._filters(x)
        return convolution_2d(
            x, W, self.b, self.stride, self.pad, dilate=self.dilate, groups=self.groups
        )


class DilatedConvolution2D(GroupedLayer):
    """`Convolution2D` without groups, and with `dilate` as its sixth argument."""

    def __init__(
        self,
        in_channels: int | None,
        out_channels: WindowSize,
        ksize: WindowSize | None = None,
        stride: WindowSize = 1,
        pad: WindowSize = 0,
        dilate: WindowSize = 1,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        sizes = (in_channels, out_channels, ksize, stride, pad)
        super().__init__(2, *sizes, nobias, initialW, initial_bias, dilate)

    def forward(self, x: Operand) -> Variable:
        """x is (batch, in_channels, height, width)."""
        W = self._filters(x)
        return convolution_2d(x, W, self.b, self.stride, self.pad, dilate=self.dilate)


class ConvolutionND(GroupedLayer):
    """`Convolution2D` for `ndim` spatial axes, with `cover_all` as in `convolution_nd`."""

    _is_nd = True
    _fixed_ndim: ClassVar[int | None] = None

    def __init__(
        self,
        ndim: int,
        in_channels: int | None,
        out_channels: WindowSize,
        ksize: WindowSize | None = None,
        stride: WindowSize = 1,
        pad: WindowSize = 0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
        cover_all: bool = False,
        dilate: WindowSize = 1,
        groups: int = 1,
    ) -> None:
        self.cover_all = cover_all
        sizes = (in_channels, out_channels, ksize, stride, pad)
        super().__init__(ndim, *sizes, nobias, initialW, initial_bias, dilate, groups)

    @classmethod
    def from_params(
        cls,
        W: Operand,
        b: Operand | None = None,
        stride: WindowSize = 1,
        pad: WindowSize = 0,
        nobias: bool = False,
        *,
        cover_all: bool = False,
        dilate: WindowSize = 1,
        groups: int = 1,
    ) -> Self:
        """Make the link from copies of these arrays. Without `b` the bias is zero."""
        shape = _filter_shape(cls, W, cls._fixed_ndim)
        ndim = () if cls._fixed_ndim else (len(shape) - 2,)
        arguments: tuple[Any, ...] = (*ndim, None, shape[0], shape[2:], stride, pad, nobias)
        options: dict[str, Any] = {"cover_all": cover_all, "dilate": dilate, "groups": groups}
        link = cls(*arguments, **options)
        link.in_channels = shape[1] * groups
        link._adopt(W, b)
        return link

    def forward(self, x: Operand) -> Variable:
        """x is (batch, in_channels, *spatial)."""
        x = spatial_input(type(self).__name__, x, self._ndim)
        options = (self.stride, self.pad, self.cover_all, self.dilate, self.groups)
        return convolution_nd(x, self._filters(x), self.b, *options)


class _FixedConvolution(ConvolutionND):
    _fixed_ndim: ClassVar[int]

    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        ksize: WindowSize,
        stride: WindowSize = 1,
        pad: WindowSize = 0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
        cover_all: bool = False,
        dilate: WindowSize = 1,
        groups: int = 1,
    ) -> None:
        sizes = (self._fixed_ndim, in_channels, out_channels, ksize, stride, pad)
        super().__init__(*sizes, nobias, initialW, initial_bias, cover_all, dilate, groups)


class Convolution1D(_FixedConvolution):
    """`ConvolutionND` for sequences, (batch, channels, length)."""

    _fixed_ndim = 1


class Convolution3D(_FixedConvolution):
    """`ConvolutionND` for volumes, (batch, channels, depth, height, width)."""

    _fixed_ndim = 3
