"""Ops that change an array's shape, order or dtype."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from chainer_lite.autograd.checks import any_input, as_axes, as_integers
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Tangents, Wanted
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Axes, Shape, ShapeLike
from chainer_lite.backends.dtypes import DType, is_complex, is_inexact
from chainer_lite.backends.promotion import Autocast
from chainer_lite.kernels.arrays import basic, complex_parts
from chainer_lite.kernels.reductions import reduction

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class Identity(LinearOp):
    _autocast = Autocast.NOTHING

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        return inputs

    def vjp(self, wanted: Wanted, *gys: Operand) -> Gradients:
        return gys

    def jvp(self, tangents: Tangents, *retained: Variable) -> RuleResult:
        return tangents

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return Identity().apply(all_batched(inputs, axes))


class Reshape(LinearOp):
    shape: Shape

    def compute(self, x: Array) -> Array:
        return basic.reshape(x, self.shape)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Reshape(self.inputs[0].shape).of(gy),)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        size, *example = inputs[0].shape
        rest = math.prod(example) // max(-math.prod(self.shape), 1)
        return Reshape((size, *[rest if n == -1 else n for n in self.shape])).apply(inputs)


class Transpose(LinearOp):
    axes: Shape

    def compute(self, x: Array) -> Array:
        return basic.transpose(x, self.axes)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        inverse = tuple(map(self.axes.index, range(len(self.axes))))
        return (Transpose(inverse).of(gy),)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return Transpose((0, *[axis + 1 for axis in self.axes])).apply(inputs)


class BroadcastTo(LinearOp):
    shape: Shape

    def compute(self, x: Array) -> Array:
        return basic.broadcast_to(x, self.shape)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (SumTo(self.inputs[0].shape).of(gy),)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        x = with_example_ndim(inputs[0], len(self.shape))
        return BroadcastTo((len(x), *self.shape)).apply((x,))


class SumTo(LinearOp):
    shape: Shape

    def compute(self, x: Array) -> Array:
        return reduction.sum_to(x, self.shape)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (BroadcastTo(self.inputs[0].shape).of(gy),)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        (x,), ones = inputs, (1,) * (inputs[0].ndim - 1 - len(self.shape))
        return Reshape((len(x), *self.shape)).apply(SumTo((len(x), *ones, *self.shape)).apply((x,)))


class Cast(LinearOp):
    dtype: DType

    @property
    def makes_new_gradients(self) -> bool:  # type: ignore[override]
        return bool(self.inputs[0].dtype != self.dtype)

    def compute(self, x: Array) -> Array:
        return basic.cast(x, self.dtype)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        source = self.inputs[0].dtype
        return (
            _cast_quietly(gy, source) if is_inexact(source) and is_inexact(self.dtype) else None,
        )

    def jvp(self, tangents: Tangents, *retained: Variable) -> RuleResult:
        return (_cast_quietly(tangents[0], self.dtype),)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return Cast(self.dtype).apply(inputs)


def _cast_quietly(x: Any, dtype: DType) -> Any:
    """`Cast` of a gradient or a tangent, where dropping the imaginary part deserves no warning."""
    return Cast(dtype).of(Real().of(x) if is_complex(x.dtype) and not is_complex(dtype) else x)


class Real(LinearOp):
    """The real part of a complex array. It is the transpose of a cast to complex."""

    makes_new_gradients = True

    def compute(self, z: Array) -> Array:
        return complex_parts.real_part(z)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Cast(self.inputs[0].dtype).of(gy),)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return Real().apply(inputs)


class Copy(LinearOp):
    def compute(self, x: Array) -> Array:
        return basic.copy(x)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (gy,)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return Copy().apply(inputs)


def spread_to(x: Variable, shape: Shape) -> Variable:
    """`x` broadcast to a shape, with no node if it has that already."""
    return x if x.shape == shape else BroadcastTo(shape).apply((x,))[0]


def batch_size(inputs: Inputs, axes: BatchAxes) -> int:
    """The number of examples that a `batch` rule is given."""
    return len(inputs[axes.index(0)])


def all_batched(inputs: Inputs, axes: BatchAxes) -> Inputs:
    """The inputs of a `batch` rule, with the shared ones broadcast along the batch axis."""
    size, pairs = batch_size(inputs, axes), zip(inputs, axes, strict=True)
    return tuple([x if axis == 0 else spread_to(x, (size, *x.shape)) for x, axis in pairs])


def with_example_ndim(x: Variable, ndim: int) -> Variable:
    """Insert axes of length 1 behind the batch axis, until each example has `ndim`."""
    ones = (1,) * (ndim + 1 - x.ndim)
    return Reshape((len(x), *ones, *x.shape[1:])).apply((x,))[0] if ones else x


def aligned(inputs: Inputs, axes: BatchAxes) -> Inputs:
    """The inputs of a `batch` rule, such that they broadcast together as the examples do."""
    pairs = list(zip(inputs, axes, strict=True))
    ndim = max([x.ndim - (axis == 0) for x, axis in pairs])
    return tuple([with_example_ndim(x, ndim) if axis == 0 else x for x, axis in pairs])


def reshape(x: Operand, shape: ShapeLike) -> Variable:
    """Give `x` another shape with the same number of elements. One length may be -1."""
    x, shape = any_input("reshape", "x", x), as_integers("reshape", "shape", shape)
    known = math.prod([length for length in shape if length != -1])
    if -1 in shape:
        fits = shape.count(-1) == 1 and known > 0 and x.size % known == 0
    else:
        fits = known == x.size
    if not fits or min(shape, default=0) < -1:
        raise InvalidType(f"reshape: x has shape {x.shape}, which cannot become {shape}.")
    return Reshape(shape).apply((x,))[0]


def transpose(x: Operand, axes: Axes | None = None) -> Variable:
    """Permute the axes of `x`. By default they are reversed."""
    x = any_input("transpose", "x", x)
    order = tuple(reversed(range(x.ndim))) if axes is None else as_axes("transpose", axes, x.ndim)
    if len(order) != x.ndim:
        raise InvalidType(f"transpose: axes {axes} must name every axis of shape {x.shape}.")
    return Transpose(order).apply((x,))[0]


def _check_broadcast(op: str, smaller: Shape, larger: Shape) -> None:
    try:
        reduction.broadcast_axes(smaller, larger)
    except ValueError as error:
        raise InvalidType(f"{op}: {error}.") from None


def broadcast_to(x: Operand, shape: ShapeLike) -> Variable:
    """Repeat `x` to fill `shape`, by NumPy's rules. The result is a view of `x`."""
    x, shape = any_input("broadcast_to", "x", x), as_integers("broadcast_to", "shape", shape)
    _check_broadcast("broadcast_to", x.shape, shape)
    return BroadcastTo(shape).apply((x,))[0]


def sum_to(x: Operand, shape: ShapeLike) -> Variable:
    """Sum `x` down to `shape`, over the axes along which `shape` would broadcast to it."""
    x, shape = any_input("sum_to", "x", x), as_integers("sum_to", "shape", shape)
    _check_broadcast("sum_to", shape, x.shape)
    return SumTo(shape).apply((x,))[0]


def cast(x: Operand, typ: DTypeLike) -> Variable:
    """`x` in the dtype `typ`. One that has it already is returned as it is, which saves a node."""
    if isinstance(x, Variable) and x._array is not None and x._array.dtype is typ:
        return x
    variable = any_input("cast", "x", x)
    return variable if variable.dtype == np.dtype(typ) else cast_anew(variable, typ)


def cast_anew(x: Operand, typ: DTypeLike) -> Variable:
    """Convert to a dtype. The result is always a new Variable, as users' code may rely on."""
    dtype = np.dtype(typ)
    native = dtype if dtype.isnative else dtype.newbyteorder("=")
    return Cast(native).apply((any_input("cast", "x", x),))[0]


def summed_to(x: Variable, shape: Shape) -> Variable:
    """`x` summed over the axes along which an array of this shape would broadcast to it."""
    return x if x.shape == shape else SumTo(shape).of(x)
