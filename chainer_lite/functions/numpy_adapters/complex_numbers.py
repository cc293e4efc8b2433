"""NumPy's functions of complex numbers that the ops for reals do not cover."""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.numpy_dispatch import has_no_gradient, implements, on_arrays
from chainer_lite.autograd.ops.complex_parts import conj, imag, real
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.formulas import Expr, holomorphic
from chainer_lite.functions.array.selecting import where
from chainer_lite.functions.math.trigonometric import arctan2, sin
from chainer_lite.functions.numpy_adapters.formulas import Hypot
from chainer_lite.functions.numpy_adapters.operands import together
from chainer_lite.support.types import AnyFunction


class ComplexArcsin(Elementwise):
    @staticmethod
    def value(z: Expr) -> Expr:
        return holomorphic.arcsin(z)


class ComplexArccos(Elementwise):
    @staticmethod
    def value(z: Expr) -> Expr:
        return holomorphic.arccos(z)


class ComplexArctan(Elementwise):
    @staticmethod
    def value(z: Expr) -> Expr:
        return holomorphic.arctan(z)


class ComplexArcsinh(Elementwise):
    @staticmethod
    def value(z: Expr) -> Expr:
        return holomorphic.arcsinh(z)


class ComplexArccosh(Elementwise):
    @staticmethod
    def value(z: Expr) -> Expr:
        return holomorphic.arccosh(z)


def _absolute(z: Variable) -> Variable:
    return Hypot().of(real(z), imag(z))


def _choose(condition: Operand, x: Variable | float, y: Variable | float) -> Variable:
    return where(condition, *together(x, y))


def _sinc(z: Variable) -> Variable:
    # Near 0 the derivatives of the quotient cancel badly, and the series is exact.
    is_small = on_arrays(np.absolute, z) < 0.1
    near, far = _choose(is_small, z, 0) * math.pi, _choose(is_small, 1, z) * math.pi
    square = near * near
    series = square / -210 + 1
    for n in (12, 10, 8, 6, 4, 2):
        series = 1 - square / (n * (n + 1)) * series
    return where(is_small, series, sin(far) / far)


def sign(z: Variable) -> Variable:
    """`z / |z|`. At 0 it is 0, and so is its derivative."""
    is_zero = z == 0
    elsewhere = _choose(is_zero, 1, z)
    return _choose(is_zero, 0, elsewhere / _absolute(elsewhere))


# What the ufuncs do with a complex Variable, where that differs from a real one.
UNARY: dict[AnyFunction | str, AnyFunction] = {
    np.absolute: _absolute,
    np.conjugate: conj,
    np.arcsin: lambda z: ComplexArcsin().of(z),
    np.arccos: lambda z: ComplexArccos().of(z),
    np.arctan: lambda z: ComplexArctan().of(z),
    np.arcsinh: lambda z: ComplexArcsinh().of(z),
    np.arccosh: lambda z: ComplexArccosh().of(z),
    np.sinc: _sinc,
}

has_no_gradient(np.iscomplex, np.isreal)


@implements(np.real)
def _real(val: Variable) -> Variable:
    return real(val)


@implements(np.imag)
def _imag(val: Variable) -> Variable:
    return imag(val)


@implements(np.angle)
def _angle(z: Variable, deg: bool = False) -> Variable:
    radians = arctan2(imag(z), real(z))
    return radians * (180 / math.pi) if deg else radians
