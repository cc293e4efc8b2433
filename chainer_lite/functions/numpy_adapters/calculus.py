"""Differences, integrals, interpolation, polynomials and convolution."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_axes, as_axis, check_choice, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import implements, on_arrays
from chainer_lite.autograd.ops.complex_parts import conj
from chainer_lite.autograd.ops.shaping import broadcast_to
from chainer_lite.autograd.variable import Variable
from chainer_lite.functions.array.axes import moveaxis
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.array.selecting import where
from chainer_lite.functions.connection.convolution import convolution_1d
from chainer_lite.functions.math.bounds import maximum, minimum
from chainer_lite.functions.numpy_adapters.complex_numbers import bilinear
from chainer_lite.functions.numpy_adapters.operands import (
    in_one_precision,
    together,
    with_dtype,
    with_ndim,
)
from chainer_lite.functions.operands import at

_HEAD, _TAIL = slice(None, -1), slice(1, None)


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Variable:
    if n < 0:
        raise InvalidType(f"diff: n must not be negative, but is {n}.")
    parts = together(*[part for part in (prepend, a, append) if part is not None])
    y = parts[prepend is not None]
    axis = as_axis("diff", axis, y.ndim)
    if n and len(parts) > 1:
        edge = (*y.shape[:axis], 1, *y.shape[axis + 1 :])
        y = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        y = at(y, axis, _TAIL) - at(y, axis, _HEAD)
    return y


def _slope(f: Variable, spacing: Variable, axis: int, edge_order: int) -> Variable:
    """The slope of the parabola through each point and its neighbours."""
    length = f.shape[axis]
    if length <= edge_order or spacing.shape not in ((), (length,)):
        raise InvalidType(
            f"gradient: axis {axis} needs more than {edge_order} points, and a spacing that is a "
            f"number or has a coordinate for each (f: {f.shape}, spacing: {spacing.shape})."
        )
    steps = _diff(spacing) if spacing.ndim else broadcast_to(spacing, length - 1)
    chords = _diff(moveaxis(f, axis, -1)) / steps
    bends = _diff(chords) / (steps[:-1] + steps[1:])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - steps[0] * bends[..., :1], last + steps[-1] * bends[..., -1:]
    return moveaxis(concat([first, chords[..., :-1] + steps[:-1] * bends, last], -1), -1, axis)


@implements(np.gradient)
def _gradient(
    f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1
) -> Variable | tuple[Variable, ...]:
    check_choice("gradient", "edge_order", edge_order, 1, 2)
    f, *spacings = together(f, *(varargs or (1,)))
    axes = as_axes("gradient", axis, f.ndim)
    if len(spacings) == 1 and spacings[0].ndim == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise InvalidType(f"gradient: there are {len(spacings)} spacings for {len(axes)} axes.")
    slopes = [_slope(f, *pair, edge_order) for pair in zip(spacings, axes, strict=True)]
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


@implements(np.linspace)
def _linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None, axis: int = 0
) -> Variable:
    start, stop = together(start, stop)
    fractions = np.linspace(0, 1, num, endpoint).reshape(num, *(1,) * max(start.ndim, stop.ndim))
    before, after = start.device.send(1 - fractions), start.device.send(fractions)
    return with_dtype(moveaxis(start * before + stop * after, 0, axis), dtype)


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Variable:
    x, xp, fp, *_ = in_one_precision(x, xp, fp, *[end for end in (left, right) if end is not None])
    x, xp = float_input("interp", "x", x), float_input("interp", "xp", xp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise InvalidType(
            f"interp: xp and fp must be vectors of one length, at least 1 "
            f"(xp: {xp.shape}, fp: {fp.shape})."
        )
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


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Variable:
    p, x, zero = together(p, x, 0)
    y = broadcast_to(zero, x.shape)
    for coefficient in p:
        y = y * x + coefficient
    return y


def _signals(op: str, a: Any, v: Any, mode: str) -> list[Variable]:
    check_choice(op, "mode", mode, "full", "same", "valid")
    a, v = signals = [with_ndim(x, 1) for x in together(a, v)]
    if a.ndim != 1 or v.ndim != 1 or not (a.size and v.size):
        raise InvalidType(f"{op}: a and v must be vectors, not empty (a: {a.shape}, v: {v.shape}).")
    return signals


def _slide(long: Variable, short: Variable, mode: str) -> Variable:
    margin = {"full": len(short) - 1, "same": len(short) // 2, "valid": 0}[mode]
    convolution = functools.partial(convolution_1d, pad=margin)
    y = bilinear(convolution, long[None, None], short[None, None])[0, 0]
    return y[: len(long)] if mode == "same" else y


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Variable:
    a, v = _signals("correlate", a, v, mode)
    v = conj(v)
    return _slide(a, v, mode) if len(a) >= len(v) else _slide(v, a, mode)[::-1]


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Variable:
    a, v = _signals("convolve", a, v, mode)
    return _slide(a, v[::-1], mode) if len(a) >= len(v) else _slide(v, a[::-1], mode)
