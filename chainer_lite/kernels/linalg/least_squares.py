"""Pseudoinverses and least-squares solutions. A rank has the shape of its stack of matrices."""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import epsilon
from chainer_lite.kernels.linalg import degeneracy
from chainer_lite.kernels.linalg.linear_algebra import failing_with
from chainer_lite.kernels.linalg.stacks import require_cpu, require_finite
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy cupy", may_raise=True)
def pseudoinverse(a: Array, rtol: float, atol: float, rank: Array | None) -> tuple[Array, ...]:
    """The pseudoinverse, the singular values and the rank, which the tolerances set if None."""
    xp = array_module(a)
    with failing_with("pinv: the singular values did not converge", a):
        u, s, vh = xp.linalg.svd(a.conj(), full_matrices=False)
    if rank is None:
        rank = xp.asarray((s > atol + rtol * s[..., :1]).sum(-1))
    is_kept = xp.arange(s.shape[-1]) < rank[..., None]
    scaled = u * (is_kept / xp.where(is_kept, s, s.dtype.type(1)))[..., None, :]
    return vh.swapaxes(-1, -2) @ scaled.swapaxes(-1, -2), s, rank


@kernel(PURE, "numpy cupy", may_raise=True)
def null_space_weights(s: Array, rank: Array, rows: int) -> tuple[Array, Array, Array]:
    """For tall matrices: 1 if the derivative is known, and 1 if each null space is not empty."""
    xp = array_module(s)
    is_kept = xp.arange(s.shape[-1]) < rank[..., None]
    dropped, kept = xp.where(is_kept, 0, s).max(-1), xp.where(is_kept, s, np.inf).min(-1)
    is_truncated = xp.asarray(dropped > math.sqrt(epsilon(s.dtype)) * kept)
    message = (
        "pinv and lstsq have no derivative by a matrix of which the cutoff drops singular values "
        "that are not negligible beside the others. Lower the cutoff, or truncate np.linalg.svd."
    )
    known = degeneracy.refuse(is_truncated, message, ~is_truncated, s.dtype)
    known, rank = known[..., None, None], rank[..., None, None]
    return known, (rank < rows).astype(s.dtype), (rank < s.shape[-1]).astype(s.dtype)


@kernel(PURE, "numpy cupy", may_raise=True, sized_by_data="always")
def by_numpy(a: Array, b: Array, cutoff: float | None) -> tuple[Array, ...]:
    """The solution, the sums of squared residuals if there are any, and the rank."""
    xp = array_module(a)
    require_finite("lstsq", a)
    x, residuals, rank, _ = xp.linalg.lstsq(a, b, rcond=cutoff)
    return x, residuals, xp.asarray(rank, np.int32)


@kernel(PURE, "numpy", may_raise=True, sized_by_data="always")
def by_scipy(a: Array, b: Array, cutoff: float | None, driver: str | None) -> tuple[Array, ...]:
    import scipy.linalg

    require_cpu("scipy.linalg.lstsq", a)
    results = scipy.linalg.lstsq(a, b, cutoff, check_finite=False, lapack_driver=driver)
    return tuple([np.asarray(x) for x in results[:3]])


@kernel(PURE, "numpy cupy")
def copied(a: Array) -> Array:
    return a.copy()
