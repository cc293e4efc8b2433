"""Kernels that draw from `numpy.random` or `cupy.random`, afresh at every call."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module, force_array
from chainer_lite.kernels.recording import kernel


@kernel
def dropout_mask(x: Array, ratio: float) -> Array:
    """An array like `x` that is 0 with probability `ratio`, and `1 / (1 - ratio)` otherwise."""
    xp = array_module(x)
    draws = np.random.random_sample(x.shape) if xp is np else xp.random.random_sample(x.shape, "f")
    mask = xp.empty_like(x)  # the same layout keeps the product with x fast
    mask[...] = force_array(draws >= ratio)
    mask *= x.dtype.type(1 / (1 - ratio))
    return mask
