"""Kernels that draw from `numpy.random` or `cupy.random`, afresh at every call.

Each returns an array with the shape and dtype of `x`, whose device must be the current one. NumPy
draws in float64, so a seed gives the same noise in every dtype.
"""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module, force_array, is_gpu_array
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.cuda.layouts import empty_like
from chainer_lite.kernels.elementwise.common import times
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.random import dropout_on_cupy
from chainer_lite.kernels.registry import PURE, RANDOM, kernel

_MAX_PACKED = 2**31 - 8  # CuPy counts bits in an int32


def _draw(x: Array, distribution: str, *parameters: float) -> Array:
    xp = array_module(x)
    sample = getattr(xp.random, distribution)
    if xp is np:
        return np.asarray(sample(*parameters, x.shape), x.dtype)
    return sample(*parameters, x.shape, working_dtype(x.dtype)).astype(x.dtype, copy=False)


@kernel(RANDOM, "numpy cupy")
def uniform_like(x: Array, low: float, high: float) -> Array:
    return _draw(x, "uniform", low, high)


@kernel(RANDOM, "numpy cupy")
def normal_like(x: Array) -> Array:
    return _draw(x, "standard_normal")


@formula
def _gumbel_quantile(p: Expr) -> Expr:
    # A float32 draw is exactly 0 often enough to matter. Its quantile would be -inf.
    return -m.log(-m.log(m.where(p > 0, p, 2.0**-33)))


@kernel(RANDOM, "numpy cupy")
def gumbel_like(x: Array) -> Array:
    """Standard Gumbel noise, which is always finite."""
    xp = array_module(x)
    if xp is np:
        return _draw(x, "gumbel", 0, 1)
    draws = xp.random.random_sample(x.shape, working_dtype(x.dtype))
    return _gumbel_quantile.evaluate((draws,))[0].astype(x.dtype, copy=False)


@kernel(RANDOM, "numpy cupy")
def keep_mask(x: Array, ratio: float) -> Array:
    """0 with probability `ratio`, and 1 otherwise."""
    if not isinstance(x, np.ndarray):
        return dropout_on_cupy.keep_mask(x, ratio)
    mask = np.empty_like(x)  # the same layout keeps the product with x fast
    mask[...] = np.random.random_sample(x.shape) >= ratio
    return mask


@kernel(RANDOM, "numpy numba cupy")
def dropout(x: Array, ratio: float) -> tuple[Array, Array]:
    """Return `x * mask` and the mask: 0 with probability `ratio`, or else `1 / (1 - ratio)`."""
    if not isinstance(x, np.ndarray):
        return dropout_on_cupy.dropout(x, ratio)
    mask = keep_mask(x, ratio)
    mask *= x.dtype.type(1 / (1 - ratio))
    return times.evaluate((x, mask))[0], mask


@kernel(PURE, "numpy cupy")
def pack_mask(mask: Array) -> Array:
    """Where a mask is not 0, in one bit for each element."""
    with device_guard(mask):
        is_kept = force_array(mask != 0).reshape(-1)
        return is_kept if mask.size > _MAX_PACKED else array_module(mask).packbits(is_kept)


@kernel(PURE, "numpy cupy")
def unpack_mask(bits: Array, x: Array, ratio: float) -> Array:
    """The mask that `dropout(x, ratio)` returned, given its `pack_mask`."""
    is_kept = bits if x.size > _MAX_PACKED else array_module(x).unpackbits(bits)[: x.size]
    mask = empty_like(x) if is_gpu_array(x) else np.empty_like(x)
    mask[...] = is_kept.reshape(x.shape)
    mask *= x.dtype.type(1 / (1 - ratio))
    return mask
