"""Turning pairs of features by angles that grow with the position."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.formulas import Expr
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy cupy")
def cosines_and_sines(
    x: Array, positions: Array | None, offset: int, base: float
) -> tuple[Array, Array]:
    """The cosine and sine of each pair's angle, (..., length, size / 2), in x's working dtype."""
    xp, (length, size) = array_module(x), x.shape[-2:]
    if positions is None:
        positions = xp.arange(length)
    # In float32, the angle at position 100,000 would be off by up to 0.004.
    rates = base ** (xp.arange(0, size, 2, dtype=np.float64) / -max(size, 1))
    angles = (positions.astype(np.float64) + offset)[..., None] * rates
    dtype = working_dtype(x.dtype)
    return xp.cos(angles).astype(dtype, copy=False), xp.sin(angles).astype(dtype, copy=False)


@formula
def _turned(a: Expr, b: Expr, cos: Expr, sin: Expr) -> tuple[Expr, Expr]:
    return a * cos - b * sin, a * sin + b * cos


@kernel(PURE, "numpy numba cupy")
def rotate(x: Array, cos: Array, sin: Array, interleaved: bool, backwards: bool) -> Array:
    half = x.shape[-1] // 2
    a, b = (
        (slice(0, None, 2), slice(1, None, 2)) if interleaved else (slice(half), slice(half, None))
    )
    if backwards:  # a turn in the mirror
        a, b = b, a
    y = array_module(x).empty_like(x)
    y[..., a], y[..., b] = _turned.evaluate((x[..., a], x[..., b], cos, sin))
    return y
