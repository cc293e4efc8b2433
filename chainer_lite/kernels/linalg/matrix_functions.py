"""Sylvester's equation, and the exponential, root and logarithm of matrices, by SciPy."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.linalg

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import real_dtype
from chainer_lite.kernels.linalg.linear_algebra import finite_matrices
from chainer_lite.kernels.linalg.stacks import for_each_matrix, require_cpu
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy", may_raise=True)
def schur(op: str, a: Array) -> tuple[Array, Array]:
    """`(t, z)` for which a is `z @ t @ z.T.conj()`. A real t may have blocks of two rows."""
    return for_each_matrix(op, scipy.linalg.schur, a)


def _triangular_sylvester(problem: str, r: Array, s: Array, q: Array, how: str = "N") -> Array:
    (trsyl,) = scipy.linalg.get_lapack_funcs(("trsyl",), (r, s, q))
    x, scale, info = trsyl(r, s, q, trana=how, tranb=how)
    if info:
        raise np.linalg.LinAlgError(problem)
    return x / scale


@kernel(PURE, "numpy", may_raise=True)
def sylvester(problem: str, transposed: bool, q: Array, *forms: Array) -> Array:
    """The x for which `a @ x + x @ b` is q, from the Schur forms of a and b."""

    def solve(q: Array, r: Array, u: Array, s: Array, v: Array) -> Array:
        turned = u.conj().T @ (q.conj() if transposed else q) @ v
        x = u @ _triangular_sylvester(problem, r, s, turned, "NC"[transposed]) @ v.conj().T
        return x.conj() if transposed else x

    return for_each_matrix("solve_sylvester", solve, q, *forms)


@kernel(PURE, "numpy")
def expm(a: Array) -> Array:
    require_cpu("expm", a)
    return scipy.linalg.expm(a)


@kernel(PURE, "numpy", may_raise=True, sized_by_data="always")
def sqrtm(a: Array) -> Array:
    return for_each_matrix("sqrtm", scipy.linalg.sqrtm, a)


@kernel(PURE, "numpy", may_raise=True, sized_by_data="always")
def logm(a: Array) -> Array:
    require_cpu("logm", a)
    if (np.linalg.slogdet(a).sign == 0).any():
        raise np.linalg.LinAlgError("logm: a matrix is singular, so it has no logarithm.")
    return for_each_matrix("logm", scipy.linalg.logm, a)


@kernel(PURE, "numpy", may_raise=True)
def require_simple_on_the_cut(op: str, y: Array, precision: float) -> None:
    """Check the root or logarithm y of real matrices. It jumps if negative eigenvalues pair off."""
    w = np.linalg.eigvals(finite_matrices(y)[0])
    reach = 32 * precision * abs(w).max(-1, keepdims=True)
    is_on_the_cut = abs(w.real if op == "sqrtm" else abs(w.imag) - np.pi) <= reach
    repeats = (abs(w[..., None] - w[..., None, :]) <= reach[..., None]).sum(-1) > 1
    if (is_on_the_cut & repeats).any():
        raise np.linalg.LinAlgError(
            f"{op}: there is no derivative, since a negative eigenvalue of a real matrix repeats."
        )


def _where_finite(op: str, function: Any, a: Array, e: Array) -> Array:
    """Apply a derivative to each matrix. SciPy would raise where a NaN should be passed on."""

    def apply(a: Array, e: Array) -> Array:
        is_finite = np.isfinite(a).all() and np.isfinite(e).all()
        return function(a, e) if is_finite else np.full_like(e, np.nan)

    return for_each_matrix(op, apply, a, e).astype(e.dtype) if e.size else e.copy()


@kernel(PURE, "numpy")
def expm_change(a: Array, e: Array) -> Array:
    """The Frechet derivative of the exponential at a, along e."""
    return _where_finite("expm", lambda a, e: scipy.linalg.expm_frechet(a, e)[1], a, e)


@kernel(PURE, "numpy", may_raise=True)
def logm_change(x: Array, e: Array) -> Array:
    """The Frechet derivative of the logarithm at `expm(x)`, on the branch of x, along e."""
    return _where_finite("logm", _by_inverse_squaring, x, e)


def _by_inverse_squaring(x: Array, e: Array) -> Array:
    """Take e through square roots until the matrix is near 1, where a short quadrature is exact."""
    t, z = scipy.linalg.schur(x.astype(complex))
    count = math.ceil(math.log2(max(4 * float(np.linalg.norm(t, 1)), 1)))
    roots = [scipy.linalg.expm(t / 2.0**count)]
    while len(roots) < count:
        roots.append(roots[-1] @ roots[-1])
    turned = z.conj().T @ e @ z
    for root in reversed(roots[:count]):
        problem = "logm: there is no derivative, since a matrix is singular or on the branch cut."
        turned = 2 * _triangular_sylvester(problem, root, root, turned)
    identity, total = np.eye(len(x)), np.zeros_like(turned)
    for node, weight in zip(*np.polynomial.legendre.leggauss(8), strict=True):
        resolvent = np.linalg.inv(identity + (node + 1) / 2 * (roots[0] - identity))
        total += weight / 2 * resolvent @ turned @ resolvent
    total = z @ total @ z.conj().T
    return total if e.dtype.kind == "c" else total.real


@kernel(PURE, "numpy")
def power_of_two_near(a: Array) -> Array:
    """For each matrix, a scale of its size by which it can be divided without rounding."""
    largest = abs(a).max((-2, -1), keepdims=True, initial=0)
    return np.ldexp(real_dtype(a.dtype).type(0.5), np.frexp(largest)[1])
