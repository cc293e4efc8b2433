"""Hermitian eigenvalues and singular values by SciPy's drivers, which each choose their signs."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import epsilon
from chainer_lite.kernels.linalg import decompositions
from chainer_lite.kernels.linalg.stacks import for_each_matrix
from chainer_lite.kernels.registry import PURE, kernel

_ROUNDINGS = 32  # values that are equal may be computed this many epsilons apart


@kernel(PURE, "numpy cupy", may_raise=True)
def eigh(
    a: Array, lower: bool, driver: str | None, subset: tuple[int, int] | None
) -> tuple[Array, Array]:
    """All the values and vectors. Those in the subset have the signs that it alone would get."""
    if not isinstance(a, np.ndarray) or not a.size:
        return decompositions.eigh(a, lower)

    def decompose(a: Array) -> tuple[Array, Array]:
        w, v = scipy.linalg.eigh(a, lower=lower, driver=driver)
        if subset is not None:
            chosen = v[:, subset[0] : subset[1] + 1]
            own = scipy.linalg.eigh(a, lower=lower, driver=driver, subset_by_index=subset)[1]
            overlaps = (chosen.conj() * own).sum(0)
            chosen *= np.sign(overlaps) + (overlaps == 0)
        return w, v

    return for_each_matrix("eigh", decompose, a)


@kernel(PURE, "numpy cupy", may_raise=True)
def svd(a: Array, full_matrices: bool, driver: str) -> tuple[Array, Array, Array]:
    if not isinstance(a, np.ndarray) or not a.size:
        return decompositions.svd(a, full_matrices)
    return for_each_matrix(
        "svd", lambda a: tuple(scipy.linalg.svd(a, full_matrices, lapack_driver=driver)), a
    )


@kernel(PURE, "numpy", may_raise=True, sized_by_data="always")
def eigh_tridiagonal(d: Array, e: Array, options: tuple[Any, ...]) -> tuple[Array, Array]:
    """`options` are SciPy's arguments from `select` on."""

    def decompose(d: Array, e: Array) -> Any:
        return scipy.linalg.eigh_tridiagonal(d[0], e[0], False, *options)

    rows = d[..., None, :], e[..., None, :]
    return for_each_matrix("eigh_tridiagonal", decompose, *rows)


@kernel(PURE, "numpy", may_raise=True)
def free_elements(d: Array, e: Array, w: Array, v: Array, *gradients: Array) -> Array:
    """For eigenvectors as rows: 0 at the largest element of each, or at all if its value repeats.

    A gradient, (..., k, any), for a value that repeats is refused.
    """

    def find_ties(d: Array, e: Array, w: Array) -> Array:
        d, e, w = d[0], e[0], w[0]
        size = abs(d).max() + 2 * abs(e).max(initial=0)
        reach = _ROUNDINGS * epsilon(w.dtype) * size + np.finfo(w.dtype).tiny
        span = w.min() - reach, w.max() + reach
        near = w if len(w) == len(d) else scipy.linalg.eigvalsh_tridiagonal(d, e, "v", span)
        return np.searchsorted(near, w + reach, "right") - np.searchsorted(near, w - reach) > 1

    rows = [x[..., None, :] for x in (d, e, w)]
    repeats = for_each_matrix("eigh_tridiagonal", find_ties, *rows)[..., None]
    if any((repeats & (g != 0)).any() for g in gradients):
        raise np.linalg.LinAlgError(
            "eigh_tridiagonal: the derivative depends on an eigenvalue that repeats, or on its "
            "vectors. Use eigh, which has the derivative of a loss that is smooth there."
        )
    return ((np.arange(v.shape[-1]) != abs(v).argmax(-1)[..., None]) & ~repeats).astype(v.dtype)
