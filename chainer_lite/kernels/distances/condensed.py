"""Condensed distance matrices, which list the upper triangle row by row.

Leading axes are a stack.
"""

from __future__ import annotations

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.kernels.common.checks import may_read
from chainer_lite.kernels.registry import PURE, kernel


def _above_the_diagonal(n: int, like: Array) -> Array:
    positions = array_module(like).arange(n)
    return positions[:, None] < positions


@kernel(PURE, "numpy cupy")
def upper_triangle(matrix: Array) -> Array:
    return matrix[..., _above_the_diagonal(matrix.shape[-1], matrix)]


@kernel(PURE, "numpy cupy")
def as_upper_triangle(values: Array, n: int) -> Array:
    matrix = array_module(values).zeros((*values.shape[:-1], n, n), values.dtype)
    matrix[..., _above_the_diagonal(n, values)] = values
    return matrix


@kernel(PURE, "numpy cupy", may_raise=True)
def check_distances(matrix: Array) -> None:
    """On a GPU it happens only in debug mode."""
    if may_read(matrix):
        if not (matrix == matrix.swapaxes(-1, -2)).all():
            raise ValueError("squareform: the distance matrix must be symmetric.")
        if matrix.diagonal(0, -2, -1).any():
            raise ValueError("squareform: the distance matrix must have a diagonal of 0.")
