"""Pooling the samples in the bins of regions of interest.

x is (batch, channels, height, width), and y and `winners` are (regions, channels, *outsize).
`winners` holds the row-major index of one sample in each bin. A sample beyond the outermost pixels
takes their value.
"""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.kernels.interpolation import regions_on_cupy, regions_on_numpy
from chainer_lite.kernels.interpolation.bins import Bins
from chainer_lite.kernels.registry import PURE, kernel


def _pooled_shape(x: Array, bins: Bins) -> Shape:
    images, rows, columns = bins
    return len(images), x.shape[1], rows.shape[1], columns.shape[1]


@kernel(PURE, "numpy cupy")
def maximum(x: Array, bins: Bins, empty: float) -> tuple[Array, Array]:
    """Return y and `winners`. The first maximum wins, or NaN. A bin of no samples gives `empty`."""
    if not isinstance(x, np.ndarray):
        return regions_on_cupy.maximum(x, bins, empty, _pooled_shape(x, bins))
    return regions_on_numpy.maximum(x, bins, empty, _pooled_shape(x, bins))


@kernel(PURE, "numpy cupy")
def gather(x: Array, bins: Bins, winners: Array | None) -> Array:
    """The winning sample of each bin, or without `winners` its mean. An empty bin gives 0."""
    if not isinstance(x, np.ndarray):
        return regions_on_cupy.gather(x, bins, winners, _pooled_shape(x, bins))
    return regions_on_numpy.gather(x, bins, winners, _pooled_shape(x, bins))


@kernel(PURE, "numpy cupy")
def scatter(y: Array, bins: Bins, winners: Array | None, shape: Shape) -> Array:
    """The adjoint of `gather`, for an x of `shape`."""
    if not isinstance(y, np.ndarray):
        return regions_on_cupy.scatter(y, bins, winners, shape)
    return regions_on_numpy.scatter(y, bins, winners, shape)
