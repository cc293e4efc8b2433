"""The terms of a variational autoencoder's loss."""

from __future__ import annotations

import math

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.checks import any_input, check_choice, check_same_dtype, float_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.ops.arithmetic import like
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import is_array
from chainer_lite.backends.dtypes import is_real_number
from chainer_lite.backends.promotion import result_dtype
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.loss.totals import total, widened
from chainer_lite.kernels.arrays import basic
from chainer_lite.tracing.proxy import as_fill


def _precedence(value: Operand | float) -> int:
    if isinstance(value, Variable):
        return 1 if value._stands_for_array else 2
    return is_array(value)


def _inputs(op: str, operands: dict[str, Operand]) -> tuple[Variable, ...]:
    """As in arithmetic, numbers and arrays take a Variable's dtype, or else the last array's."""
    names = list(operands)
    leader = max(reversed(names), key=lambda name: _precedence(operands[name]))
    model = float_input(op, leader, operands[leader])
    inputs = {}
    for name, value in operands.items():
        if is_real_number(value):
            value = basic.full((), as_fill(value), result_dtype(model.dtype), model.device)
        any_input(op, name, value)
        inputs[name] = in_float32(float_input(op, name, like(model, value)))
    check_same_dtype(op, **inputs)
    return tuple(inputs.values())


def _reduced(op: str, terms: Elementwise, reduce: str, **operands: Operand) -> Variable:
    inputs = _inputs(op, operands)
    check_choice(op, "reduce", reduce, "sum", "mean", "no")
    if reduce == "no":
        return terms.apply(inputs)[0]
    (losses,) = terms.apply(widened(*inputs))
    return total(losses, inputs[0].dtype, losses.size if reduce == "mean" else 1)


def _times_softplus(weight: Expr, logit: Expr) -> Expr:
    return weight * m.softplus(m.where(m.equal(weight, 0), 0, logit))  # never 0 * inf


class BernoulliNll(Elementwise):
    @staticmethod
    def value(x: Expr, logit: Expr) -> Expr:
        return _times_softplus(x, -logit) + _times_softplus(1 - x, logit)

    @staticmethod
    def grad(gy: Expr, x: Expr, logit: Expr) -> tuple[Expr, Expr]:
        return -gy * logit, gy * ((1 - x) * m.sigmoid(logit) - x * m.sigmoid(-logit))


def bernoulli_nll(x: Operand, y: Operand, reduce: str = "sum") -> Variable:
    """`-log p(x)` for a Bernoulli distribution whose probability of 1 is `sigmoid(y)`.

    x may lie between 0 and 1. The inputs broadcast, and `reduce` is 'sum', 'mean' or 'no'.
    """
    return _reduced("bernoulli_nll", BernoulliNll(), reduce, x=x, y=y)


class GaussianNll(Elementwise):
    @staticmethod
    def value(x: Expr, mean: Expr, ln_var: Expr) -> Expr:
        score = (x - mean) * m.exp(-0.5 * ln_var)
        return 0.5 * (score * score + ln_var + math.log(2 * math.pi))


def gaussian_nll(x: Operand, mean: Operand, ln_var: Operand, reduce: str = "sum") -> Variable:
    """`-log p(x)` for independent Gaussians, given the logarithm of their variance.

    The inputs broadcast, and `reduce` is 'sum', 'mean' or 'no'.
    """
    return _reduced("gaussian_nll", GaussianNll(), reduce, x=x, mean=mean, ln_var=ln_var)


class GaussianKlDivergence(Elementwise):
    """With expm1, because training drives `ln_var` toward 0."""

    @staticmethod
    def value(mean: Expr, ln_var: Expr) -> Expr:
        return 0.5 * (mean * mean + (m.expm1(ln_var) - ln_var))

    @staticmethod
    def grad(gy: Expr, mean: Expr, ln_var: Expr) -> tuple[Expr, Expr]:
        return gy * mean, 0.5 * gy * m.expm1(ln_var)


def gaussian_kl_divergence(mean: Operand, ln_var: Operand, reduce: str = "sum") -> Variable:
    """`KL(N(mean, exp(ln_var)) || N(0, 1))` for each element.

    The inputs broadcast, and `reduce` is 'sum', 'mean' or 'no'.
    """
    op = "gaussian_kl_divergence"
    return _reduced(op, GaussianKlDivergence(), reduce, mean=mean, ln_var=ln_var)
