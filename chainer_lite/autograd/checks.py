"""Input checks that built-in functions share. Each error names the op and what it got."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends import promotion
from chainer_lite.backends.arrays import MaskedArrayError, Shape, as_plain
from chainer_lite.backends.dtypes import FLOAT32, DType, is_complex, is_float, is_inexact
from chainer_lite.backends.tracers import active_tracer, active_tracers


def not_float(op: str, name: str, dtype: DType) -> InvalidType:
    if is_complex(dtype):
        return InvalidType(
            f"{op}: {name} is {dtype}, but must be a real float, since {op} has no rule for "
            "complex numbers. Give it the `.real` and `.imag` parts, or their `abs`."
        )
    return InvalidType(
        f"{op}: {name} is {dtype}, but must be a float. Convert it with astype('float32')."
    )


def dtype_mismatch(op: str, name: str, dtype: DType, other: str, other_dtype: DType) -> InvalidType:
    """Advises converting the first input, unless that would lose a part of it or wrap it."""
    keeps_first = not is_float(other_dtype) and (is_float(dtype) or np.can_cast(other_dtype, dtype))
    if is_complex(dtype) or is_complex(other_dtype):
        keeps_first = not is_complex(other_dtype)
    remedy = f"{other}.astype('{dtype}')" if keeps_first else f"{name}.astype('{other_dtype}')"
    return InvalidType(
        f"{op}: {name} is {dtype} but {other} is {other_dtype}. Convert the input with {remedy}."
    )


def kind_of(value: object) -> str:
    """The name of a value's type with its article, such as 'an int'."""
    name = value.__class__.__name__
    return f"an {name}" if name.lower().startswith((*"aeio", "nd")) else f"a {name}"


def any_input(op: str, name: str, value: Operand) -> Variable:
    """Return an input of any dtype as a Variable."""
    try:
        x = (
            value
            if isinstance(value, Variable) and not value._stands_for_array
            else as_variable(value)
        )
    except MaskedArrayError as error:
        raise InvalidType(f"{op}: {name}: {error}") from None
    except TypeError:
        raise InvalidType(
            f"{op}: {name} is {kind_of(value)}, but must be a Variable or an array."
        ) from None
    if x._array is None:
        raise InvalidType(f"{op}: {name} is None, or a Variable that has no array yet.")
    return x


def float_input(op: str, name: str, value: Operand) -> Variable:
    if (
        isinstance(value, Variable)
        and value._node.dtype is FLOAT32
        and value._array is not None
        and not value._stands_for_array
    ):
        return value
    x = any_input(op, name, value)
    if not is_float(x._array.dtype):
        raise not_float(op, name, x.dtype)
    return x


def inexact_input(op: str, name: str, value: Operand) -> Variable:
    """Return a float or complex input as a Variable."""
    if type(value) is Variable and value._node.dtype is FLOAT32 and value._array is not None:
        return value
    x = any_input(op, name, value)
    if not is_inexact(x._array.dtype):
        raise not_float(op, name, x.dtype)
    return x


def real_input(op: str, name: str, value: Operand) -> Variable:
    """Return an input of any dtype but a complex one as a Variable."""
    x = any_input(op, name, value)
    if x._array.dtype.kind == "c":
        raise not_float(op, name, x.dtype)
    return x


def integer_input(op: str, name: str, value: Operand) -> Variable:
    x = any_input(op, name, value)
    if x._array.dtype.kind not in "iu":
        raise InvalidType(
            f"{op}: {name} is {x.dtype}, but must be an integer. Convert it with astype('int32')."
        )
    return x


def check_same_dtype(op: str, **inputs: Variable) -> None:
    (first, x), *others = inputs.items()
    for name, other in others:
        if other.dtype != x.dtype and not promotion.autocast_joins(x.dtype, other.dtype):
            raise dtype_mismatch(op, first, x.dtype, name, other.dtype)


def common_integer_dtype(a: DType, b: DType) -> DType:
    """`promotion.common_integer_dtype`, or an error."""
    if (dtype := promotion.common_integer_dtype(a, b)) is None:
        raise no_common_integer(a, b)
    return dtype


def no_common_integer(a: DType, b: DType) -> InvalidType:
    return InvalidType(
        f"No integer dtype holds both {a} and {b}. Convert one of them with `astype`."
    )


def check_ndim(op: str, name: str, x: Variable, ndim: int, layout: str) -> None:
    if x.ndim != ndim:
        raise InvalidType(f"{op}: {name} must have shape {layout}, but has shape {x.shape}.")


def as_integer(op: str, name: str, value: Any, least: int | None = None) -> int:
    if type(value) is not int:
        value = as_plain(value)
        if active_tracers:
            active_tracer().concretize(value, "its use as an integer")
    try:
        integer = operator.index(value)
    except TypeError:
        raise InvalidType(f"{op}: {name} must be an integer, but is {value!r}.") from None
    if least is not None and integer < least:
        raise InvalidType(f"{op}: {name} must be at least {least}, but is {integer}.")
    return integer


def as_ignore_label(op: str, value: Any) -> int | None:
    """Check an `ignore_label`: None or an integer, which may be written as a float."""
    if value is None or type(value) is int:
        return value
    if isinstance(value, float | np.floating) and value.is_integer():
        return int(value)
    return as_integer(op, "ignore_label", value)


def as_integers(op: str, name: str, value: Any) -> Shape:
    """An integer or a sequence of them, as a tuple."""
    if type(value) is int:
        return (value,)
    if type(value) is not tuple and not issubclass((value := as_plain(value)).__class__, Iterable):
        return (as_integer(op, name, value),)
    if active_tracers and type(value) is not tuple:
        active_tracer().concretize(value, "its use as integers")
    try:
        return tuple(map(operator.index, value))
    except TypeError:
        raise InvalidType(f"{op}: {name} must be integers, but is {value!r}.") from None


def as_axis(op: str, axis: Any, ndim: int) -> int:
    """One axis, counted from the front."""
    if type(axis) is not int:
        axis = as_integer(op, "axis", axis)
    if not -ndim <= axis < ndim:
        raise InvalidType(f"{op}: axis {axis} is out of range for {ndim} dimensions.")
    return int(axis % ndim)


def as_axes(op: str, axis: Any, ndim: int) -> Shape:
    """Distinct axes in the order given, counted from the front. None means all."""
    if axis is None:
        return tuple(range(ndim))
    axes = tuple([as_axis(op, one, ndim) for one in as_integers(op, "axis", axis)])
    if len(set(axes)) < len(axes):
        raise InvalidType(f"{op}: axis {axis} names an axis twice.")
    return axes


def check_choice(op: str, name: str, value: object, *choices: object) -> None:
    if value not in choices:
        listed = " or ".join(map(repr, choices))
        raise InvalidType(f"{op}: {name} must be {listed}, but is {value!r}.")


def check_labels(op: str, name: str, scores: Variable, t: Variable) -> None:
    """Check that t has an integer for each position of scores, (batch, classes, ...)."""
    integer_input(op, "t", t)
    shape = scores.shape
    if len(shape) < 2 or shape[1] == 0 or t.shape != shape[:1] + shape[2:]:
        raise InvalidType(
            f"{op}: {name} must have shape (batch, classes, ...), and t the same without the "
            f"classes ({name}: {shape}, t: {t.shape})."
        )
