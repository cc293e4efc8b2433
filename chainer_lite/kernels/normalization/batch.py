"""Standardizing an array over some axes, then scaling and shifting it.

The statistics have length 1 along those axes, and `gamma` and `beta` lack them. All four have the
working dtype.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, force_array
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.cuda.summing import moments
from chainer_lite.kernels.elementwise.common import inverse_root, times
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.normalization import batch_on_cupy
from chainer_lite.kernels.reductions.reduction import wide_sum
from chainer_lite.kernels.registry import PURE, kernel


@formula
def _deviations(x: Expr, center: Expr) -> tuple[Expr, Expr]:
    return x - center, (x - center) * (x - center)


@formula
def _scale_and_shift(x: Expr, mean: Expr, scale: Expr, beta: Expr) -> Expr:
    return (x - mean) * scale + beta


@formula
def _gradient_moments(gy: Expr, x: Expr, mean: Expr) -> tuple[Expr, Expr]:
    return gy, gy * (x - mean)


@formula
def _input_gradient(gy: Expr, x: Expr, mean: Expr, scale: Expr, offset: Expr, tilt: Expr) -> Expr:
    return (gy - offset - (x - mean) * tilt) * scale


def _count(x: Array, axes: Shape) -> int:
    return max(math.prod(x.shape[axis] for axis in axes), 1)


@kernel(PURE, "numpy numba cupy")
def statistics(x: Array, axes: Shape) -> tuple[Array, Array]:
    """The mean and the biased variance."""
    if not isinstance(x, np.ndarray):
        return moments(x, axes)
    count = _count(x, axes)
    center = wide_sum(x, axes) / count
    # The second pass also measures the rounding error of the first, and removes it.
    error, square = (total / count for total in _deviations.total((x, center), (), axes))
    return center + error, abs(square - error * error)


@kernel(PURE, "numpy numba cupy")
def normalize(x: Array, gamma: Array, beta: Array, mean: Array, var: Array, eps: float) -> Array:
    if not isinstance(x, np.ndarray):
        return batch_on_cupy.normalize(x, gamma, beta, mean, var, eps)
    (inverse_std,) = inverse_root.evaluate((var,), (eps,))
    scale = gamma.reshape(mean.shape) * inverse_std
    return _scale_and_shift.evaluate((x, mean, scale, beta.reshape(mean.shape)))[0]


@kernel(PURE, "numpy numba cupy")
def normalize_gradients(
    gy: Array, x: Array, gamma: Array, mean: Array, var: Array, eps: float, axes: Shape
) -> tuple[Array, Array, Array]:
    """The gradients of x, gamma and beta, where the statistics are those of x."""
    count = _count(x, axes)
    if not isinstance(x, np.ndarray):
        return batch_on_cupy.gradients((gy, x, mean, var), gamma, eps, axes, count)
    (inverse_std,) = inverse_root.evaluate((var,), (eps,))
    gbeta, moment = _gradient_moments.total((gy, x, mean), (), axes)
    ggamma = moment * inverse_std
    scale, tilt = gamma.reshape(mean.shape) * inverse_std, ggamma * inverse_std / count
    (gx,) = _input_gradient.evaluate((gy, x, mean, scale, gbeta / count, tilt))
    return gx, ggamma.reshape(gamma.shape), gbeta.reshape(gamma.shape)


def _aligned_with(x: Array, axes: Shape, parameters: tuple[Array, ...]) -> list[Array]:
    shape = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
    return [parameter.reshape(shape) for parameter in parameters]


@kernel(PURE, "numpy numba cupy")
def normalize_fixed(x: Array, parameters: tuple[Array, ...], eps: float, axes: Shape) -> Array:
    """The parameters are gamma, beta, mean and var, which all lack the axes."""
    gamma, beta, mean, var = _aligned_with(x, axes, parameters)
    return normalize(x, gamma, beta, mean, var, eps)


@kernel(PURE, "numpy numba cupy")
def fixed_gradients(
    gy: Array,
    x: Array,
    parameters: tuple[Array, ...],
    eps: float,
    axes: Shape,
    wanted: Sequence[int],
) -> tuple[Array | None, ...]:
    """The gradients of x and the parameters."""
    gamma, _, mean, var = _aligned_with(x, axes, parameters)
    (inverse_std,) = inverse_root.evaluate((var,), (eps,))
    scale = gamma * inverse_std
    gx = times.evaluate((gy, scale))[0] if 0 in wanted else None
    if max(wanted) == 0:
        return gx, None, None, None, None
    gbeta, moment = _gradient_moments.total((gy, x, mean), (), axes)
    ggamma = moment * inverse_std
    gradients = ggamma, gbeta, -gbeta * scale, -0.5 * ggamma * scale * inverse_std
    return gx, *[force_array(gradient).reshape(parameters[0].shape) for gradient in gradients]


@formula
def _corrections(
    mean: Expr, var: Expr, target_mean: Expr, target_var: Expr, *, eps: Expr, rmax: Expr, dmax: Expr
) -> tuple[Expr, Expr]:
    target_std = m.sqrt(target_var + eps)
    scale, shift = m.sqrt(var + eps) / target_std, (mean - target_mean) / target_std
    return m.minimum(m.maximum(scale, 1 / rmax), rmax), m.minimum(m.maximum(shift, -dmax), dmax)


@kernel(PURE, "numpy numba cupy")
def corrections(
    batch: tuple[Array, ...], running: tuple[Array, ...], eps_and_limits: tuple[float, ...]
) -> tuple[Array, ...]:
    """Batch renormalization's scale and shift, shaped like the running mean and variance."""
    shape, dtype = running[0].shape, batch[0].dtype
    arrays = tuple([array.reshape(shape).astype(dtype, copy=False) for array in batch + running])
    return _corrections.evaluate(arrays, eps_and_limits)
