"""Sorting, rolling, and moving elements to and from positions along an axis."""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.backends.dtypes import is_inexact, upcast
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.common.checks import may_read
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy cupy")
def roll(x: Array, shifts: Shape) -> Array:
    """`np.roll`, with a shift for each axis."""
    return array_module(x).roll(x, shifts, tuple(range(x.ndim))) if x.size else x.copy()


@kernel(PURE, "numpy cupy")
def sort(x: Array, axis: int) -> Array:
    return array_module(x).sort(upcast(x), axis).astype(x.dtype, copy=False)


@kernel(PURE, "numpy cupy")
def sorting_order(x: Array, axis: int) -> Array:
    """A stable `argsort`, in which NaN comes last."""
    return array_module(x).argsort(upcast(x), axis, kind="stable")


def _ranking(x: Array, largest: bool) -> Array:
    """The positions along the last axis, best first. Of equal elements the earlier is better."""
    if not largest:
        return sorting_order(x, -1)
    return x.shape[-1] - 1 - sorting_order(x[..., ::-1], -1)[..., ::-1]


def _best_positions(x: Array, k: int, largest: bool) -> Array:
    length = x.shape[-1]
    if isinstance(x, np.ndarray) and 0 < k < length:  # partitioning is cheaper than sorting
        rank = length - k if largest else k - 1
        worst = np.partition(x, rank)[..., rank, None]
        is_chosen = ~(x < worst) if largest else x <= worst
        if (is_chosen.sum(-1) == k).all():  # no tie reaches across the cut
            shape = (*x.shape[:-1], k)
            order = _ranking(x[is_chosen].reshape(shape), largest)
            return np.take_along_axis(np.flatnonzero(is_chosen).reshape(shape) % length, order, -1)
    return _ranking(x, largest)[..., :k]


@kernel(PURE, "numpy cupy")
def top_positions(x: Array, k: int, axis: int, largest: bool) -> Array:
    positions = _best_positions(upcast(x).swapaxes(axis, -1), k, largest)
    return positions.swapaxes(axis, -1).astype(np.int32, order="C")


def _is_in_range(positions: Array, length: int) -> Array:
    positions = positions.astype(np.int64, copy=False) if positions.itemsize < 8 else positions
    return (positions < length) & (positions >= (-length if positions.dtype.kind == "i" else 0))


def _in_range_or(missing: float, x: Array, positions: Array, length: int) -> Array:
    chosen = array_module(x).where(_is_in_range(positions, length), x, x.dtype.type(missing))
    return chosen.astype(x.dtype, copy=False)  # CuPy's `where` widens bfloat16


@kernel(PURE, "numpy cupy", may_raise=True)
def check_positions(positions: Array, length: int) -> None:
    """Raise if a position is out of range. A GPU does so only in debug mode."""
    if may_read(positions) and not (is_valid := _is_in_range(positions, length)).all():
        raise IndexError(
            f"take_along_axis: index {int(positions[~is_valid][0])} is out of range for an "
            f"axis of length {length}."
        )


def _flat_positions(positions: Array, axis: int, shape: Shape) -> Array:
    """Where positions along an axis lie in a flattened array of `shape`. They wrap around."""
    xp = array_module(positions)
    before, length, after = shape[:axis], shape[axis], shape[axis + 1 :]
    outer = xp.arange(math.prod(before)).reshape(before + (1,) * (len(after) + 1))
    inner = xp.arange(math.prod(after)).reshape(after)
    return (outer * length + positions.astype(np.int64, copy=False) % length) * inner.size + inner


@kernel(PURE, "numpy cupy", may_raise=True)
def take_along(x: Array, positions: Array, axis: int) -> Array:
    """`np.take_along_axis`. On a GPU, a position out of range gives NaN, or 0 if x has no NaN."""
    if isinstance(x, np.ndarray):
        return np.take_along_axis(x, positions, axis)
    taken = x.take(_flat_positions(positions, axis, x.shape))
    return _in_range_or(np.nan if is_inexact(x.dtype) else 0, taken, positions, x.shape[axis])


@kernel(PURE, "numpy cupy", may_raise=True)
def place_along(values: Array, positions: Array, axis: int, shape: Shape, distinct: bool) -> Array:
    """The adjoint of `take_along`. Positions that are `distinct` must be in range too."""
    xp, size = array_module(values), math.prod(shape)
    if values.size == 0:
        return xp.zeros(shape, values.dtype)
    flat = _flat_positions(positions, axis, shape).ravel()
    if distinct:
        placed = xp.zeros(size, values.dtype)
        placed[flat] = values.ravel()
        return placed.reshape(shape)
    if xp is not np:
        values = _in_range_or(0, values, positions, shape[axis])
    return basic.scatter(values.ravel(), (flat,), (size,)).reshape(shape)
