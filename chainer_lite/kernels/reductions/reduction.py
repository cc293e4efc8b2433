"""Kernels that reduce axes."""

from __future__ import annotations

import functools
import math

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, array_module, force_array, is_gpu_array
from chainer_lite.backends.dtypes import DType, is_float, upcast, working_dtype
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.cuda.summing import plain_sum
from chainer_lite.kernels.registry import PURE, kernel

_numba = jit.back_end(__package__, "reduction_on_numba")
_MAX_ONES = 4096


def _is_gpu_float(x: Array) -> bool:
    return is_gpu_array(x) and is_float(x.dtype)


def wide_sum(x: Array, axes: Shape) -> Array:
    """Sum in the working dtype, and keep the axes."""
    if type(x) is np.ndarray and x.itemsize > 2 and x.dtype.kind == "f" and x.ndim:
        is_large = jit.is_worthwhile(x.size, x.dtype)
        if is_large and (total := _numba().wide_sum.run((x,), tuple(axes))) is not None:
            return total
        if x.ndim == 2 and axes == (0,) and len(x) <= _MAX_ONES:  # several times faster
            return _ones(len(x), x.dtype).dot(x)[None]
        return np.add.reduce(x, axes, keepdims=True)
    if _is_gpu_float(x):
        return plain_sum(x, axes)
    dtype = working_dtype(x.dtype).type if is_float(x.dtype) else None
    return force_array(x.sum(axes, dtype, keepdims=True))


@kernel(PURE, "numpy numba cupy", plan="reduction_on_numba.scaled_sum")
def scaled_sum(x: Array, axes: Shape, divisor: float, shape: Shape) -> Array:
    """Sum over `axes`, divide, and give the result `shape`."""
    if type(x) is not np.ndarray and _is_gpu_float(x):
        return plain_sum(x, axes, divisor, x.dtype).reshape(shape)
    total = wide_sum(x, axes)
    if divisor != 1:
        total /= divisor
    return total.astype(x.dtype, copy=False).reshape(shape)


@kernel(PURE, "numpy numba cupy", plan="reduction_on_numba.sum_rows")
def sum_rows(x: Array) -> Array:
    """The sum of the rows of a matrix that is in its working dtype."""
    return wide_sum(x, (0,))[0]


@functools.lru_cache(maxsize=64)
def _ones(length: int, dtype: DType) -> Array:
    return np.ones(length, dtype)


def broadcast_axes(shape: Shape, larger: Shape) -> Shape:
    """The axes of `larger` along which an array of `shape` is repeated to fill it."""
    added = len(larger) - len(shape)
    if added < 0 or any(size not in (1, larger[at]) for at, size in enumerate(shape, added)):
        raise ValueError(f"shape {shape} does not broadcast to {larger}")
    stretched = [at for at, size in enumerate(shape, added) if size != larger[at]]
    return (*range(added), *stretched)


def sum_to(x: Array, shape: Shape) -> Array:
    """Sum an array down to `shape`, undoing a broadcast."""
    shape = tuple(shape)
    return x if x.shape == shape else scaled_sum(x, broadcast_axes(shape, x.shape), 1, shape)


@kernel(PURE, "numpy cupy")
def extreme(x: Array, axes: Shape, largest: bool, keepdims: bool) -> Array:
    return force_array((x.max if largest else x.min)(axes, keepdims=keepdims))


@kernel(PURE, "numpy cupy")
def order_statistic(x: Array, axis: int, rank: int) -> Array:
    """The element at `rank` in sorted order, or NaN if there is one. The axis keeps length 1."""
    xp = array_module(x)
    ordered, before = xp.sort(upcast(x), axis), (slice(None),) * axis
    chosen, last = ordered[(*before, slice(rank, rank + 1))], ordered[(*before, slice(-1, None))]
    return xp.where(last != last, last, chosen).astype(x.dtype, copy=False)


@kernel(PURE, "numpy cupy")
def arg_extreme(x: Array, axis: int | None, largest: bool) -> Array:
    return force_array((x.argmax if largest else x.argmin)(axis), np.int32)


@kernel(PURE, "numpy numba cupy")
def tie_shares(x: Array, extremes: Array, axes: Shape) -> Array:
    """Each element's share of an extreme: 1 / n where n elements equal it, and 0 elsewhere."""
    extremes = extremes.reshape([1 if axis in axes else n for axis, n in enumerate(x.shape)])
    is_extreme = force_array((x == extremes) | (x != x), working_dtype(x.dtype))
    return force_array(is_extreme / wide_sum(is_extreme, axes), x.dtype)


@kernel(PURE, "numpy numba cupy")
def center(x: Array, axes: Shape) -> Array:
    """`x`, which has a working dtype, less its mean over `axes`."""
    count = max(math.prod([x.shape[axis] for axis in axes]), 1)
    deviations = force_array(x - wide_sum(x, axes) / count)
    # This removes the rounding error of the mean, so that equal elements deviate by exactly 0.
    deviations -= wide_sum(deviations, axes) / count
    return deviations


def has_nan(arrays: tuple[Array, ...]) -> bool:
    return any((x != x).any() if x.size < jit.MIN_ELEMENTS else _sums_to_nan(x) for x in arrays)


def _sums_to_nan(x: Array) -> bool:
    """A sum runs in threads. Opposite infinities also make it NaN, which costs only time."""
    with np.errstate(all="ignore"):
        total = sum_to(x, ())
    return bool(total != total)


@kernel(PURE, "numpy numba", sized_by_data="always", plan="reduction_on_numba.empty_unless_nan")
def empty_unless_nan(arrays: tuple[Array, ...]) -> Array:
    return np.zeros(int(has_nan(arrays)))
