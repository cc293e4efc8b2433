"""Reductions and scans over axes, and the matrix product."""

import numpy as np

from tests.ops.table import Refusal, Sample, distinct, integers, positive, uniform

_AXES = {
    "all": ((2, 3, 4), {}),
    "inner": ((2, 3, 4), {"axis": -1}),
    "outer": ((2, 3, 4), {"axis": (1, 0), "keepdims": True}),
    "middle": ((2, 3, 4), {"axis": 1}),
    "scalar": ((), {}),
    "empty": ((0, 3), {"axis": 1}),
}


def over_axes(name, domain):
    def row(case, shape, options):
        return Sample(
            name,
            lambda F, x: getattr(F, name)(x, **options),
            lambda x: getattr(np, name)(x, **options),
            (domain(*shape),),
            case,
        )

    return [row(case, shape, options) for case, (shape, options) in _AXES.items()]


def with_zeros(*shape):
    """Lines with no zero, one zero and several."""
    return lambda rng: rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 0, 1, 1], shape)


def running(name, case, domain, axis):
    return Sample(
        name,
        lambda F, x: getattr(F, name)(x, axis),
        lambda x: getattr(np, name)(x, axis),
        (domain,),
        case,
    )


def position(name, axis):
    return Sample(
        name,
        lambda F, x: getattr(F, name)(x, axis),
        lambda x: getattr(np, name)(x, axis),
        (distinct(3, 4),),
        str(axis),
        differentiable=False,
    )


def matmul(case, a, b, transa=False, transb=False):
    def reference(a, b):
        return (a.swapaxes(-1, -2) if transa else a) @ (b.swapaxes(-1, -2) if transb else b)

    inputs = (uniform(*a), uniform(*b))
    return Sample("matmul", lambda F, a, b: F.matmul(a, b, transa, transb), reference, inputs, case)


ROWS = [
    *over_axes("sum", uniform),
    *over_axes("mean", uniform),
    *over_axes("max", distinct),
    *over_axes("min", distinct),
    *over_axes("prod", positive),
    running("prod", "zeros", with_zeros(8, 4), 1),
    running("prod", "of_nothing", uniform(0, 2), 0),
    running("prod", "no_axes", uniform(2), ()),
    *(
        running(name, *row)
        for name in ("cumsum", "cumprod")
        for row in [
            ("flat", positive(2, 3), None),
            ("middle", uniform(2, 5, 3), -2),
            ("zeros", with_zeros(8, 4), 1),
            ("scalar", uniform(), None),
            ("empty", uniform(2, 0), 1),
        ]
    ),
    Sample("sum", lambda F, x: F.sum(x, 0), lambda x: np.zeros(3), (uniform(0, 3),), "of_nothing"),
    *(position(name, axis) for name in ("argmax", "argmin") for axis in (None, -1)),
    Sample(
        "average",
        lambda F, x, w: F.average(x, 1, w),
        lambda x, w: np.average(x, 1, w),
        (uniform(2, 3, 4), positive(3)),
        "vector",
    ),
    Sample(
        "average",
        lambda F, x, w: F.average(x, weights=w, keepdims=True),
        lambda x, w: np.average(x, weights=w).reshape(1, 1),
        (uniform(2, 3), positive(2, 3)),
        "full",
    ),
    matmul("plain", (2, 3), (3, 4)),
    matmul("transa", (3, 2), (3, 4), transa=True),
    matmul("transb", (2, 3), (4, 3), transb=True),
    matmul("both", (5, 3, 2), (5, 4, 3), transa=True, transb=True),
    matmul("broadcast", (2, 1, 2, 3), (5, 3, 4)),
    matmul("stack_by_matrix", (5, 2, 3), (3, 4)),
    matmul("vectors", (3,), (3,)),
    matmul("vector_left", (3,), (2, 3, 4)),
    matmul("vector_right", (2, 3), (3,)),
    matmul("empty", (2, 0), (0, 4)),
    Refusal(
        "sum: axis 2 is out of range for 2 dimensions", lambda F, x: F.sum(x, 2), (uniform(2, 3),)
    ),
    Refusal("names an axis twice", lambda F, x: F.sum(x, (1, -1)), (uniform(2, 3),)),
    Refusal("sum: axis must be an integer", lambda F, x: F.sum(x, 0.5), (uniform(2, 3),)),
    Refusal("sum: x is int32", lambda F, x: F.sum(x), (integers(2, high=2),)),
    Refusal("prod: x is int32", lambda F, x: F.prod(x), (integers(2, high=2),)),
    Refusal("cumsum: axis 1 is out of range", lambda F, x: F.cumsum(x, 1), (uniform(2),)),
    Refusal("cumprod: x is int32", lambda F, x: F.cumprod(x), (integers(2, high=2),)),
    Refusal("max: there is nothing to choose from", lambda F, x: F.max(x), (uniform(0, 3),)),
    Refusal(
        "average: weights must have",
        lambda F, x, w: F.average(x, 0, w),
        (uniform(2, 3), uniform(3)),
    ),
    Refusal("a has 3 columns, but b has 2 rows", lambda F, x: F.matmul(x, x), (uniform(2, 3),)),
    Refusal(
        "leading axes do not broadcast", lambda F, a, b: a @ b, (uniform(2, 1, 1), uniform(3, 1, 1))
    ),
    Refusal("need at least one axis", lambda F, x: F.matmul(x, x), (uniform(),)),
]
