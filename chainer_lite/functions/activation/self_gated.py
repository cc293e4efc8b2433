"""Activations that multiply x by a gate that rises from 0 to 1 with x."""

from __future__ import annotations

import math

from chainer_lite.autograd.checks import check_choice
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.formulas import Expr, m, special

# Beyond this each gate is exactly 0 or 1 in any dtype. Clipping there avoids overflow and 0 * inf.
FLAT = 800
# (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its digits in the negative tail.
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


class Gelu(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.maximum(x, -FLAT) * special.ndtr(x)

    @staticmethod
    def grad(gy: Expr, x: Expr) -> Expr:
        x = m.clip(x, -FLAT, FLAT)
        return gy * (special.ndtr(x) + x * special.bell(x) * (1 / math.sqrt(2 * math.pi)))


def _cubic_gate(x: Expr) -> Expr:
    return m.sigmoid(x * (_LINEAR + _CUBIC * (x * x)))


class ApproximateGelu(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.maximum(x, -FLAT) * _cubic_gate(m.clip(x, -FLAT, FLAT))

    @staticmethod
    def grad(gy: Expr, x: Expr) -> Expr:
        x = m.clip(x, -FLAT, FLAT)
        gate = _cubic_gate(x)
        return gy * gate * (1 + x * (1 - gate) * (_LINEAR + 3 * _CUBIC * (x * x)))


def gelu(x: Operand, approximate: bool = False) -> Variable:
    """`x * ndtr(x)`, the Gaussian error linear unit (Hendrycks and Gimpel 2016).

    `approximate` gives GPT-2's form, `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))`.
    """
    check_choice("gelu", "approximate", approximate, False, True)
    return (ApproximateGelu if approximate else Gelu)().apply((x,))[0]


class Silu(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.maximum(x, -FLAT) * m.sigmoid(x)

    @staticmethod
    def grad(gy: Expr, x: Expr) -> Expr:
        gate = m.sigmoid(x)
        return gy * gate * (1 + m.clip(x, -FLAT, FLAT) * (1 - gate))


def silu(x: Operand) -> Variable:
    """`x * sigmoid(x)`, which is `swish` with a beta of 1."""
    return Silu().apply((x,))[0]
