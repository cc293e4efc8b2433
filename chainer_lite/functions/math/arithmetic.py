"""Arithmetic as functions."""

from __future__ import annotations

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.checks import any_input, dtype_mismatch, float_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.arithmetic import Add, Mul, like
from chainer_lite.autograd.ops.shaping import Identity, cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.dtypes import is_float, working_dtype
from chainer_lite.backends.promotion import autocast_joins
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.operands import aligned, matching_inputs


def absolute(self: Operand) -> Variable:
    """`abs(x)`. The gradient at 0 is 0."""
    return abs(any_input("absolute", "x", self))


def add(*xs: Operand) -> Variable:
    """The sum of any number of inputs, which broadcast together."""
    if not xs:
        raise InvalidType("add: there are no inputs.")
    first = in_float32(any_input("add", "xs[0]", xs[0]))
    dtype = first.dtype
    if len(xs) == 1:
        return Identity().apply((first,))[0]
    total = cast(first, working_dtype(dtype)) if len(xs) > 2 else first
    for index, x in enumerate(xs[1:], 1):
        if isinstance(x, Variable) and not x._stands_for_array:
            if x.dtype != dtype and not autocast_joins(x.dtype, dtype):
                raise dtype_mismatch("add", f"xs[{index}]", x.dtype, "xs[0]", dtype)
            x = cast(x, total.dtype)
        total = total + x
    return cast(total, dtype) if is_float(total.dtype) else total


def _aligned_pair(op: str, x: Operand, y: Operand, axis: int) -> tuple[Variable, Variable]:
    # As in `x + y`, a plain array takes the other's dtype.
    if not isinstance(x, Variable) or x._stands_for_array:
        any_input(op, "x", x)
        x = like(float_input(op, "y", y), x)
    x = float_input(op, "x", x)
    return x, aligned(op, x, "y", y, axis)


def bias(x: Operand, y: Operand, axis: int = 1) -> Variable:
    """`x + y`, where the axes of y line up with those of x from `axis` on."""
    return Add().apply(_aligned_pair("bias", x, y, axis))[0]


def scale(x: Operand, y: Operand, axis: int = 1) -> Variable:
    """`x * y`, where the axes of y line up with those of x from `axis` on."""
    return Mul().apply(_aligned_pair("scale", x, y, axis))[0]


class Fmod(Elementwise):
    @staticmethod
    def value(x: Expr, divisor: Expr) -> Expr:
        return m.fmod(x, divisor)


def fmod(x: Operand, divisor: Operand) -> Variable:
    """The remainder of `x / divisor`, which has the sign of x. The inputs broadcast."""
    return Fmod().apply((x, divisor))[0]


class LinearInterpolate(Elementwise):
    @staticmethod
    def value(p: Expr, x: Expr, y: Expr) -> Expr:
        return p * x + (1 - p) * y

    @staticmethod
    def grad(gy: Expr, p: Expr, x: Expr, y: Expr) -> tuple[Expr, Expr, Expr]:
        return gy * (x - y), gy * p, gy * (1 - p)


def linear_interpolate(p: Operand, x: Operand, y: Operand) -> Variable:
    """`p * x + (1 - p) * y`, for three inputs of one shape."""
    return LinearInterpolate().apply(matching_inputs("linear_interpolate", p=p, x=x, y=y))[0]


class SquaredDifference(Elementwise):
    @staticmethod
    def value(x1: Expr, x2: Expr) -> Expr:
        return (x1 - x2) * (x1 - x2)

    @staticmethod
    def grad(gy: Expr, x1: Expr, x2: Expr) -> tuple[Expr, Expr]:
        gx1 = gy * (x1 - x2) * 2
        return gx1, -gx1


def squared_difference(x1: Operand, x2: Operand) -> Variable:
    """`(x1 - x2) ** 2`, for two inputs of one shape."""
    return SquaredDifference().apply(matching_inputs("squared_difference", x1=x1, x2=x2))[0]
