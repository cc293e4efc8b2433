"""Summarizes an image classifier in either framework. Real Chainer runs this as a script."""

import importlib
import sys
import zlib

import numpy as np


def picture(height, width, seed=0):
    return np.random.RandomState(seed).randint(0, 256, (height, width, 3)).astype(np.uint8)


def seeded(framework, name, *arguments):
    """The network from a fixed seed, with no bias or statistic left at a telltale 0 or 1."""
    np.random.seed(0)
    model = getattr(framework.links, name)(None, *arguments)
    for key, array in saved(framework, model).items():
        if array.ndim == 1:
            array += np.random.RandomState(zlib.crc32(key.encode())).uniform(-0.1, 0.1, len(array))
    return model


def saved(framework, model):
    serializer = framework.serializers.DictionarySerializer()
    serializer.save(model)
    return serializer.target


def outputs(framework, model, layers, size=(224, 224)):
    with framework.using_config("train", False), framework.no_backprop_mode():
        return {name: y.array for name, y in model.extract([picture(40, 50)], layers, size).items()}


def summary(framework, name, *arguments):
    """The shape and some values of each saved array and of each layer's output."""
    model = seeded(framework, name, *arguments)
    arrays = {f"saved {key}": array for key, array in saved(framework, model).items()}
    layers = outputs(framework, model, model.available_layers)
    arrays.update({f"layer {n} {name}": y for n, (name, y) in enumerate(layers.items())})
    shapes = {f"shape of {key}": np.array(array.shape) for key, array in arrays.items()}
    return shapes | {key: x.ravel()[:: x.size // 997 + 1] for key, x in arrays.items()}


if __name__ == "__main__":
    file, *arguments = sys.argv[1:]
    np.savez(file, **summary(importlib.import_module("chainer"), *arguments))
