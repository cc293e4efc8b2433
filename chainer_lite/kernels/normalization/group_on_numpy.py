"""Group normalization in NumPy, in place wherever that saves a temporary array."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array


def _mean_product(a: Array, b: Array) -> Array:
    rows = (*a.shape[:2], 1, 1, -1)
    return np.vecdot(a.reshape(rows), b.reshape(rows)) / a[0, 0].size


def normalize(x: Array, gamma: Array, beta: Array, eps: float) -> tuple[Array, Array, Array]:
    mean = x.mean((2, 3), np.float64, keepdims=True).astype(x.dtype)
    y = x - mean
    inverse_std = 1 / np.sqrt(_mean_product(y, y) + eps)
    y *= inverse_std
    y *= gamma
    y += beta
    return y, mean, inverse_std


def gradients(
    gy: Array, x: Array, gamma: Array, mean: Array, inverse_std: Array
) -> tuple[Array, Array, Array]:
    standard = x - mean
    standard *= inverse_std
    gx = gy * standard
    ggamma, gbeta = gx.sum((0, 3)), gy.sum((0, 3))
    np.multiply(gy, gamma, out=gx)
    standard *= _mean_product(gx, standard)
    gx -= gx.mean((2, 3), keepdims=True)
    gx -= standard
    gx *= inverse_std
    return gx, ggamma, gbeta
