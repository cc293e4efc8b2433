"""Inverses, factors and solutions, of a square matrix or of a stack of them.

A matrix that has no inverse or factor raises on the CPU. On a GPU, finding out would wait for the
device, so it raises only in debug mode, and otherwise the result is meaningless.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, array_module, force_array
from chainer_lite.backends.dtypes import upcast
from chainer_lite.configuration import config
from chainer_lite.kernels.registry import PURE, kernel


@contextlib.contextmanager
def failing_with(message: str, a: Array) -> Iterator[None]:
    asks_gpu = config.debug and not isinstance(a, np.ndarray)
    try:
        with cuda.cupyx.errstate(linalg="raise") if asks_gpu else contextlib.nullcontext():
            yield
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError(f"{message} (shape: {a.shape}).") from None


def finite_matrices(a: Array) -> tuple[Array, Array]:
    """Zeros for each matrix on which no iteration would converge, and which ones were kept."""
    xp = array_module(a)
    is_finite = xp.isfinite(a).all((-2, -1), keepdims=True)
    return xp.where(is_finite, a, a.dtype.type(0)), is_finite


@kernel(PURE, "numpy cupy", may_raise=True)
def inverse(a: Array) -> Array:
    with failing_with("inv: a matrix is singular, so it has no inverse", a):
        return array_module(a).linalg.inv(upcast(a)).astype(a.dtype, copy=False)


@kernel(PURE, "numpy cupy", may_raise=True)
def cholesky(a: Array) -> Array:
    """The lower Cholesky factor of each matrix."""
    xp = array_module(a)
    with failing_with("cholesky: the matrix is not positive definite", a):
        factor = xp.linalg.cholesky(upcast(a))
    if xp is not np:  # a factorization that fails stops half way, at a pivot that is not positive
        is_done = (factor.diagonal(0, -2, -1).real > 0).all(-1)[..., None, None]
        factor = xp.where(is_done, factor, factor.dtype.type(np.nan))
    return factor.astype(a.dtype, copy=False)


@kernel(PURE, "numpy cupy")
def triangle(a: Array, lower: bool, diagonal_weight: float, offset: int) -> Array:
    """One triangle, from the diagonal at `offset`, with zeros elsewhere and the main one scaled."""
    xp = array_module(a)
    kept = xp.tril(a, offset) if lower else xp.triu(a, offset)
    if diagonal_weight == 1:
        return kept.astype(a.dtype, copy=False)  # CuPy widens bfloat16
    return xp.where(xp.eye(a.shape[-1], dtype=bool), kept * a.dtype.type(diagonal_weight), kept)


@kernel(PURE, "numpy cupy")
def slogdet(a: Array) -> tuple[Array, Array]:
    sign, logarithm = array_module(a).linalg.slogdet(a)
    return force_array(sign), force_array(logarithm)


@kernel(PURE, "numpy cupy", may_raise=True)
def solve(a: Array, b: Array, transposed: bool) -> Array:
    """Solve `a @ x = b`, or `a.T @ x = b`. The stacks broadcast."""
    with failing_with("solve: a matrix is singular", a):
        solver = array_module(a).linalg.solve
        return _solve_stacks(solver, a.swapaxes(-1, -2) if transposed else a, b)


@kernel(PURE, "numpy cupy", may_raise=True)
def solve_triangular(a: Array, b: Array, lower: bool, transposed: bool, unit: bool) -> Array:
    """Solve `a @ x = b`, or `a.T @ x = b`, reading only one triangle of `a`."""
    if transposed:
        a, lower = a.swapaxes(-1, -2), not lower
    with failing_with("solve_triangular: a matrix has a zero on its diagonal", a):
        return _solve_stacks(functools.partial(_substitute, lower=lower, unit=unit), a, b)


def _solve_stacks(solver: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    b = array_module(a).broadcast_to(b, stack + b.shape[-2:])
    if b.size == 0:
        return b.copy()

    # Right-hand sides that share a matrix become columns of one system.
    own = [axis for axis, length in enumerate(a.shape[:-2], b.ndim - a.ndim) if length > 1]
    shared = [axis for axis in range(len(stack)) if axis not in own]
    order = (*own, b.ndim - 2, *shared, b.ndim - 1)
    b = b.transpose(order)
    count, size = math.prod(a.shape[:-2]), a.shape[-1]
    systems = (count, size) if count > 1 else (size,)
    x = solver(upcast(a).reshape(*systems, size), upcast(b).reshape(*systems, -1))
    return x.astype(b.dtype, copy=False).reshape(b.shape).transpose(np.argsort(order).tolist())


def _substitute(a: Array, b: Array, lower: bool, unit: bool) -> Array:
    if not isinstance(a, np.ndarray):
        import cupyx.scipy.linalg

        return cupyx.scipy.linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit)
    if a.ndim == 2:
        import scipy.linalg

        return scipy.linalg.solve_triangular(
            a, b, lower=lower, unit_diagonal=unit, check_finite=False
        )
    # SciPy would loop in Python. On an upper triangle, NumPy's general solver only substitutes.
    flip = slice(None, None, -1 if lower else 1)
    upper = np.triu(a[:, flip, flip], int(unit))
    if unit:
        upper += np.eye(a.shape[-1], dtype=a.dtype)
    return np.linalg.solve(upper, b[:, flip])[:, flip]
