"""The inverse square root of stacks of symmetric matrices, and its derivative."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.kernels.linalg.linear_algebra import finite_matrices
from chainer_lite.kernels.registry import kernel

Spectrum = tuple[Array, Array]  # eigenvalues, (..., 1, n), and eigenvectors as columns


@kernel
def inverse_root(a: Array, eps: float) -> tuple[Array, Spectrum]:
    """`(a + eps I) ** -0.5` for a positive semidefinite `a`, and the spectrum of that."""
    xp = array_module(a)
    a, is_finite = finite_matrices(a)
    values, vectors = xp.linalg.eigh(a)
    values = xp.maximum(values[..., None, :], 0)  # rounding can make them negative
    values = xp.where(is_finite, (values + eps) ** -0.5, np.nan)
    return vectors * values @ vectors.swapaxes(-1, -2), (values, vectors)


@kernel
def solve_lyapunov(spectrum: Spectrum, b: Array) -> Array:
    """The x for which `p @ x + x @ p` is b, given the spectrum of p."""
    values, vectors = spectrum
    back = vectors.swapaxes(-1, -2)
    return vectors @ (back @ b @ vectors / (values + values.swapaxes(-1, -2))) @ back
