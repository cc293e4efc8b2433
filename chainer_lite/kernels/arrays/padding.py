"""Surrounding an array with constants or with copies of its own elements, as `np.pad` does.

Axes are padded in order, each across the margins of those before it. That decides the corners.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import upcast, working_dtype
from chainer_lite.kernels.registry import PURE, kernel

Pairs: TypeAlias = tuple[tuple[Any, Any], ...]  # for each axis, a value before it and one after


def interior(shape: tuple[int, ...], widths: Pairs) -> tuple[Any, ...]:
    """The index of the original within a padded array of `shape`."""
    pairs = zip(shape, widths, strict=True)
    return (*[slice(before, length - after) for length, (before, after) in pairs], ...)


def _embedded(x: Array, widths: Pairs) -> Array:
    """`x` within margins that are still to be filled."""
    shape = tuple([length + sum(pair) for length, pair in zip(x.shape, widths, strict=True)])
    y = array_module(x).empty(shape, x.dtype)
    y[interior(shape, widths)] = x
    return y


def _sides(y: Array, widths: Pairs) -> Iterator[tuple[int, int, Array]]:
    """For each margin: its axis, its side, and a view of `y` whose axis 0 starts with it."""
    inside = interior(y.shape, widths)
    for axis, pair in enumerate(widths):
        for side, step in enumerate((1, -1)):
            if pair[side]:
                view = y[(*[slice(None)] * axis, slice(None, None, step), *inside[axis + 1 :])]
                yield axis, side, view.swapaxes(0, axis)


@kernel(PURE, "numpy cupy")
def pad_constant(x: Array, widths: Pairs, values: Pairs) -> Array:
    y = _embedded(x, widths)
    for axis, side, view in _sides(y, widths):
        view[: widths[axis][side]] = values[axis][side]
    return y


def _copies(y: Array, widths: Pairs, mode: str) -> Iterator[tuple[Array, Array, Array]]:
    """Views `(target, source, edge)` that fill the margins when copied in this order.

    A margin wider than the array takes several copies, each from what the last one wrote.
    """
    for axis, side, view in _sides(y, widths):
        length, stop = len(view) - sum(widths[axis]), widths[axis][side]
        skipped = int(mode == "reflect")  # this mirror does not repeat the edge
        is_flat = mode == "edge" or length == 1
        while stop:
            count = stop if is_flat else min(stop, length - skipped)
            edge = view[stop : stop + 1]
            if is_flat:
                source = edge
            elif mode == "wrap":
                source = view[stop + length - count : stop + length]
            else:
                source = view[stop + skipped : stop + skipped + count][::-1]
            yield view[stop - count : stop], source, edge
            stop -= count


@kernel(PURE, "numpy cupy")
def extend(x: Array, widths: Pairs, mode: str, is_odd: bool) -> Array:
    """Pad in mode 'edge', 'wrap', 'reflect' or 'symmetric'. An odd mirror also inverts values."""
    y = _embedded(upcast(x) if is_odd else x, widths)
    for target, source, edge in _copies(y, widths, mode):
        target[...] = 2 * edge - source if is_odd else source
    return y.astype(x.dtype, copy=False)


@kernel(PURE, "numpy cupy")
def fold(y: Array, widths: Pairs, mode: str, is_odd: bool) -> Array:
    """The adjoint of `extend`: add each margin to the elements that it was made from."""
    total = y.astype(working_dtype(y.dtype), order="C")
    for target, source, edge in reversed(list(_copies(total, widths, mode))):
        if source is edge:
            edge += target.sum(0, keepdims=True)
        elif is_odd:
            edge += 2 * target.sum(0, keepdims=True)
            source -= target
        else:
            source += target
    return total[interior(y.shape, widths)].astype(y.dtype, order="C")


@kernel(PURE, "numpy cupy")
def ramp(like: Array, width: int) -> Array:
    """`width` equal steps from 0 up to, but without, 1."""
    steps = array_module(like).arange(width, dtype=working_dtype(like.dtype)) / width
    return steps.astype(like.dtype, copy=False)
