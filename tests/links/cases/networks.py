"""Blocks of convolutions, and the image classifiers."""

import numpy as np

from tests.links.table import Case, TooLarge
from tests.ops.table import uniform
from tests.ops.windows import convolution, flat_windows

IMAGES = (uniform(3, 2, 4, 5),)


def relu(x):
    return np.maximum(x, 0)


def convolve(state, name, x, stride=1):
    W = state[f"{name}/W"]
    return convolution(x, W, state.get(f"{name}/b"), stride, W.shape[2] // 2)


def inception(state, x):
    pooled = flat_windows(x, 3, 1, 1, fill=-np.inf).max(-1)
    sources = {
        "conv1": x,
        "conv3": relu(convolve(state, "proj3", x)),
        "conv5": relu(convolve(state, "proj5", x)),
        "projp": pooled,
    }
    return np.hstack([relu(convolve(state, name, h)) for name, h in sources.items()])


def inception_bn(case, in_channels, out1, pooltype, proj_pool, stride, **options):
    def unit(state, name, x, train, stride=1):
        h = np.moveaxis(convolve(state, name, x, stride), 1, -1)
        mean, var = h.mean((0, 1, 2)), h.var((0, 1, 2))
        if not train:
            mean, var = state[f"{name}n/avg_mean"], state[f"{name}n/avg_var"]
        h = (h - mean) / np.sqrt(var + 2e-5) * state[f"{name}n/gamma"] + state[f"{name}n/beta"]
        return relu(np.moveaxis(h, -1, 1))

    def reference(state, x, train=True):
        paths = [unit(state, "conv1", x, train, stride)] if out1 else []
        paths.append(unit(state, "conv3", unit(state, "proj3", x, train), train, stride))
        h = unit(state, "conv33a", unit(state, "proj33", x, train), train)
        paths.append(unit(state, "conv33b", h, train, stride))
        if pooltype == "max":
            pooled = flat_windows(x, 3, stride, 1, fill=-np.inf).max(-1)
        else:
            pooled = flat_windows(x, 3, stride, 1).mean(-1)
        return np.hstack([*paths, unit(state, "poolp", pooled, train) if proj_pool else pooled])

    return Case(
        "InceptionBN",
        lambda L: L.InceptionBN(in_channels, out1, 2, 3, 3, 2, pooltype, proj_pool, stride),
        reference,
        IMAGES,
        case,
        inference=lambda state, x: reference(state, x, train=False),
        **options,
    )


def mlp_convolution(activation, stride, pad):
    def reference(state, x):
        h = convolution(x, state["0/W"], state["0/b"], stride, pad)
        return convolve(state, "2", activation(convolve(state, "1", activation(h))))

    return reference


def cube(x):
    return x * x * x


ROWS = [
    Case("Inception", lambda L: L.Inception(2, 1, 2, 3, 3, 2, 4), inception, IMAGES),
    Case(
        "Inception",
        lambda L: L.Inception(None, 1, 2, 3, 3, 2, 4, conv_init=0.125, bias_init=0.25),
        inception,
        IMAGES,
        "lazy",
    ),
    inception_bn("all-paths", 2, 1, "avg", 4, 1),
    inception_bn("lazy-and-strided", None, 0, "max", None, 2),
    inception_bn("all-paths-strided", 2, 1, "avg", None, 2, in_chainer=False),
    Case(
        "MLPConvolution2D",
        lambda L: L.MLPConvolution2D(2, (3, 4, 2), 3, 2, 1),
        mlp_convolution(relu, 2, 1),
        IMAGES,
    ),
    Case(
        "MLPConvolution2D",
        lambda L: L.MLPConvolution2D([3, 4, 2], 2, activation=cube, conv_init=0.25, bias_init=0.1),
        mlp_convolution(cube, 1, 0),
        IMAGES,
        "lazy",
    ),
    TooLarge("GoogLeNet", "test_vision.py"),
    *(TooLarge(f"ResNet{depth}Layers", "test_vision.py") for depth in (50, 101, 152)),
    *(TooLarge(f"VGG{depth}Layers", "test_vision.py") for depth in (16, 19)),
]
