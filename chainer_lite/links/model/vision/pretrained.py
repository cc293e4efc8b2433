"""What the pretrained image classifiers share."""

from __future__ import annotations

import pathlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from chainer_lite.autograd.ops.averaging import average
from chainer_lite.autograd.ops.shaping import reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.configuration import using_config
from chainer_lite.dataset.download import get_dataset_root
from chainer_lite.initializers.fixed import Zero
from chainer_lite.links.model.vision.images import Size, crops, prepare_image
from chainer_lite.model.chain import Chain
from chainer_lite.serializers.npz import load_npz
from chainer_lite.support.files import PathLike

Stages: TypeAlias = "dict[str, list[Callable[[Any], Any]]]"


class PretrainedNetwork(Chain):
    """A network whose layers have names, so that any of their outputs can be asked for."""

    _bgr_mean: ClassVar[Sequence[float]]
    _feature_layer: ClassVar[str] = "pool5"
    _branches: ClassVar[Mapping[str, str]] = {}  # a layer off the trunk -> the layer that feeds it

    def __init__(self, pretrained_model: PathLike | None, usual_name: str) -> None:
        super().__init__()
        if not pretrained_model:
            self._add_layers(None)
            return
        if pretrained_model == "auto":
            pretrained_model = self._usual_file(usual_name)
        self._add_layers(Zero())  # random numbers would take seconds, only to be replaced
        load_npz(pretrained_model, self)

    def _usual_file(self, name: str) -> pathlib.Path:
        path = pathlib.Path(get_dataset_root(), "pfnet", "chainer", "models", name)
        if not path.is_file():
            raise FileNotFoundError(
                f"{type(self).__name__} has no pretrained weights: put the file {name}, which "
                f"Chainer makes from the Caffe model, in the folder {path.parent}. It is neither "
                "downloaded nor converted here. Or pass the path of an npz file as "
                "pretrained_model, or None for random weights."
            )
        return path

    def _add_layers(self, initialW: Any) -> None:
        """Register the children. None stands for each one's own initializer."""
        raise NotImplementedError

    @property
    def functions(self) -> Stages:
        """Each layer's name, with the links and functions that it applies in turn."""
        raise NotImplementedError

    @property
    def available_layers(self) -> list[str]:
        """The names that `forward` and `extract` take."""
        return list(self.functions)

    def forward(self, x: Operand, layers: Iterable[str] | None = None) -> dict[str, Variable]:
        """The outputs of `layers`, by default ['prob'], for a batch of prepared images.

        The network runs only as far as they need.
        """
        stages = self.functions
        names = ["prob"] if layers is None else [layers] if isinstance(layers, str) else [*layers]
        for name in names:
            if name not in stages:
                raise ValueError(
                    f"{type(self).__name__} has no layer {name!r}. It has {', '.join(stages)}."
                )
        needed = {self._branches.get(name, name) for name in names}
        outputs: dict[str, Variable] = {}
        for name, functions in stages.items():
            if name in self._branches:
                if name in names:
                    outputs[name] = _applied(functions, outputs[self._branches[name]])
            elif not needed <= outputs.keys():
                x = _applied(functions, x)
                if name in needed:
                    outputs[name] = x
        return {name: output for name, output in outputs.items() if name in names}

    def _batch(self, images: Iterable[Any], size: Size) -> Array:
        prepared = [prepare_image(image, size, self._bgr_mean) for image in images]
        if not prepared:
            raise ValueError(f"{type(self).__name__}: there are no images.")
        if len(sizes := {image.shape[1:] for image in prepared}) > 1:
            raise ValueError(
                f"{type(self).__name__}: with size=None the images must have one size, but they "
                f"have the shapes {sorted(sizes)}."
            )
        return np.stack(prepared)

    def extract(
        self, images: Iterable[Any], layers: Iterable[str] | None = None, size: Size = (224, 224)
    ) -> dict[str, Variable]:
        """`prepare` each image, and call the network. This leaves `config.train` as it is.

        By default the layer is the last before the classifier: 'pool5', or for VGG 'fc7'.
        """
        x = Variable(self.device.send(self._batch(images, size)))
        outputs: dict[str, Variable] = self(
            x, layers=[self._feature_layer] if layers is None else layers
        )
        return outputs

    def predict(self, images: Iterable[Any], oversample: bool = True) -> Variable:
        """Each image's class probabilities, in test mode and with no graph.

        It is resized to 256x256. With `oversample` the result is the mean over ten crops of
        224x224, and otherwise that of the center.
        """
        batch = self._batch(images, (256, 256))
        with using_config("train", False), using_config("enable_backprop", False):
            y = self(Variable(self.device.send(crops(batch, 224, oversample))), layers=["prob"])
            return average(reshape(y["prob"], (len(batch), -1, y["prob"].shape[1])), 1)


def _applied(functions: Iterable[Callable[[Any], Any]], h: Any) -> Any:
    for function in functions:
        h = function(h)
    return h
