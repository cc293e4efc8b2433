"""The four pixels around a position, and their weights, for NumPy and for CUDA.

An image is surrounded by zeros. A pixel of weight 0 is never read, so whatever it holds stays out
of the result. A position that is NaN has NaN for weights.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.kernels.common.windows import channels_first, channels_last

# Whether the weights are those of the derivative along v, and along u.
Slopes = tuple[bool, bool]
NO_SLOPES = (False, False)


def _neighbours(position: Array, length: int, slope: bool) -> list[tuple[Array, Array]]:
    """The index and weight of the pixel on either side, along one axis."""
    position = position.clip(-2, length)
    before = np.floor(np.nan_to_num(position))
    fraction = position - before
    weights = (0 * fraction - 1, 0 * fraction + 1) if slope else (1 - fraction, fraction)
    indexes = before.astype(np.int64), before.astype(np.int64) + 1
    return [
        (index.clip(0, length - 1), weight * ((index >= 0) & (index < length)))
        for index, weight in zip(indexes, weights, strict=True)
    ]


def sampling_matrix(
    shape: Shape, images: Array, v: Array, u: Array, slopes: Slopes = NO_SLOPES
) -> Any:
    """The sparse matrix that takes `as_rows(x)` to the samples of x, which has `shape`.

    `images`, `v` and `u` broadcast together, and each of their elements gives a row.
    """
    from scipy.sparse import csr_array

    count, _, height, width = shape
    rows, columns = _neighbours(v, height, slopes[0]), _neighbours(u, width, slopes[1])
    pixels = np.stack([i * width + j for i, _ in rows for j, _ in columns], axis=-1)
    weights = np.stack([a * b for _, a in rows for _, b in columns], axis=-1)
    pixels = pixels + images[..., None] * (height * width)
    matrix = csr_array(
        (
            np.broadcast_to(weights, pixels.shape).flatten(),
            pixels.ravel(),
            np.arange(0, pixels.size + 1, 4),
        ),
        shape=(pixels.size // 4, count * height * width),
    )
    matrix.eliminate_zeros()
    return matrix


def as_rows(x: Array) -> Array:
    """A matrix with the channels of one position of one example in each row."""
    rows = len(x) * math.prod(x.shape[2:])
    return np.ascontiguousarray(channels_last(x)).reshape(rows, x.shape[1])


def from_rows(rows: Array, shape: Shape) -> Array:
    """The inverse of `as_rows`."""
    return channels_first(rows.reshape(shape[0], *shape[2:], shape[1]))


CUDA_CORNERS = """
struct Neighbours {
    long long index[2];
    T weight[2];

    __device__ Neighbours(T position, long long length, bool slope) {
        position = position < -2 ? T(-2) : position > length ? T(length) : position;
        const T before = position == position ? floor(position) : T(0);
        const T fraction = position - before;
        for (int side = 0; side < 2; ++side) {
            const long long at = (long long)before + side;
            index[side] = at < 0 ? 0 : at >= length ? length - 1 : at;
            if (slope) weight[side] = 0 * fraction + (side ? 1 : -1);
            else weight[side] = side ? fraction : 1 - fraction;
            weight[side] *= index[side] == at;
        }
    }
};

// A plane is one channel of one image.
struct Corners {
    long long index[4];
    T weight[4];

    __device__ Corners(long long plane, long long height, long long width, T v, T u,
                       bool v_slope = false, bool u_slope = false) {
        const Neighbours rows(v, height, v_slope), columns(u, width, u_slope);
        for (int k = 0; k < 4; ++k) {
            index[k] = (plane * height + rows.index[k / 2]) * width + columns.index[k % 2];
            weight[k] = rows.weight[k / 2] * columns.weight[k % 2];
        }
    }

    template <class Images>
    __device__ T read(const Images& x) const {
        T total = 0;
        for (int k = 0; k < 4; ++k) if (weight[k] != 0) total += weight[k] * x[index[k]];
        return total;
    }

    template <class Images>
    __device__ void add(Images& x, T value) const {
        for (int k = 0; k < 4; ++k) if (weight[k] != 0) atomicAdd(&x[index[k]], weight[k] * value);
    }
};
"""
