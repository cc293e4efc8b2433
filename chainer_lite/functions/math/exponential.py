"""Exponentials, logarithms and powers."""

from __future__ import annotations

from chainer_lite.core.elementwise import Elementwise
from chainer_lite.core.variable import Operand, Variable
from chainer_lite.kernels.formulas import Term, m


class Exp(Elementwise):
    @staticmethod
    def value(x: Term) -> Term:
        return m.exp(x)


def exp(x: Operand) -> Variable:
    """The exponential."""
    return Exp().apply((x,))[0]


class Log(Elementwise):
    @staticmethod
    def value(x: Term) -> Term:
        return m.log(x)


def log(x: Operand) -> Variable:
    """The natural logarithm."""
    return Log().apply((x,))[0]


class Sqrt(Elementwise):
    @staticmethod
    def value(x: Term) -> Term:
        return m.sqrt(x)


def sqrt(x: Operand) -> Variable:
    """The square root."""
    return Sqrt().apply((x,))[0]


class Square(Elementwise):
    @staticmethod
    def value(x: Term) -> Term:
        return x * x

    @staticmethod
    def grad(gy: Term, x: Term) -> Term:
        return gy * x * 2


def square(x: Operand) -> Variable:
    """`x * x`."""
    return Square().apply((x,))[0]
