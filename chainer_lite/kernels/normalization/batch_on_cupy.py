"""Batch normalization in few launches: a GPU repeats a channel's arithmetic for each element."""

from __future__ import annotations

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.elementwise.formula import formula


@formula
def _standardized(x: Expr, gamma: Expr, beta: Expr, mean: Expr, var: Expr, *, eps: Expr) -> Expr:
    return (x - mean) * (gamma * m.rsqrt(var + eps)) + beta


@formula
def _by_channel(gy: Expr, x: Expr, mean: Expr, var: Expr, *, eps: Expr) -> tuple[Expr, Expr]:
    return gy * (x - mean) * m.rsqrt(var + eps), gy


@formula
def standardized_gradient(
    gy: Expr,
    x: Expr,
    mean: Expr,
    var: Expr,
    gamma: Expr,
    ggamma: Expr,
    gbeta: Expr,
    *,
    eps: Expr,
    share: Expr,
) -> Expr:
    inverse_std = m.rsqrt(var + eps)
    return (gy - gbeta * share - (x - mean) * (ggamma * inverse_std * share)) * (
        gamma * inverse_std
    )


def normalize(x: Array, gamma: Array, beta: Array, mean: Array, var: Array, eps: float) -> Array:
    parameters = gamma.reshape(mean.shape), beta.reshape(mean.shape), mean, var
    return _standardized.evaluate((x, *parameters), (eps,))[0]


def gradients(
    operands: tuple[Array, ...], gamma: Array, eps: float, axes: Shape, count: int
) -> tuple[Array, Array, Array]:
    """The operands are gy, x, the mean and the variance."""
    ggamma, gbeta = _by_channel.total(operands, (eps,), axes)
    operands = (*operands, gamma.reshape(ggamma.shape), ggamma, gbeta)
    (gx,) = standardized_gradient.evaluate(operands, (eps, 1 / count))
    return gx, ggamma.reshape(gamma.shape), gbeta.reshape(gamma.shape)
