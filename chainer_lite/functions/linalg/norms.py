"""The norms of vectors and matrices."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.batching.constants import stop_gradient
from chainer_lite.autograd.batching.rules import along_shifted_axes
from chainer_lite.autograd.checks import as_axes, check_choice, inexact_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.lengths import Length
from chainer_lite.autograd.op import Gradients, Op, Tangents, Wanted
from chainer_lite.autograd.ops.arithmetic import Div, Mul
from chainer_lite.autograd.ops.averaging import reduced_shape, sum
from chainer_lite.autograd.ops.complex_parts import imag, real
from chainer_lite.autograd.ops.joining import Stack
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import Array, Axes, Shape
from chainer_lite.backends.dtypes import is_complex, real_dtype, working_dtype
from chainer_lite.backends.tracers import is_tracing
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.array.axes import moveaxis
from chainer_lite.functions.linalg.singular_values import svd
from chainer_lite.functions.math.extremes import max, min
from chainer_lite.kernels.reductions import norms

_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


class _Direction(Elementwise):
    value = staticmethod(norms.direction)


class _NormGradient(Elementwise):
    @staticmethod
    def value(gy: Expr, x: Expr, length: Expr) -> Expr:
        is_zero = m.equal(length, 0)
        return x / m.where(is_zero, 1, length) * m.where(is_zero, 0, gy)


class KinkedNorm(Op):
    """The Euclidean norm over sorted axes, which are kept. Its input has a working dtype.

    All its derivatives at 0 are 0, which suits only a function that is not smooth there.
    """

    axes: Shape
    _retained_inputs = _retained_outputs = (0,)
    batch = along_shifted_axes

    def compute(self, x: Array) -> Array:
        return norms.norm(x, self.axes)

    def vjp(self, wanted: Wanted, gy: Operand, x: Operand, y: Operand) -> Gradients:
        if type(y) is np.ndarray and not is_tracing() and np.count_nonzero(y) == y.size:
            return (Mul().of(Div().of(x, y), gy),)
        return (_NormGradient().of(gy, x, y),)

    def jvp(self, tangents: Tangents, x: Variable, y: Variable) -> RuleResult:
        return sum(_Direction().of(x, y) * tangents[0], self.axes, keepdims=True)


class Norm(Length, KinkedNorm):
    """The same norm, of which a smooth function has its second derivative at 0."""


class _IsNonzero(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.where(m.equal(x, 0), 0, 1)


class _Ratio(Elementwise):
    """`x / scale`, or 1 where the scale is 0 or infinity, and so is the norm already."""

    @staticmethod
    def value(x: Expr, scale: Expr) -> Expr:
        is_decided = m.equal(scale, 0) | m.is_infinite(scale)
        return m.where(is_decided, 1, x) / m.where(is_decided, 1, scale)


class _PowerOfMagnitude(Elementwise):
    """`abs(x) ** power`, with 0 for its value and all its derivatives at 0."""

    @staticmethod
    def value(x: Expr, *, power: Expr) -> Expr:
        is_zero = m.equal(x, 0)
        return m.where(is_zero, 0, m.constant_power(m.absolute(m.where(is_zero, 1, x)), power))


def _power_norm(x: Variable, power: float, axes: Shape) -> Variable:
    # A constant scale keeps the powers in range and, as norms are homogeneous, cancels exactly.
    scale = (max if power > 0 else min)(abs(as_variable(stop_gradient(x))), axes, keepdims=True)
    (ratios,) = _Ratio().apply((x, scale))
    terms = ratios**power if power % 2 == 0 else _PowerOfMagnitude(power).apply((ratios,))[0]
    return sum(terms, axes, keepdims=True) ** (1 / power) * scale


def side_by_side(z: Variable) -> Variable:
    """The real and imaginary parts along a new last axis. Unlike `abs`, they have no kinks."""
    return Stack(z.ndim).of(real(z), imag(z))


def _complex_norm(z: Variable, axes: Shape) -> Variable:
    return Norm((*sorted(axes), z.ndim)).of(side_by_side(z))


def _vector_norm(x: Variable, order: Any, axes: Shape) -> Variable:
    x = abs(x) if is_complex(x.dtype) else x
    if order == 0:
        return sum(_IsNonzero().apply((x,))[0], axes)
    if order == 1:
        return sum(abs(x), axes)
    if math.isinf(order):
        return (max if order > 0 else min)(abs(x), axes)
    return _power_norm(x, float(order), axes)


def _matrix_norm(x: Variable, order: Any, axes: Shape) -> Variable:
    matrices = moveaxis(x, axes, (-2, -1))
    if order in ("nuc", 2, -2):
        values = abs(svd(matrices, compute_uv=False))  # so that a value of 0 has no gradient
    else:
        values = sum(abs(matrices), -2 if order in (1, -1) else -1)
    return sum(values, -1) if order == "nuc" else (max if order > 0 else min)(values, -1)


def _check_order(order: Any, axes: Shape, x: Variable) -> None:
    if len(axes) == 2:
        check_choice("norm", "ord of a matrix", order, None, *_MATRIX_ORDERS)
    elif len(axes) != 1:
        raise InvalidType(f"norm: a norm is over one or two axes, not {len(axes)} (x: {x.shape}).")
    elif order is not None and (not isinstance(order, numbers.Real) or math.isnan(order)):
        raise InvalidType(f"norm: ord of a vector must be a number, but is {order!r}.")


def norm(
    x: Operand, ord: float | str | None = None, axis: Axes | None = None, keepdims: bool = False
) -> Variable:
    """The norm of the vectors along one axis, or of the matrices along two, as in NumPy.

    By default it is the Euclidean norm of all of `x`. For vectors, `ord` is any power, or 0 to
    count what is not zero. For matrices it is 'fro', 'nuc', or plus or minus 1, 2 or inf. The
    powers of `x` may overflow or underflow. The gradient at a vector or matrix of zeros is 0, and
    a smooth function of the Euclidean norm, such as its square, has its second derivative there.
    """
    x = in_float32(inexact_input("norm", "x", x))
    axes = as_axes("norm", axis, x.ndim)
    if ord is not None or axis is not None:
        _check_order(ord, axes, x)
    dtype = x.dtype
    wide, is_real = cast(x, working_dtype(dtype)), dtype.kind != "c"
    if ord is None or ord == "fro" or (ord == 2 and len(axes) == 1):
        y = Norm(tuple(sorted(axes))).apply((wide,))[0] if is_real else _complex_norm(wide, axes)
    elif any(x.shape[at] == 0 for at in axes):
        if not isinstance(ord, str) and ord < 0:
            raise InvalidType(f"norm: ord={ord} needs elements (x: {x.shape}, axis: {axis}).")
        y = sum(real(wide), axes)
    else:
        y = (_vector_norm if len(axes) == 1 else _matrix_norm)(wide, ord, axes)
    return cast(reshape(y, reduced_shape(x.shape, axes, keepdims)), real_dtype(dtype))
