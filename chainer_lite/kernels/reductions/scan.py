"""Kernels that run along an axis, from its start or, with `reverse`, from its end."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import upcast
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.registry import PURE, kernel


def _directed(x: Array, axis: int, reverse: bool) -> Array:
    return basic.flip(x, (axis,)) if reverse else x


def _leading(x: Array, axis: int, reverse: bool) -> Array:
    """A view in which the scan runs forward along axis 0."""
    return _directed(x, axis, reverse).swapaxes(0, axis)


@kernel(PURE, "numpy cupy")
def cumulative_sum(x: Array, axis: int, reverse: bool) -> Array:
    sums = _directed(upcast(x), axis, reverse).cumsum(axis)
    return _directed(sums, axis, reverse).astype(x.dtype, copy=False)


@formula
def _zero_marks(x: Expr) -> Expr:
    """Marks whose sum is positive if some factor is zero and all are finite.

    The product is then zero, even where the other factors overflow on the way.
    """
    return m.where(m.equal(x, 0), 1, x - x)


@kernel(PURE, "numpy numba cupy")
def product(x: Array, axis: int) -> Array:
    with np.errstate(invalid="ignore"):
        is_zero = _zero_marks.evaluate((x,))[0].sum(axis) > 0
        return array_module(x).where(is_zero, x.dtype.type(0), x.prod(axis))


@kernel(PURE, "numpy numba cupy")
def cumulative_product(x: Array, axis: int, reverse: bool) -> Array:
    x = _directed(x, axis, reverse)
    with np.errstate(invalid="ignore"):
        is_zero = _zero_marks.evaluate((x,))[0].cumsum(axis) > 0
        products = array_module(x).where(is_zero, x.dtype.type(0), x.cumprod(axis))
    return _directed(products, axis, reverse)


@kernel(PURE, "numpy cupy")
def delay(x: Array, axis: int, reverse: bool, first: float) -> Array:
    """Move each element one step on, and put `first` in the place that this frees."""
    y = array_module(x).empty(x.shape, x.dtype)
    view = _leading(y, axis, reverse)
    view[:1] = first
    view[1:] = _leading(x, axis, reverse)[:-1]
    return y


def _times(a: Expr, b: Expr) -> Expr:
    return m.where(m.equal(b, 0), 0, a) * m.where(m.equal(a, 0), 0, b)


@formula
def absorbing_product(a: Expr, b: Expr) -> Expr:
    """`a * b`, where zero wins even against a partial product that has overflowed."""
    return _times(a, b)


@formula
def _chained(a: Expr, b: Expr, earlier_a: Expr, earlier_b: Expr) -> tuple[Expr, Expr]:
    return _times(a, earlier_a), _times(a, earlier_b) + b


@kernel(PURE, "numpy numba cupy")
def recurrence(a: Array, b: Array, axis: int, reverse: bool) -> Array:
    """Solve `s[i] = a[i] * s[i - 1] + b[i]`, where s starts from 0.

    Each round doubles the number of steps that every (a, b) stands for, so a length of n takes
    log2(n) vectorized rounds and no division.
    """
    result = b.copy()
    a, b = _leading(a.copy(), axis, reverse), _leading(result, axis, reverse)
    span = 1
    while span < len(b):
        a[span:], b[span:] = _chained.evaluate((a[span:], b[span:], a[:-span], b[:-span]))
        span *= 2
    return result
