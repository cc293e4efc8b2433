"""Complex arrays as pairs of real numbers, which is how the checks see them.

A gradient `g` acts on a tangent `t` as `Re(sum(g * t))`. With `g` as the pairs `(re, im)` and
values as the pairs `(re, -im)`, that is a plain dot product, and messages show `g` as it is.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import DType, complex_dtype

PART_NAMES = ("real", "imaginary")


def in_precision(dtype: DType, precision: DType) -> DType:
    """The float dtype `precision`, or its complex counterpart if `dtype` is complex."""
    return complex_dtype(precision) if dtype.kind == "c" else precision


def in_double(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def as_pairs(z: Array) -> Array:
    """The real and imaginary parts of a host array, along a new last axis."""
    return np.stack([z.real, z.imag], axis=-1)


def from_pairs(pairs: Array) -> Array:
    """The inverse of `as_pairs`, in complex128. `re + 1j * im` would make NaN of an infinity."""
    return np.ascontiguousarray(pairs, np.float64).view(np.complex128)[..., 0]


def flat_gradients(arrays: Sequence[Array]) -> Array:
    """Gradients on the host, end to end, in a new array of float64."""
    parts = [as_pairs(g) if g.dtype.kind == "c" else g for g in arrays] or [np.zeros(0)]
    return np.concatenate(parts, axis=None, dtype=np.float64, casting="unsafe")


def flat_values(arrays: Sequence[Array]) -> Array:
    """Inputs or outputs on the host, end to end, in a new array of float64."""
    parts = [as_pairs(x.conj()) if x.dtype.kind == "c" else x for x in arrays] or [np.zeros(0)]
    return np.concatenate(parts, axis=None, dtype=np.float64, casting="unsafe")


def from_flat_values(values: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    """The inverse of `flat_values`, for one array."""
    if dtype.kind == "c":
        values = from_pairs(values.reshape(-1, 2)).conj()
    return values.astype(dtype).reshape(shape)


def flat_size(array: Array) -> int:
    return int(array.size * (2 if array.dtype.kind == "c" else 1))
