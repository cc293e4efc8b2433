"""The error function, the normal distribution function, and their inverses.

The inverses' gradients recompute the result: they would magnify its rounding to 16 bits.
"""

from __future__ import annotations

from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.formulas import Expr, special


class Erf(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return special.erf(x)


def erf(x: Operand) -> Variable:
    """The error function."""
    return Erf().apply((x,))[0]


class Erfc(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return special.erfc(x)


def erfc(x: Operand) -> Variable:
    """`1 - erf(x)`, with full relative precision for large x."""
    return Erfc().apply((x,))[0]


class Erfcx(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return special.erfcx(x)


def erfcx(x: Operand) -> Variable:
    """`exp(x * x) * erfc(x)`, which does not underflow for large x."""
    return Erfcx().apply((x,))[0]


class Erfinv(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return special.erfinv(x)

    @staticmethod
    def grad(gy: Expr, x: Expr) -> Expr:
        return gy * special.erfinv_slope(special.erfinv(x))


def erfinv(x: Operand) -> Variable:
    """The inverse of `erf`, on [-1, 1]."""
    return Erfinv().apply((x,))[0]


class Erfcinv(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return special.erfcinv(x)

    @staticmethod
    def grad(gy: Expr, x: Expr) -> Expr:
        return gy * special.erfcinv_slope(special.erfcinv(x))


def erfcinv(x: Operand) -> Variable:
    """The inverse of `erfc`, on [0, 2]."""
    return Erfcinv().apply((x,))[0]


class Ndtr(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return special.ndtr(x)


def ndtr(x: Operand) -> Variable:
    """The probability that a standard normal variable is below x."""
    return Ndtr().apply((x,))[0]


class LogNdtr(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return special.log_ndtr(x)


def log_ndtr(x: Operand) -> Variable:
    """`log(ndtr(x))`, with full relative precision in both tails."""
    return LogNdtr().apply((x,))[0]


class Ndtri(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return special.ndtri(x)

    @staticmethod
    def grad(gy: Expr, x: Expr) -> Expr:
        return gy * special.ndtri_slope(special.ndtri(x))


def ndtri(x: Operand) -> Variable:
    """The inverse of `ndtr`, on [0, 1]."""
    return Ndtri().apply((x,))[0]
