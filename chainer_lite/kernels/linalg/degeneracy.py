"""Finding where a factorization has no derivative.

Each matrix gets a weight: 1, or NaN if the derivative is refused. `precision` is the epsilon of the
dtype in which the matrix and the gradients were stored.
"""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import DType, epsilon
from chainer_lite.kernels.common.checks import may_read
from chainer_lite.kernels.registry import PURE, kernel


def refuse(is_refused: Array, message: str | None, otherwise: Array, dtype: DType) -> Array:
    """Raise on the CPU or in debug mode. A GPU would have to be waited for, so it gives NaN."""
    if message is not None and may_read(is_refused) and is_refused.any():
        raise np.linalg.LinAlgError(message)
    return array_module(is_refused).where(is_refused, dtype.type(np.nan), otherwise.astype(dtype))


def largest(matrices: Array) -> Array:
    return abs(matrices).max((-2, -1), keepdims=True)


@kernel(PURE, "numpy cupy", may_raise=True)
def spare_weights(op: str, overlap: Array, gradient: Array, precision: float) -> Array:
    """1 for each matrix, if turning the vectors that complete a basis leaves the loss alone."""
    matters = largest(overlap - overlap.swapaxes(-1, -2).conj()) > math.sqrt(precision) * largest(
        gradient
    )
    remedy = "mode='reduced'" if op == "qr" else "full_matrices=False"
    message = (
        f"{op}: the derivative depends on the vectors that only complete the basis, and those are "
        f"not unique. Pass {remedy}, or use only the space that they span."
    )
    return refuse(matters, message, ~matters, gradient.dtype)


@kernel(PURE, "numpy cupy", may_raise=True)
def rank_weights(r: Array) -> Array:
    """1 for each triangular matrix, if it has an inverse."""
    rounding = 4 * epsilon(r.dtype) * abs(r).max(-2)  # of each column, whose scale is its own
    is_singular = (abs(r.diagonal(0, -2, -1)) <= rounding).any(-1)[..., None, None]
    message = "qr: there is no derivative, since the leading columns of a are linearly dependent."
    return refuse(is_singular, message, ~is_singular, r.dtype)


@kernel(PURE, "numpy cupy")
def identity_like(a: Array) -> Array:
    """One identity matrix of the size, dtype and device of those in a stack."""
    return array_module(a).eye(a.shape[-1], dtype=a.dtype)


@kernel(PURE, "numpy cupy", may_raise=True)
def determinant_weights(signs: Array, changes: Array) -> Array:
    """1 for each matrix, unless it is singular and has a gradient or tangent in `changes`."""
    is_needed = (signs[..., None, None] == 0) & (changes != 0).any((-2, -1), keepdims=True)
    message = "slogdet: there is no derivative, since a matrix is singular."
    return refuse(is_needed, message, ~is_needed, signs.dtype)
