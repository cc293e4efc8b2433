"""Sums over a window that slides inside an array, with no boundary."""

from __future__ import annotations

import math

import numpy as np
import scipy.ndimage

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.kernels.registry import PURE, kernel


def _inside(y: Array, lengths: Shape) -> Array:
    """The part of a centered filter's result that the boundary does not reach."""
    return y[
        tuple([slice(k // 2, n - (k - 1) // 2) for n, k in zip(y.shape, lengths, strict=True)])
    ]


def _by_scipy(x: Array, weights: Array, skips_zeros: bool) -> Array:
    # SciPy takes weights below 2e-16 for 0, whatever their unit. A power of 2 scales exactly.
    scale = 2.0 ** (math.frexp(np.abs(weights).max())[1] - 1)
    weights = np.conj(weights / scale)
    if skips_zeros or weights.size not in weights.shape:
        y = scipy.ndimage.correlate(x, weights, mode="constant")
    else:
        axis = weights.shape.index(weights.size)
        y = scipy.ndimage.correlate1d(x, weights.ravel(), axis, mode="constant")
    return _inside(y, weights.shape) * scale


@kernel(PURE, "numpy")
def slide(x: Array, weights: Array, count: int, skips_zeros: bool) -> Array:
    """`y[j] = sum(weights[k] * x[j + k])` along the last `count` axes. The others broadcast."""
    stack, lengths = np.broadcast_shapes(x.shape[:-count], weights.shape[:-count]), weights.shape
    shape = tuple([n - k + 1 for n, k in zip(x.shape[-count:], lengths[-count:], strict=True)])
    x, weights = (np.broadcast_to(v, stack + v.shape[-count:]) for v in (x, weights))
    y = np.empty(stack + shape, x.dtype)
    with np.errstate(all="ignore"):
        for at in np.ndindex(stack):
            w = weights[at]
            # SciPy's filter of several axes drops a weight that is NaN.
            if w.size <= math.prod(shape) and np.isfinite(w).all():
                y[at] = _by_scipy(x[at], w, skips_zeros)
                continue
            counted = w != 0 if skips_zeros else True
            for start in np.ndindex(shape):
                box = tuple([slice(j, j + k) for j, k in zip(start, w.shape, strict=True)])
                y[at + start] = np.sum(x[at][box] * w, where=counted)
    return y


@kernel(PURE, "numpy")
def running_mean(x: Array, size: int, axis: int) -> Array:
    lengths = [1] * x.ndim
    lengths[axis] = size
    return _inside(scipy.ndimage.uniform_filter1d(x, size, axis), tuple(lengths)).copy()
