"""Moving a pair of running averages towards a batch's statistics, unless those have overflowed.

The second statistic is computed from the first, so it is finite only if both are. A GPU decides
that for itself, and is not waited for.
"""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import FLOAT64, upcast, working_dtype
from chainer_lite.backends.tracers import active_tracers
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.reductions.reduction import scaled_sum
from chainer_lite.kernels.registry import first, kernel, writes


def _moved(average: Expr, value: Expr, total: Expr, decay: Expr, weight: Expr) -> Expr:
    return m.where(m.absolute(total) < math.inf, average * decay + value * weight, average)


@formula
def _move(average: Expr, value: Expr, total: Expr, *, decay: Expr, weight: Expr) -> Expr:
    return _moved(average, value, total, decay, weight)


@formula
def _move_both(
    mean: Expr,
    var: Expr,
    new_mean: Expr,
    new_var: Expr,
    total: Expr,
    *,
    decay: Expr,
    mean_weight: Expr,
    var_weight: Expr,
) -> tuple[Expr, Expr]:
    return (
        _moved(mean, new_mean, total, decay, mean_weight),
        _moved(var, new_var, total, decay, var_weight),
    )


def _suited(value: Array, average: Array) -> Array:
    dtype = working_dtype(average.dtype)
    return value if value.dtype == dtype else basic.cast(value, dtype)


def decay_towards(
    averages: tuple[Array, ...], batch: tuple[Array, ...], decay: float, adjustment: float
) -> None:
    """Keep `decay` of each average. The batch's second statistic is multiplied by `adjustment`."""
    first, second = averages
    values = [_suited(basic.reshape(x, a.shape), a) for a, x in zip(averages, batch, strict=True)]
    weights = 1 - decay, (1 - decay) * adjustment
    if (
        type(first) is np.ndarray and not active_tracers
    ):  # the arrays are too small for a formula to pay
        if math.isfinite(values[1].sum()):
            for average, value, weight in zip(averages, values, weights, strict=True):
                average[...] = upcast(average) * decay + value * weight
        return
    total = scaled_sum(values[1], tuple(range(second.ndim)), 1, ())
    if first.shape == second.shape and first.dtype == second.dtype:
        _move_both.update((first, second, *values, total), (decay, *weights))
        return
    for average, value, weight in zip(averages, values, weights, strict=True):
        _move.update((average, value, _suited(total, average)), (decay, weight))


@kernel(writes(first), "numpy cupy")
def add_to_mean(
    averages: tuple[Array, ...], batch: tuple[Array, ...], count: int | Array, adjustment: float
) -> Array:
    """Make the means of `count` batches those of one more, and return the new count."""
    xp = array_module(batch[1])
    is_finite = xp.isfinite(batch[1]).all()
    share = is_finite / (count + 1.0)
    for average, value, factor in zip(averages, batch, (1, adjustment), strict=True):
        old, new = average.astype(FLOAT64), value.reshape(average.shape).astype(FLOAT64) * factor
        # The first batch also replaces averages that are not finite.
        mean = xp.where(share < 1, old, 0) * (1 - share) + xp.where(is_finite, new, 0) * share
        average[...] = mean.astype(average.dtype)
    return count + is_finite.astype("int64")
