"""Exponentials, logarithms and powers."""

from __future__ import annotations

from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.promotion import Autocast
from chainer_lite.formulas import Expr, m


class Exp(Elementwise):
    _autocast = Autocast.FLOAT32

    @staticmethod
    def value(x: Expr) -> Expr:
        return m.exp(x)


def exp(x: Operand) -> Variable:
    """The exponential."""
    return Exp().apply((x,))[0]


class Expm1(Elementwise):
    _autocast = Autocast.FLOAT32

    @staticmethod
    def value(x: Expr) -> Expr:
        return m.expm1(x)


def expm1(x: Operand) -> Variable:
    """`exp(x) - 1`, with full relative precision near 0."""
    return Expm1().apply((x,))[0]


class Log(Elementwise):
    _autocast = Autocast.FLOAT32

    @staticmethod
    def value(x: Expr) -> Expr:
        return m.log(x)


def log(x: Operand) -> Variable:
    """The natural logarithm."""
    return Log().apply((x,))[0]


class Log1p(Elementwise):
    _autocast = Autocast.FLOAT32

    @staticmethod
    def value(x: Expr) -> Expr:
        return m.log1p(x)


def log1p(x: Operand) -> Variable:
    """`log(1 + x)`, with full relative precision near 0."""
    return Log1p().apply((x,))[0]


class Log2(Elementwise):
    _autocast = Autocast.FLOAT32

    @staticmethod
    def value(x: Expr) -> Expr:
        return m.log2(x)


def log2(x: Operand) -> Variable:
    """The logarithm to base 2."""
    return Log2().apply((x,))[0]


class Log10(Elementwise):
    _autocast = Autocast.FLOAT32

    @staticmethod
    def value(x: Expr) -> Expr:
        return m.log10(x)


def log10(x: Operand) -> Variable:
    """The logarithm to base 10."""
    return Log10().apply((x,))[0]


class Sqrt(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.sqrt(x)


def sqrt(x: Operand) -> Variable:
    """The square root."""
    return Sqrt().apply((x,))[0]


class Rsqrt(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.rsqrt(x)


def rsqrt(x: Operand) -> Variable:
    """`1 / sqrt(x)`."""
    return Rsqrt().apply((x,))[0]


class Square(Elementwise):
    _autocast = Autocast.FLOAT32

    @staticmethod
    def value(x: Expr) -> Expr:
        return x * x

    @staticmethod
    def grad(gy: Expr, x: Expr) -> Expr:
        return gy * x * 2


def square(x: Operand) -> Variable:
    """`x * x`."""
    return Square().apply((x,))[0]
