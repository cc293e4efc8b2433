"""`interp1d`: a table that is read by steps, by straight lines or by a spline."""

from __future__ import annotations

from typing import Any, Literal

import scipy.interpolate

import chainer_lite.numpy as np
from chainer_lite.scipy._objects.arrays import along_first, reals, require
from chainer_lite.scipy._objects.operands import picked
from chainer_lite.scipy._objects.traceable import Traceable, stands_for, stored
from chainer_lite.scipy.interpolate._b_splines import interpolating, spline_values
from chainer_lite.scipy.interpolate._points import checked_axis, filled, in_shape, samples

__capture__ = "watched"

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}
_OTHER_KINDS = ("linear", "nearest", "nearest-up", "previous", "next")


def _inexact(x: Any) -> Any:
    x = np.asarray(x)
    return x if x.dtype.kind in "fc" else np.asarray(x, float)


def _neighbours(x: Any, points: Any, side: Literal["left", "right"]) -> tuple[Any, Any]:
    below = np.searchsorted(x[1:-1], points, side)
    return below, below + min(len(x) - 1, 1)


def _by_steps(kind: str, x: Any, y: Any, points: Any) -> Any:
    if kind == "previous":
        chosen = np.searchsorted(x[1:], points, "right")
    elif kind == "next":
        chosen = np.searchsorted(x[:-1], points, "left")
    else:
        below, above = _neighbours(x, points, "left" if kind == "nearest" else "right")
        middle = picked(x, below) / 2 + picked(x, above) / 2
        chosen = np.where(points <= middle if kind == "nearest" else points < middle, below, above)
    return picked(y, chosen)


def _by_lines(x: Any, y: Any, points: Any, is_like_interp: bool) -> Any:
    """`np.interp` differs at a knot: it takes the later piece, and ignores a NaN beside it."""
    below, above = _neighbours(x, points, "right" if is_like_interp else "left")
    start, end = picked(x, below), picked(x, above)
    low, high = picked(y, below), picked(y, above)
    if not is_like_interp:
        return (high - low) / along_first(end - start, y) * along_first(points - start, y) + low
    is_regular = np.isfinite(low) & np.isfinite(high) & (end > start)
    rise = np.where(is_regular, high, 0) - np.where(is_regular, low, 0)
    line = rise / np.where(is_regular, end - start, 1) * (points - start) + low
    irregular = np.where(points == end, high, np.where(points == start, low, low + high))
    return np.where(is_regular, line, irregular)


@stands_for(scipy.interpolate.interp1d)
class interp1d(Traceable, scipy.interpolate.interp1d):  # type: ignore[misc]
    _settable = ("bounds_error",)

    def __init__(
        self,
        x: Any,
        y: Any,
        kind: Any = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: Any = None,
        fill_value: Any = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        self._kind_or_degree = kind = _DEGREES.get(kind, kind)
        if self._is_plain(x, y, fill_value):
            self._by_scipy(
                "__init__", x, y, kind, axis, copy, bounds_error, fill_value, assume_sorted
            )
            return
        if not (kind in _OTHER_KINDS or (isinstance(kind, int) and kind >= 0)):
            raise NotImplementedError(f"{self._name}: there is no kind {kind!r}.")
        x, y = np.asarray(x), _inexact(y)
        axis = checked_axis(axis, y)
        if x.shape != (y.shape[axis],) or not x.size:
            raise ValueError(
                f"{self._name}: `x`, {x.shape}, must be a vector, not empty, and as long as `y`, "
                f"{y.shape}, on its axis."
            )
        if not assume_sorted:
            order = np.argsort(x, kind="stable")
            x, y = picked(x, order), picked(y, *[slice(None)] * axis, order)
        elif copy:
            x, y = np.array(x), np.array(y)
        extrapolates = isinstance(fill_value, str) and fill_value == "extrapolate"
        if extrapolates and bounds_error:
            raise ValueError(f"{self._name}: it cannot both extrapolate and raise `bounds_error`.")
        spline = None
        if kind not in _OTHER_KINDS:
            spline = interpolating(*samples(self._name, x, y, axis, kind + 1)[:2], kind)
        self._hold(
            x=x,
            y=y,
            axis=axis,
            copy=copy,
            bounds_error=not extrapolates if bounds_error is None else bounds_error,
            fill_value=fill_value,
            knots_and_coefficients=spline,
        )

    def _rebuilt(self, **attributes: Any) -> Any:
        del attributes["knots_and_coefficients"]
        return interp1d(kind=self._kind_or_degree, assume_sorted=True, **attributes)

    def __call__(self, x: Any) -> Any:
        if self._is_plain(x):
            return self._by_scipy("__call__", x)
        given, kind, fill = _inexact(x), self._kind_or_degree, self.fill_value
        points, first, last = given.reshape(-1), self.x[0], self.x[-1]
        is_below, is_above, extrapolates = points < first, points > last, isinstance(fill, str)
        if not extrapolates and self.bounds_error:
            require(~is_below, f"{self._name}: a value in x_new is below the interpolation range.")
            require(~is_above, f"{self._name}: a value in x_new is above the interpolation range.")
        elif not extrapolates:  # so that a far point puts no NaN in the others' derivatives
            points = np.where(is_below | is_above, points.dtype.type(0), points)
        y = self._values(points, extrapolates)
        if extrapolates and kind in ("previous", "next"):
            y = filled(is_below if kind == "previous" else is_above, np.nan, y)
        elif not (extrapolates or self.bounds_error):
            fills = fill if isinstance(fill, tuple) and len(fill) == 2 else (fill, fill)
            for mask, value in zip((is_below, is_above), fills, strict=True):
                y = filled(mask, np.broadcast_to(np.asarray(value, y.dtype), y.shape[1:] or 1), y)
        return in_shape(y, given.shape, self.axis)

    def _values(self, points: Any, extrapolates: bool) -> Any:
        kind, x, y = self._kind_or_degree, self.x, np.moveaxis(self.y, self.axis, 0)
        is_like_interp = y.ndim == 1 and y.dtype == float and x.dtype in (float, int)
        if kind == "linear" and is_like_interp and not extrapolates:
            return _by_lines(x, y, points, True)
        if self._traced is None:  # SciPy reads this, even if `y` has been replaced
            y = self._y.reshape(y.shape)
        if kind == "linear":
            return _by_lines(x, y, points, False)
        if kind in _OTHER_KINDS:
            return _by_steps(kind, x, y, points)
        if self._traced is None:
            require(np.isfinite(x[-1]), f"{self._name}: `x` must contain only finite values.")
            t, c = stored(self._spline, "t"), stored(self._spline, "c").reshape(y.shape)
        else:
            t, c = self.knots_and_coefficients
        return spline_values(t, c, kind, reals(self._name, "x", points), 0, True)
