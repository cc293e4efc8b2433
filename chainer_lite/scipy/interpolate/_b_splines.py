"""Splines of degree k in the basis of B-splines, with knots t and coefficients c."""

from __future__ import annotations

import functools
from typing import Any

import scipy.interpolate

import chainer_lite.numpy as np
from chainer_lite.scipy._objects.arrays import doubles, reals, require
from chainer_lite.scipy._objects.operands import are_plain, picked
from chainer_lite.scipy._objects.traceable import Traceable, call_scipy, stands_for
from chainer_lite.scipy.interpolate._points import (
    check_order,
    checked_axis,
    filled,
    in_shape,
    samples,
    solved,
    within,
)

__capture__ = "watched"


def _first_splines(t: Any, k: int, points: Any) -> Any:
    """For each point, the first of the k + 1 B-splines that are not 0 on its piece."""
    return np.searchsorted(t[k + 1 : len(t) - k - 1], points, "right")


def _basis(t: Any, k: int, points: Any, first: Any, nu: int = 0) -> Any:
    """Those k + 1 B-splines' derivatives of order nu, by the recurrence of Cox and de Boor."""
    near, points = picked(t, first[:, None] + np.arange(1, 2 * k + 1)), points[:, None]
    values, zero = np.full(points.shape, float(nu <= k)), np.zeros(points.shape)
    for degree in range(1, k + 1):
        left, right = near[:, k - degree : k], near[:, k : k + degree]
        shares = values / np.where(right > left, right - left, np.inf)
        if degree > k - nu:
            falling, rising = -degree * shares, degree * shares
        else:
            falling, rising = shares * (right - points), shares * (points - left)
        values = np.concatenate([falling, zero], axis=1) + np.concatenate([zero, rising], axis=1)
    return values


def spline_values(t: Any, c: Any, k: int, points: Any, nu: int, extrapolate: Any) -> Any:
    """A row for each of a vector of points."""
    points, is_undefined = within(points, t[k], t[len(t) - k - 1], extrapolate)
    first = _first_splines(t, k, points)
    terms = picked(c, first[:, None] + np.arange(k + 1))
    weights = _basis(t, k, points, first, nu).reshape(terms.shape[:2] + (1,) * (c.ndim - 1))
    return filled(is_undefined, np.nan, np.sum(weights * terms, axis=1))


def _not_a_knot(x: Any, k: int) -> Any:
    inner, dropped = x if k % 2 else (x[1:] + x[:-1]) / 2, (k + 1) // 2
    return np.concatenate([*[x[:1]] * (k + 1), inner[dropped:-dropped], *[x[-1:]] * (k + 1)])


def interpolating(x: Any, y: Any, k: int) -> tuple[Any, Any]:
    """The knots and coefficients of the not-a-knot spline through some samples."""
    if k < 2:
        return np.concatenate([x[:k], x, x[-1:]]), np.ascontiguousarray(y)
    n, t = len(x), _not_a_knot(x, k)
    # Which B-splines meet a sample depends only on its position in the order.
    first = np.clip(np.arange(n) - k // 2, 0, n - k - 1)
    rows = np.arange(n) + np.arange(-k, k + 1)[:, None]
    inside = np.clip(rows, 0, n - 1)
    places = np.arange(n) - first[inside]
    is_entry = (rows == inside) & (places >= 0) & (places <= k)
    entries = picked(_basis(t, k, x, first).reshape(-1), inside * (k + 1) + np.clip(places, 0, k))
    return t, solved(k, np.where(is_entry, entries, 0), y)


@stands_for(scipy.interpolate.BSpline)
class BSpline(Traceable, scipy.interpolate.BSpline):  # type: ignore[misc]
    _settable = ("extrapolate",)

    def __init__(self, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> None:
        if self._is_plain(t, c):
            self._by_scipy("__init__", t, c, k, extrapolate, axis)
            return
        t, c = reals(self._name, "t", t), doubles(c)
        axis = checked_axis(axis, c)
        if t.ndim != 1 or not 0 <= k < len(t) - k - 1 <= c.shape[axis]:
            raise ValueError(
                f"{self._name}: n coefficients need n + k + 1 knots, with n > k >= 0 "
                f"(t: {t.shape}, c: {c.shape}, k: {k})."
            )
        require(np.isfinite(t), f"{self._name}: the knots must be finite.")
        require(t[1:] >= t[:-1], f"{self._name}: the knots must not decrease.")
        require(t[k] < t[-k - 1], f"{self._name}: it needs at least two internal knots.")
        t, c = np.ascontiguousarray(t), np.ascontiguousarray(np.moveaxis(c, axis, 0))
        self._hold(t=t, c=c, k=k, extrapolate=extrapolate, axis=axis)

    def _rebuilt(self, **attributes: Any) -> Any:
        return self.construct_fast(**attributes)

    @classmethod
    def _own(cls, result: Any) -> Any:
        if type(result) is not scipy.interpolate.BSpline:
            return result
        return cls.construct_fast(result.t, result.c, result.k, result.extrapolate, result.axis)

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        if self._is_plain(x):
            return self._by_scipy("__call__", x, nu, extrapolate)
        check_order(self._name, nu)
        points = reals(self._name, "x", x)
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        t, c = self._stored("t"), self._stored("c")
        y = spline_values(t, c, self.k, points.reshape(-1), nu, extrapolate)
        return in_shape(y, points.shape, self.axis)


@functools.wraps(scipy.interpolate.make_interp_spline, ("__doc__",), ())
def make_interp_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    name = "scipy.interpolate.make_interp_spline"
    is_not_a_knot = bc_type is None or (isinstance(bc_type, str) and bc_type == "not-a-knot")
    if t is not None or not is_not_a_knot or are_plain(name, x, y):
        arguments = (x, y, k, t, bc_type, axis, check_finite)
        function = scipy.interpolate.make_interp_spline
        return BSpline._own(call_scipy(f"{name} with `t` or `bc_type`", function, arguments, {}))
    if k < 0:
        raise ValueError(f"{name}: the degree cannot be negative (k: {k}).")
    x, y, axis = samples(name, x, y, axis, k + 1)
    if check_finite:
        require(np.isfinite(y), f"{name}: `y` must contain only finite values.")
    t, c = interpolating(x, y, k)
    return object.__new__(BSpline)._hold(t=t, c=c, k=k, extrapolate=True, axis=axis)
