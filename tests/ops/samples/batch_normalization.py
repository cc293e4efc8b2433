"""Batch normalization."""

import numpy as np

from tests.ops.table import Refusal, Sample, positive, uniform


def _normalized(x, axes, gamma, beta, mean, var):
    gamma, beta, mean, var = (np.expand_dims(v, axes) for v in (gamma, beta, mean, var))
    return gamma * (x - mean) / np.sqrt(var + 0.01) + beta


def rows(case, shape, axes, axis=None):
    size = np.delete(shape, axes)
    inputs = (uniform(*shape, low=-2, high=3), positive(*size), uniform(*size))

    def reference(x, gamma, beta):
        return _normalized(x, axes, gamma, beta, x.mean(axes), x.var(axes)) if x.size else x

    return [
        Sample(
            "batch_normalization",
            lambda F, *xs: F.batch_normalization(*xs, eps=0.01, axis=axis),
            reference,
            inputs,
            case,
        ),
        Sample(
            "fixed_batch_normalization",
            lambda F, *xs: F.fixed_batch_normalization(*xs, eps=0.01, axis=axis),
            lambda x, *parameters: _normalized(x, axes, *parameters),
            (*inputs, uniform(*size), positive(*size)),
            case,
        ),
    ]


ROWS = [
    *rows("features", (6, 3), (0,)),
    *rows("images", (2, 3, 4, 2), (0, 2, 3)),
    *rows("matrix_parameters", (5, 2, 3), (0,)),
    *rows("last_axis", (2, 4, 3), (0, 1), axis=(0, 1)),
    *rows("empty", (0, 3), (0,)),
    Refusal(
        r"gamma must have shape \(3,\)",
        lambda F, x, g: F.batch_normalization(x, g, g),
        (uniform(4, 3), uniform(2)),
    ),
    Refusal(
        "must both be float arrays",
        lambda F, x, g: F.batch_normalization(x, g, g, running_mean=g.array),
        (uniform(4, 3), uniform(3)),
    ),
    Refusal(
        r"var must have shape \(3,\)",
        lambda F, x, g, v: F.fixed_batch_normalization(x, g, g, g, v),
        (uniform(4, 3), uniform(3), uniform(1)),
    ),
]
