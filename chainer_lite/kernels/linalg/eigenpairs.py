"""The eigenvalues and eigenvectors of general matrices, and where they have no derivative."""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import epsilon, real_dtype
from chainer_lite.kernels.linalg.stacks import for_each_matrix, require_cpu
from chainer_lite.kernels.registry import PURE, kernel

_ROUNDINGS = 32  # the backward error of the eigenvalues, in epsilons


@kernel(PURE, "numpy", may_raise=True, sized_by_data="always")
def eig(a: Array, by_scipy: bool) -> tuple[Array, Array]:
    """Both results are real if a and all its eigenvalues are."""
    require_cpu("eig", a)
    if not by_scipy:
        values, vectors = np.linalg.eig(a)
        return values.copy(), vectors
    import scipy.linalg

    values, vectors = for_each_matrix("eig", scipy.linalg.eig, a)
    return values if vectors.dtype.kind == "c" else values.real.copy(), vectors


@kernel(PURE, "numpy", may_raise=True)
def distinct_pairs(a: Array, w: Array, v: Array, *gradients: Array) -> Array:
    """True at [i, j] if those eigenvalues differ. A gradient for one that repeats is refused."""
    eps = epsilon(w.dtype)
    defective = np.linalg.LinAlgError(
        "eig: there is no derivative, since a matrix is defective: its eigenvectors are dependent."
    )
    with np.errstate(all="ignore"):
        try:
            left = abs(np.linalg.inv(v))
        except np.linalg.LinAlgError:
            raise defective from None
        # This bound, unlike a norm's, is the same for a matrix and for its balanced form.
        reach = (left @ abs(a) * abs(v).swapaxes(-1, -2)).sum(-1) + abs(w).max(-1, keepdims=True)
        reach = _ROUNDINGS * eps * (reach[..., None] + reach[..., None, :])
        # Nearer than this, a quotient by the gap would keep under a third of its digits.
        reach += math.cbrt(eps) ** 2 * np.maximum(abs(w[..., None]), abs(w[..., None, :]))
        is_distinct = abs(w[..., None] - w[..., None, :]) > reach
    repeats = (~is_distinct & ~np.eye(w.shape[-1], dtype=bool)).any(-1)
    if (repeats & ~(left.max(-1) < math.pow(eps, -0.6))).any():
        raise defective
    if any((repeats & (g != 0).any(-2)).any() for g in gradients):
        raise np.linalg.LinAlgError(
            "eig: the derivative depends on an eigenvalue that repeats, or on its vectors. Use "
            "eigh for a Hermitian matrix, or expm, sqrtm or logm for a function of a matrix."
        )
    return is_distinct


@kernel(PURE, "numpy")
def real_elements(v: Array) -> Array:
    """1 at the element of each vector that LAPACK has made real, which is its largest."""
    at = np.where(v.imag == 0, abs(v), abs(v) - 1).argmax(-2)[..., None, :]
    return (np.arange(v.shape[-2])[:, None] == at).astype(real_dtype(v.dtype))


@kernel(PURE, "numpy")
def nearly_repeats(w: Array, gv: Array) -> Array:
    """True for each matrix, (..., 1, 1), if two eigenvalues whose vectors are used are near.

    A second derivative divides by the square of their gap, and would keep under a third of its
    digits.
    """
    is_used = (gv != 0).any(-2)
    sizes = np.maximum(abs(w[..., None]), abs(w[..., None, :]))
    is_near = abs(w[..., None] - w[..., None, :]) <= math.cbrt(epsilon(w.dtype)) / 2 * sizes
    is_near &= is_used[..., None] & is_used[..., None, :] & ~np.eye(w.shape[-1], dtype=bool)
    return is_near.any((-2, -1), keepdims=True)
