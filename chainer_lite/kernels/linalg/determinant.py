"""The determinant of a matrix or of a stack of them, and its first two derivatives.

With `a = u @ diag(s) @ vt`, the derivatives are those at `diag(s)`, turned by `u` and `vt`. They
are products of singular values, so nothing is divided by zero where `a` has no inverse.
"""

from __future__ import annotations

import contextlib

import numpy as np

from chainer_lite.backends.arrays import Array, array_module, force_array
from chainer_lite.backends.dtypes import upcast
from chainer_lite.kernels.linalg.linear_algebra import finite_matrices
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy cupy")
def determinant(a: Array) -> Array:
    return force_array(array_module(a).linalg.det(upcast(a)), a.dtype)


def _in_double(a: Array) -> Array:
    return a.astype(np.complex128 if a.dtype.kind == "c" else np.float64)


def _decompose(a: Array) -> tuple[Array, Array, Array, Array]:
    """Return conj(u), s, conj(vt) and `det(u @ vt)`, which is NaN if a matrix is not finite."""
    xp = array_module(a)
    a, is_finite = finite_matrices(a)
    u, s, vt = xp.linalg.svd(a)
    sign = xp.linalg.det(u @ vt)[..., None, None]
    return u.conj(), s, vt.conj(), xp.where(is_finite, sign / abs(sign), np.nan)


def _products_of_the_others(s: Array) -> Array:
    """For each value along the last axis, the product of the others, by way of logarithms.

    Those keep partial products from overflowing.
    """
    xp = array_module(s)
    is_zero = s == 0
    logs = xp.log(s + is_zero)
    has_other_zero = is_zero.sum(-1, keepdims=True) > is_zero
    return xp.exp(xp.where(has_other_zero, -np.inf, logs.sum(-1, keepdims=True) - logs))


@kernel(PURE, "numpy cupy", may_raise=True)
def cofactors(a: Array) -> Array:
    """The gradient of the determinant."""
    if a.size == 0:
        return a.copy()
    wide = _in_double(a)
    if isinstance(a, np.ndarray):  # several times quicker, but only the CPU can see if it worked
        with (
            contextlib.suppress(np.linalg.LinAlgError, FloatingPointError),
            np.errstate(all="raise"),
        ):
            quick = np.linalg.det(wide)[..., None, None] * np.linalg.inv(wide).swapaxes(-1, -2)
            if np.isfinite(quick).all():
                return quick.astype(a.dtype, copy=False)
    u, s, vt, sign = _decompose(wide)
    return (sign * u * _products_of_the_others(s)[..., None, :] @ vt).astype(a.dtype, copy=False)


@kernel(PURE, "numpy cupy", may_raise=True)
def cofactor_change(a: Array, direction: Array) -> Array:
    """The derivative of the cofactors along a direction, to whose shape `a` broadcasts."""
    if direction.size == 0:
        return direction.copy()
    xp = array_module(a)
    u, s, vt, sign = _decompose(_in_double(a))
    is_diagonal = xp.eye(a.shape[-1], dtype=bool)
    without_two = _products_of_the_others(xp.where(is_diagonal, 1, s[..., None, :]))
    without_two = xp.where(is_diagonal, 0, without_two)
    turned = vt @ _in_double(direction).swapaxes(-1, -2) @ u
    diagonal = without_two @ turned.diagonal(0, -2, -1)[..., None]
    change = xp.where(is_diagonal, diagonal, -without_two * turned)
    return (sign * u @ change @ vt).astype(a.dtype, copy=False)


@kernel(PURE, "numpy cupy")
def other_rows(a: Array) -> Array:
    """For matrices of n rows, an (n, n, 1) mask that is 0 at [i, i] and 1 elsewhere."""
    return (~array_module(a).eye(a.shape[-1], dtype=bool)).astype(a.dtype)[..., None]
