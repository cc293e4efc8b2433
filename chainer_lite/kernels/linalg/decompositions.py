"""Eigenvalues, singular values and QR factors, of stacks of matrices in a working dtype.

A matrix that is not finite has NaN for its values and vectors, and does not affect the others.
"""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.kernels.linalg.linear_algebra import failing_with, finite_matrices, triangle
from chainer_lite.kernels.linalg.matmul import product
from chainer_lite.kernels.registry import kernel


def _made_finite(a: Array) -> tuple[Array, Array]:
    """Matrices on which an iteration converges, and factors, (..., 1), to mark the results with."""
    (a, is_finite), number = finite_matrices(a), a.dtype.type
    return a, array_module(a).where(is_finite, number(1), number(np.nan))[..., 0]


@kernel
def eigh(a: Array, lower: bool) -> tuple[Array, Array]:
    a, mark = _made_finite(triangle(a, lower, 1, 0))
    with failing_with("eigh: the eigenvalues did not converge", a):
        values, vectors = array_module(a).linalg.eigh(a, UPLO="L" if lower else "U")
    return values * mark, vectors * mark[..., None]


@kernel
def svd(a: Array, full_matrices: bool) -> tuple[Array, Array, Array]:
    a, mark = _made_finite(a)
    with failing_with("svd: the singular values did not converge", a):
        u, s, vh = array_module(a).linalg.svd(a, full_matrices=full_matrices)
    return u * mark[..., None], s * mark, vh * mark[..., None]


@kernel
def singular_values(a: Array) -> Array:
    a, mark = _made_finite(a)
    with failing_with("svd: the singular values did not converge", a):
        return array_module(a).linalg.svd(a, compute_uv=False) * mark


@kernel
def qr(a: Array, complete: bool) -> tuple[Array, Array]:
    a, mark = _made_finite(a)
    q, r = array_module(a).linalg.qr(a, mode="complete" if complete else "reduced")
    return q * mark[..., None], r * mark[..., None]


@kernel
def recompose(u: Array, values: Array, v: Array) -> Array:
    """`u @ diag(values) @ v.T`."""
    return product(u * values[..., None, :], v.swapaxes(-1, -2))
