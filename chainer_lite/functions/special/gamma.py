"""The logarithm of the gamma function, its derivatives, and the zeta function behind them."""

from __future__ import annotations

from chainer_lite.autograd.batching.constants import stop_gradient
from chainer_lite.autograd.checks import any_input, float_input, integer_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.arithmetic import like
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.dtypes import is_real_number
from chainer_lite.configuration import config
from chainer_lite.formulas import Expr, special


class Lgamma(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return special.lgamma(x)


def lgamma(x: Operand) -> Variable:
    """The logarithm of the absolute value of the gamma function."""
    return Lgamma().apply((x,))[0]


class Digamma(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return special.digamma(x)


def digamma(x: Operand) -> Variable:
    """The derivative of `lgamma`."""
    return Digamma().apply((x,))[0]


class Polygamma(Elementwise):
    @staticmethod
    def value(x: Expr, n: Expr) -> Expr:
        return special.polygamma(n, x)


def polygamma(n: Operand, x: Operand) -> Variable:
    """The n-th derivative of `digamma`. `n` holds integers, and broadcasts with x.

    A negative order gives NaN.
    """
    x = float_input("polygamma", "x", x)
    return Polygamma().apply((x, like(x, stop_gradient(integer_input("polygamma", "n", n)))))[0]


class Zeta(Elementwise):
    @staticmethod
    def value(q: Expr, x: Expr) -> Expr:
        return special.zeta(x, q)


class ZetaOfConstant(Elementwise):
    @staticmethod
    def value(q: Expr, *, x: Expr) -> Expr:
        return special.zeta(x, q)


def zeta(x: Operand | float, q: Operand) -> Variable:
    """Hurwitz's zeta function: the sum of `(q + k) ** -x` over k = 0, 1, 2, ...

    `x` is a number above 1, or an array of them that broadcasts with q. Only q has a gradient.
    """
    q = float_input("zeta", "q", q)
    if isinstance(x, float) or is_real_number(x):
        return ZetaOfConstant(float(x)).apply((q,))[0]
    x = any_input("zeta", "x", x)
    if x.requires_grad and config.enable_backprop:
        raise InvalidType("zeta: x needs a gradient, but only q has one. Pass x.array.")
    return Zeta().apply((q, like(q, stop_gradient(x))))[0]
