"""Dot products and Euclidean norms. Sums over axes keep those axes, in the working dtype."""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, Shape, array_module, force_array
from chainer_lite.backends.dtypes import upcast, working_dtype
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.elementwise.common import times
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.registry import PURE, kernel


def row_dots(a: Array, b: Array) -> Array:
    """Sum `a * b` over the last axis."""
    if isinstance(a, np.ndarray):
        return np.vecdot(upcast(a), upcast(b))[..., None]
    return times.total((a, b), (), (a.ndim - 1,))[0]


def _dot(a: Array, b: Array, axes: Shape) -> Array:
    """The sum of `a * b` over `axes`, which are sorted."""
    kept = a.ndim - len(axes)
    if isinstance(a, np.ndarray) and axes[:1] == (kept,):  # the last axes: no temporary array
        rows = (*a.shape[:kept], *[1] * len(axes), math.prod(a.shape[kept:]))
        return np.vecdot(upcast(a).reshape(rows), upcast(b).reshape(rows))
    return times.total((a, b), (), axes)[0]


@kernel(PURE, "numpy cupy")
def squared_norms(x: Array) -> Array:
    """A vector with the sum of squares of each example, in the dtype of x."""
    return _dot(x, x, tuple(range(1, x.ndim))).reshape(len(x)).astype(x.dtype, copy=False)


@kernel(PURE, "numpy numba cupy")
def norm(x: Array, axes: Shape) -> Array:
    """The Euclidean norm, which is right even where the squares overflow or underflow."""
    wide = working_dtype(x.dtype)
    if not isinstance(x, np.ndarray):
        by_hypot = cuda.reduce(
            "T x", "W y", "fabs(W(x))", "hypot(a, b)", "y = a", "0", "euclidean_norm"
        )
        shape = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
        return by_hypot(x, array_module(x).empty(shape, wide), axis=axes, keepdims=True)
    with np.errstate(over="ignore", under="ignore"):
        squares = _dot(x, x, axes)
    result, limits = force_array(np.sqrt(squares)), np.finfo(wide)
    is_unsafe = (squares < limits.tiny / limits.eps) | (squares > limits.max)
    if is_unsafe.any():  # hypot is much slower, so it gets only those vectors
        vectors = np.moveaxis(x, axes, range(-len(axes), 0))[is_unsafe.squeeze(axes)]
        vectors = vectors.reshape(len(vectors), -1).astype(np.float64)
        result[is_unsafe] = np.hypot.reduce(vectors, 1, initial=0)
    return result


@formula
def _divided(x: Expr, length: Expr, *, eps: Expr) -> Expr:
    return x / (length + eps)


def direction(x: Expr, length: Expr) -> Expr:
    """The gradient of the norm, taken to be 0 at the zero vector."""
    is_zero = m.equal(length, 0)
    return m.where(is_zero, 0, x) / m.where(is_zero, 1, length)


@formula
def _divided_gradient(gy: Expr, x: Expr, length: Expr, overlap: Expr, *, eps: Expr) -> Expr:
    return (gy - direction(x, length) * (overlap / (length + eps))) / (length + eps)


@kernel(PURE, "numpy numba cupy")
def normalize(x: Array, axes: Shape, eps: float) -> tuple[Array, Array]:
    """Return `x / (norm + eps)` and the norm."""
    length = norm(x, axes)
    return _divided.evaluate((x, length), (eps,))[0], length


@kernel(PURE, "numpy numba cupy")
def normalize_gradient(gy: Array, x: Array, length: Array, axes: Shape, eps: float) -> Array:
    return _divided_gradient.evaluate((gy, x, length, _dot(gy, x, axes)), (eps,))[0]


@kernel(PURE, "numpy cupy")
def sum_nearby_channels(x: Array, reach: int) -> Array:
    """For each index of axis 1, the sum over those at most `reach` away. It keeps the shape."""
    channels = x.shape[1]
    if isinstance(x, np.ndarray):
        total = x.copy(order="K")
        for distance in range(1, min(reach + 1, channels)):
            total[:, distance:] += x[:, :-distance]
            total[:, :-distance] += x[:, distance:]
        return total
    return cuda.elementwise(
        "raw T x, int64 reach, int64 channels, int64 inner",
        "T total",
        """
        const long long c = i / inner % channels, last = min(reach, channels - 1 - c);
        T sum = 0;
        for (long long step = -min(reach, c); step <= last; ++step) sum += x[i + step * inner];
        total = sum;
        """,
        "sum_nearby_channels",
    )(x, reach, channels, math.prod(x.shape[2:]), array_module(x).empty(x.shape, x.dtype))
