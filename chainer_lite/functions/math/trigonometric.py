"""Trigonometric and hyperbolic functions. Angles are in radians."""

from __future__ import annotations

from chainer_lite.autograd.checks import any_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.dtypes import is_complex
from chainer_lite.backends.promotion import Autocast
from chainer_lite.formulas import Expr, holomorphic, m


class Sin(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.sin(x)


def sin(x: Operand) -> Variable:
    """The sine."""
    return Sin().apply((x,))[0]


class Cos(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.cos(x)


def cos(x: Operand) -> Variable:
    """The cosine."""
    return Cos().apply((x,))[0]


class Tan(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.tan(x)


def tan(x: Operand) -> Variable:
    """The tangent."""
    return Tan().apply((x,))[0]


class Arcsin(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.arcsin(x)


class ComplexArcsin(Elementwise):
    @staticmethod
    def value(z: Expr) -> Expr:
        return holomorphic.arcsin(z)


def arcsin(x: Operand) -> Variable:
    """The inverse sine, whose real part is in [-pi/2, pi/2]."""
    x = any_input("arcsin", "x", x)
    return (ComplexArcsin if is_complex(x.dtype) else Arcsin)().apply((x,))[0]


class Arccos(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.arccos(x)


class ComplexArccos(Elementwise):
    @staticmethod
    def value(z: Expr) -> Expr:
        return holomorphic.arccos(z)


def arccos(x: Operand) -> Variable:
    """The inverse cosine, whose real part is in [0, pi]."""
    x = any_input("arccos", "x", x)
    return (ComplexArccos if is_complex(x.dtype) else Arccos)().apply((x,))[0]


class Arctan(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.arctan(x)


class ComplexArctan(Elementwise):
    @staticmethod
    def value(z: Expr) -> Expr:
        return holomorphic.arctan(z)


def arctan(x: Operand) -> Variable:
    """The inverse tangent, whose real part is in [-pi/2, pi/2]."""
    x = any_input("arctan", "x", x)
    return (ComplexArctan if is_complex(x.dtype) else Arctan)().apply((x,))[0]


class Arctan2(Elementwise):
    @staticmethod
    def value(x1: Expr, x2: Expr) -> Expr:
        return m.arctan2(x1, x2)


def arctan2(x1: Operand, x2: Operand) -> Variable:
    """The angle of the point `(x2, x1)`, in [-pi, pi]. The gradient at the origin is 0."""
    return Arctan2().apply((x1, x2))[0]


class Sinh(Elementwise):
    _autocast = Autocast.FLOAT32

    @staticmethod
    def value(x: Expr) -> Expr:
        return m.sinh(x)


def sinh(x: Operand) -> Variable:
    """The hyperbolic sine."""
    return Sinh().apply((x,))[0]


class Cosh(Elementwise):
    _autocast = Autocast.FLOAT32

    @staticmethod
    def value(x: Expr) -> Expr:
        return m.cosh(x)


def cosh(x: Operand) -> Variable:
    """The hyperbolic cosine."""
    return Cosh().apply((x,))[0]


class Arctanh(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.arctanh(x)


def arctanh(x: Operand) -> Variable:
    """The inverse hyperbolic tangent."""
    return Arctanh().apply((x,))[0]
