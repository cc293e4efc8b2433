"""Arithmetic that stays right, in values and gradients, at the edges of a support."""

from __future__ import annotations

import operator
from collections.abc import Callable
from math import inf

from chainer_lite.autograd.batching import constants
from chainer_lite.autograd.batching.constants import without_gradient
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import DType
from chainer_lite.formulas import Expr, m
from chainer_lite.formulas.expressions import Primitive
from chainer_lite.functions.array.selecting import where
from chainer_lite.kernels.arrays import basic


def elementwise(value: Callable[..., Expr]) -> Callable[..., Variable]:
    """Turn a formula into a differentiable function of Variables."""
    name = value.__name__.title().replace("_", "")
    op = type(name, (Elementwise,), {"value": staticmethod(value), "__module__": __name__})
    return lambda *inputs: op().apply(inputs)[0]


_without_gradient = Primitive("{0}", "{0}", "{0}", (None,))


def weighted_term(weight: Expr, value: Expr) -> Expr:
    # Next to an infinite value the weight gets no gradient, which would often be 0 * inf.
    is_infinite = m.is_infinite(value)
    extreme = _without_gradient(weight) * m.where(m.equal(weight, 0), 0, value)
    return m.where(is_infinite, extreme, weight * m.where(is_infinite, 0, value))


@elementwise
def weighted(weight: Expr, value: Expr) -> Expr:
    """The product, where a weight of 0 cancels an infinite value."""
    return weighted_term(weight, value)


@elementwise
def log_probability(p: Expr) -> Expr:
    """`log(p)`. At 0 its gradient is 0, so that a weight of 0 makes no NaN there."""
    is_zero = m.equal(p, 0)
    return m.where(is_zero, -inf, m.log(m.where(is_zero, 1, p)))


@elementwise
def log_complement(p: Expr) -> Expr:
    """`log_probability(1 - p)`, which keeps the digits of a small p."""
    is_one = m.equal(p, 1)
    return m.where(is_one, -inf, m.log1p(-m.where(is_one, 0, p)))


@elementwise
def standardized(x: Expr, loc: Expr, scale: Expr) -> Expr:
    """`(x - loc) / scale`. An infinite x, such as the edge of a last bin, has no gradient."""
    is_infinite = m.is_infinite(x)
    return m.where(is_infinite, x, (m.where(is_infinite, 0, x) - loc) / scale)


def log_ratio_mean(p: Variable, log_p: Variable, log_q: Variable) -> Variable:
    """`p * log(p / q)`: one outcome's share of a KL divergence."""
    return weighted(p, log_p) - weighted(p, log_q)


def constant(value: float, like: Variable, dtype: DType | None = None) -> Variable:
    dtype = like.dtype if dtype is None else dtype
    return as_variable(basic.full((), value, dtype, like.device))


def replace(mask: Operand, value: float, x: Variable) -> Variable:
    return where(mask, constant(value, x), x)


def either(mask: Operand, other: Operand) -> Array:
    union: Array = without_gradient(
        basic.compare, operator.or_, mask, other, lift=constants.elementwise
    )
    return union


def is_outside(x: Variable, low: Variable | float, high: Variable | float | None = None) -> Array:
    """Where x is not in [low, high], or without `high`, not in [low, inf). NaN counts as inside."""
    return either(x < low, x == inf if high is None else x > high)


def supported(x: Variable, is_beyond: Array, log_prob: Callable[[Variable], Variable]) -> Variable:
    """`log_prob(x)`, or -inf beyond the support. No such point reaches `log_prob`."""
    return replace(is_beyond, -inf, log_prob(replace(is_beyond, 0.5, x)))
