"""Step functions. They are flat almost everywhere, so their results need no gradient."""

from __future__ import annotations

from chainer_lite.autograd.batching.constants import stop_gradient
from chainer_lite.autograd.checks import any_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.ops.arithmetic import Floor
from chainer_lite.autograd.ops.shaping import Copy
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.formulas import Expr, m


def _rounded(op: str, rounding: Elementwise, x: Operand) -> Variable:
    array = stop_gradient(any_input(op, "x", x))
    return (Copy() if array.dtype.kind in "iub" else rounding).apply((array,))[0]


def floor(x: Operand) -> Variable:
    """Round down. No gradient passes."""
    return _rounded("floor", Floor(), x)


class Ceil(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.ceil(x)


def ceil(x: Operand) -> Variable:
    """Round up. No gradient passes."""
    return _rounded("ceil", Ceil(), x)


class Fix(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.trunc(x)


def fix(x: Operand) -> Variable:
    """Round towards zero. No gradient passes."""
    return _rounded("fix", Fix(), x)


class Sign(Elementwise):
    accepts_integers = True

    @staticmethod
    def value(x: Expr) -> Expr:
        return m.sign(x)


def sign(x: Operand) -> Variable:
    """-1, 0 or 1, in the dtype of x. No gradient passes."""
    return Sign().apply((stop_gradient(any_input("sign", "x", x)),))[0]
