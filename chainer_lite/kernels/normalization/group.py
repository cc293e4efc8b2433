"""Group and layer normalization.

Each back end sees x as (batch, groups, channels of a group, positions). gamma and beta are then
(groups, channels of a group, 1), and the statistics (batch, groups, 1, 1). Those have the working
dtype, and on the CPU every array is contiguous.
"""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import upcast
from chainer_lite.kernels.common.checks import check_fit
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.normalization import group_on_cupy, group_on_numpy
from chainer_lite.kernels.registry import PURE, kernel

_numba = jit.back_end(__package__, "group_on_numba")
_COST = 16  # of an element in NumPy, in additions


def _is_for_numba(x: Array) -> bool:
    return isinstance(x, np.ndarray) and jit.is_worthwhile(x.size * _COST, x.dtype)


def _grouped(x: Array, groups: int) -> Array:
    x = _contiguous(upcast(x)) if isinstance(x, np.ndarray) else x
    return x.reshape(len(x), groups, x.shape[1] // groups, -1)


def _by_channel(parameter: Array, groups: int) -> Array:
    return _contiguous(parameter).reshape(groups, -1, 1)


def _contiguous(array: Array) -> Array:
    return array_module(array).ascontiguousarray(array)


@kernel(PURE, "numpy numba cupy", plan="group_on_numba.normalize")
def normalize(
    x: Array, gamma: Array, beta: Array, groups: int, eps: float
) -> tuple[Array, Array | None, Array | None]:
    """Return the result, the means, and the inverses of the standard deviations."""
    if x.size == 0:
        return x.copy(), None, None
    if _is_for_numba(x) and (results := _numba().normalize.run((x, gamma, beta), groups, eps)):
        return results
    arrays = _grouped(x, groups), _by_channel(gamma, groups), _by_channel(beta, groups)
    if not isinstance(x, np.ndarray):
        y, mean, inverse_std = group_on_cupy.normalize(*arrays, eps)
    else:
        y, mean, inverse_std = group_on_numpy.normalize(*arrays, eps)
    return y.astype(x.dtype, copy=False).reshape(x.shape), mean, inverse_std


@kernel(PURE, "numpy numba cupy", plan="group_on_numba.gradients")
def gradients(
    gy: Array, x: Array, gamma: Array, mean: Array | None, inverse_std: Array | None, groups: int
) -> tuple[Array, Array, Array]:
    """The gradients of x, gamma and beta."""
    check_fit("normalization", x, gy.shape)
    if mean is None or inverse_std is None:  # x is empty
        xp = array_module(x)
        return x.copy(), xp.zeros_like(gamma), xp.zeros_like(gamma)
    check_fit("normalization", mean, (len(x), groups, 1, 1))
    check_fit("normalization", gamma.ravel(), x.shape[1:2])
    if gy.dtype != x.dtype or not gamma.itemsize == mean.itemsize == max(x.itemsize, 4):
        raise ValueError("normalization: an array's dtype has changed since the forward pass.")
    given = gy, x, gamma, mean, inverse_std
    if _is_for_numba(x) and (results := _numba().gradients.run(given, groups)):
        return results
    arrays = _grouped(gy, groups), _grouped(x, groups), _by_channel(gamma, groups)
    if not isinstance(x, np.ndarray):
        gx, ggamma, gbeta = group_on_cupy.gradients(*arrays, mean, inverse_std)
    else:
        gx, ggamma, gbeta = group_on_numpy.gradients(*arrays, mean, inverse_std)
    return gx.astype(x.dtype, copy=False).reshape(x.shape), ggamma.ravel(), gbeta.ravel()
