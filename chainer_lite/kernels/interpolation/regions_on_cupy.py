"""Pooling regions on a GPU, with a thread for each channel of each bin."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.kernels.arrays.basic import warn_of_atomic_adds
from chainer_lite.kernels.interpolation.bins import Bins
from chainer_lite.kernels.interpolation.corners import CUDA_CORNERS

_PREAMBLE = """
// One entry of a table of bins.
struct Span {
    T first, step, divisor;
    int count;

    template <class Table>
    __device__ Span(const Table& table, long long entry)
        : first(table[4 * entry]), step(table[4 * entry + 1]), divisor(table[4 * entry + 3]),
          count(int(table[4 * entry + 2])) {}

    __device__ T position(int sample, long long length) const {
        return min(max(first + sample * step, T(0)), T(length - 1));
    }
};
"""

_SETUP = """
    const long long region = i / (out_width * out_height * channels);
    const long long channel = i / (out_width * out_height) % channels, image = images[region];
    const Span down(rows, region * out_height + i / out_width % out_height);
    const Span across(columns, region * out_width + i % out_width);
    const int count = image < 0 ? 0 : down.count * across.count;
    const auto sample = [&](int k) {
        const T v = down.position(k / across.count, height);
        const T u = across.position(k % across.count, width);
        return Corners(image * channels + channel, height, width, v, u);
    };
"""

# The samples that count, and what their sum is divided by. A winner of -1 stands for the mean.
_CHOICE = """
    const int start = max(winner, 0), stop = winner < 0 ? count : min(winner + 1, count);
    const T divisor = winner < 0 ? down.divisor * across.divisor : T(1);
"""


def _launch(
    name: str, inputs: str, outputs: str, body: str, bins: Bins, shape: Shape, *arguments: Any
) -> None:
    """Run a kernel over the bins of images of `shape`. The results come last in `arguments`."""
    parameters = (
        "raw int64 images, raw T rows, raw T columns, int64 channels, int64 height, int64 width, "
        f"int64 out_height, int64 out_width, {inputs}"
    )
    run = cuda.elementwise(
        parameters, outputs, _SETUP + body, name, preamble=CUDA_CORNERS + _PREAMBLE
    )
    run(*bins, *shape[1:], bins[1].shape[1], bins[2].shape[1], *arguments)


def maximum(x: Array, bins: Bins, empty: float, shape: Shape) -> tuple[Array, Array]:
    y, winners = array_module(x).empty(shape, x.dtype), array_module(x).empty(shape, np.int32)
    body = """
        T best = image < 0 ? T(0.0f / 0.0f) : empty;
        winner = 0;
        for (int k = 0; k < count; ++k) {
            const T value = sample(k).read(x);
            if (k == 0 || (!(value <= best) && best == best)) {
                best = value;
                winner = k;
            }
        }
        y = best;
    """
    _launch(
        "roi_maximum",
        "raw T x, T empty",
        "T y, int32 winner",
        body,
        bins,
        x.shape,
        x,
        empty,
        y,
        winners,
    )
    return y, winners


def gather(x: Array, bins: Bins, winners: Array | None, shape: Shape) -> Array:
    y = array_module(x).empty(shape, x.dtype)
    body = """
        T total = image < 0 ? T(0.0f / 0.0f) : T(0);
        for (int k = start; k < stop; ++k) total += sample(k).read(x);
        y = total / divisor;
    """
    arguments = (x, -1 if winners is None else winners, y)
    _launch("roi_gather", "raw T x, int32 winner", "T y", _CHOICE + body, bins, x.shape, *arguments)
    return y


def scatter(y: Array, bins: Bins, winners: Array | None, shape: Shape) -> Array:
    warn_of_atomic_adds("the samples that share a pixel")
    x = array_module(y).zeros(shape, y.dtype)
    body = "for (int k = start; k < stop; ++k) sample(k).add(x, y / divisor);"
    arguments = (y, -1 if winners is None else winners, x)
    _launch("roi_scatter", "T y, int32 winner", "raw T x", _CHOICE + body, bins, shape, *arguments)
    return x
