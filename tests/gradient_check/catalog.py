"""Functions at unit scale, each with a gradient worked out by hand, to be put into other units."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import special

from chainer_lite import FunctionNode


@dataclasses.dataclass
class Entry:
    """`gradient(x, gy)` belongs to `value(x)`, for x drawn between `low` and `high`."""

    value: Callable
    gradient: Callable
    low: float = -2
    high: float = 2
    shape: tuple = (4, 5)

    def draw(self, rng):
        return rng.uniform(self.low, self.high, self.shape)

    def in_units(self, x_unit, y_unit, error=1):
        """The op `y_unit * value(x / x_unit)`, with its gradient multiplied by `error`."""
        entry = self

        class Op(FunctionNode):
            def forward(self, inputs):
                self.retain_inputs((0,))
                (x,) = inputs
                return (np.asarray(entry.value(x / x_unit) * y_unit, x.dtype),)

            def backward(self, indexes, gys):
                x = self.get_retained_inputs()[0].array
                gx = entry.gradient(x / x_unit, gys[0].array) * (error * y_unit / x_unit)
                return (type(gys[0])(np.asarray(gx, x.dtype)),)

        return lambda x: Op().apply((x,))[0]


def pointwise(value, slope, *domain, **options):
    return Entry(value, lambda x, gy: gy * slope(x), *domain, **options)


def softmax_gradient(x, gy):
    y = special.softmax(x, 1)
    return y * (gy - (y * gy).sum(1, keepdims=True))


def standardized(x):
    return (x - x.mean(0)) / x.std(0)


def standardized_gradient(x, gy):
    y = standardized(x)
    return (gy - gy.mean(0) - y * (gy * y).mean(0)) / x.std(0)


def shifted(x):
    return x + 5 * np.eye(len(x), dtype=x.dtype)


def inverse_gradient(x, gy):
    y = np.linalg.inv(shifted(x))
    return -y.T @ gy @ y.T


def rosenbrock_gradient(x, gy):
    gx, bend = np.zeros_like(x), x[1:] - x[:-1] ** 2
    gx[1:] += 200 * bend
    gx[:-1] += -400 * bend * x[:-1] - 2 * (1 - x[:-1])
    return gy * gx


TONE = 2 * np.pi * 12_000

CATALOG = {
    "linear": pointwise(lambda x: 3 * x, lambda x: 3),
    "cube": pointwise(lambda x: x**3, lambda x: 3 * x**2),
    "exp": pointwise(np.exp, np.exp),
    "steep exp": pointwise(lambda x: np.exp(8 * x), lambda x: 8 * np.exp(8 * x)),
    "exp near 0": pointwise(np.exp, np.exp, -1e-9, 1e-9),
    "sin at 0": pointwise(np.sin, np.cos, 0, 0),
    "log": pointwise(np.log, lambda x: 1 / x, 1e-3, 10),
    "sqrt": pointwise(np.sqrt, lambda x: 0.5 / np.sqrt(x), 0, 1),
    "tanh": pointwise(np.tanh, lambda x: 1 - np.tanh(x) ** 2, -8, 8),
    "saturated": pointwise(np.tanh, lambda x: 1 - np.tanh(x) ** 2, 4, 7),
    "relu": pointwise(lambda x: np.maximum(x, 0), lambda x: x > 0),
    "clip": pointwise(lambda x: np.clip(x, -1, 1), lambda x: abs(x) < 1, shape=(2000,)),
    "softplus": pointwise(lambda x: np.log(1 + np.exp(x)), special.expit, -15, 5),
    "beam": pointwise(lambda x: np.exp(-(x**2)), lambda x: -2 * x * np.exp(-(x**2)), -4, 4),
    "distant pulse": pointwise(
        lambda x: np.exp(-((x - 1e4) ** 2)),
        lambda x: -2 * (x - 1e4) * np.exp(-((x - 1e4) ** 2)),
        9998,
        10_002,
    ),
    "lennard-jones": pointwise(
        lambda x: 4 * (x**-12 - x**-6), lambda x: 24 * x**-7 - 48 * x**-13, 0.9, 3
    ),
    "tone": pointwise(lambda x: np.sin(TONE * x), lambda x: TONE * np.cos(TONE * x), 0, 1),
    "unix time": pointwise(np.sin, np.cos, 1.7e9, 1.8e9, (50,)),
    "offset": pointwise(lambda x: np.sin(x) + 1e6, np.cos),
    "near a pole": pointwise(np.tan, lambda x: 1 / np.cos(x) ** 2, 1.5, 1.5707),
    "cancellation": pointwise(lambda x: 1 - np.cos(x), np.sin, 1e-4, 1e-3),
    "gammaln": pointwise(special.gammaln, special.digamma, 0.1, 50),
    "large mean": Entry(lambda x: np.mean(x * x), lambda x, gy: gy * 2 * x / x.size, shape=(5000,)),
    "norm": Entry(np.linalg.norm, lambda x, gy: gy * x / np.linalg.norm(x)),
    "logsumexp": Entry(special.logsumexp, lambda x, gy: gy * special.softmax(x), -20, 20),
    "product": Entry(np.prod, lambda x, gy: gy * np.prod(x) / x, 0.5, 1.5),
    "max": Entry(lambda x: x.max(0), lambda x, gy: gy * (x == x.max(0))),
    "softmax": Entry(lambda x: special.softmax(x, 1), softmax_gradient),
    "standardize": Entry(standardized, standardized_gradient),
    "gram": Entry(lambda x: x @ x.T, lambda x, gy: (gy + gy.T) @ x),
    "inverse": Entry(lambda x: np.linalg.inv(shifted(x)), inverse_gradient, -1, 1, (4, 4)),
    "cumsum": Entry(lambda x: x.cumsum(1), lambda x, gy: gy[:, ::-1].cumsum(1)[:, ::-1]),
    "rosenbrock": Entry(
        lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(),
        rosenbrock_gradient,
        shape=(10,),
    ),
}
