"""Input checks that built-in functions share. Each error names the op and what it got."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from chainer_lite.backends.arrays import Shape
from chainer_lite.backends.dtypes import DType, is_float
from chainer_lite.core.errors import InvalidType
from chainer_lite.core.variable import Operand, Variable, as_variable


def not_float(op: str, name: str, dtype: DType) -> InvalidType:
    return InvalidType(
        f"{op}: {name} is {dtype}, but must be a float. Convert it with astype('float32')."
    )


def dtype_mismatch(op: str, name: str, dtype: DType, other: str, other_dtype: DType) -> InvalidType:
    return InvalidType(
        f"{op}: {name} is {dtype} but {other} is {other_dtype}. "
        f"Convert the input with {name}.astype('{other_dtype}')."
    )


def any_input(op: str, name: str, value: Operand) -> Variable:
    """Return an input of any dtype as a Variable."""
    try:
        x = value if isinstance(value, Variable) else as_variable(value)
    except TypeError:
        raise InvalidType(
            f"{op}: {name} is a {type(value).__name__}, but must be a Variable or an array."
        ) from None
    if x._array is None:
        raise InvalidType(f"{op}: {name} is None, or a Variable that has no array yet.")
    return x


def float_input(op: str, name: str, value: Operand) -> Variable:
    x = any_input(op, name, value)
    if not is_float(x._array.dtype):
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
        if other.dtype != x.dtype:
            raise dtype_mismatch(op, first, x.dtype, name, other.dtype)


def check_ndim(op: str, name: str, x: Variable, ndim: int, layout: str) -> None:
    if x.ndim != ndim:
        raise InvalidType(f"{op}: {name} must have shape {layout}, but has shape {x.shape}.")


def as_integers(op: str, name: str, value: Any) -> Shape:
    """An integer or a sequence of them, as a tuple."""
    try:
        return tuple(map(operator.index, value if isinstance(value, Iterable) else (value,)))
    except TypeError:
        raise InvalidType(f"{op}: {name} must be integers, but is {value!r}.") from None


def as_axis(op: str, axis: Any, ndim: int) -> int:
    """One axis, counted from the front."""
    try:
        axis = operator.index(axis)
    except TypeError:
        raise InvalidType(f"{op}: axis must be an integer, but is {axis!r}.") from None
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
