"""Least squares in which no unknown may be negative."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.optimize

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.registry import PURE, kernel

_TIE = 1e-10  # a term of a fit, or a cosine with its residual, below which it counts as 0


@kernel(PURE, "numpy", may_raise=True)
def solve(a: Array, b: Array, maxiter: Any) -> tuple[Array, Array]:
    x, distance = scipy.optimize.nnls(a, b, maxiter=maxiter)
    return np.array(x), np.array(distance)


@kernel(PURE, "numpy", may_raise=True)
def support(a: Array, b: Array, x: Array) -> tuple[Array, Array, Array, Array]:
    """Describe the positive unknowns, and raise unless small changes leave them the same.

    Returns `min(a.shape)` columns that hold them, which of these do, the place of each unknown
    among these columns, and whether the fit leaves a residual.
    """
    is_free, lengths, residual = x > 0, np.linalg.norm(a, axis=0), b - a @ x
    noise = _TIE * np.linalg.norm(b)
    is_loose = np.where(is_free, x * lengths <= noise, residual @ a >= -noise * lengths)
    if is_loose.any():
        raise ArithmeticError(
            f"scipy.optimize.nnls: no derivative can be given, since x[{is_loose.argmax()}] is 0 "
            "and the fit does not press it against that bound."
        )
    columns = a[:, is_free] / lengths[is_free]
    if columns.size and np.linalg.matrix_rank(columns, _TIE) < columns.shape[1]:
        raise ArithmeticError(
            "scipy.optimize.nnls: no derivative can be given, since the columns that the fit uses "
            "are dependent."
        )
    order, count = np.argsort(~is_free, kind="stable"), min(a.shape)
    places = np.minimum(np.argsort(order), count - 1)
    is_inexact = np.linalg.norm(residual) > 1e-4 * noise
    return order[:count].copy(), is_free[order[:count]], places, np.array(is_inexact)
