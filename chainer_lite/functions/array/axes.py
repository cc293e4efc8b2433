"""Adding, removing, reordering and reversing axes."""

from __future__ import annotations

from typing import overload

from chainer_lite.autograd.batching.rules import along_shifted_axes
from chainer_lite.autograd.checks import any_input, as_axes, as_axis, as_integers
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.averaging import reduced_shape
from chainer_lite.autograd.ops.shaping import Identity, Transpose, reshape, transpose
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Axes, Shape
from chainer_lite.kernels.arrays import basic


class Flip(LinearOp):
    axes: Shape

    batch = along_shifted_axes

    def compute(self, x: Array) -> Array:
        return basic.flip(x, self.axes)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Flip(self.axes).of(gy),)


@overload
def identity(x: Operand, /) -> Variable: ...
@overload
def identity(first: Operand, second: Operand, /, *others: Operand) -> tuple[Variable, ...]: ...
def identity(*inputs: Operand) -> Variable | tuple[Variable, ...]:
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


def squeeze(x: Operand, axis: Axes | None = None) -> Variable:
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


def moveaxis(x: Operand, source: Axes, destination: Axes) -> Variable:
    """Move an axis, or a tuple of axes, to new positions. The others keep their order."""
    x = any_input("moveaxis", "x", x)
    sources = as_axes("moveaxis", as_integers("moveaxis", "source", source), x.ndim)
    destinations = as_axes("moveaxis", as_integers("moveaxis", "destination", destination), x.ndim)
    if len(sources) != len(destinations):
        raise InvalidType(
            f"moveaxis: source {source} and destination {destination} must name as many axes."
        )
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(position, axis)
    return Transpose(tuple(order)).apply((x,))[0]


def rollaxis(x: Operand, axis: int, start: int = 0) -> Variable:
    """Move `axis` to lie before the axis that is now at `start`, or last if that is `x.ndim`."""
    x = any_input("rollaxis", "x", x)
    axis = as_axis("rollaxis", axis, x.ndim)
    start = x.ndim if start == x.ndim else as_axis("rollaxis", start, x.ndim)
    return moveaxis(x, axis, start - 1 if axis < start else start)


def _flipped(op: str, name: str, x: Operand, axis: Axes | None) -> Variable:
    x = any_input(op, name, x)
    return Flip(as_axes(op, axis, x.ndim)).apply((x,))[0]


def flip(x: Operand, axis: Axes | None) -> Variable:
    """Reverse an axis, a tuple of axes, or with None all of them. The result is a view."""
    return _flipped("flip", "x", x, axis)


def flipud(a: Operand) -> Variable:
    """Reverse axis 0: turn a matrix upside down."""
    return _flipped("flipud", "a", a, 0)


def fliplr(a: Operand) -> Variable:
    """Reverse axis 1: mirror a matrix from left to right."""
    return _flipped("fliplr", "a", a, 1)
