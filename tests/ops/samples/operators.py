"""Variable's operators and methods."""

import operator

import numpy as np

from tests.ops.table import (
    Refusal,
    Sample,
    elementwise,
    fixed,
    integers,
    nonzero,
    positive,
    uniform,
)


def binary(function, left, right, constant):
    name = f"operator.{function.__name__}"
    return [
        *elementwise(name, function, left, right, call=lambda F, a, b: function(a, b)),
        Sample(
            name,
            lambda F, x: function(x, constant),
            lambda x: function(x, constant),
            (left(3, 4),),
            "constant",
        ),
        Sample(
            name,
            lambda F, x: function(constant, x),
            lambda x: function(constant, x),
            (right(3, 4),),
            "reflected",
        ),
    ]


def same(name, function, *inputs, **options):
    """A row for code that reads the same on Variables and on arrays."""
    return Sample("operator", lambda F, *xs: function(*xs), function, inputs, name, **options)


ROWS = [
    *binary(operator.add, uniform, uniform, 0.5),
    *binary(operator.sub, uniform, uniform, 2),
    *binary(operator.mul, uniform, uniform, np.float64(-1.5)),
    *binary(operator.truediv, uniform, nonzero, 3),
    *binary(operator.pow, positive, uniform, 2.5),
    *elementwise("operator.neg", operator.neg, call=lambda F, x: -x),
    *elementwise("absolute", np.abs, nonzero),
    *elementwise("add", lambda a, b, c: a + b + c, uniform, uniform, uniform),
    same("abs", abs, nonzero(5)),
    same("pos", lambda x: +x, uniform(5)),
    same(
        "floordiv",
        lambda a, b: a // b,
        fixed([7.5, -7.5, 0.5]),
        fixed([2.0, 2.0, -3.0]),
        differentiable=False,
    ),
    same("rfloordiv", lambda x: 7 // x, fixed([2.0, -3.0]), differentiable=False),
    same("square_of_negatives", lambda x: x**2 + x**3, uniform(5)),
    same("same_input_twice", lambda x: x * x - x, uniform(5)),
    same("matmul", operator.matmul, uniform(2, 3), uniform(3, 4)),
    same("T", lambda x: x.T, uniform(2, 3, 4)),
    same(
        "transpose",
        lambda x: x.transpose(1, 0, 2).transpose((2, 0, 1)).transpose(),
        uniform(2, 3, 4),
    ),
    same("reshape", lambda x: x.reshape(4, -1).reshape((2, 12)).reshape(24), uniform(2, 3, 4)),
    same("mean", lambda x: x.mean(axis=1, keepdims=True), uniform(2, 3)),
    same("iteration", lambda x: list(x), uniform(3, 2)),
    same(
        "integers",
        lambda a, b: -a * b + 2 - b,
        integers(4, high=9),
        integers(4, high=9),
        differentiable=False,
        unlike_chainer="Integer Variables add, subtract and multiply",
    ),
    Refusal(
        r"add: the shapes do not broadcast together \(lhs: \(2,\), rhs: \(3,\)\)",
        lambda F, a, b: a + b,
        (uniform(2), uniform(3)),
    ),
    Refusal(
        "mul: lhs is float32 but rhs is float64", lambda F, x: x * F.cast(x, "d"), (uniform(2),)
    ),
    Refusal(
        "int32 with 0.5 would lose the fractions", lambda F, x: x * 0.5, (integers(2, high=3),)
    ),
    Refusal(
        "int32 with a float32 array", lambda F, t, x: t + x.array, (integers(2, high=3), uniform(2))
    ),
    Refusal(
        "div: lhs is int32, but must be a float", lambda F, x: x / x, (integers(2, low=1, high=3),)
    ),
    Refusal("not a list", lambda F, x: x + [1, 2], (uniform(2),), TypeError),  # noqa: RUF005
    Refusal("add: there are no inputs", lambda F: F.add(), ()),
]
