"""Deviations from a mean."""

from __future__ import annotations

import math

from chainer_lite.backends.arrays import Array, Shape, force_array
from chainer_lite.kernels.reductions.reduction import wide_sum
from chainer_lite.kernels.registry import kernel


@kernel
def center(x: Array, axes: Shape) -> Array:
    """`x`, which has a working dtype, less its mean over `axes`."""
    count = max(math.prod([x.shape[axis] for axis in axes]), 1)
    deviations = force_array(x - wide_sum(x, axes) / count)
    # This removes the rounding error of the mean, so that equal elements deviate by exactly 0.
    deviations -= wide_sum(deviations, axes) / count
    return deviations
