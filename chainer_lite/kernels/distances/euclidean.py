"""Euclidean distances between points, and the contractions that their derivatives are made of.

`points` is (n + m, d): the first `split` rows are one set, and the rest the other. With a split of
None, both sets are all of them. A `metric` is a (d, d) matrix M, or its diagonal as (1, d). Any
axes before these are a stack.

All derivatives come from the form `sum(g[i, j] * D[i, j] @ M @ E[i, j])`, where D and E are the
differences within two arrays of points. They are subtracted a block at a time. Expanding the
product would be quicker, but would cancel for points that are close together.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial import distance

from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.kernels.common.checks import may_read
from chainer_lite.kernels.registry import PURE, kernel

_BLOCK_ON_CPU, _BLOCK_ON_GPU = 1 << 16, 1 << 23  # differences

Block = tuple[slice, slice]


class Slot(enum.IntEnum):
    """The form's arguments."""

    PAIRS = 0  # g
    METRIC = 1
    LEFT = 2  # the points of D
    RIGHT = 3  # the points of E


def _sets(points: Array, split: int | None) -> tuple[Array, Array]:
    return (points, points) if split is None else (points[:split], points[split:])


def _counts(points: Array, split: int | None) -> Shape:
    total = points.shape[-2]
    return (total, total) if split is None else (split, total - split)


def _differences(points: Array, split: int | None) -> Iterator[tuple[Block, Array]]:
    """Each block of pairs, and its differences as (d, rows, columns)."""
    xp, (n, m) = array_module(points), _counts(points, split)
    a, b = (xp.ascontiguousarray(x.T) for x in _sets(points, split))
    pairs = max((_BLOCK_ON_CPU if xp is np else _BLOCK_ON_GPU) // len(a), 1)
    width = max(min(m, pairs), 1)
    height = pairs // width
    for top in range(0, n, height):
        for left in range(0, m, width):
            rows, columns = slice(top, top + height), slice(left, left + width)
            yield (rows, columns), a[:, rows, None] - b[:, None, columns]


def _both_differences(
    left: Array, right: Array, split: int | None
) -> Iterator[tuple[Block, Array, Array]]:
    for (block, d), (_, e) in zip(
        _differences(left, split), _differences(right, split), strict=True
    ):
        yield block, d, e


def _by_pairs(y: Array, split: int | None, metric: Array, left: Array, right: Array) -> None:
    for block, d, e in _both_differences(left, right, split):
        if len(metric) == 1:
            d *= metric[0, :, None, None]
        else:
            d = (metric.T @ d.reshape(len(d), -1)).reshape(d.shape)
        d *= e
        y[block] = d.sum(0)


def _by_metric(y: Array, split: int | None, g: Array, left: Array, right: Array) -> None:
    for block, d, e in _both_differences(left, right, split):
        d *= g[block]
        d, e = d.reshape(len(d), -1), e.reshape(len(e), -1)
        y += (d * e).sum(1) if len(y) == 1 else d @ e.T


def _by_points(y: Array, split: int | None, g: Array, metric: Array, points: Array) -> None:
    first, second = _sets(y, split)
    for (rows, columns), d in _differences(points, split):
        d *= g[rows, columns]
        first[rows] += d.sum(2).T
        second[columns] -= d.sum(1).T
    y[...] = y * metric if len(metric) == 1 else y @ metric


def _for_each(fill: Callable[..., None], shape: Shape, split: int | None, *arrays: Array) -> Array:
    stack = arrays[0].shape[:-2]
    y = array_module(arrays[0]).zeros(stack + shape, arrays[0].dtype)
    for index in np.ndindex(stack):
        fill(y[index], split, *[x[index] for x in arrays])
    return y


@kernel(PURE, "numpy cupy")
def contract(
    missing: Slot, split: int | None, is_diagonal: bool, arrays: tuple[Array, ...]
) -> Array:
    """The form's gradient by one argument, from the three others in order."""
    first, second, points = arrays
    features = points.shape[-1]
    if missing is Slot.PAIRS:
        return _for_each(_by_pairs, _counts(points, split), split, *arrays)
    if missing is Slot.METRIC:
        return _for_each(_by_metric, (1 if is_diagonal else features, features), split, *arrays)
    metric = second if is_diagonal or missing is Slot.RIGHT else second.swapaxes(-1, -2)
    return _for_each(_by_points, points.shape[-2:], split, first, metric, points)


@kernel(PURE, "numpy cupy", may_raise=True)
def distances(points: Array, metric: Array, split: int | None, squared: bool) -> Array:
    def fill(y: Array, split: int | None, points: Array, metric: Array) -> None:
        if type(points) is not np.ndarray:
            _by_pairs(y, split, metric, points, points)
            y **= 1 if squared else 0.5
        elif len(metric) > 1:
            y[...] = distance.cdist(*_sets(points, split), "mahalanobis", VI=metric) ** (
                1 + squared
            )
        else:
            name = "sqeuclidean" if squared else "euclidean"
            y[...] = distance.cdist(
                *_sets(points, split), name, w=None if (metric == 1).all() else metric[0]
            )

    return _for_each(fill, _counts(points, split), split, points, metric)


@kernel(PURE, "numpy cupy", may_raise=True)
def zeros_unless_collapsed(
    lengths: Array, points: Array, metric: Array, split: int | None
) -> Array:
    """Zeros like the metric, unless it puts distinct points at a distance of 0. A GPU gives NaN."""
    xp = array_module(points)
    squares = distances(points, xp.ones_like(metric[..., :1, :]), split, True)
    is_collapsed = ((lengths == 0) & (squares > 0)).any(axis=(-2, -1), keepdims=True)
    if may_read(is_collapsed) and is_collapsed.any():
        raise ValueError(
            "Weights of 0 put distinct points at a distance of 0, which has no derivative by the "
            "weights. Use the metric 'sqeuclidean', or keep the weights above 0."
        )
    return xp.where(is_collapsed, np.nan, xp.zeros_like(metric))
