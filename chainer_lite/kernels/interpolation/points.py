"""Bilinear interpolation of each image at its own points, and the adjoint of that.

x is (batch, channels, height, width) and y is (batch, channels, *points). The positions v and u
have as many axes as y, and broadcast together to (batch or 1, 1, *points).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.kernels.arrays.basic import warn_of_atomic_adds
from chainer_lite.kernels.interpolation.corners import (
    CUDA_CORNERS,
    Slopes,
    as_rows,
    from_rows,
    sampling_matrix,
)
from chainer_lite.kernels.registry import PURE, kernel

_PARAMETERS = "T v, T u, int64 points, int64 height, int64 width, bool v_slope, bool u_slope"
_CORNERS = "Corners(i / points, height, width, v, u, v_slope, u_slope)"


def _matrix(shape: Shape, v: Array, u: Array, slopes: Slopes) -> Any:
    images = np.arange(shape[0]).reshape(shape[0], *[1] * (v.ndim - 1))
    return sampling_matrix(shape, images, v, u, slopes)


@kernel(PURE, "numpy cupy")
def interpolate(x: Array, v: Array, u: Array, slopes: Slopes) -> Array:
    """Return y."""
    shape = x.shape[:2] + np.broadcast_shapes(v.shape, u.shape)[2:]
    if isinstance(x, np.ndarray):
        return from_rows(_matrix(x.shape, v, u, slopes) @ as_rows(x), shape)
    read = cuda.elementwise(
        f"raw T x, {_PARAMETERS}",
        "T y",
        f"y = {_CORNERS}.read(x)",
        "interpolate",
        preamble=CUDA_CORNERS,
    )
    y = array_module(x).empty(shape, x.dtype)
    return read(x, v, u, math.prod(shape[2:]), *x.shape[2:], *slopes, y)


@kernel(PURE, "numpy cupy")
def splat(y: Array, v: Array, u: Array, slopes: Slopes, size: Shape) -> Array:
    """Return an array like x, whose images have `size`."""
    shape = y.shape[:2] + size
    if isinstance(y, np.ndarray):
        return from_rows(_matrix(shape, v, u, slopes).T @ as_rows(y), shape)
    warn_of_atomic_adds("the samples that share a pixel")
    add = cuda.elementwise(
        f"T y, {_PARAMETERS}", "raw T x", f"{_CORNERS}.add(x, y)", "splat", preamble=CUDA_CORNERS
    )
    x = array_module(y).zeros(shape, y.dtype)
    add(y, v, u, math.prod(y.shape[2:]), *size, *slopes, x)
    return x
