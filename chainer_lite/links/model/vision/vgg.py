"""The networks of Simonyan and Zisserman (2015)."""

from __future__ import annotations

import collections
import functools
from typing import Any, ClassVar

from chainer_lite.backends.arrays import Array
from chainer_lite.functions.activation.pointwise import relu
from chainer_lite.functions.activation.softmax import softmax
from chainer_lite.functions.noise.dropout import dropout
from chainer_lite.functions.pooling.max_pooling import max_pooling_2d
from chainer_lite.initializers.fixed import as_initializer
from chainer_lite.initializers.random import Normal
from chainer_lite.links.connection.convolution import Convolution2D
from chainer_lite.links.connection.linear import Linear
from chainer_lite.links.model.vision.images import Size, prepare_image
from chainer_lite.links.model.vision.pretrained import PretrainedNetwork, Stages
from chainer_lite.support.files import PathLike

_BGR_MEAN = (103.939, 116.779, 123.68)
_WIDTHS = (64, 128, 256, 512, 512)


def prepare(image: Any, size: Size = (224, 224)) -> Array:
    """An image as VGG's input: (3, height, width), in BGR order, less the mean of ImageNet.

    It is a PIL image, or a grey or RGB array of values from 0 to 255. An array's channels come
    last, unless its first axis has length 1 or 3. `size` is (width, height), or None to keep it.
    """
    return prepare_image(image, size, _BGR_MEAN)


class VGGLayers(PretrainedNetwork):
    """The base of `VGG16Layers` and `VGG19Layers`."""

    _bgr_mean = _BGR_MEAN
    _feature_layer = "fc7"
    _depths: ClassVar[tuple[int, ...]]  # how many convolutions come before each pooling

    def _blocks(self) -> list[list[str]]:
        return [
            [f"conv{block}_{number}" for number in range(1, depth + 1)]
            for block, depth in enumerate(self._depths, 1)
        ]

    def _add_layers(self, initialW: Any) -> None:
        def add_convolutions(part: slice) -> None:
            for names, inputs, width in zip(self._blocks(), (3, *_WIDTHS), _WIDTHS, strict=False):
                for name in names[part]:
                    channels = inputs if name == names[0] else width
                    self.add_link(name, Convolution2D(channels, width, 3, pad=1, initialW=initialW))

        initialW = as_initializer(initialW, Normal(0.01))
        add_convolutions(slice(3))
        with self.init_scope():
            self.fc6 = Linear(512 * 7 * 7, 4096, initialW=initialW)
            self.fc7 = Linear(4096, 4096, initialW=initialW)
            self.fc8 = Linear(4096, 1000, initialW=initialW)
        add_convolutions(slice(3, None))  # last, so that a seed gives Chainer's weights

    @property
    def functions(self) -> Stages:
        stages: Stages = collections.OrderedDict()
        for block, names in enumerate(self._blocks(), 1):
            stages.update({name: [self[name], relu] for name in names})
            stages[f"pool{block}"] = [functools.partial(max_pooling_2d, ksize=2)]
        stages.update(
            fc6=[self.fc6, relu, dropout],
            fc7=[self.fc7, relu, dropout],
            fc8=[self.fc8],
            prob=[softmax],
        )
        return stages


class VGG16Layers(VGGLayers):
    """VGG with 16 layers of weights.

    `pretrained_model` is the path of an npz file, or None for random weights. 'auto' means
    pfnet/chainer/models/VGG_ILSVRC_16_layers.npz under the data set root. Nothing is downloaded.
    """

    _depths = (2, 2, 3, 3, 3)

    def __init__(self, pretrained_model: PathLike | None = "auto") -> None:
        super().__init__(pretrained_model, "VGG_ILSVRC_16_layers.npz")


class VGG19Layers(VGGLayers):
    """Like `VGG16Layers`, with 19 layers. Its file is VGG_ILSVRC_19_layers.npz."""

    _depths = (2, 2, 4, 4, 4)

    def __init__(self, pretrained_model: PathLike | None = "auto") -> None:
        super().__init__(pretrained_model, "VGG_ILSVRC_19_layers.npz")
