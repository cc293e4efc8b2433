"""Residual networks (He et al. 2016)."""

from __future__ import annotations

import collections
from functools import partial
from typing import Any

from chainer_lite.autograd.ops.averaging import average
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.activation.pointwise import relu
from chainer_lite.functions.activation.softmax import softmax
from chainer_lite.functions.pooling.max_pooling import max_pooling_2d
from chainer_lite.initializers.fixed import as_initializer
from chainer_lite.initializers.random import HeNormal
from chainer_lite.links.connection.convolution import Convolution2D
from chainer_lite.links.connection.linear import Linear
from chainer_lite.links.model.vision.images import Size, prepare_image
from chainer_lite.links.model.vision.pretrained import PretrainedNetwork, Stages
from chainer_lite.links.normalization.batch_normalization import BatchNormalization
from chainer_lite.model.chain import Chain
from chainer_lite.support.files import PathLike

_BGR_MEAN = (103.063, 115.903, 123.152)
_DEPTHS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}  # of res2 to res5


def prepare(image: Any, size: Size = (224, 224)) -> Array:
    """Like `vgg.prepare`, with the mean that the ResNets were trained with."""
    return prepare_image(image, size, _BGR_MEAN)


class _Bottleneck(Chain):
    """Three convolutions added to their input. If the shape changes, a fourth projects that."""

    def __init__(
        self, in_channels: int, width: int, initialW: Any, strides: tuple[int, int] = (1, 1)
    ) -> None:
        super().__init__()
        shapes = [  # in_channels, out_channels, ksize, stride, pad
            (in_channels, width, 1, strides[0], 0),
            (width, width, 3, strides[1], 1),
            (width, 4 * width, 1, 1, 0),
        ]
        if in_channels != 4 * width:
            shapes.append((in_channels, 4 * width, 1, max(strides), 0))
        for number, shape in enumerate(shapes, 1):
            self.add_link(f"conv{number}", Convolution2D(*shape, nobias=True, initialW=initialW))
            self.add_link(f"bn{number}", BatchNormalization(shape[1]))

    def _convolve(self, number: int, x: Operand) -> Variable:
        y: Variable = self[f"bn{number}"](self[f"conv{number}"](x))
        return y

    def forward(self, x: Operand) -> Variable:
        h = relu(self._convolve(1, x))
        h = self._convolve(3, relu(self._convolve(2, h)))
        return relu(h + (self._convolve(4, x) if "conv4" in self._children else x))


class _Stage(Chain):
    """The bottlenecks a, b1, b2 and so on. Only the first changes the shape."""

    def __init__(
        self, depth: int, in_channels: int, width: int, initialW: Any, strides: tuple[int, int]
    ) -> None:
        super().__init__()
        self._forward = ["a", *(f"b{number}" for number in range(1, depth))]
        self.add_link("a", _Bottleneck(in_channels, width, initialW, strides))
        for name in self._forward[1:]:
            self.add_link(name, _Bottleneck(4 * width, width, initialW))

    def forward(self, x: Operand) -> Operand:
        for name in self._forward:
            x = self[name](x)
        return x


class ResNetLayers(PretrainedNetwork):
    """A ResNet with 50, 101 or 152 layers.

    `pretrained_model` is the path of an npz file, or None for random weights. 'auto' means
    pfnet/chainer/models/ResNet-{n_layers}-model.npz under the data set root. Nothing is downloaded.
    `downsample_fb` moves each stride of 2 from the 1x1 convolution to the 3x3 one after it.
    """

    _bgr_mean = _BGR_MEAN

    def __init__(
        self, pretrained_model: PathLike | None, n_layers: int, downsample_fb: bool = False
    ) -> None:
        if n_layers not in _DEPTHS:
            raise ValueError(f"ResNetLayers: n_layers must be 50, 101 or 152, not {n_layers!r}.")
        self._depths = _DEPTHS[n_layers]
        self._strides = (1, 2) if downsample_fb else (2, 1)
        super().__init__(pretrained_model, f"ResNet-{n_layers}-model.npz")

    def _add_layers(self, initialW: Any) -> None:
        he, depths = as_initializer(initialW, HeNormal()), self._depths
        with self.init_scope():
            self.conv1 = Convolution2D(3, 64, 7, stride=2, pad=3, initialW=he)
            self.bn1 = BatchNormalization(64)
            self.res2 = _Stage(depths[0], 64, 64, he, (1, 1))
            self.res3 = _Stage(depths[1], 256, 128, he, self._strides)
            self.res4 = _Stage(depths[2], 512, 256, he, self._strides)
            self.res5 = _Stage(depths[3], 1024, 512, he, self._strides)
            self.fc6 = Linear(2048, 1000, initialW=initialW)

    @property
    def functions(self) -> Stages:
        return collections.OrderedDict(
            conv1=[self.conv1, self.bn1, relu],
            pool1=[partial(max_pooling_2d, ksize=3, stride=2)],
            res2=[self.res2],
            res3=[self.res3],
            res4=[self.res4],
            res5=[self.res5],
            pool5=[partial(average, axis=(2, 3))],
            fc6=[self.fc6],
            prob=[softmax],
        )


class ResNet50Layers(ResNetLayers):
    """`ResNetLayers` with 50 layers."""

    def __init__(
        self, pretrained_model: PathLike | None = "auto", downsample_fb: bool = False
    ) -> None:
        super().__init__(pretrained_model, 50, downsample_fb)


class ResNet101Layers(ResNetLayers):
    """`ResNetLayers` with 101 layers."""

    def __init__(
        self, pretrained_model: PathLike | None = "auto", downsample_fb: bool = False
    ) -> None:
        super().__init__(pretrained_model, 101, downsample_fb)


class ResNet152Layers(ResNetLayers):
    """`ResNetLayers` with 152 layers."""

    def __init__(
        self, pretrained_model: PathLike | None = "auto", downsample_fb: bool = False
    ) -> None:
        super().__init__(pretrained_model, 152, downsample_fb)
