"""Turning pairs of features by angles that grow with the position."""

from __future__ import annotations

import functools
from types import ModuleType

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import DType, working_dtype
from chainer_lite.formulas import Expr
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.registry import PURE, kernel

_numba = jit.back_end(__package__, "rotary_on_numba")
_COST = 32  # of an element in NumPy, in additions. Short rows pay for its many calls too.
_KEPT_ANGLES = 1 << 16


def rates(xp: ModuleType, size: int, base: float) -> Array:
    """Each pair's angle per position. In float32, that at 100,000 would be off by up to 0.004."""
    return base ** (xp.arange(0, size, 2, dtype=np.float64) / -max(size, 1))


def _table(positions: Array, size: int, base: float, dtype: DType) -> tuple[Array, Array]:
    xp = array_module(positions)
    angles = positions[..., None] * rates(xp, size, base)
    return xp.cos(angles).astype(dtype, copy=False), xp.sin(angles).astype(dtype, copy=False)


@functools.lru_cache(maxsize=4)
def _kept_table(
    start: int, length: int, size: int, base: float, dtype: DType
) -> tuple[Array, Array]:
    """The queries and the keys of all layers need the same one."""
    return _table(np.arange(length, dtype=np.float64) + start, size, base, dtype)


@kernel(PURE, "numpy cupy")
def cosines_and_sines(
    x: Array, positions: Array | None, offset: int | Array, base: float
) -> tuple[Array, Array]:
    """The cosine and sine of each pair's angle, (..., length, size / 2), in x's working dtype."""
    xp, (length, size), dtype = array_module(x), x.shape[-2:], working_dtype(x.dtype)
    if positions is None and xp is np and length * size <= 2 * _KEPT_ANGLES:
        cos, sin = _kept_table(int(offset), length, size, base, dtype)
        return cos.copy(), sin.copy()
    positions = xp.arange(length) if positions is None else positions
    return _table(positions.astype(np.float64) + int(offset), size, base, dtype)


@formula
def turned(a: Expr, b: Expr, cos: Expr, sin: Expr) -> tuple[Expr, Expr]:
    return a * cos - b * sin, a * sin + b * cos


def halves(size: int, interleaved: bool, backwards: bool) -> tuple[slice, slice]:
    """The first and the second features of the pairs."""
    a, b = slice(size // 2), slice(size // 2, None)
    if interleaved:
        a, b = slice(0, None, 2), slice(1, None, 2)
    return (b, a) if backwards else (a, b)  # a turn in the mirror


@kernel(PURE, "numpy numba cupy", plan="rotary_on_numba.rotate")
def rotate(x: Array, cos: Array, sin: Array, interleaved: bool, backwards: bool) -> Array:
    is_for_numba = isinstance(x, np.ndarray) and jit.is_worthwhile(x.size * _COST, x.dtype)
    if (
        is_for_numba
        and (y := _numba().rotate.run((x, cos, sin), interleaved, backwards)) is not None
    ):
        return y
    (a, b), y = halves(x.shape[-1], interleaved, backwards), array_module(x).empty_like(x)
    y[..., a], y[..., b] = turned.evaluate((x[..., a], x[..., b], cos, sin))
    return y
