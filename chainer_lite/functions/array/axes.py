"""Adding, removing and reordering axes."""

from __future__ import annotations

from typing import Any

from chainer_lite.core.checks import any_input, as_axes, as_axis
from chainer_lite.core.errors import InvalidType
from chainer_lite.core.op import Identity
from chainer_lite.core.ops.averaging import reduced_shape
from chainer_lite.core.ops.shaping import reshape, transpose
from chainer_lite.core.variable import Operand, Variable


def identity(*inputs: Operand) -> Any:
    """The inputs as new Variables on the same arrays: one alone, or several as a tuple."""
    outputs = Identity().apply(inputs)
    return outputs[0] if len(outputs) == 1 else outputs


def flatten(x: Operand) -> Variable:
    """All elements of `x` as a vector."""
    x = any_input("flatten", "x", x)
    return reshape(x, x.size)


def expand_dims(x: Operand, axis: int) -> Variable:
    """Insert an axis of length 1, which becomes `axis` of the result."""
    x = any_input("expand_dims", "x", x)
    axis = as_axis("expand_dims", axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(x: Operand, axis: Any = None) -> Variable:
    """Remove the given axes of length 1, or by default all such."""
    x = any_input("squeeze", "x", x)
    axes = as_axes("squeeze", axis, x.ndim)
    removable = tuple(one for one in axes if x.shape[one] == 1)
    if axis is not None and removable != axes:
        raise InvalidType(f"squeeze: axis {axis} of shape {x.shape} does not have length 1.")
    return reshape(x, reduced_shape(x.shape, removable, keepdims=False))


def swapaxes(x: Operand, axis1: int, axis2: int) -> Variable:
    """Exchange two axes."""
    x = any_input("swapaxes", "x", x)
    first, second = (as_axis("swapaxes", axis, x.ndim) for axis in (axis1, axis2))
    order = list(range(x.ndim))
    order[first], order[second] = second, first
    return transpose(x, order)
