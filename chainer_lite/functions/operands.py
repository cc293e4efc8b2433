"""Checking and preparing the operands that several families of functions take."""

from __future__ import annotations

import math
import typing
from typing import Any

import numpy as np

from chainer_lite.autograd.batching.constants import Lift
from chainer_lite.autograd.batching.rules import shifted
from chainer_lite.autograd.checks import (
    as_axis,
    check_same_dtype,
    float_input,
    kind_of,
    real_input,
)
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.op import Op
from chainer_lite.autograd.ops.arithmetic import like
from chainer_lite.autograd.ops.shaping import Reshape, cast, reshape
from chainer_lite.autograd.variable import Operand, Variable, as_variable, new_variable
from chainer_lite.backends.arrays import as_plain, is_array
from chainer_lite.backends.dtypes import is_inexact, is_real_number, working_dtype
from chainer_lite.backends.promotion import result_dtype
from chainer_lite.backends.tracers import active_tracer, active_tracers
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.reductions.reduction import broadcast_axes
from chainer_lite.tracing.proxy import as_fill


def as_number(op: str, name: str, value: Any) -> float:
    """A setting as a Python float. A Variable is refused, since it would get no gradient."""
    if type(value) is float or is_real_number(value):
        return float(value)
    if is_array(value) and value.size == 1:
        if active_tracers:
            active_tracer().concretize(value, "its use as a number")
        return float(as_plain(value).item())
    got = f"an array of shape {value.shape}" if is_array(value) else kind_of(value)
    raise InvalidType(f"{op}: {name} must be a number, but is {got}.")


def as_drop_ratio(op: str, name: str, value: Any, is_training: bool) -> float:
    """A probability of dropping. Outside training it is not used, so any number will do."""
    ratio = as_number(op, name, value)
    if is_training and not 0 <= ratio < 1:
        raise InvalidType(f"{op}: {name} must be at least 0 and below 1, but is {value}.")
    return ratio


def check_needs_no_gradient(op: str, name: str, value: Operand) -> None:
    if isinstance(value, Variable) and value.requires_grad:
        raise InvalidType(f"{op}: {name} gets no gradient, so pass its `.array`.")


def check_fill(op: str, name: str, value: Any, x: Variable) -> None:
    """Check that a number to fill with survives conversion to the dtype of an integer `x`."""
    if not is_inexact(x.dtype):
        with np.errstate(invalid="ignore"):
            if np.asarray(value).astype(x.dtype) != value:
                raise InvalidType(f"{op}: {name} is {value}, which {x.dtype} cannot hold.")


def as_rows(op: str, name: str, value: Operand) -> Variable:
    """A batch as a matrix, with each example flattened."""
    x = float_input(op, name, value)
    if x.ndim < 2:
        raise InvalidType(f"{op}: {name} must have shape (batch, ...), but has shape {x.shape}.")
    return x if x.ndim == 2 else reshape(x, (len(x), math.prod(x.shape[1:])))


def matching_inputs(op: str, **inputs: Operand) -> tuple[Variable, ...]:
    """Float inputs that must have one shape, as Variables."""
    variables = {name: float_input(op, name, value) for name, value in inputs.items()}
    if len({x.shape for x in variables.values()}) > 1:
        shapes = ", ".join(f"{name}: {x.shape}" for name, x in variables.items())
        raise InvalidType(f"{op}: the inputs must have the same shape ({shapes}).")
    return tuple(variables.values())


def aligned(op: str, x: Variable, name: str, value: Operand, axis: int) -> Variable:
    """Reshape an input so that its axes broadcast along those of `x` from `axis` on."""
    y = float_input(op, name, value)
    check_same_dtype(op, x=x, **{name: y})
    if y.ndim == 0:
        return y
    start = as_axis(op, axis, x.ndim)
    after = x.ndim - start - y.ndim
    if after < 0 or any(length not in (1, x.shape[at]) for at, length in enumerate(y.shape, start)):
        raise InvalidType(
            f"{op}: {name} must match the axes of x from axis {axis} on "
            f"(x: {x.shape}, {name}: {y.shape})."
        )
    return Reshape(y.shape + (1,) * after).apply((y,))[0] if after else y


def spread_over(op: str, x: Variable, name: str, value: Operand | float) -> Variable:
    """A number, array or Variable that must broadcast to `x`. The first two take its dtype."""
    if is_real_number(value):
        return as_variable(basic.full((), as_fill(value), x.dtype, x.device))
    y = real_input(op, name, typing.cast(Operand, value))
    try:
        broadcast_axes(y.shape, x.shape)
    except ValueError as error:
        raise InvalidType(f"{op}: {name} of {error}.") from None
    return like(x, value)


def along(op: str, x: Variable, axis: int | None) -> tuple[Variable, int]:
    """`x` and an axis counted from the front. None means the one axis of the flattened `x`."""
    if axis is None:
        return x if x.ndim == 1 else reshape(x, x.size), 0
    return x, as_axis(op, axis, x.ndim)


def at(x: Variable, axis: int, index: Any) -> Variable:
    """`x` indexed along one axis, counted from the front."""
    return x[(slice(None),) * axis + (index,)]


def shifting_axes(position: int) -> Lift:
    """The `lift` of a kernel whose argument at `position` is an axis or a tuple of axes."""

    def lift(*args: Any) -> tuple[Any, ...]:
        axes = args[position]
        moved_on = shifted(axes) if type(axes) is tuple else axes + 1
        return (*args[:position], moved_on, *args[position + 1 :])

    return lift


def constant_variable(array: Operand) -> Variable:
    """`as_variable`, which also turns a TracedArray into an ordinary Variable."""
    return new_variable(array._array, False) if isinstance(array, Variable) else as_variable(array)


def apply_widely(node: Op, *inputs: Variable) -> Variable:
    """Apply an op in the working dtype, so that its gradient's steps are taken in that too."""
    dtype = inputs[0].dtype
    return cast(node.apply([cast(x, working_dtype(dtype)) for x in inputs])[0], result_dtype(dtype))
