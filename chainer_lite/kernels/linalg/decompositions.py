"""Eigenvalues, singular values and QR factors, and what is computed from them.

The matrices have a working dtype. In a stack, one that is not finite has NaN for its values and
vectors, and does not affect the others.
"""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.dtypes import real_dtype
from chainer_lite.kernels.linalg.linear_algebra import failing_with, finite_matrices
from chainer_lite.kernels.linalg.matmul import product
from chainer_lite.kernels.registry import PURE, kernel


def _made_finite(a: Array) -> tuple[Array, Array]:
    """Matrices on which an iteration converges, and factors, (..., 1), to mark the results with."""
    (a, is_finite), number = finite_matrices(a), real_dtype(a.dtype).type
    return a, array_module(a).where(is_finite, number(1), number(np.nan))[..., 0]


@kernel(PURE, "numpy cupy")
def mirror(a: Array, lower: bool, folds: bool) -> Array:
    """The Hermitian matrices that have one triangle of a, or with `folds` the transpose of that."""
    xp = array_module(a)
    columns = xp.arange(a.shape[-1])
    rows, flipped = columns[:, None], a.swapaxes(-1, -2).conj()
    inside, outside = (a + flipped, a.dtype.type(0)) if folds else (a, flipped)
    outside = xp.where(rows == columns, a.real, outside)
    return xp.where(rows > columns if lower else rows < columns, inside, outside).astype(a.dtype)


@kernel(PURE, "numpy cupy", may_raise=True)
def eigh(a: Array, lower: bool) -> tuple[Array, Array]:
    a, mark = _made_finite(a)
    with failing_with("eigh: the eigenvalues did not converge", a):
        values, vectors = array_module(a).linalg.eigh(a, UPLO="L" if lower else "U")
    return values * mark, vectors * mark[..., None]


@kernel(PURE, "numpy cupy", may_raise=True)
def svd(a: Array, full_matrices: bool) -> tuple[Array, Array, Array]:
    a, mark = _made_finite(a)
    with failing_with("svd: the singular values did not converge", a):
        u, s, vh = array_module(a).linalg.svd(a, full_matrices=full_matrices)
    return u * mark[..., None], s * mark, vh * mark[..., None]


@kernel(PURE, "numpy cupy", may_raise=True)
def singular_values(a: Array) -> Array:
    a, mark = _made_finite(a)
    with failing_with("svd: the singular values did not converge", a):
        return array_module(a).linalg.svd(a, compute_uv=False) * mark


@kernel(PURE, "numpy cupy")
def qr(a: Array, complete: bool) -> tuple[Array, Array]:
    a, mark = _made_finite(a)
    q, r = array_module(a).linalg.qr(a, mode="complete" if complete else "reduced")
    return q * mark[..., None], r * mark[..., None]


@kernel(PURE, "numpy numba cupy")
def recompose(u: Array, values: Array, v: Array) -> Array:
    """`u @ diag(values) @ v.T.conj()`."""
    return product(u * values[..., None, :], v.swapaxes(-1, -2).conj())


Spectrum = tuple[Array, Array]  # eigenvalues, (..., 1, n), and eigenvectors as columns


@kernel(PURE, "numpy cupy", may_raise=True)
def inverse_root(a: Array, eps: float) -> tuple[Array, Spectrum]:
    """`(a + eps I) ** -0.5` for a positive semidefinite `a`, and the spectrum of that."""
    xp = array_module(a)
    a, is_finite = finite_matrices(a)
    values, vectors = xp.linalg.eigh(a)
    values = xp.maximum(values[..., None, :], 0)  # rounding can make them negative
    values = xp.where(is_finite, (values + eps) ** -0.5, np.nan)
    return vectors * values @ vectors.swapaxes(-1, -2), (values, vectors)


@kernel(PURE, "numpy cupy")
def solve_lyapunov(spectrum: Spectrum, b: Array) -> Array:
    """The x for which `p @ x + x @ p` is b, given the spectrum of p."""
    values, vectors = spectrum
    back = vectors.swapaxes(-1, -2)
    return vectors @ (back @ b @ vectors / (values + values.swapaxes(-1, -2))) @ back


def _unit(x: Array, eps: float, otherwise: Array) -> Array:
    xp = array_module(x)
    norm = xp.sqrt((x * x).sum())
    has_direction = (norm > 0) & (norm < xp.inf)
    return xp.where(has_direction, x / xp.where(has_direction, norm + eps, 1), otherwise)


@kernel(PURE, "numpy numba cupy")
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
