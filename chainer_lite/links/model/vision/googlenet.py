"""The first Inception network (Szegedy et al. 2015), as BVLC trained it."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

from chainer_lite.backends.arrays import Array
from chainer_lite.functions.activation.pointwise import relu
from chainer_lite.functions.activation.softmax import softmax
from chainer_lite.functions.noise.dropout import dropout
from chainer_lite.functions.normalization.local_response_normalization import (
    local_response_normalization,
)
from chainer_lite.functions.pooling.average_pooling import average_pooling_2d
from chainer_lite.functions.pooling.max_pooling import max_pooling_2d
from chainer_lite.initializers.fixed import as_initializer
from chainer_lite.initializers.random import LeCunUniform
from chainer_lite.links.connection.convolution import Convolution2D
from chainer_lite.links.connection.inception import Inception
from chainer_lite.links.connection.linear import Linear
from chainer_lite.links.model.vision.images import Size, prepare_image
from chainer_lite.links.model.vision.pretrained import PretrainedNetwork, Stages
from chainer_lite.support.files import PathLike

_BGR_MEAN = (104.0, 117.0, 123.0)

_INCEPTIONS = {  # in_channels, out1, proj3, out3, proj5, out5, proj_pool
    "3a": (192, 64, 96, 128, 16, 32, 32),
    "3b": (256, 128, 128, 192, 32, 96, 64),
    "4a": (480, 192, 96, 208, 16, 48, 64),
    "4b": (512, 160, 112, 224, 24, 64, 64),
    "4c": (512, 128, 128, 256, 24, 64, 64),
    "4d": (512, 112, 144, 288, 32, 64, 64),
    "4e": (528, 256, 160, 320, 32, 128, 128),
    "5a": (832, 256, 160, 320, 32, 128, 128),
    "5b": (832, 384, 192, 384, 48, 128, 128),
}


def prepare(image: Any, size: Size = (224, 224)) -> Array:
    """Like `vgg.prepare`, with the mean that GoogLeNet was trained with."""
    return prepare_image(image, size, _BGR_MEAN)


class GoogLeNet(PretrainedNetwork):
    """GoogLeNet, with its auxiliary classifiers as the layers 'loss1_fc2' and 'loss2_fc2'.

    `pretrained_model` is the path of an npz file, or None for random weights. 'auto' means
    pfnet/chainer/models/bvlc_googlenet.npz under the data set root. Nothing is downloaded.
    """

    _bgr_mean = _BGR_MEAN
    _branches: ClassVar[Mapping[str, str]] = {
        "loss1_fc2": "inception_4a",
        "loss2_fc2": "inception_4d",
    }

    def __init__(self, pretrained_model: PathLike | None = "auto") -> None:
        super().__init__(pretrained_model, "bvlc_googlenet.npz")

    def _add_layers(self, initialW: Any) -> None:
        uniform = as_initializer(initialW, LeCunUniform())
        with self.init_scope():
            self.conv1 = Convolution2D(3, 64, 7, stride=2, pad=3, initialW=uniform)
            self.conv2_reduce = Convolution2D(64, 64, 1, initialW=uniform)
            self.conv2 = Convolution2D(64, 192, 3, pad=1, initialW=uniform)
            for name, channels in _INCEPTIONS.items():
                self.add_link(f"inc{name}", Inception(*channels, conv_init=initialW))
            self.loss3_fc = Linear(1024, 1000, initialW=uniform)
            for name, inputs in (("loss1", 512), ("loss2", 528)):
                self.add_link(f"{name}_conv", Convolution2D(inputs, 128, 1, initialW=uniform))
                self.add_link(f"{name}_fc1", Linear(2048, 1024, initialW=uniform))
                self.add_link(f"{name}_fc2", Linear(1024, 1000, initialW=uniform))

    @property
    def functions(self) -> Stages:
        def inceptions(*names: str) -> Stages:
            return {f"inception_{name}": [self[f"inc{name}"]] for name in names}

        def classifier(name: str) -> list[Any]:
            conv, fc1, fc2 = (self[f"{name}_{part}"] for part in ("conv", "fc1", "fc2"))
            return [partial(average_pooling_2d, ksize=5, stride=3), conv, relu, fc1, relu, fc2]

        pool = partial(max_pooling_2d, ksize=3, stride=2)
        normalize = partial(local_response_normalization, n=5, k=1, alpha=1e-4 / 5)
        return collections.OrderedDict(
            conv1=[self.conv1, relu],
            pool1=[pool, normalize],
            conv2_reduce=[self.conv2_reduce, relu],
            conv2=[self.conv2, relu, normalize],
            pool2=[pool],
            **inceptions("3a", "3b"),
            pool3=[pool],
            **inceptions("4a", "4b", "4c", "4d", "4e"),
            pool4=[pool],
            **inceptions("5a", "5b"),
            pool5=[partial(average_pooling_2d, ksize=7, stride=1)],
            loss3_fc=[partial(dropout, ratio=0.4), self.loss3_fc],
            prob=[softmax],
            loss1_fc2=classifier("loss1"),
            loss2_fc2=classifier("loss2"),
        )
