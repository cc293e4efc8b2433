"""The slopes at the knots that decide a cubic interpolant.

`h` has the widths of the pieces and `m` their secant slopes. Both have the pieces on the first
axis, and broadcast together.
"""

from __future__ import annotations

from typing import Any

import chainer_lite.numpy as np
from chainer_lite.scipy._objects.arrays import doubles
from chainer_lite.scipy.interpolate._points import solved

__capture__ = "watched"

_NAMED = {"clamped": 1, "natural": 2}

# The equation at an end: the factors of its own slope and of its neighbour's, and the right side.
Equation = tuple[Any, Any, Any]


def monotone_slopes(h: Any, m: Any) -> Any:
    """Fritsch and Butland's weighted harmonic means, which are 0 at an extremum of the data."""
    if len(m) == 1:
        return np.concatenate([m, m])
    is_monotone = _have_one_sign(m[:-1], m[1:])
    before, after = np.where(is_monotone, m[:-1], 1), np.where(is_monotone, m[1:], 1)
    first, second = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1]
    means = (first + second) * before * (after / (first * after + second * before))
    start, end = _monotone_end(h, m), _monotone_end(h[::-1], m[::-1])
    return np.concatenate([start, np.where(is_monotone, means, 0), end])


def _have_one_sign(a: Any, b: Any) -> Any:
    return ((a > 0) & (b > 0)) | ((a < 0) & (b < 0))


def _monotone_end(h: Any, m: Any) -> Any:
    """The slope of the parabola through three samples, limited so that it cannot overshoot."""
    near, far = m[:1], m[1:2]
    slope = near + (near - far) * h[:1] / (h[:1] + h[1:2])
    limited = np.where(abs(slope) > 3 * abs(near), 3 * near, slope)
    return np.where(_have_one_sign(slope, near), limited, 0)


def spline_slopes(name: str, h: Any, m: Any, bc_type: Any) -> Any:
    """Those that make the second derivative continuous."""
    if isinstance(bc_type, str):
        bc_type = (bc_type, bc_type)
    elif len(bc_type) != 2:
        raise ValueError(f"{name}: `bc_type` must be a string, or have a condition for each end.")
    if len(m) == 2 and all(isinstance(x, str) and x == "not-a-knot" for x in bc_type):
        return _smooth(h, m, (1.0, 1.0, 2 * m[:1]), (1.0, 1.0, 2 * m[1:]))  # a parabola
    start = _end_equation(name, h, m, bc_type[0], -1)
    return _smooth(h, m, start, _end_equation(name, h[::-1], m[::-1], bc_type[1], 1))


def periodic_slopes(h: Any, m: Any) -> Any:
    """The ends share an unknown slope, in which the others are linear."""
    zero, one = np.zeros_like(m[:1]), np.ones_like(h[:1])
    level = _smooth(h, m, (1.0, 0.0, zero), (1.0, 0.0, zero))
    unit = _smooth(h, np.zeros_like(h), (1.0, 0.0, one), (1.0, 0.0, one))
    first, last = h[:1], h[-1:]
    excess = first * (3 * m[-1:] - level[-2:-1]) + last * (3 * m[:1] - level[1:2])
    return level + unit * excess / (first * (2 + unit[-2:-1]) + last * (2 + unit[1:2]))


def _end_equation(name: str, h: Any, m: Any, condition: Any, outward: int) -> Equation:
    """`h` and `m` run inwards from this end."""
    if isinstance(condition, str) and condition == "not-a-knot":
        if len(m) == 1:
            return 1.0, 0.0, m
        near, far = h[:1], h[1:2]
        right = ((3 * near + 2 * far) * far * m[:1] + near * near * m[1:2]) / (near + far)
        return far, near + far, right
    if isinstance(condition, str) and condition in _NAMED:
        condition = _NAMED[condition], np.zeros(m.shape[1:])
    if isinstance(condition, str) or len(condition) != 2 or condition[0] not in (1, 2):
        raise ValueError(
            f"{name}: an end of `bc_type` must be 'not-a-knot', 'clamped', 'natural', (1, value) "
            f"or (2, value), not {condition!r}."
        )
    value = doubles(condition[1])
    if value.shape != m.shape[1:]:
        raise ValueError(
            f"{name}: a value in `bc_type` has shape {value.shape}, not {m.shape[1:]}."
        )
    if condition[0] == 1:
        return 1.0, 0.0, value[None]
    return 2.0, 1.0, 3 * m[:1] + outward * value * h[:1] / 2


def _smooth(h: Any, m: Any, start: Equation, end: Equation) -> Any:
    right = np.concatenate([start[2], 3 * (h[1:] * m[:-1] + h[:-1] * m[1:]), end[2]])
    h = h.reshape(-1)
    own, neighbour, last_own, last_neighbour = [np.ravel(x) for x in (*start[:2], *end[:2])]
    bands = [
        [np.zeros(1), neighbour, h[:-1]],
        [own, 2 * (h[:-1] + h[1:]), last_own],
        [h[1:], last_neighbour, np.zeros(1)],
    ]
    return solved(1, np.stack([np.concatenate(parts) for parts in bands]), right)
