"""Estimating a matrix's first singular vectors."""

from __future__ import annotations

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.devices import device_guard
from chainer_lite.kernels.linalg.matmul import product
from chainer_lite.kernels.registry import kernel


def _unit(x: Array, eps: float, otherwise: Array) -> Array:
    xp = array_module(x)
    norm = xp.sqrt((x * x).sum())
    has_direction = (norm > 0) & (norm < xp.inf)
    return xp.where(has_direction, x / xp.where(has_direction, norm + eps, 1), otherwise)


@kernel
def power_iteration(matrix: Array, u: Array, steps: int, eps: float) -> tuple[Array, Array]:
    """Improve the left vector u, and return it as a row, with the right vector as a column.

    A matrix of zeros, or one that overflows, leaves u as it is: from zeros or NaN it could never
    recover.
    """
    with device_guard(matrix):
        u = u.astype(matrix.dtype)[None]
        for _ in range(steps):
            v = product(u, matrix).T
            v = _unit(v, eps, v)
            u = _unit(product(matrix, v).T, eps, u)
        return u, v
