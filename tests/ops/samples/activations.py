"""Activations."""

import numpy as np
from scipy import special

from tests.ops.table import Refusal, Sample, elementwise, integers, nonzero, uniform


def along_axes(name):
    def row(case, shape, axis):
        return Sample(
            name,
            lambda F, x: getattr(F, name)(x, axis),
            lambda x: getattr(special, name)(x, axis),
            (uniform(*shape, low=-3, high=3),),
            case,
        )

    return [row("rows", (3, 5), 1), row("middle", (2, 3, 4), -2), row("empty", (0, 3), 1)]


ROWS = [
    *elementwise("relu", lambda x: x * (x > 0), nonzero),
    *elementwise("tanh", np.tanh),
    *elementwise("sigmoid", special.expit),
    *along_axes("softmax"),
    *along_axes("log_softmax"),
    Refusal(
        "relu: x is int32, but must be a float", lambda F, x: F.relu(x), (integers(3, high=2),)
    ),
    Refusal("Tanh: Expected a NumPy or CuPy array, not a list", lambda F: F.tanh([1.0]), ()),
    Refusal("softmax: axis 1 is out of range", lambda F, x: F.softmax(x), (uniform(3),)),
]
