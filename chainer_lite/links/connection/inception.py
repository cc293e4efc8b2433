"""Blocks of parallel convolutions whose outputs are joined (Szegedy et al. 2015)."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.configuration import get_dtype
from chainer_lite.functions.activation.pointwise import relu
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.pooling.average_pooling import average_pooling_2d
from chainer_lite.functions.pooling.max_pooling import max_pooling_2d
from chainer_lite.links.connection.convolution import Convolution2D
from chainer_lite.links.normalization.batch_normalization import BatchNormalization
from chainer_lite.model.chain import Chain


class Inception(Chain):
    """Four paths, which keep the image's size and give `out1 + out3 + out5 + proj_pool` channels.

    They are a 1x1 convolution; a 3x3 and a 5x5 one, each after a projection to `proj3` or `proj5`
    channels; and a 3x3 max pooling with a projection. ReLU follows each convolution.
    """

    def __init__(
        self,
        in_channels: int | None,
        out1: int,
        proj3: int,
        out3: int,
        proj5: int,
        out5: int,
        proj_pool: int,
        conv_init: Any = None,
        bias_init: Any = None,
    ) -> None:
        def convolution(inputs: int | None, outputs: int, ksize: int) -> Convolution2D:
            return Convolution2D(
                inputs, outputs, ksize, pad=ksize // 2, initialW=conv_init, initial_bias=bias_init
            )

        super().__init__()
        with self.init_scope():
            self.conv1 = convolution(in_channels, out1, 1)
            self.proj3 = convolution(in_channels, proj3, 1)
            self.conv3 = convolution(proj3, out3, 3)
            self.proj5 = convolution(in_channels, proj5, 1)
            self.conv5 = convolution(proj5, out5, 5)
            self.projp = convolution(in_channels, proj_pool, 1)

    def forward(self, x: Operand) -> Variable:
        """x is (batch, in_channels, height, width)."""
        paths = [
            self.conv1(x),
            self.conv3(relu(self.proj3(x))),
            self.conv5(relu(self.proj5(x))),
            self.projp(max_pooling_2d(x, 3, stride=1, pad=1)),
        ]
        return relu(concat(paths))


class InceptionBN(Chain):
    """`Inception` with batch normalization, and two 3x3 convolutions for the 5x5 one.

    `out1=0` leaves out the 1x1 path, and `proj_pool=None` the projection after the pooling, which
    is 'max' or 'avg'. Each path ends with `stride`. `dtype` is only the normalizations'.
    """

    def __init__(
        self,
        in_channels: int | None,
        out1: int,
        proj3: int,
        out3: int,
        proj33: int,
        out33: int,
        pooltype: str,
        proj_pool: int | None = None,
        stride: int = 1,
        conv_init: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        def add(name: str, inputs: int | None, outputs: int, ksize: int, stride: int = 1) -> None:
            convolution = Convolution2D(
                inputs, outputs, ksize, stride, ksize // 2, nobias=True, initialW=conv_init
            )
            self.add_link(name, convolution)
            self.add_link(f"{name}n", BatchNormalization(outputs, dtype=get_dtype(dtype)))

        if pooltype not in ("max", "avg"):
            raise NotImplementedError(
                f"InceptionBN: pooltype must be 'max' or 'avg', but is {pooltype!r}."
            )
        super().__init__()
        self.out1 = out1
        self.proj_pool = proj_pool
        self.stride = stride
        self.pooltype = pooltype
        add("proj3", in_channels, proj3, 1)
        add("conv3", proj3, out3, 3, stride)
        add("proj33", in_channels, proj33, 1)
        add("conv33a", proj33, out33, 3)
        add("conv33b", out33, out33, 3, stride)
        if out1 > 0:
            add("conv1", in_channels, out1, 1, stride)
        if proj_pool is not None:
            add("poolp", in_channels, proj_pool, 1)

    def _path(self, h: Operand, *names: str) -> Operand:
        for name in names:
            h = relu(self[f"{name}n"](self[name](h)))
        return h

    def forward(self, x: Operand) -> Variable:
        """x is (batch, in_channels, height, width)."""
        paths = [self._path(x, "conv1")] if self.out1 > 0 else []
        paths.append(self._path(x, "proj3", "conv3"))
        paths.append(self._path(x, "proj33", "conv33a", "conv33b"))
        if self.pooltype == "max":
            pooled = max_pooling_2d(x, 3, self.stride, pad=1, cover_all=False)
        else:
            pooled = average_pooling_2d(x, 3, self.stride, pad=1)
        paths.append(pooled if self.proj_pool is None else self._path(pooled, "poolp"))
        return concat(paths)
