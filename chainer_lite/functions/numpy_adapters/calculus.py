"""Differences, integrals, interpolation and convolution."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_axes, as_axis, check_choice, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import follows_numpy, implements, on_arrays
from chainer_lite.autograd.ops.complex_parts import conj
from chainer_lite.autograd.ops.shaping import broadcast_to, cast
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.dtypes import FLOAT64, is_inexact
from chainer_lite.functions.array.axes import moveaxis
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.array.selecting import where
from chainer_lite.functions.math.bounds import maximum, minimum
from chainer_lite.functions.math.convolving import Convolve, widely
from chainer_lite.functions.numpy_adapters.operands import (
    as_arrays,
    constant,
    dtype_of,
    flat,
    in_double,
    in_one_precision,
    require,
    static,
    stored_like,
    together,
    with_ndim,
    with_value,
)
from chainer_lite.functions.operands import at
from chainer_lite.kernels.signal.convolution import window_of

_HEAD, _TAIL = slice(None, -1), slice(1, None)


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Variable:
    if n < 0:
        raise InvalidType(f"diff: n must not be negative, but is {n}.")
    parts = as_arrays(*[part for part in (prepend, a, append) if part is not None])
    y = parts[prepend is not None]
    axis = as_axis("diff", axis, y.ndim)
    if n and len(parts) > 1:
        edge = (*y.shape[:axis], 1, *y.shape[axis + 1 :])
        y = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        y = at(y, axis, _TAIL) - at(y, axis, _HEAD)
    return y


@implements(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Variable:
    ends = [() if end is None else end for end in (to_begin, to_end)]
    x, first, last = map(flat, stored_like("ediff1d", ary, *ends))
    return concat([first, x[1:] - x[:-1], last], 0)


@implements(np.unwrap)
def _unwrap(
    p: Variable, discont: Any = None, axis: int = -1, *, period: Any = math.tau
) -> Variable:
    discont, period = static("unwrap", "discont", discont), static("unwrap", "period", period)
    y = with_value(constant(np.unwrap, p, discont, axis, period=period), p)
    return y if follows_numpy.get() else cast(y, p.dtype)


def _slope(f: Variable, spacing: Variable, axis: int, edge_order: int) -> Variable:
    """The slope of the parabola through each point and its neighbours."""
    length = f.shape[axis]
    if length <= edge_order or spacing.shape not in ((), (length,)):
        raise InvalidType(
            f"gradient: axis {axis} needs more than {edge_order} points, and a spacing that is a "
            f"number or has a coordinate for each (f: {f.shape}, spacing: {spacing.shape})."
        )
    f = moveaxis(f, axis, -1)
    steps = _diff(spacing) if spacing.ndim else broadcast_to(spacing, length - 1)
    left, right = steps[:-1], steps[1:]
    inner = (f[..., 2:] - f[..., :-2]) / (left + right)
    chords = _diff(f) / steps if spacing.ndim or edge_order == 2 else None
    if chords is None:
        first, last = (f[..., 1:2] - f[..., :1]) / spacing, (f[..., -1:] - f[..., -2:-1]) / spacing
        return moveaxis(concat([first, inner, last], -1), -1, axis)
    bends = _diff(chords) / (left + right)
    if spacing.ndim:  # between even steps a point has no part in its own slope, even if it is NaN
        is_even = constant(np.all, as_variable(steps == steps[0]))
        is_idle = on_arrays(np.where, constant(np.isfinite, bends), False, is_even)
        inner = inner + (left - right) * where(is_idle, together(bends, 0)[1], bends)
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - steps[0] * bends[..., :1], last + steps[-1] * bends[..., -1:]
    return moveaxis(concat([first, inner, last], -1), -1, axis)


@implements(np.gradient)
def _gradient(
    f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1
) -> Variable | tuple[Variable, ...]:
    check_choice("gradient", "edge_order", edge_order, 1, 2)
    dtype = dtype_of(f)
    f, *spacings = together(f, *(varargs or (1,)))
    if not follows_numpy.get():
        dtype = f.dtype
    elif not is_inexact(dtype):
        f, *spacings = map(in_double, together(f, *spacings))
        dtype = FLOAT64
    axes = as_axes("gradient", axis, f.ndim)
    if len(spacings) == 1 and spacings[0].ndim == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise InvalidType(f"gradient: there are {len(spacings)} spacings for {len(axes)} axes.")
    slopes = [
        cast(_slope(f, *pair, edge_order), dtype) for pair in zip(spacings, axes, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Variable:
    y, steps = together(y, dx if x is None else x)
    axis = as_axis("trapezoid", axis, y.ndim)
    if x is not None:
        if steps.ndim == 1:
            steps = steps.reshape(len(steps), *(1,) * (y.ndim - 1 - axis))
        steps = _diff(steps, axis=axis - y.ndim)
    return (steps * (at(y, axis, _TAIL) + at(y, axis, _HEAD))).sum(axis) / 2


def _one_period(x: Variable, xp: Variable, fp: Variable, period: Variable) -> list[Variable]:
    """The points within one period, and the table in order, with one more entry at each end."""
    xp = xp % period
    order = on_arrays(np.argsort, xp)
    xp, fp = xp[order], fp[order]
    xp = concat([xp[-1:] - period, xp, xp[:1] + period], 0)
    return [x % period, xp, concat([fp[-1:], fp, fp[:1]], 0)]


@implements(np.interp)
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Variable:
    options = [option for option in (left, right, period) if option is not None]
    if follows_numpy.get():  # a double among them keeps the others from being rounded
        options.insert(0, np.float64(0))
    x, xp, fp, *options = in_one_precision(x, xp, fp, *options)
    x, xp = float_input("interp", "x", x), float_input("interp", "xp", xp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise InvalidType(
            f"interp: xp and fp must be vectors of one length, at least 1 "
            f"(xp: {xp.shape}, fp: {fp.shape})."
        )
    if period is not None:
        period = abs(float_input("interp", "period", options[-1]))
        require(period != 0, "interp: period must not be 0.")
        (x, xp, fp), left, right = _one_period(x, xp, fp, period), None, None
    if len(xp) == 1:
        xp, fp = xp.repeat(2), fp.repeat(2)
    piece = on_arrays(np.searchsorted, xp[1:-1], x, "right")
    start, width = xp[:-1][piece], _diff(xp)[piece]
    one = together(x, 1)[1]
    fp, left, right = together(
        fp, fp[0] if left is None else left, fp[-1] if right is None else right
    )
    has_width = width > 0
    offset = minimum(maximum(x, xp[0]), xp[-1]) - start
    fraction = where(has_width, offset / where(has_width, width, one), one)
    y = fp[:-1][piece] * (1 - fraction) + fp[1:][piece] * fraction
    return where(x < xp[0], left, where(x > xp[-1], right, y))


def _signals(op: str, a: Any, v: Any, mode: str) -> list[Variable]:
    check_choice(op, "mode", mode, "full", "same", "valid")
    a, v = signals = [with_ndim(x, 1) for x in as_arrays(a, v)]
    if a.ndim != 1 or v.ndim != 1 or not (a.size and v.size):
        raise InvalidType(f"{op}: a and v must be vectors, not empty (a: {a.shape}, v: {v.shape}).")
    return signals


def _convolved(long: Variable, short: Variable, mode: str) -> Variable:
    op = Convolve(window_of(mode, long.shape, short.shape), "numpy")
    return cast(widely(op, long, short), long.dtype)


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Variable:
    a, v = _signals("correlate", a, v, mode)
    v = conj(v)
    return _convolved(a, v[::-1], mode) if len(a) >= len(v) else _convolved(v, a[::-1], mode)[::-1]


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Variable:
    a, v = _signals("convolve", a, v, mode)
    return _convolved(a, v, mode) if len(a) >= len(v) else _convolved(v, a, mode)
