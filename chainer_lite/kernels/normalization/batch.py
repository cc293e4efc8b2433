"""Standardizing an array over some axes, then scaling and shifting it.

The statistics have length 1 along those axes, and `gamma` and `beta` lack them. All four have the
working dtype. On the CPU each step is a formula, which `compile` can fuse with its neighbours.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from chainer_lite.backends.arrays import Array, Shape, force_array, is_gpu_array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.cuda.summing import moments
from chainer_lite.kernels.elementwise.common import inverse_root, times
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.normalization import batch_on_cupy
from chainer_lite.kernels.reductions.reduction import scaled_sum
from chainer_lite.kernels.registry import PURE, kernel

_SAMPLING, _LEAST_SAMPLED = 8, 1 << 16


@formula
def _deviations(x: Expr, center: Expr) -> tuple[Expr, Expr]:
    return x - center, (x - center) * (x - center)


@formula
def _moments(center: Expr, errors: Expr, squares: Expr, *, count: Expr) -> tuple[Expr, Expr]:
    error = errors / count
    return center + error, m.absolute(squares / count - error * error)


@formula
def _scale(var: Expr, gamma: Expr, *, eps: Expr) -> Expr:
    return gamma * (1 / m.sqrt(var + eps))


@formula
def _scale_and_shift(x: Expr, mean: Expr, scale: Expr, beta: Expr) -> Expr:
    return (x - mean) * scale + beta


@formula
def _gradient_moments(gy: Expr, x: Expr, mean: Expr) -> tuple[Expr, Expr]:
    return gy, gy * (x - mean)


@formula
def _gradient_factors(
    moment: Expr, gbeta: Expr, gamma: Expr, var: Expr, *, eps: Expr, count: Expr
) -> tuple[Expr, ...]:
    """The gradient of gamma, and the last three operands of `_input_gradient`."""
    inverse_std = 1 / m.sqrt(var + eps)
    ggamma = moment * inverse_std
    return ggamma, gamma * inverse_std, gbeta / count, ggamma * inverse_std / count


@formula
def _input_gradient(gy: Expr, x: Expr, mean: Expr, scale: Expr, offset: Expr, tilt: Expr) -> Expr:
    return (gy - offset - (x - mean) * tilt) * scale


def _count(x: Array, axes: Shape) -> int:
    return max(math.prod(x.shape[axis] for axis in axes), 1)


def _kept_shape(x: Array, axes: Shape) -> Shape:
    return tuple([1 if axis in axes else length for axis, length in enumerate(x.shape)])


def _sample(x: Array, axes: Shape) -> Array:
    """A part of a large x that has at least `1 / _SAMPLING` of the values of each statistic."""
    for axis in axes if x.size >= _LEAST_SAMPLED else ():
        if x.shape[axis] >= _SAMPLING:
            return basic.split(x, (0, -(-x.shape[axis] // _SAMPLING)), axis)[0]
    return x


_moments_on_cupy = kernel(PURE, "cupy")(moments)
_normalize_on_cupy = kernel(PURE, "cupy")(batch_on_cupy.normalize)
_gradients_on_cupy = kernel(PURE, "cupy")(batch_on_cupy.gradients)


def statistics(x: Array, axes: Shape) -> tuple[Array, Array]:
    """The mean and the biased variance."""
    if is_gpu_array(x):
        return _moments_on_cupy(x, axes)
    # A sample's mean is within `sqrt(_SAMPLING)` standard deviations of the mean. So the squares
    # about it lose few digits when the error, which the same pass measures, is taken out.
    sample = basic.cast(_sample(x, axes), working_dtype(x.dtype))
    center = scaled_sum(sample, axes, _count(sample, axes), _kept_shape(x, axes))
    sums = _deviations.total((x, center), (), axes)
    mean, var = _moments.evaluate((center, *sums), (float(_count(x, axes)),))
    return mean, var


def normalize(x: Array, gamma: Array, beta: Array, mean: Array, var: Array, eps: float) -> Array:
    if is_gpu_array(x):
        return _normalize_on_cupy(x, gamma, beta, mean, var, eps)
    (scale,) = _scale.evaluate((var, basic.reshape(gamma, mean.shape)), (eps,))
    return _scale_and_shift.evaluate((x, mean, scale, basic.reshape(beta, mean.shape)))[0]


def normalize_gradients(
    gy: Array, x: Array, gamma: Array, mean: Array, var: Array, eps: float, axes: Shape
) -> tuple[Array, Array, Array]:
    """The gradients of x, gamma and beta, where the statistics are those of x."""
    count = _count(x, axes)
    if is_gpu_array(x):
        return _gradients_on_cupy((gy, x, mean, var), gamma, eps, axes, count)
    gbeta, moment = _gradient_moments.total((gy, x, mean), (), axes)
    by_channel = moment, gbeta, basic.reshape(gamma, mean.shape), var
    ggamma, *factors = _gradient_factors.evaluate(by_channel, (eps, float(count)))
    (gx,) = _input_gradient.evaluate((gy, x, mean, *factors))
    return gx, basic.reshape(ggamma, gamma.shape), basic.reshape(gbeta, gamma.shape)


def _aligned_with(x: Array, axes: Shape, parameters: tuple[Array, ...]) -> list[Array]:
    shape = _kept_shape(x, axes)
    return [basic.reshape(parameter, shape) for parameter in parameters]


def normalize_fixed(x: Array, parameters: tuple[Array, ...], eps: float, axes: Shape) -> Array:
    """The parameters are gamma, beta, mean and var, which all lack the axes."""
    mean, var = _aligned_with(x, axes, parameters[2:])
    return normalize(x, parameters[0], parameters[1], mean, var, eps)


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
