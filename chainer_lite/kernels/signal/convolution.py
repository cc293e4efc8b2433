"""Any window of the convolution of two signals, by NumPy or one of SciPy's routines."""

from __future__ import annotations

import importlib
import math
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.kernels.registry import PURE, kernel


class Window(NamedTuple):
    """A box in the full convolution along the last axes."""

    start: Shape
    shape: Shape


def window_of(mode: str, first: Shape, second: Shape) -> Window:
    """The part that one of SciPy's modes keeps, for signals of these shapes."""
    pairs = list(zip(first, second, strict=True))
    if mode == "full":
        return Window((0,) * len(pairs), tuple([n + k - 1 for n, k in pairs]))
    if mode == "same":
        return Window(tuple([(k - 1) // 2 for k in second]), first)
    return Window(
        tuple([min(n, k) - 1 for n, k in pairs]), tuple([abs(n - k) + 1 for n, k in pairs])
    )


def covers(first: Shape, second: Shape) -> bool:
    return all(n >= k for n, k in zip(first, second, strict=True))


def _cut(x: Array, start: Shape, shape: Shape) -> Array:
    """A box of `x`, which is 0 outside its bounds."""
    inside = [slice(max(at, 0), max(at + n, 0)) for at, n in zip(start, shape, strict=True)]
    part, result = x[tuple(inside)], array_module(x).zeros(shape, x.dtype)
    places = [slice(max(-at, 0), max(-at, 0) + n) for at, n in zip(start, part.shape, strict=True)]
    result[tuple(places)] = part
    return result


def _signal(x: Array) -> Any:
    return importlib.import_module(
        "scipy.signal" if array_module(x) is np else "cupyx.scipy.signal"
    )


def _tap_by_tap(a: Array, b: Array, window: Window, shape: Shape) -> Array:
    """For a stack of vectors, this loops over the shorter signal rather than over the stack."""
    a, b = (a, b) if a.shape[-1] >= b.shape[-1] else (b, a)
    y, (start,) = array_module(a).zeros(shape, a.dtype), window.start
    with np.errstate(all="ignore"):  # as in `np.convolve`
        for tap in range(b.shape[-1]):
            shift = start - tap
            low, high = max(-shift, 0), min(a.shape[-1] - shift, shape[-1])
            if low < high:
                y[..., low:high] += a[..., low + shift : high + shift] * b[..., tap, None]
    return y


def _direct(routine: str, a: Array, b: Array, window: Window) -> Array:
    """It takes at most a product for each element of the window and of the smaller signal."""

    def run(a: Array, b: Array, mode: str) -> Array:
        if routine == "convolve2d":
            return _signal(a).convolve2d(a, b, mode)
        if routine == "numpy" and array_module(a) is np and (mode != "same" or a.size >= b.size):
            return np.convolve(a, b, mode)  # type: ignore[call-overload]
        return _signal(a).convolve(a, b, mode, "direct")

    if window == window_of("same", a.shape, b.shape):
        return run(a, b, "same")
    a, b = (a, b) if a.size >= b.size else (b, a)
    if window == window_of("full", a.shape, b.shape):
        return run(a, b, "full")
    start = tuple([at - k + 1 for at, k in zip(window.start, b.shape, strict=True)])
    shape = tuple([n + k - 1 for n, k in zip(window.shape, b.shape, strict=True)])
    return run(a if shape == a.shape and not any(start) else _cut(a, start, shape), b, "valid")


@kernel(PURE, "numpy cupy")
def convolve(a: Array, b: Array, window: Window, routine: str) -> Array:
    """The routine is 'numpy' for vectors, or 'direct', 'convolve2d', 'fftconvolve' or 'oaconvolve'.

    The signals have one dtype and as many axes. Those before the window's broadcast.
    """
    xp, stacked = array_module(a), a.ndim - len(window.shape)
    stack = np.broadcast_shapes(a.shape[:stacked], b.shape[:stacked])
    shape = stack + window.shape
    if all(stack) and routine in ("fftconvolve", "oaconvolve"):
        full = getattr(_signal(a), routine)(a, b, "full", tuple(range(stacked, a.ndim)))
        return _cut(full, (0,) * stacked + window.start, shape)
    if routine == "numpy" and math.prod(stack) > min(a.shape[-1], b.shape[-1]):
        return _tap_by_tap(a, b, window, shape)
    a, b = (xp.broadcast_to(x, stack + x.shape[stacked:]) for x in (a, b))
    y = xp.empty(shape, a.dtype)
    for index in np.ndindex(stack):
        y[index] = _direct(routine, a[index], b[index], window)
    return y
