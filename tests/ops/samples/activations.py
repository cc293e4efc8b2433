"""Activations."""

import numpy as np
from scipy import special

from tests.ops.pointwise import between, formula_rows
from tests.ops.table import (
    Refusal,
    Sample,
    array_of,
    distinct,
    elementwise,
    integers,
    nonzero,
    uniform,
)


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


def with_settings(name, reference, *settings, domain=nonzero, **options):
    """Rows for the default settings and for others. `reference` spells out the defaults."""
    other = Sample(
        name,
        lambda F, x: getattr(F, name)(x, *settings),
        lambda x: reference(x, *settings),
        (domain(3, 4),),
        "settings",
        **options,
    )
    return [*formula_rows(name, reference, domain), other]


def per_channel(name, reference):
    def row(case, shape, **options):
        return Sample(
            name,
            lambda F, x, weights: getattr(F, name)(x, weights),
            lambda x, weights: reference(x, weights.reshape(shape + (1,) * (2 - len(shape)))),
            (nonzero(2, 3, 4), uniform(*shape)),
            case,
            **options,
        )

    one = row("one-channel", (1,), unlike_chainer="broadcast an axis of length 1")
    return [row("shared", ()), row("channels", (3,)), row("elements", (3, 4)), one]


def off_corners(*shape):
    """Spread from -8 to 25, away from every corner of the piecewise linear activations."""
    return lambda rng: rng.permutation(np.linspace(-8, 25, np.prod(shape))).reshape(shape) + 0.25


def leaky(x, slope=0.2):
    return np.where(x > 0, x, slope * x)


def elu(x, alpha=1):
    return np.where(x > 0, x, alpha * (np.exp(x) - 1))


def selu(x, alpha=1.6732632423543772, scale=1.0507009873554805):
    return scale * elu(x, alpha)


def crelu_row(case, shape, axis):
    def reference(x):
        return np.concatenate([x * (x > 0), -x * (x < 0)], axis)

    return Sample("crelu", lambda F, x: F.crelu(x, axis), reference, (nonzero(*shape),), case)


def maxout_row(case, shape, size, axis, **options):
    def reference(x):
        return np.max([x.take(range(i, shape[axis], size), axis) for i in range(size)], 0)

    inputs = (distinct(*shape),)
    return Sample(
        "maxout", lambda F, x: F.maxout(x, size, axis), reference, inputs, case, **options
    )


ROWS = [
    *elementwise("relu", lambda x: x * (x > 0), nonzero),
    *elementwise("tanh", np.tanh),
    *elementwise("sigmoid", special.expit),
    *formula_rows("hard_sigmoid", lambda x: np.interp(x, [-2.5, 2.5], [0, 1]), off_corners),
    *with_settings(
        "softplus",
        lambda x, beta=1: np.log(1 + np.exp(beta * x)) / beta,
        2.5,
        domain=between(-3, 3),
    ),
    *per_channel("swish", lambda x, beta: x / (1 + np.exp(-beta * x))),
    *with_settings(
        "clipped_relu",
        lambda x, z=20: np.interp(x, [0, z], [0, z]),
        3,
        domain=off_corners,
        unlike_chainer="`clipped_relu` takes an integer `z`",
    ),
    *formula_rows("relu6", lambda x: np.interp(x, [0, 6], [0, 6]), off_corners),
    *with_settings("leaky_relu", leaky, -1.5),
    *per_channel("prelu", leaky),
    *formula_rows(
        "rrelu",
        leaky,
        nonzero,
        between(0, 1),
        call=lambda F, x, r: F.rrelu(x, r=array_of(r)),
        broadcasts=False,
        constants=(1,),
    ),
    *with_settings("elu", elu, 0.5),
    *with_settings("selu", selu, 0.5, 2.0),
    crelu_row("channels", (2, 3, 2), 1),
    crelu_row("last", (2, 3), -1),
    crelu_row("empty", (0, 3), 1),
    maxout_row("channels", (2, 6, 2), 3, 1),
    maxout_row("negative-axis", (2, 6), 2, -1, unlike_chainer="take a negative `axis`"),
    maxout_row("empty", (0, 4), 2, 1),
    *along_axes("softmax"),
    *along_axes("log_softmax"),
    Refusal(
        "relu: x is int32, but must be a float", lambda F, x: F.relu(x), (integers(3, high=2),)
    ),
    Refusal("Tanh: Expected a NumPy or CuPy array, not a list", lambda F: F.tanh([1.0]), ()),
    Refusal("softmax: axis 1 is out of range", lambda F, x: F.softmax(x), (uniform(3),)),
    Refusal("softplus: beta must not be 0", lambda F, x: F.softplus(x, 0), (uniform(3),)),
    Refusal("clipped_relu: z must be positive", lambda F, x: F.clipped_relu(x, 0), (uniform(3),)),
    Refusal("relu6: x is int32", lambda F, x: F.relu6(x), (integers(3, high=2),)),
    Refusal(
        "leaky_relu: slope must be a number, but is a Variable",
        lambda F, x: F.leaky_relu(x, x),
        (uniform(),),
    ),
    Refusal(
        "prelu: W must match the axes of x from axis 1 on",
        lambda F, x, W: F.prelu(x, W),
        (uniform(2, 3, 4), uniform(4)),
    ),
    Refusal("swish: beta is a float, but", lambda F, x: F.swish(x, 1.0), (uniform(2, 3),)),
    Refusal("rrelu: the slopes must obey", lambda F, x: F.rrelu(x, 0.5, 0.25), (uniform(3),)),
    Refusal(
        r"rrelu: r of shape \(2,\) does not broadcast to \(3,\)",
        lambda F, x, r: F.rrelu(x, r=r.array),
        (uniform(3), uniform(2)),
    ),
    Refusal("crelu: axis 1 is out of range", lambda F, x: F.crelu(x), (uniform(3),)),
    Refusal(
        r"maxout: pool_size must divide .* \(x: \(2, 3\), pool_size: 2\)",
        lambda F, x: F.maxout(x, 2),
        (uniform(2, 3),),
    ),
    Refusal("maxout: pool_size must be at least 1", lambda F, x: F.maxout(x, 0), (uniform(2, 3),)),
]
