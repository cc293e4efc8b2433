"""Layer and RMS normalization on a GPU, along the last axis. The latter has no beta and no means.

gamma, beta and the statistics have the working dtype. The statistics have length 1 on that axis.
"""

from __future__ import annotations

from chainer_lite.backends.arrays import Array, GpuArray
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.kernels.common.checks import check_fit
from chainer_lite.kernels.cuda.block_reduction import rows_along
from chainer_lite.kernels.cuda.layouts import contiguous, empty
from chainer_lite.kernels.cuda.modules import Module

_MODULE = Module("cuda/rows.cuh", "normalization/rows.cu")


def _parameter(array: Array | None, x: Array) -> Array | None:
    if array is None:
        return None
    check_fit("normalization", array, x.shape[-1:])
    return contiguous(array.astype(working_dtype(x.dtype), copy=False))


def normalize(
    x: Array, gamma: Array, beta: Array | None, eps: float
) -> tuple[GpuArray, GpuArray, GpuArray]:
    """Return the result, the means, and the inverses of the standard deviations."""
    y, inverse_std = empty(x.shape, x.dtype), empty((*x.shape[:-1], 1), working_dtype(x.dtype))
    mean = None if beta is None else empty(inverse_std.shape, inverse_std.dtype)
    inputs = contiguous(x), _parameter(gamma, x), _parameter(beta, x), float(eps)
    kernel = _MODULE.kernel("normalize_rows", x.dtype)
    kernel(*rows_along(x.shape, x.ndim - 1), *inputs, y, mean, inverse_std)
    return y, mean, inverse_std


def input_gradient(
    gy: Array, x: Array, gamma: Array, mean: Array | None, inverse_std: Array
) -> Array:
    check_fit("normalization", x, gy.shape)
    check_fit("normalization", inverse_std, (*x.shape[:-1], 1))
    gx = empty(x.shape, gy.dtype)
    inputs = contiguous(gy), contiguous(x.astype(gy.dtype, copy=False)), _parameter(gamma, gy)
    kernel = _MODULE.kernel("normalize_rows_gradient", gy.dtype)
    kernel(*rows_along(x.shape, x.ndim - 1), *inputs, mean, inverse_std, gx)
    return gx
