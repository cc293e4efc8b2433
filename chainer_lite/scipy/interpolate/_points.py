"""Samples, and the points at which an interpolant of them is evaluated."""

from __future__ import annotations

import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

import chainer_lite.numpy as np
from chainer_lite.scipy._objects.arrays import along_first, doubles, reals, require
from chainer_lite.scipy.linalg import solve_banded

__capture__ = "watched"


def samples(name: str, x: Any, y: Any, axis: int, fewest: int = 2) -> tuple[Any, Any, int]:
    """A copy of the increasing x, y with its samples along the first axis, and the axis."""
    x, y = np.array(reals(name, "x", x)), doubles(y)
    if x.ndim != 1 or len(x) < fewest:
        raise ValueError(f"{name}: `x` must be a vector of at least {fewest}, not {x.shape}.")
    axis = checked_axis(axis, y)
    if y.shape[axis] != len(x):
        raise ValueError(f"{name}: `y`, {y.shape}, must be as long as `x`, {len(x)}, on its axis.")
    require(np.isfinite(x), f"{name}: `x` must contain only finite values.")
    require(x[1:] > x[:-1], f"{name}: `x` must be strictly increasing.")
    return x, np.moveaxis(y, axis, 0), axis


def checked_axis(axis: int, y: Any) -> int:
    return axis % y.ndim if -y.ndim <= axis < y.ndim else normalize_axis_index(axis, y.ndim)


def solved(width: int, bands: Any, b: Any) -> Any:
    """The solution of a banded system, for right-hand sides with any trailing axes."""
    columns = b.reshape(len(b), math.prod(b.shape[1:]))
    return solve_banded((width, width), bands, columns, check_finite=False).reshape(b.shape)


def within(points: Any, first: Any, last: Any, extrapolate: Any) -> tuple[Any, Any]:
    """The points to evaluate at, and a mask of those whose value is NaN.

    Those are moved into the range, so that they put no NaN in the others' derivatives.
    """
    if extrapolate == "periodic":
        points = first + (points - first) % (last - first)
    is_undefined = np.isnan(points)
    if not extrapolate:
        is_undefined = is_undefined | (points < first) | (points > last)
    return np.where(is_undefined, first, points), is_undefined


def filled(mask: Any, value: Any, y: Any) -> Any:
    """y, with a value in the rows that a mask picks."""
    return np.where(along_first(mask, y), value, y)


def in_shape(y: Any, shape: tuple[int, ...], axis: int) -> Any:
    """Values with a row for each point, with the points' shape at `axis` instead."""
    others = y.shape[1:]
    return np.reshape(np.moveaxis(y, 0, axis) if axis else y, others[:axis] + shape + others[axis:])


def check_order(name: str, nu: int) -> None:
    if nu < 0:
        raise ValueError(f"{name}: the order of a derivative cannot be negative (nu: {nu}).")
