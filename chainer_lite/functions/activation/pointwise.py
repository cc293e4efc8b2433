"""Activations that treat each element alone."""

from __future__ import annotations

from chainer_lite.autograd.checks import float_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.operands import aligned, as_number


class ReLU(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.maximum(x, 0)

    @staticmethod
    def grad(gy: Expr, y: Expr) -> Expr:
        return m.where(y > 0, gy, 0)


def relu(x: Operand) -> Variable:
    """`max(x, 0)`. The gradient at 0 is 0."""
    return ReLU().apply((x,))[0]


class Tanh(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.tanh(x)


def tanh(x: Operand) -> Variable:
    """The hyperbolic tangent."""
    return Tanh().apply((x,))[0]


class Sigmoid(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.sigmoid(x)


def sigmoid(x: Operand) -> Variable:
    """`1 / (1 + exp(-x))`, with full relative precision in the negative tail."""
    return Sigmoid().apply((x,))[0]


class HardSigmoid(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.clip(x * 0.2 + 0.5, 0, 1)

    @staticmethod
    def grad(gy: Expr, x: Expr) -> Expr:
        return m.where(m.absolute(x) < 2.5, gy * 0.2, 0)


def hard_sigmoid(x: Operand) -> Variable:
    """`clip(0.2 * x + 0.5, 0, 1)`. The gradient at both corners is 0."""
    return HardSigmoid().apply((x,))[0]


class Softplus(Elementwise):
    @staticmethod
    def value(x: Expr, *, beta: Expr) -> Expr:
        return m.softplus(beta * x) / beta

    @staticmethod
    def grad(gy: Expr, x: Expr, beta: Expr) -> Expr:
        return gy * m.precise_sigmoid(beta * x)


def softplus(x: Operand, beta: float = 1.0) -> Variable:
    """`log(1 + exp(beta * x)) / beta`, a smooth `relu` that is sharper for a larger beta."""
    beta = as_number("softplus", "beta", beta)
    if beta == 0:
        raise InvalidType("softplus: beta must not be 0.")
    return Softplus(beta).apply((x,))[0]


def _unless_zero(factor: Expr, x: Expr) -> Expr:
    """What to multiply by a factor that falls faster than x grows: 0 * inf should be 0."""
    return m.where(m.equal(factor, 0), 0, x)


class Swish(Elementwise):
    @staticmethod
    def value(x: Expr, beta: Expr) -> Expr:
        gate = m.sigmoid(beta * x)
        return _unless_zero(gate, x) * gate

    @staticmethod
    def grad(gy: Expr, x: Expr, beta: Expr) -> tuple[Expr, Expr]:
        gate = m.precise_sigmoid(beta * x)
        gate_slope = gate * m.precise_sigmoid(-(beta * x))
        x = _unless_zero(gate_slope, x)
        return gy * (gate + x * gate_slope * beta), gy * (x * gate_slope * x)


def swish(x: Operand, beta: Operand) -> Variable:
    """`x * sigmoid(beta * x)`. The axes of beta line up with those of x after the first."""
    x = float_input("swish", "x", x)
    return Swish().apply((x, aligned("swish", x, "beta", beta, 1)))[0]
