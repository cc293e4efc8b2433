"""Activations that treat each element alone."""

from __future__ import annotations

from chainer_lite.core.elementwise import Elementwise
from chainer_lite.core.variable import Operand, Variable
from chainer_lite.kernels.formulas import Term, m


class ReLU(Elementwise):
    @staticmethod
    def value(x: Term) -> Term:
        return m.maximum(x, 0)

    @staticmethod
    def grad(gy: Term, y: Term) -> Term:
        return m.where(y > 0, gy, 0)


def relu(x: Operand) -> Variable:
    """`max(x, 0)`. The gradient at 0 is 0."""
    return ReLU().apply((x,))[0]


class Tanh(Elementwise):
    @staticmethod
    def value(x: Term) -> Term:
        return m.tanh(x)


def tanh(x: Operand) -> Variable:
    """The hyperbolic tangent."""
    return Tanh().apply((x,))[0]


class Sigmoid(Elementwise):
    @staticmethod
    def value(x: Term) -> Term:
        return m.sigmoid(x)


def sigmoid(x: Operand) -> Variable:
    """`1 / (1 + exp(-x))`, with full relative precision in the negative tail."""
    return Sigmoid().apply((x,))[0]
