"""The ops behind Variable's arithmetic operators."""

from __future__ import annotations

import numbers
from typing import Any, NoReturn

import numpy as np

from chainer_lite.autograd.batching.constants import stackwise, stop_gradient, without_gradient
from chainer_lite.autograd.checks import kind_of, no_common_integer
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import cast, spread_to
from chainer_lite.autograd.running import decided
from chainer_lite.autograd.traced.array import TracedArray
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import Array, Shape, as_plain, force_array, is_array
from chainer_lite.backends.dtypes import (
    FLOAT32,
    DType,
    check_can_hold,
    is_inexact,
    real_dtype,
    working_dtype,
)
from chainer_lite.backends.promotion import Autocast, dtype_beside
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.arrays import basic
from chainer_lite.tracing.proxy import ArrayProxy

_NUMBER_TYPES = (np.floating, np.integer, np.bool_, numbers.Real)  # the last is slow to test


class _Exact(Elementwise):
    """Arithmetic that keeps integers whole."""

    accepts_integers = True


class Neg(_Exact):
    @staticmethod
    def value(x: Expr) -> Expr:
        return -x


class Floor(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.floor(x)


class Add(_Exact):
    @staticmethod
    def value(lhs: Expr, rhs: Expr) -> Expr:
        return lhs + rhs


class AddConstant(_Exact):
    @staticmethod
    def value(x: Expr, *, constant: Expr) -> Expr:
        return x + constant


class Sub(_Exact):
    @staticmethod
    def value(lhs: Expr, rhs: Expr) -> Expr:
        return lhs - rhs


class SubConstant(_Exact):
    @staticmethod
    def value(x: Expr, *, constant: Expr) -> Expr:
        return x - constant


class SubFromConstant(_Exact):
    @staticmethod
    def value(x: Expr, *, constant: Expr) -> Expr:
        return constant - x


class Mul(_Exact):
    @staticmethod
    def value(lhs: Expr, rhs: Expr) -> Expr:
        return lhs * rhs


class MulConstant(_Exact):
    @staticmethod
    def value(x: Expr, *, constant: Expr) -> Expr:
        return x * constant


class Div(Elementwise):
    @staticmethod
    def value(lhs: Expr, rhs: Expr) -> Expr:
        return lhs / rhs


class DivConstant(Elementwise):
    @staticmethod
    def value(x: Expr, *, constant: Expr) -> Expr:
        return x / constant


class DivFromConstant(Elementwise):
    @staticmethod
    def value(x: Expr, *, constant: Expr) -> Expr:
        return constant / x


class Pow(Elementwise):
    _autocast = Autocast.FLOAT32

    @staticmethod
    def value(lhs: Expr, rhs: Expr) -> Expr:
        return m.power(lhs, rhs)


class PowVarConst(Elementwise):
    _autocast = Autocast.FLOAT32

    @staticmethod
    def value(x: Expr, *, constant: Expr) -> Expr:
        return m.constant_power(x, constant)


class PowConstVar(Elementwise):
    _autocast = Autocast.FLOAT32

    @staticmethod
    def value(x: Expr, *, constant: Expr) -> Expr:
        return m.power(constant, x)


class FloorDiv(Elementwise):
    """NumPy's floor division. `floor(a / b)` is too large where the quotient rounds up."""

    @staticmethod
    def value(lhs: Expr, rhs: Expr) -> Expr:
        return m.floor_divide(lhs, rhs)


def floor_divide(x: Variable, other: Any, is_reflected: bool) -> Variable:
    """`x // other` or `other // x`, which needs no gradient."""
    if _is_number(x, other) and not isinstance(other, Variable):
        other = basic.full((), other, x.dtype, x.device)
    operands = [as_variable(stop_gradient(z)) for z in (x, like(x, other))]
    (y,) = FloorDiv().apply(operands[::-1] if is_reflected else operands)
    decided(np.floor_divide, (x, other), y._array)
    return y


def sum_of(*terms: Variable | None, shape: Shape | None = None) -> Variable | None:
    """The sum of tangents or gradients, where None stands for zero. It is broadcast to `shape`."""
    given = [term for term in terms if term is not None]
    if not given:
        return None
    total = sum(given[1:], given[0])
    return total if shape is None else spread_to(total, shape)


def binary(
    with_variable: type[Elementwise], with_constant: type[Elementwise], x: Variable, other: Any
) -> Variable:
    """`x <operator> other`."""
    if type(other) is Variable or (
        type(other) is not float and isinstance(other, Variable) and not other._stands_for_array
    ):
        if x._node.dtype is not other._node.dtype:
            x, other = _complex_if_either_is(x, other)
        return with_variable().apply((x, other))[0]
    if (type(other) is float and x._node.dtype is FLOAT32) or _is_number(x, other):
        if type(other) is ArrayProxy:
            return _with_traced_number(with_variable, with_constant, x, other, 1)
        return with_constant(other).apply((x,))[0]
    if type(other) is TracedArray and other._is_number:
        return _with_number_of_a_transform(with_variable, x, other, 1)
    return with_variable().apply(_in_one_dtype(x, other))[0]


def _complex_if_either_is(a: Variable, b: Variable) -> tuple[Variable, Variable]:
    """A real Variable becomes complex beside a complex one of its precision."""
    first, second = a._node.dtype, b._node.dtype
    if (
        first is None
        or second is None
        or first == second
        or real_dtype(first) != real_dtype(second)
    ):
        return a, b
    return (a, cast(b, first)) if first.kind == "c" else (cast(a, second), b)


def reflected(
    with_variable: type[Elementwise], with_constant: type[Elementwise], x: Variable, other: Any
) -> Variable:
    """`other <operator> x`."""
    if _is_number(x, other):
        if type(other) is ArrayProxy:
            return _with_traced_number(with_variable, with_constant, x, other, -1)
        return with_constant(other).apply((x,))[0]
    if type(other) is TracedArray and other._is_number:
        return _with_number_of_a_transform(with_variable, x, other, -1)
    return with_variable().apply(_in_one_dtype(x, other)[::-1])[0]


def _with_traced_number(
    with_variable: type[Elementwise],
    with_constant: type[Elementwise],
    x: Variable,
    number: Any,
    order: int,
) -> Variable:
    """A number that differs between replays is an input. Like a constant, it is not rounded."""
    if not (is_inexact(x.dtype) or _is_sure_to_fit(number, x.dtype)):
        return with_constant(number.item()).apply((x,))[0]
    wide = cast(x, working_dtype(x.dtype))
    operands = wide, as_variable(basic.full((), number, wide.dtype, x.device))
    return cast(with_variable().apply(operands[::order])[0], x.dtype)


def _with_number_of_a_transform(
    op: type[Elementwise], x: Variable, number: TracedArray, order: int
) -> Variable:
    """A number that a transform traces is treated as a constant would be."""
    if is_inexact(x.dtype) and number.dtype.kind != "c":
        wide = cast(x, working_dtype(x.dtype))
        y = op().apply(_in_one_dtype(wide, number)[::order])[0]
        return y if y.dtype.kind == "c" else cast(y, x.dtype)
    if x.dtype.kind not in "iu" or number.dtype.kind not in "iu":
        return op().apply(_in_one_dtype(x, number)[::order])[0]
    if not np.can_cast(number.dtype, x.dtype):
        without_gradient(_check_all_fit, x.dtype, number, lift=stackwise)
    return op().apply((x, cast(number, x.dtype))[::order])[0]


def _check_all_fit(dtype: DType, integers: Array) -> None:
    active_tracer().concretize(integers, "a check that integers fit a narrower dtype")
    for extreme in (integers.min(initial=0), integers.max(initial=0)):
        check_can_hold(dtype, int(extreme))


def _is_sure_to_fit(number: Any, dtype: DType) -> bool:
    """Tell whether a traced integer needs no look at it, by its dtype."""
    return type(number) is ArrayProxy and np.can_cast(number.dtype, dtype)


def _is_number(x: Variable, other: Any) -> bool:
    if (type(other) is float or type(other) is int) and x._node.dtype is FLOAT32:
        return True
    if type(other) is np.ndarray or not isinstance(other, _NUMBER_TYPES):
        return False
    dtype = x.dtype
    if is_inexact(dtype):
        return True
    if not isinstance(other, numbers.Integral | np.bool_):
        _refuse_fractions(x, repr(other))
    if not _is_sure_to_fit(other, dtype):
        check_can_hold(dtype, int(other))
    return True


def _in_one_dtype(x: Variable, other: Any) -> tuple[Variable, Variable]:
    if type(other) is type(x._array) is np.ndarray and other.dtype is x._node.dtype:
        return x, as_variable(other)
    y = like(x, other)
    return (x if y._node.dtype is x._node.dtype else cast(x, y.dtype)), y


def like(x: Variable, other: Any) -> Variable:
    """The other operand as a Variable.

    A plain array takes the dtype of a float `x`, or its precision if the array is complex. Two
    integer dtypes give one that holds both.
    """
    if isinstance(other, Variable):
        if not other._stands_for_array:
            return other
        return cast(as_variable(other), _dtype_beside(x, other.dtype))
    other = force_array(other) if isinstance(other, np.generic | complex) else as_plain(other)
    if not is_array(other):
        _refuse_kind(kind_of(other))
    dtype = _dtype_beside(x, other.dtype)
    if other.ndim == 0 and x.xp is not np:
        other = basic.send(other, x.device)
    return as_variable(other if other.dtype == dtype else basic.cast(other, dtype))


def _dtype_beside(x: Variable, plain: DType) -> DType:
    if plain.kind not in "biufcV":
        _refuse_kind(f"an array of {plain}")
    if (dtype := dtype_beside(x.dtype, plain)) is not None:
        return dtype
    if is_inexact(plain):
        _refuse_fractions(x, f"a {plain} array")
    raise no_common_integer(x.dtype, plain)


def _refuse_kind(kind: str) -> NoReturn:
    raise TypeError(f"A Variable combines with numbers, arrays and Variables, not {kind}.")


def _refuse_fractions(x: Variable, other: str) -> NoReturn:
    raise InvalidType(
        f"Combining a Variable of {x.dtype} with {other} would lose the fractions. "
        "Convert the Variable with functions.cast(x, 'float32')."
    )
