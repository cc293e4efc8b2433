"""Multilinear interpolation on a rectilinear grid."""

from __future__ import annotations

from typing import Any

import scipy.interpolate

import chainer_lite.numpy as np
from chainer_lite.scipy._objects.arrays import along_first, reals, require
from chainer_lite.scipy._objects.operands import are_plain, picked
from chainer_lite.scipy._objects.traceable import Traceable, stands_for
from chainer_lite.scipy.interpolate._points import filled

__capture__ = "watched"


def _blended(values: Any, corner: list[Any], cells: list[Any], fractions: list[Any]) -> Any:
    """The values in each point's cell, blended along the axes that `corner` leaves open."""
    axis = len(corner)
    if axis == len(cells):
        return picked(values, *corner)
    low = _blended(values, [*corner, cells[axis]], cells, fractions)
    high = _blended(values, [*corner, cells[axis] + 1], cells, fractions)
    fraction = along_first(fractions[axis], low)
    return low * (1 - fraction) + high * fraction


@stands_for(scipy.interpolate.RegularGridInterpolator)
class RegularGridInterpolator(Traceable, scipy.interpolate.RegularGridInterpolator):  # type: ignore[misc]
    _settable = ("bounds_error", "fill_value")

    def __init__(
        self,
        points: Any,
        values: Any,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Any = np.nan,
        **options: Any,
    ) -> None:
        if self._is_plain(points, values, fill_value) or method != "linear" or options:
            self._by_scipy("__init__", points, values, method, bounds_error, fill_value, **options)
            return
        grid, values = [reals(self._name, "points", x) for x in points], np.asarray(values)
        values = values if values.dtype.kind in "fc" else np.asarray(values, float)
        if [x.shape for x in grid] != [(n,) for n in values.shape[: len(grid)]]:
            raise ValueError(
                f"{self._name}: `points`, {[x.shape for x in grid]}, must have a vector for each "
                f"of the first axes of `values`, {values.shape}."
            )
        for axis, x in enumerate(grid):
            if are_plain(self._name, x) and x[0] > x[-1]:
                grid[axis], values = x[::-1], np.flip(values, axis)
            require(
                grid[axis][1:] > grid[axis][:-1],
                f"{self._name}: `points` must strictly rise or, if they are not traced, fall.",
            )
        self._hold(
            grid=tuple(grid),
            values=values,
            method=method,
            bounds_error=bounds_error,
            fill_value=fill_value,
        )

    def _rebuilt(self, **attributes: Any) -> Any:
        return RegularGridInterpolator(attributes.pop("grid"), **attributes)

    def __call__(self, xi: Any, method: Any = None, *, nu: Any = None) -> Any:
        grid = self._stored("grid")
        is_linear = (method or self.method) == "linear" and nu is None
        if self._is_plain(xi) or not is_linear or min(map(len, grid)) < 2:
            return self._by_scipy("__call__", xi, method, nu=nu)
        points = self._points(xi, len(grid))
        flat = points.reshape(-1, len(grid))
        cells, fractions, is_outside = [], [], np.zeros(len(flat), bool)
        for axis, x in enumerate(grid):
            column = flat[:, axis]
            is_inside = (column >= x[0]) & (column <= x[-1])
            if self.bounds_error:
                require(is_inside, f"{self._name}: a point is out of bounds in dimension {axis}.")
            elif self.fill_value is not None:
                is_outside = is_outside | ~is_inside
                column = np.where(is_inside, column, x[0])
            cells.append(np.searchsorted(x[1:-1], column, "right"))
            start = picked(x, cells[-1])
            fractions.append((column - start) / (picked(x, cells[-1] + 1) - start))
        y = _blended(self._stored("values"), [], cells, fractions)
        if not self.bounds_error and self.fill_value is not None:
            y = filled(np.isnan(flat).any(axis=1), np.nan, filled(is_outside, self.fill_value, y))
        return y.reshape(points.shape[:-1] + y.shape[1:])

    def _points(self, xi: Any, count: int) -> Any:
        """With their coordinates on the last axis."""
        if isinstance(xi, tuple) and len(xi) > 1:
            columns = np.broadcast_arrays(*[reals(self._name, "xi", x) for x in xi])
            points = np.stack(columns, axis=-1)
        else:
            points = reals(self._name, "xi", xi[0] if isinstance(xi, tuple) else xi)
            points = points.reshape(-1, count) if points.ndim == 1 else points
        if points.shape[-1:] != (count,):
            raise ValueError(f"{self._name}: `xi`, {points.shape}, must have {count} coordinates.")
        return points
