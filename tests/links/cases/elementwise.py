"""Links that treat each element by itself."""

import numpy as np

from tests.links.table import Case
from tests.ops.table import nonzero, uniform

X = nonzero(2, 3, 4)


def swish(x, beta):
    return x / (1 + np.exp(-beta * x))


ROWS = [
    Case("Bias", lambda L: L.Bias(shape=(3,)), lambda s, x: x + s["b"][:, None], (X,)),
    Case("Bias", lambda L: L.Bias(2), lambda s, x, b: x + b, (X, uniform(4)), "second-input"),
    Case("Scale", lambda L: L.Scale(W_shape=(3,)), lambda s, x: x * s["W"][:, None], (X,)),
    Case(
        "Scale",
        lambda L: L.Scale(0, (2, 3), bias_term=True),
        lambda s, x: x * s["W"][..., None] + s["bias/b"][..., None],
        (X,),
        "bias",
    ),
    Case(
        "Scale",
        lambda L: L.Scale(bias_term=True, bias_shape=(3, 4)),
        lambda s, x, W: x * W[:, None] + s["bias/b"],
        (X, uniform(3)),
        "second-input",
    ),
    Case("PReLU", lambda L: L.PReLU(), lambda s, x: np.where(x > 0, x, s["W"] * x), (X,)),
    Case(
        "PReLU",
        lambda L: L.PReLU((3,), 0.5),
        lambda s, x: np.where(x > 0, x, s["W"][:, None] * x),
        (X,),
        "channels",
    ),
    Case("Swish", lambda L: L.Swish((3,), 2.0), lambda s, x: swish(x, s["beta"][:, None]), (X,)),
    Case("Swish", lambda L: L.Swish(None), lambda s, x: swish(x, s["beta"]), (X,), "lazy"),
    Case("Parameter", lambda L: L.Parameter(L.Linear(3, 2).W.array), lambda s: s["W"], ()),
]
