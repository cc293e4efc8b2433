"""Softmax, its logarithm and its normalizer."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, array_module, force_array
from chainer_lite.backends.dtypes import upcast, working_dtype
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.activation import softmax_on_cupy
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.common.checks import check_fit
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.reductions import reduction
from chainer_lite.kernels.registry import PURE, kernel

_numba = jit.back_end(__package__, "softmax_on_numba")

# In NumPy, counted in additions. Its reductions start anew for each row.
_ELEMENT_COST, _ROW_COST = 16, 512


def _cost(x: Array, axis: int) -> int:
    return int(x.size and x.size * _ELEMENT_COST + x.size // x.shape[axis] * _ROW_COST)


def is_for_numba(x: Array, axis: int) -> bool:
    """Whether a softmax along this axis of a NumPy array is worth compiled code."""
    return jit.is_worthwhile(_cost(x, axis), x.dtype)


def _fused(x: Array, axis: int | Shape, is_log: bool) -> Array | None:
    """The softmax along one axis in a single kernel, or None if NumPy's calls must serve."""
    if type(axis) is not int:
        return None
    if not isinstance(x, np.ndarray):
        return softmax_on_cupy.softmax(x, axis, is_log)
    return _numba().softmax.run((x,), axis, is_log) if is_for_numba(x, axis) else None


def gap(x: Expr, top: Expr) -> Expr:
    return m.where(m.equal(x, top), 0, x - top)  # an infinite top counts as equal to itself


_below_top = formula(gap)


# A gap that overflows is -inf, whose exponential is the right one.
@np.errstate(invalid="ignore", over="ignore")
def _less_top(x: Array, top: Array) -> Array:
    if isinstance(x, np.ndarray) and np.count_nonzero(np.isfinite(top)) == top.size:
        return x - top
    return _below_top.evaluate((x, top))[0]


def shifted(x: Array, axis: int | Shape) -> Array:
    """The logits less their maximum, as a new array of the working dtype."""
    x = upcast(x)
    return _less_top(x, x.max(axis, keepdims=True)) if x.size else x.copy()


@kernel(PURE, "numpy numba cupy")
def logsumexp(x: Array, axes: Shape) -> Array:
    """`log(sum(exp(x)))` over at least one axis. The result lacks those axes."""
    xp, wide = array_module(x), upcast(x)
    if x.size == 0:
        return xp.full_like(force_array(x.sum(axes)), -np.inf)
    top = wide.max(axes, keepdims=True)
    terms = _less_top(wide, top)
    top += xp.log(xp.exp(terms, out=terms).sum(axes, keepdims=True))
    return top.squeeze(axes).astype(x.dtype, copy=False)


@kernel(PURE, "numpy numba cupy", plan="softmax_on_numba.softmax")
def softmax(x: Array, axis: int | Shape) -> Array:
    if (y := _fused(x, axis, is_log=False)) is not None:
        return y
    y = shifted(x, axis)
    array_module(y).exp(y, out=y)
    y /= y.sum(axis, keepdims=True)
    return y.astype(x.dtype, copy=False)


@kernel(PURE, "numpy numba cupy", plan="softmax_on_numba.log_softmax")
def log_softmax(x: Array, axis: int | Shape) -> Array:
    if (y := _fused(x, axis, is_log=True)) is not None:
        return y
    xp = array_module(x)
    y = shifted(x, axis)
    if y.size:
        y -= xp.log(xp.exp(y).sum(axis, keepdims=True))
    return y.astype(x.dtype, copy=False)


@kernel(PURE, "cupy")
def gradient_on_cupy(gy: Array, y: Array, axis: int, is_log: bool) -> Array:
    check_fit("softmax", gy, y.shape)
    return softmax_on_cupy.softmax_gradient(gy, y, axis, is_log)


@formula
def _product(a: Expr, b: Expr) -> Expr:
    return a * b


@formula
def _softmax_gradient(gy: Expr, y: Expr, total: Expr) -> Expr:
    return y * (gy - total)


@formula
def _log_softmax_gradient(gy: Expr, y: Expr, total: Expr) -> Expr:
    return gy - m.exp(y) * total


def gradient(gy: Array, y: Array, axis: int | Shape, is_log: bool) -> Array:
    """The gradient of the logits, from the result of `softmax` or `log_softmax` and its own."""
    if type(axis) is int and not isinstance(gy, np.ndarray):
        return gradient_on_cupy(gy, y, axis, is_log)
    if (wide := working_dtype(y.dtype)) != y.dtype:
        gx = gradient(basic.cast(gy, wide), basic.cast(y, wide), axis, is_log)
        return basic.cast(gx, y.dtype)
    axes = axis if isinstance(axis, tuple) else (axis,)
    shape = tuple([1 if at in axes else length for at, length in enumerate(y.shape)])
    total = reduction.scaled_sum(gy if is_log else _product.evaluate((y, gy))[0], axes, 1, shape)
    return (_log_softmax_gradient if is_log else _softmax_gradient).evaluate((gy, y, total))[0]
