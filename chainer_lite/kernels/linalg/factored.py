"""LU and banded factorizations by LAPACK, and the solutions that they give.

Pivots are columns, (..., n, 1), so that they stack and broadcast as the matrices do.
"""

from __future__ import annotations

import functools
import warnings

import numpy as np
import scipy.linalg
from scipy.linalg import get_lapack_funcs

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import epsilon
from chainer_lite.kernels.linalg import linear_algebra
from chainer_lite.kernels.linalg.stacks import for_each_matrix
from chainer_lite.kernels.registry import PURE, kernel


def _warn_if_ill_conditioned(routine: str, a: Array, factor: Array) -> None:
    (estimate,) = get_lapack_funcs((routine,), (a,))
    if (rcond := estimate(factor, np.linalg.norm(a, 1))[0]) < epsilon(a.dtype) / 2:
        message = f"solve: an ill-conditioned matrix (rcond={rcond:.6g}) makes the result inexact."
        warnings.warn(message, scipy.linalg.LinAlgWarning, stacklevel=2)


@kernel(PURE, "numpy", may_raise=True)
def regular_lu(a: Array) -> tuple[Array, Array]:
    """The packed LU factors and the pivots of one matrix, which must have an inverse."""
    lu, pivots, info = get_lapack_funcs(("getrf",), (a,))[0](a)
    if info:
        raise np.linalg.LinAlgError(f"solve: a matrix is singular (shape: {a.shape}).")
    _warn_if_ill_conditioned("gecon", a, lu)
    return lu, pivots[:, None]


@kernel(PURE, "numpy")
def solve_by_lu(b: Array, transposed: bool, lu: Array, pivots: Array) -> Array:
    def solve(b: Array, lu: Array, pivots: Array) -> Array:
        factors = lu, pivots[:, 0].copy()  # the wrapper changes them while it runs
        return scipy.linalg.lu_solve(factors, b, int(transposed), check_finite=False)

    return for_each_matrix("solve", solve, b, lu, pivots)


@kernel(PURE, "numpy cupy", may_raise=True)
def regular_cholesky(a: Array) -> Array:
    factor = linear_algebra.cholesky(a)
    if isinstance(a, np.ndarray) and a.ndim == 2 and a.size:
        _warn_if_ill_conditioned("pocon", a, factor.T)
    return factor


@kernel(PURE, "numpy cupy", may_raise=True)
def solve_by_cholesky(b: Array, transposed: bool, lower: Array) -> Array:
    lower = lower.conj() if transposed else lower
    halfway = linear_algebra.solve_triangular(lower, b, True, False, False)
    return linear_algebra.solve_triangular(lower.conj(), halfway, True, True, False)


@kernel(PURE, "numpy", may_raise=True)
def lu_factor(a: Array) -> tuple[Array, Array]:
    factor = functools.partial(scipy.linalg.lu_factor, check_finite=False)
    return for_each_matrix("lu_factor", factor, a)


@kernel(PURE, "numpy cupy", may_raise=True)
def row_order(pivots: Array, inverse: bool) -> Array:
    """The permutation that swaps of rows add up to, or its inverse, as a column."""

    def permutation(column: Array) -> Array:
        order = list(range(len(column)))
        for row, other in enumerate(column[:, 0].tolist()):
            order[row], order[other] = order[other], order[row]
        return np.array(order, np.intp)[:, None]

    order = for_each_matrix("lu_solve", permutation, pivots[..., None])
    return array_module(order).argsort(order, -2) if inverse else order


@kernel(PURE, "numpy", may_raise=True)
def band_lu(ab: Array, below: int, above: int) -> tuple[Array, Array]:
    def factor(ab: Array) -> tuple[Array, Array]:
        padded = np.pad(ab, ((below, 0), (0, 0)))  # pivoting fills these rows
        lu, pivots, info = get_lapack_funcs(("gbtrf",), (ab,))[0](padded, below, above)
        if info:
            raise np.linalg.LinAlgError("solve_banded: a matrix is singular.")
        return lu, pivots[:, None]

    return for_each_matrix("solve_banded", factor, ab)


@kernel(PURE, "numpy")
def solve_by_band_lu(
    b: Array, transposed: bool, below: int, above: int, lu: Array, pivots: Array
) -> Array:
    def solve(b: Array, lu: Array, pivots: Array) -> Array:
        (gbtrs,) = get_lapack_funcs(("gbtrs",), (lu,))
        if not b.size:
            return b.copy()
        return gbtrs(lu, below, above, b, pivots[:, 0].copy(), trans=int(transposed))[0]

    return for_each_matrix("solve_banded", solve, b, lu, pivots)


@kernel(PURE, "numpy", may_raise=True)
def band_cholesky(upper: Array) -> Array:
    factor = functools.partial(scipy.linalg.cholesky_banded, check_finite=False)
    return for_each_matrix("solveh_banded", factor, upper)


@kernel(PURE, "numpy")
def solve_by_band_cholesky(b: Array, transposed: bool, upper: Array) -> Array:
    def solve(b: Array, upper: Array) -> Array:
        factor = upper.conj() if transposed else upper
        return scipy.linalg.cho_solve_banded((factor, False), b, check_finite=False)

    return for_each_matrix("solveh_banded", solve, b, upper)
