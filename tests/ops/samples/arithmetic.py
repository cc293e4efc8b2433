"""Rounding, bounds and arithmetic functions."""

import numpy as np

from tests.ops.pointwise import between, formula_rows, unsummed_in_chainer
from tests.ops.table import Refusal, Sample, distinct, fixed, integers, uniform

NEGATIVE_AXIS = "take a negative `axis`"
STEPS = {
    "floor": lambda x: x // 1,
    "ceil": lambda x: -(-x // 1),
    "fix": lambda x: x.astype(int).astype(x.dtype),
    "sign": lambda x: (x > 0).astype(x.dtype) - (x < 0),
}


def step_rows(name):
    def call(F, x):
        return getattr(F, name)(x)

    return [
        *formula_rows(name, STEPS[name], between(-3, 3), differentiable=False),
        Sample(name, call, STEPS[name], (fixed([-2, 0, 3], "i"),), "int", differentiable=False),
    ]


def never_tied(*shape):
    return lambda rng: distinct(*shape)(rng) + 1 / 64


def clip_row(case, low, high, **options):
    def reference(x):
        return np.clip(x, low, high)

    inputs = (distinct(3, 4),)
    return Sample("clip", lambda F, x: F.clip(x, low, high), reference, inputs, case, **options)


def aligned_rows(name, combine):
    def row(case, y_shape, axis, lined_up, **options):
        return Sample(
            name,
            lambda F, x, y: getattr(F, name)(x, y, **({} if axis is None else {"axis": axis})),
            lambda x, y: combine(x, y.reshape(lined_up)),
            (uniform(2, 3, 4), uniform(*y_shape)),
            case,
            **options,
        )

    return [
        row("channels", (3,), None, (1, 3, 1)),
        row("leading", (2, 1), 0, (2, 1, 1)),
        row("negative-axis", (3, 4), -2, (1, 3, 4), unlike_chainer=NEGATIVE_AXIS),
        row("number", (), 5, ()),
    ]


ROWS = [
    *(row for name in STEPS for row in step_rows(name)),
    *formula_rows("maximum", lambda a, b: np.where(a > b, a, b), distinct, never_tied),
    *formula_rows("minimum", lambda a, b: np.where(a < b, a, b), distinct, never_tied),
    clip_row("matrix", -0.125, 0.25),
    clip_row("above", None, 0),
    clip_row("below", 0, None),
    clip_row("equal-bounds", 0.125, 0.125, unlike_chainer="`clip` takes equal bounds"),
    *unsummed_in_chainer(
        formula_rows(
            "fmod",
            lambda x, divisor: x - np.trunc(x / divisor) * divisor,
            lambda *shape: lambda rng: rng.uniform(2.3, 2.7, shape) * rng.choice([-1, 1], shape),
            lambda *shape: lambda rng: rng.uniform(0.95, 1.1, shape) * rng.choice([-1, 1], shape),
        )
    ),
    *formula_rows(
        "linear_interpolate", lambda p, x, y: y + p * (x - y), *[uniform] * 3, broadcasts=False
    ),
    *formula_rows(
        "squared_difference", lambda a, b: (a - b) ** 2, uniform, uniform, broadcasts=False
    ),
    *aligned_rows("bias", np.add),
    *aligned_rows("scale", np.multiply),
    Refusal(
        "clip: x_min and x_max are both None", lambda F, x: F.clip(x, None, None), (uniform(2),)
    ),
    Refusal("clip: x_min must be at most x_max", lambda F, x: F.clip(x, 1, 0), (uniform(2),)),
    Refusal(
        "clip: x_max must be a number, but is a Variable",
        lambda F, x, high: F.clip(x, 0, high),
        (uniform(2), uniform()),
    ),
    Refusal(
        r"clip: x_min must be a number, but is an array of shape \(2,\)",
        lambda F, x: F.clip(x, x.array, 1),
        (uniform(2),),
    ),
    Refusal("maximum: x1 is int32", lambda F, x: F.maximum(x, x), (integers(2, high=3),)),
    Refusal(
        r"squared_difference: the inputs must have the same shape \(x1: \(3, 1\), x2: \(3,\)\)",
        lambda F, a, b: F.squared_difference(a, b),
        (uniform(3, 1), uniform(3)),
    ),
    Refusal(
        r"bias: y must match the axes of x from axis 1 on \(x: \(2, 1\), y: \(3,\)\)",
        lambda F, x, y: F.bias(x, y),
        (uniform(2, 1), uniform(3)),
    ),
    Refusal("scale: y must match the axes of x", lambda F, x: F.scale(x, x), (uniform(2, 2),)),
    Refusal(
        "scale: x is float32 but y is float64",
        lambda F, x: F.scale(x, F.cast(x, "d"), 0),
        (uniform(2),),
    ),
]
