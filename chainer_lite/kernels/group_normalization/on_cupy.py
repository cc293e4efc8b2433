"""Group normalization on a GPU. A row is one group of one example, and has a block of threads.

In the CUDA source, `T` is the type of x, and `W` the type that the arithmetic uses.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.formulas import Term, formula

_WARP = 32
_MAX_THREADS = 512
_ELEMENTS_PER_THREAD = 4

_TYPES = {
    "float16": "#include <cuda_fp16.h>\ntypedef __half T; typedef float W;",
    "bfloat16": "#include <cuda_bf16.h>\ntypedef __nv_bfloat16 T; typedef float W;",
    "float32": "typedef float T; typedef float W;",
    "float64": "typedef double T; typedef double W;",
}

_SOURCE = """
typedef long long Index;

// Gives every thread the sum over the block.
__device__ W block_sum(W value) {
    __shared__ W of_warp[32];
    for (int lanes = 16; lanes; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
    __syncthreads();  // the previous sum may still be being read
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    W total = 0;
    for (int warp = 0; warp < blockDim.x / 32; ++warp) total += of_warp[warp];
    return total;
}

#define FOR_ROW(j) for (Index j = threadIdx.x; j < width; j += blockDim.x)

extern "C" __global__ void normalize_groups(
        Index groups, Index channels, Index positions,
        const T* x, const W* gamma, const W* beta, W eps, T* y, W* means, W* inverse_stds) {
    const Index row = blockIdx.x, width = channels * positions, first = row % groups * channels;
    x += row * width, y += row * width;
    W total = 0, error = 0, squares = 0;
    FOR_ROW(j) total += W(x[j]);
    const W center = block_sum(total) / width;
    // The second pass also measures the rounding error of the first, and removes it.
    FOR_ROW(j) {
        const W deviation = W(x[j]) - center;
        error += deviation;
        squares += deviation * deviation;
    }
    error = block_sum(error) / width;
    const W mean = center + error, var = fabs(block_sum(squares) / width - error * error);
    const W inverse_std = 1 / sqrt(var + eps);
    if (threadIdx.x == 0) means[row] = mean, inverse_stds[row] = inverse_std;
    FOR_ROW(j) {
        const Index c = first + j / positions;
        y[j] = T((W(x[j]) - mean) * inverse_std * gamma[c] + beta[c]);
    }
}

extern "C" __global__ void normalize_groups_gradient(
        Index groups, Index channels, Index positions,
        const T* x, const T* gy, const W* gamma, const W* means, const W* inverse_stds, T* gx) {
    const Index row = blockIdx.x, width = channels * positions, first = row % groups * channels;
    x += row * width, gy += row * width, gx += row * width;
    const W mean = means[row], inverse_std = inverse_stds[row];
    W total = 0, moment = 0;
    FOR_ROW(j) {
        const W scaled = W(gy[j]) * gamma[first + j / positions];
        total += scaled;
        moment += scaled * ((W(x[j]) - mean) * inverse_std);
    }
    const W offset = block_sum(total) / width, tilt = block_sum(moment) / width * inverse_std;
    FOR_ROW(j) {
        const W scaled = W(gy[j]) * gamma[first + j / positions];
        gx[j] = T((scaled - offset - (W(x[j]) - mean) * tilt) * inverse_std);
    }
}
"""


@functools.cache
def _kernel(name: str, dtype: DType) -> Any:
    return cuda.raw(_TYPES[dtype.name] + _SOURCE, name)


def _launch(name: str, x: Array, *arguments: Any) -> None:
    batch, groups, channels, positions = x.shape
    warps = -(-channels * positions // (_WARP * _ELEMENTS_PER_THREAD))
    threads = min(warps * _WARP, _MAX_THREADS)
    sizes = map(np.int64, x.shape[1:])
    _kernel(name, x.dtype)((batch * groups,), (threads,), (*sizes, x, *arguments))


def normalize(x: Array, gamma: Array, beta: Array, eps: float) -> tuple[Array, Array, Array]:
    xp = array_module(x)
    y = xp.empty(x.shape, x.dtype)
    mean, inverse_std = xp.empty((2, *x.shape[:2], 1, 1), gamma.dtype)
    _launch("normalize_groups", x, gamma, beta, gamma.dtype.type(eps), y, mean, inverse_std)
    return y, mean, inverse_std


@formula
def _parameter_gradients(gy: Term, x: Term, mean: Term, inverse_std: Term) -> tuple[Term, Term]:
    return gy * ((x - mean) * inverse_std), gy


def gradients(
    gy: Array, x: Array, gamma: Array, mean: Array, inverse_std: Array
) -> tuple[Array, Array, Array]:
    gx = array_module(x).empty(x.shape, x.dtype)
    _launch("normalize_groups_gradient", x, gy, gamma, mean, inverse_std, gx)
    ggamma, gbeta = _parameter_gradients.total((gy, x, mean, inverse_std), (), (0, 3))
    return gx, ggamma, gbeta
