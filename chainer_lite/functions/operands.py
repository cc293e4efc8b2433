"""Checks of the numbers and the second arrays that elementwise functions take."""

from __future__ import annotations

import numbers
from typing import Any

from chainer_lite.backends.arrays import is_array
from chainer_lite.core.checks import any_input, as_axis, check_same_dtype, float_input
from chainer_lite.core.errors import InvalidType
from chainer_lite.core.ops.arithmetic import like
from chainer_lite.core.ops.shaping import Reshape
from chainer_lite.core.variable import Operand, Variable, as_variable
from chainer_lite.kernels import basic
from chainer_lite.kernels.reduction import broadcast_axes


def as_number(op: str, name: str, value: Any) -> float:
    """A setting as a Python float. A Variable is refused, since it would get no gradient."""
    if type(value) is float or isinstance(value, numbers.Real):
        return float(value)
    if is_array(value) and value.size == 1:
        return float(value.item())
    got = f"an array of shape {value.shape}" if is_array(value) else f"a {type(value).__name__}"
    raise InvalidType(f"{op}: {name} must be a number, but is {got}.")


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


def spread_over(op: str, x: Variable, name: str, value: Operand) -> Variable:
    """A number, array or Variable that must broadcast to `x`. The first two take its dtype."""
    if isinstance(value, numbers.Real):
        return as_variable(basic.full((), float(value), x.dtype, x.device))
    y = any_input(op, name, value)
    try:
        broadcast_axes(y.shape, x.shape)
    except ValueError as error:
        raise InvalidType(f"{op}: {name} of {error}.") from None
    return like(x, value)
