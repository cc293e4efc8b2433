"""Integrals of sampled values."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.integrate

from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.traced.array import traced
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.scipy._callbacks.vectors import as_one_variable


def _traced(value: Any) -> Any:
    return traced(as_one_variable(value))


def _along_last_axis(name: str, y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, Any]:
    """The samples and the gaps between them, as traced arrays, for NumPy's promotion."""
    y = np.moveaxis(_traced(y), axis, -1)
    if not y.shape[-1]:
        raise ValueError(f"{name}: at least one point is required along `axis`.")
    if x is None:
        return y, dx if isinstance(dx, int | float) else _traced(dx)
    x = _traced(x)
    if x.ndim not in (1, y.ndim) or x.shape[axis if x.ndim > 1 else 0] != y.shape[-1]:
        raise ValueError(f"{name}: x must be 1-D or like y, with y's length along `axis`.")
    return y, np.diff(np.moveaxis(x, axis, -1) if x.ndim > 1 else x)


@implements(scipy.integrate.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.trapezoid(as_one_variable(y), x, dx, axis)


@implements(scipy.integrate.cumulative_trapezoid)
def _cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Variable:
    if initial is not None and not (np.isscalar(initial) and initial == 0):
        raise ValueError("cumulative_trapezoid: `initial` must be None or 0.")
    y, gaps = _along_last_axis("cumulative_trapezoid", y, x, dx, axis)
    sums = np.cumsum(gaps * (y[..., 1:] + y[..., :-1]) / 2.0, -1)
    if initial is not None:
        sums = np.concatenate([np.zeros_like(sums, shape=(*sums.shape[:-1], 1)), sums], -1)
    return as_variable(np.moveaxis(sums, -1, axis))


@implements(scipy.integrate.simpson)
def _simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Variable:
    y, h = _along_last_axis("simpson", y, x, dx, axis)
    count = y.shape[-1]
    if x is None:
        h = h * np.ones_like(y.real, shape=count - 1)
    if count < 3:
        return as_variable(np.sum(h * (y[..., 1:] + y[..., :-1]) / 2, -1))
    if x is not None or (y.ndim == 1 and count % 2 == 0):  # SciPy has the gaps in float64 then
        h = h.astype(float)
    end = count - 1 - (count - 1) % 2
    a, b = h[..., 0:end:2], h[..., 1:end:2]
    left, middle, right = y[..., 0:end:2], y[..., 1:end:2], y[..., 2 : end + 1 : 2]
    parabolas = (2 - b / a) * left + (a + b) ** 2 / (a * b) * middle + (2 - a / b) * right
    total = np.sum((a + b) / 6 * parabolas, -1)
    if count % 2 == 0:  # the last gap lies under the parabola through the last three points
        a, b = h[..., -2], h[..., -1]
        last = (2 * b + 3 * a) / (a + b) * y[..., -1] + (b + 3 * a) / a * y[..., -2]
        total = total + b / 6 * (last - b * b / (a * (a + b)) * y[..., -3])
    return as_variable(total)
