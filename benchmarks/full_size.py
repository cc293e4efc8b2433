"""A training step of a model of `architectures`, or its inference on one example.

A side is chainer_lite, chainer_lite+compile or torch, and for inference also chainer_lite+fold or
onnxruntime. The loss is the mean square of the outputs, and the optimizer is momentum SGD.
"""

import importlib

import numpy as np
import turns
from architectures import MODELS

SIDES = {
    "chainer_lite": ("full_size_chainer", "eager"),
    "chainer_lite+compile": ("full_size_chainer", "compiled"),
    "chainer_lite+fold": ("full_size_chainer", "folded"),
    "torch": ("full_size_torch", "eager"),
    "onnxruntime": ("full_size_torch", "exported"),
}


def build(side, name, trains, dtype="float32"):
    model, rng, (module, builder) = MODELS[name], np.random.default_rng(1), SIDES[side]
    batch = model.batch if trains else 1
    inputs = [model.draw_input(rng, batch, model.size) for _ in range(turns.CHECKED_STEPS)]
    module = importlib.import_module(module)
    net = module.Net(model.forward, trains, dtype)
    net(example := net.adopt(inputs[0], learned=False))  # draws the weights
    run = getattr(module, builder)(net, example)
    if side != "onnxruntime":  # which reads NumPy's arrays
        inputs = [net.adopt(x, learned=False) for x in inputs]
    return lambda i: run(inputs[i % len(inputs)]), lambda result: _summary(result.tolist())


def _summary(result):
    """The mean magnitude of each quarter of the outputs, or of the loss."""
    magnitudes = np.abs(result).ravel()
    return [part.mean() for part in np.array_split(magnitudes, min(4, magnitudes.size))]
