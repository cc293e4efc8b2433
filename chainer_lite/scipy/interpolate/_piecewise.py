"""Piecewise polynomials. On piece i the value is the sum of `c[-1 - p, i] * (t - x[i]) ** p`."""

from __future__ import annotations

import math
from typing import Any

import scipy.interpolate

import chainer_lite.numpy as np
from chainer_lite.scipy._objects.arrays import along_first, doubles, reals, require
from chainer_lite.scipy._objects.operands import picked
from chainer_lite.scipy._objects.traceable import Traceable, stands_for
from chainer_lite.scipy.interpolate._points import check_order, filled, in_shape, within

__capture__ = "watched"


def _horner(c: Any, offsets: Any) -> Any:
    y = c[0]
    offsets = along_first(offsets, y)
    for at in range(1, len(c)):
        y = y * offsets + c[at]
    return y


def _differentiated(c: Any, nu: int) -> Any:
    if nu >= len(c):
        return np.zeros((1, *c.shape[1:]), c.dtype)
    factors = [float(math.perm(power, nu)) for power in range(len(c) - 1, nu - 1, -1)]
    return c[: len(c) - nu] * along_first(np.array(factors), c) if nu else c


def _integrals(c: Any, offsets: Any) -> Any:
    """Of each piece, from its start to an offset."""
    return _horner(_over_powers(c), offsets) * along_first(offsets, c[0])


def _over_powers(c: Any) -> Any:
    return c / along_first(np.arange(len(c), 0.0, -1), c)


@stands_for(scipy.interpolate.PPoly)
class PPoly(Traceable, scipy.interpolate.PPoly):  # type: ignore[misc]
    _settable = ("extrapolate",)

    def __init__(self, c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> None:
        if self._is_plain(c, x):
            self._by_scipy("__init__", c, x, extrapolate, axis)
            return
        c, x = doubles(c), reals(self._name, "x", x)
        fits = x.ndim == 1 and 0 <= axis < c.ndim - 1 and c.shape[axis + 1] == len(x) - 1
        if not (fits and c.shape[axis] and len(x) > 1):
            raise ValueError(
                f"{self._name}: `c` must have the shape (k, m) from its axis on, and `x` the shape "
                f"(m + 1,) (c: {c.shape}, x: {x.shape}, axis: {axis})."
            )
        require(x[1:] >= x[:-1], f"{self._name}: `x` must increase if a value is traced.")
        c = np.ascontiguousarray(np.moveaxis(c, (axis, axis + 1), (0, 1)))
        self._hold_pieces(c, np.ascontiguousarray(x), extrapolate, axis)

    def _hold_pieces(self, c: Any, x: Any, extrapolate: Any, axis: int) -> Any:
        if extrapolate != "periodic":
            extrapolate = extrapolate is None or bool(extrapolate)
        return self._hold(c=c, x=x, extrapolate=extrapolate, axis=axis)

    def _rebuilt(self, **attributes: Any) -> Any:
        return self.construct_fast(**attributes)

    def _like(self, c: Any, extrapolate: Any) -> Any:
        return object.__new__(type(self))._hold_pieces(c, self.x, extrapolate, self.axis)

    def _located(self, points: Any, extrapolate: Any) -> tuple[Any, Any, Any]:
        """Each point's piece, its offset in that, and whether its value is NaN."""
        x = self._stored("x")
        first, last = x[0], x[-1]
        if self._traced is None:
            require(first <= last, f"{self._name}: `x` must increase if a value is traced.")
        points, is_undefined = within(points, first, last, extrapolate)
        pieces = np.searchsorted(x[1:-1], points, "right")
        return pieces, points - picked(x, pieces), is_undefined

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        if self._is_plain(x):
            return self._by_scipy("__call__", x, nu, extrapolate)
        check_order(self._name, nu)
        points = reals(self._name, "x", x)
        pieces, offsets, is_undefined = self._located(
            points.reshape(-1), self.extrapolate if extrapolate is None else extrapolate
        )
        y = _horner(_differentiated(picked(self._stored("c"), slice(None), pieces), nu), offsets)
        return in_shape(filled(is_undefined, np.nan, y), points.shape, self.axis)

    def derivative(self, nu: int = 1) -> Any:
        if self._is_plain():
            return self._by_scipy("derivative", nu)
        if nu < 0:
            return self.antiderivative(-nu)
        return self._like(np.array(_differentiated(self.c, nu)), self.extrapolate)

    def antiderivative(self, nu: int = 1) -> Any:
        if self._is_plain():
            return self._by_scipy("antiderivative", nu)
        if nu <= 0:
            return self.derivative(-nu)
        c, widths = self.c, np.diff(self.x)
        for _ in range(nu):
            areas = _integrals(c, widths)
            starts = np.cumsum(np.concatenate([np.zeros_like(areas[:1]), areas[:-1]]), axis=0)
            c = np.concatenate([_over_powers(c), starts[None]])
        return self._like(c, self.extrapolate != "periodic" and self.extrapolate)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        if self._is_plain(a, b):
            return self._by_scipy("integrate", a, b, extrapolate)
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        c, x = self._stored("c"), self._stored("x")
        ends = reals(self._name, "a and b", [a, b])
        if ends.shape != (2,):
            raise ValueError(f"{self._name}.integrate: `a` and `b` must be numbers.")
        pieces, offsets, is_undefined = self._located(ends, extrapolate)
        # Counting each whole piece, rather than subtracting two long sums, loses no digits.
        every = np.arange(len(x) - 1)
        counts = 1.0 * (every < pieces[1]) - 1.0 * (every < pieces[0])
        if extrapolate == "periodic":
            turns = (ends - x[0]) // (x[-1] - x[0])
            counts = counts + (turns[1] - turns[0])
        areas = filled(counts == 0, 0, _integrals(c, np.diff(x)))
        parts = filled(is_undefined, np.nan, _integrals(picked(c, slice(None), pieces), offsets))
        whole = np.sum(areas * along_first(counts, areas), axis=0)
        return np.asarray(whole + (parts[1] - parts[0]))

    def extend(self, *args: Any, **kwargs: Any) -> None:
        self._check_can_change("`extend`")
        self._by_scipy("extend", *args, **kwargs)
