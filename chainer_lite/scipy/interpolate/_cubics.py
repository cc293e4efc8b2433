"""Cubic interpolants, which differ in how they choose the slopes at the knots."""

from __future__ import annotations

import functools
from typing import Any

import scipy.interpolate

import chainer_lite.numpy as np
from chainer_lite.scipy._objects.arrays import along_first, doubles, reals, require
from chainer_lite.scipy._objects.traceable import stands_for
from chainer_lite.scipy.interpolate._piecewise import PPoly
from chainer_lite.scipy.interpolate._points import samples
from chainer_lite.scipy.interpolate._slopes import monotone_slopes, periodic_slopes, spline_slopes

__capture__ = "watched"


def _secants(name: str, x: Any, y: Any) -> tuple[Any, Any]:
    """The widths of the pieces, and the slopes of their chords."""
    require(np.isfinite(y), f"{name}: `y` must contain only finite values.")
    h = along_first(x[1:] - x[:-1], y)
    return h, (y[1:] - y[:-1]) / h


def _coefficients(y: Any, h: Any, m: Any, slopes: Any) -> Any:
    start, end = slopes[:-1] - m, slopes[1:] - m
    return np.stack([(start + end) / h / h, -(2 * start + end) / h, slopes[:-1], y[:-1]])


@stands_for(scipy.interpolate.CubicHermiteSpline)
class CubicHermiteSpline(PPoly, scipy.interpolate.CubicHermiteSpline):  # type: ignore[misc]
    def __init__(self, x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> None:
        if self._is_plain(x, y, dydx):
            self._by_scipy("__init__", x, y, dydx, axis, extrapolate)
            return
        y, dydx = doubles(y), doubles(dydx)
        if y.shape != dydx.shape:
            raise ValueError(f"{self._name}: `y`, {y.shape}, and `dydx`, {dydx.shape}, must agree.")
        require(np.isfinite(dydx), f"{self._name}: `dydx` must contain only finite values.")
        x, y, axis = samples(self._name, x, y, axis)
        h, m = _secants(self._name, x, y)
        self._hold_pieces(_coefficients(y, h, m, np.moveaxis(dydx, axis, 0)), x, extrapolate, axis)


@stands_for(scipy.interpolate.CubicSpline)
class CubicSpline(CubicHermiteSpline, scipy.interpolate.CubicSpline):  # type: ignore[misc]
    def __init__(
        self, x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
    ) -> None:
        if self._is_plain(x, y, bc_type):
            self._by_scipy("__init__", x, y, axis, bc_type, extrapolate)
            return
        x, y, axis = samples(self._name, x, y, axis)
        h, m = _secants(self._name, x, y)
        if isinstance(bc_type, str) and bc_type == "periodic":
            require(
                np.isclose(y[:1], y[-1:], rtol=1e-15, atol=1e-15),
                f"{self._name}: the first and last `y` must be equal if `bc_type` is 'periodic'.",
            )
            slopes = periodic_slopes(h, m)
            extrapolate = "periodic" if extrapolate is None else extrapolate
        else:
            slopes = spline_slopes(self._name, h, m, bc_type)
        self._hold_pieces(_coefficients(y, h, m, slopes), x, extrapolate, axis)


@stands_for(scipy.interpolate.PchipInterpolator)
class PchipInterpolator(CubicHermiteSpline, scipy.interpolate.PchipInterpolator):  # type: ignore[misc]
    def __init__(self, x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> None:
        if self._is_plain(x, y):
            self._by_scipy("__init__", x, y, axis, extrapolate)
            return
        x, y, axis = samples(self._name, x, reals(self._name, "y", y), axis)
        h, m = _secants(self._name, x, y)
        self._hold_pieces(_coefficients(y, h, m, monotone_slopes(h, m)), x, extrapolate, axis)


@stands_for(scipy.interpolate.Akima1DInterpolator)
class Akima1DInterpolator(CubicHermiteSpline, scipy.interpolate.Akima1DInterpolator):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._by_scipy("__init__", *args, **kwargs)


@functools.wraps(scipy.interpolate.pchip_interpolate, ("__doc__",), ())
def pchip_interpolate(xi: Any, yi: Any, x: Any, der: Any = 0, axis: int = 0) -> Any:
    curve = PchipInterpolator(xi, yi, axis)
    if np.ndim(der):
        return [curve.derivative(nu)(x) for nu in der]
    return curve.derivative(der)(x) if der else curve(x)
