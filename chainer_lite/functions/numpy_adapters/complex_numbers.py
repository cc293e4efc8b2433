"""NumPy's functions of complex numbers that the ops for reals do not cover."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.numpy_dispatch import as_constant, has_no_gradient, implements, on_arrays
from chainer_lite.autograd.ops.complex_parts import conj, from_parts, imag, real
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.dtypes import is_complex
from chainer_lite.formulas import Expr, holomorphic
from chainer_lite.functions.array.selecting import where
from chainer_lite.functions.math.trigonometric import arctan2, sin
from chainer_lite.functions.numpy_adapters.formulas import Hypot
from chainer_lite.functions.numpy_adapters.operands import together
from chainer_lite.support.types import AnyFunction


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
    """`z / |z|`. At 0 and at infinity it has NumPy's value, and its derivative is 0."""
    is_flat = (z == 0) | on_arrays(np.isinf, z)
    elsewhere = _choose(is_flat, 1, z)
    length = _absolute(elsewhere)  # a complex division by a tiny one would overflow
    unit = on_each_part(lambda x: x / length, elsewhere)
    return where(is_flat, as_constant(on_arrays(np.sign, z)), unit)


def on_each_part(function: Callable[[Variable], Variable], z: Variable) -> Variable:
    """A function of the real and of the imaginary part, or of a real Variable itself."""
    return from_parts(function(real(z)), function(imag(z))) if is_complex(z.dtype) else function(z)


# What the ufuncs do with a complex Variable, where that differs from a real one.
UNARY: dict[AnyFunction | str, AnyFunction] = {
    np.absolute: _absolute,
    np.conjugate: conj,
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


@implements(np.real_if_close)
def _real_if_close(a: Variable, tol: float = 100) -> Variable:
    return a if is_complex(on_arrays(np.real_if_close, a, tol).dtype) else real(a)


@implements(np.angle)
def _angle(z: Variable, deg: bool = False) -> Variable:
    radians = arctan2(imag(z), real(z))
    return radians * (180 / math.pi) if deg else radians
