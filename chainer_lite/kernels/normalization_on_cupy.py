"""Batch normalization in few launches: a GPU repeats a channel's arithmetic for each element."""

from __future__ import annotations

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.kernels.formulas import Term, formula, m


@formula
def _standardized(x: Term, gamma: Term, beta: Term, mean: Term, var: Term, *, eps: Term) -> Term:
    return (x - mean) * (gamma * m.rsqrt(var + eps)) + beta


@formula
def _by_channel(gy: Term, x: Term, mean: Term, var: Term, *, eps: Term) -> tuple[Term, Term]:
    return gy * (x - mean) * m.rsqrt(var + eps), gy


@formula
def standardized_gradient(
    gy: Term,
    x: Term,
    mean: Term,
    var: Term,
    gamma: Term,
    ggamma: Term,
    gbeta: Term,
    *,
    eps: Term,
    share: Term,
) -> Term:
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
