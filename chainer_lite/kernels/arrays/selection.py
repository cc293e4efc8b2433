"""Choosing elements by a condition, a label or a permutation."""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.backends.dtypes import is_inexact
from chainer_lite.kernels.common.checks import check_ids, may_read, out_of_range
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy cupy")
def where(condition: Array, x: Array, y: Array) -> Array:
    # CuPy's `where` turns bfloat16 into float32.
    return array_module(condition).where(condition, x, y).astype(x.dtype, copy=False)


@kernel(PURE, "numpy cupy")
def masked(x: Array, condition: Array, kept: bool) -> Array:
    """`x` where the condition equals `kept`, and elsewhere zero, even in place of NaN."""
    zero = x.dtype.type(0)
    return where(condition, *((x, zero) if kept else (zero, x)))


def _take_on_cupy(x: Array, ids: Array, axis: int, shape: Shape) -> Array:
    """`take_along_axis` into `shape`. An id out of range gives NaN, or 0 if x has no NaN."""
    missing = x.dtype.type(np.nan if is_inexact(x.dtype) else 0)
    return cuda.elementwise(
        "raw T x, I id, T missing, int64 length, int64 taken, int64 inner",
        "T y",
        """
        if (id < 0 || id >= length) y = missing;
        else y = x[(i / (taken * inner) * length + id) * inner + i % inner];
        """,
        "take_along_axis",
    )(
        x,
        ids,
        missing,
        x.shape[axis],
        shape[axis],
        math.prod(shape[axis + 1 :]),
        array_module(x).empty(shape, x.dtype),
    )


@kernel(PURE, "numpy cupy", may_raise=True)
def take_items(x: Array, t: Array) -> Array:
    """`x[..., i, t[..., i]]` for each row i."""
    check_ids("select_item", "index", t, x.shape[-1], None)
    if not isinstance(x, np.ndarray):
        return _take_on_cupy(x, t[..., None], t.ndim, (*t.shape, 1))[..., 0]
    if t.ndim == 1:
        return x[np.arange(len(t)), t]
    return np.take_along_axis(x, t[..., None], -1)[..., 0]


@kernel(PURE, "numpy cupy", may_raise=True)
def place_items(items: Array, t: Array, width: int) -> Array:
    """The adjoint of `take_items`: rows of zeros, with `items[i]` at column `t[i]`."""
    if isinstance(items, np.ndarray):
        rows = np.zeros((*t.shape, width), items.dtype)
        rows.reshape(t.size, width)[np.arange(t.size), t.ravel()] = items.ravel()
        return rows
    rows = array_module(items).empty((*t.shape, width), items.dtype)
    return cuda.elementwise(
        "T item, I t, int64 width", "T y", "y = i % width == t ? item : T(0.0f)", "place_items"
    )(items[..., None], t[..., None], width, rows)


def _inverted(order: Array) -> Array:
    """The inverse of each permutation along the last axis, with -1 for a position never named."""
    xp, length, count = array_module(order), order.shape[-1], math.prod(order.shape[:-1])
    rows = order.astype(np.int64, copy=False).reshape(count, length)
    inverse = xp.full(
        (count, length + 1), -1, np.int64
    )  # the last place takes what is out of range
    places = xp.where(out_of_range(rows, length), length, rows)
    inverse[xp.arange(count)[:, None], places] = xp.arange(length)
    return inverse[:, :length].reshape(order.shape)


@kernel(PURE, "numpy cupy", may_raise=True)
def check_permutation(order: Array) -> None:
    """Raise unless each position is named once. Like `check_ids`, a GPU does it in debug mode."""
    check_ids("permutate", "index", order, order.shape[-1], None)
    if may_read(order) and order.size:
        inverse = _inverted(order)
        if inverse.min() < 0:
            lacking = int(inverse.argmin()) % order.shape[-1]
            raise ValueError(
                f"permutate: indices is no permutation, since it lacks {lacking}. "
                "To repeat or drop elements, index the Variable instead."
            )


@kernel(PURE, "numpy cupy", may_raise=True)
def permute(x: Array, order: Array, axis: int, inverse: bool) -> Array:
    """Reorder an axis. Any leading axes of `order` are the first axes of x."""
    order = _inverted(order) if inverse else order
    if isinstance(x, np.ndarray) and order.ndim == 1:
        return x.take(order.astype(np.intp, copy=False), axis)
    *stack, length = order.shape
    order = order.reshape(*stack, *[1] * (axis - len(stack)), length, *[1] * (x.ndim - axis - 1))
    if isinstance(x, np.ndarray):
        return np.take_along_axis(x, order, axis)
    return _take_on_cupy(x, order, axis, x.shape)
