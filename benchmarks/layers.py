"""The forward and backward pass of single layers, in shapes that the workloads lack.

Both sides get the same C-contiguous arrays, and compute the gradients of all of them.
"""

from typing import NamedTuple

import numpy as np


class Convolution(NamedTuple):
    batch: int
    channels: int
    size: int
    filters: int
    ksize: int
    stride: int = 1
    dilate: int = 1
    groups: int = 1

    def shapes(self):
        W = (self.filters, self.channels // self.groups, self.ksize, self.ksize)
        return [(self.batch, self.channels, self.size, self.size), W, (self.filters,)]

    def on_chainer(self, F, x, W, b):
        pad = self.ksize // 2 * self.dilate
        return F.convolution_2d(x, W, b, self.stride, pad, dilate=self.dilate, groups=self.groups)

    def on_torch(self, torch, x, W, b):
        pad = self.ksize // 2 * self.dilate
        return torch.conv2d(x, W, b, self.stride, pad, self.dilate, self.groups)


class Deconvolution(NamedTuple):
    batch: int
    channels: int
    size: int
    filters: int

    def shapes(self):
        W = (self.channels, self.filters, 4, 4)
        return [(self.batch, self.channels, self.size, self.size), W, (self.filters,)]

    def on_chainer(self, F, x, W, b):
        return F.deconvolution_2d(x, W, b, 2, 1)

    def on_torch(self, torch, x, W, b):
        return torch.conv_transpose2d(x, W, b, 2, 1)


class Recurrence(NamedTuple):
    """Each direction of each layer has four arrays, whose first axis is that of the gates."""

    cell: str
    steps: int
    batch: int
    width: int
    layers: int
    directions: int = 1

    def shapes(self):
        gates, shapes = {"lstm": 4, "gru": 3}[self.cell], [(self.steps, self.batch, self.width)]
        for layer in range(self.layers):
            inputs = self.width * (self.directions if layer else 1)
            own = [(self.width, inputs), (self.width, self.width), (self.width,), (self.width,)]
            shapes += [(gates, *shape) for shape in own] * self.directions
        return shapes

    def _states(self, zeros):
        shape = (self.layers * self.directions, self.batch, self.width)
        return [zeros(shape)] * (2 if self.cell == "lstm" else 1)

    def on_chainer(self, F, x, *arrays):
        gates = [F.separate(array) for array in arrays]
        ws = [[*gates[i], *gates[i + 1]] for i in range(0, len(gates), 4)]
        bs = [[*gates[i], *gates[i + 1]] for i in range(2, len(gates), 4)]
        run = getattr(F, f"n_step_{'bi' * (self.directions - 1)}{self.cell}")
        states = self._states(lambda shape: np.zeros(shape, "f"))
        return F.stack(run(self.layers, 0.0, *states, ws, bs, F.separate(x))[-1])

    def on_torch(self, torch, x, *arrays):
        states, weights = self._states(torch.zeros), [array.flatten(0, 1) for array in arrays]
        settings = (True, self.layers, 0.0, True, self.directions == 2, False)
        if self.cell == "lstm":
            return torch.lstm(x, states, weights, *settings)[0]
        return torch.gru(x, *states, weights, *settings)[0]


class Plain(NamedTuple):
    """A layer without settings."""

    given_shapes: list
    on_chainer: object
    on_torch: object

    def shapes(self):
        return self.given_shapes


LAYERS = {
    "3x3, 19 to 37 channels, 29x29": Convolution(16, 19, 29, 37, 3),
    "3x3, 256 channels, 14x14": Convolution(8, 256, 14, 256, 3),
    "1x1, 256 to 64 channels, 28x28": Convolution(16, 256, 28, 64, 1),
    "5x5, 1 to 20 channels, 28x28": Convolution(64, 1, 28, 20, 5),
    "5x5, 32 to 48 channels, 27x27": Convolution(16, 32, 27, 48, 5),
    "7x7 stride 2, 3 to 64 channels, 224x224": Convolution(4, 3, 224, 64, 7, stride=2),
    "3x3 stride 2, 64 to 128 channels, 56x56": Convolution(8, 64, 56, 128, 3, stride=2),
    "3x3 dilated, 64 channels, 33x33": Convolution(8, 64, 33, 64, 3, dilate=2),
    "3x3 depthwise, 144 channels, 56x56": Convolution(8, 144, 56, 144, 3, groups=144),
    "3x3 in 32 groups, 128 channels, 28x28": Convolution(8, 128, 28, 128, 3, groups=32),
    "Deconvolution, 128 to 64 channels, 16x16": Deconvolution(16, 128, 16, 64),
    "Deconvolution, 64 to 3 channels, 32x32": Deconvolution(16, 64, 32, 3),
    "n-step LSTM, 2 layers of 256": Recurrence("lstm", 35, 20, 256, 2),
    "n-step bidirectional GRU, 1 layer of 100": Recurrence("gru", 50, 32, 100, 1, 2),
    "Linear, 77 x 333 to 555": Plain(
        [(77, 333), (555, 333), (555,)],
        lambda F, x, W, b: F.linear(x, W, b),
        lambda torch, x, W, b: torch.nn.functional.linear(x, W, b),
    ),
    "Linear, 2,048 x 1,024 to 1,024": Plain(
        [(2048, 1024), (1024, 1024), (1024,)],
        lambda F, x, W, b: F.linear(x, W, b),
        lambda torch, x, W, b: torch.nn.functional.linear(x, W, b),
    ),
    "Max pooling, 64 channels, 56x56": Plain(
        [(16, 64, 56, 56)],
        lambda F, x: F.max_pooling_2d(x, 3, 2, 1, cover_all=False),
        lambda torch, x: torch.max_pool2d(x, 3, 2, 1),
    ),
    "GELU, 1,024 x 512": Plain(
        [(1024, 512)], lambda F, x: F.gelu(x), lambda torch, x: torch.nn.functional.gelu(x)
    ),
}


def _on_chainer(layer, arrays):
    import chainer_lite

    inputs = list(map(chainer_lite.Variable, arrays))
    gy = _output_gradient(layer.on_chainer(chainer_lite.functions, *inputs).shape)

    def step(_):
        for x in inputs:
            x.cleargrad()
        y = layer.on_chainer(chainer_lite.functions, *inputs)
        chainer_lite.backward([y], [gy])
        return [y.array, *(x.grad for x in inputs)]

    return step


def _on_torch(layer, arrays):
    import torch

    inputs = [torch.tensor(array, requires_grad=True) for array in arrays]
    gy = torch.tensor(_output_gradient(layer.on_torch(torch, *inputs).shape))

    def step(_):
        y = layer.on_torch(torch, *inputs)
        return [y.detach(), *torch.autograd.grad(y, inputs, gy)]

    return step


def _output_gradient(shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def build(side, name):
    layer, rng = LAYERS[name], np.random.default_rng(0)
    arrays = [0.05 * rng.standard_normal(shape, np.float32) for shape in layer.shapes()]
    step = (_on_torch if side == "torch" else _on_chainer)(layer, arrays)
    return step, lambda results: [float(abs(array).mean()) for array in results]
