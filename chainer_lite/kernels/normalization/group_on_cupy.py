"""Group normalization on a GPU.

Layer normalization has many short rows, and a kernel of its own. Images have few groups that are
large, so their sums are cut into parts.
"""

from __future__ import annotations

from chainer_lite.backends.arrays import Array
from chainer_lite.formulas import Expr
from chainer_lite.kernels.cuda.summing import moments
from chainer_lite.kernels.elementwise.common import inverse_root
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.normalization import rows_on_cupy


@formula
def _normalized_groups(x: Expr, mean: Expr, inverse_std: Expr, gamma: Expr, beta: Expr) -> Expr:
    return (x - mean) * inverse_std * gamma + beta


@formula
def _group_moments(gy: Expr, x: Expr, mean: Expr, inverse_std: Expr) -> tuple[Expr, Expr]:
    return gy * ((x - mean) * inverse_std), gy


@formula
def _weighted(moment: Expr, total: Expr, gamma: Expr, *, count: Expr) -> tuple[Expr, Expr]:
    return moment * gamma / count, total * gamma / count


@formula
def _both(moment: Expr, total: Expr) -> tuple[Expr, Expr]:
    return moment, total


@formula
def _group_gradient(
    gy: Expr, x: Expr, mean: Expr, inverse_std: Expr, gamma: Expr, tilt: Expr, offset: Expr
) -> Expr:
    return (gy * gamma - offset - (x - mean) * inverse_std * tilt) * inverse_std


def _is_layer(x: Array) -> bool:
    return bool(x.shape[1] == x.shape[3] == 1)


def normalize(x: Array, gamma: Array, beta: Array, eps: float) -> tuple[Array, Array, Array]:
    if _is_layer(x):
        rows = x.swapaxes(2, 3)
        return rows_on_cupy.normalize(rows, gamma.ravel(), beta.ravel(), eps)
    mean, var = moments(x, (2, 3))
    (inverse_std,) = inverse_root.evaluate((var,), (eps,))
    return _normalized_groups.evaluate((x, mean, inverse_std, gamma, beta))[0], mean, inverse_std


def gradients(
    gy: Array, x: Array, gamma: Array, mean: Array, inverse_std: Array
) -> tuple[Array, ...]:
    operands = (gy, x, mean, inverse_std)
    if _is_layer(x):
        rows = gy.swapaxes(2, 3), x.swapaxes(2, 3)
        gx = rows_on_cupy.input_gradient(*rows, gamma.ravel(), mean, inverse_std)
        return gx, *_group_moments.total(operands, (), (0, 3))
    by_channel = _group_moments.total(operands, (), (3,))
    by_group = _weighted.total((*by_channel, gamma), (x.shape[2] * x.shape[3],), (2,))
    (gx,) = _group_gradient.evaluate((*operands, gamma, *by_group))
    return gx, *_both.total(by_channel, (), (0,))
