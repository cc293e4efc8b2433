"""Ops that change an array's shape, order or dtype."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import any_input, as_axes, as_integers
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import DType, is_float
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.reductions import reduction


class Reshape(Op):
    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def compute(self, x: Array) -> Array:
        return basic.reshape(x, self.shape)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Reshape(self.inputs[0].shape).of(gy),)


class Transpose(Op):
    def __init__(self, axes: Shape) -> None:
        self.axes = axes

    def compute(self, x: Array) -> Array:
        return basic.transpose(x, self.axes)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        inverse = tuple(map(self.axes.index, range(len(self.axes))))
        return (Transpose(inverse).of(gy),)


class BroadcastTo(Op):
    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def compute(self, x: Array) -> Array:
        return basic.broadcast_to(x, self.shape)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (SumTo(self.inputs[0].shape).of(gy),)


class SumTo(Op):
    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def compute(self, x: Array) -> Array:
        return reduction.sum_to(x, self.shape)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (BroadcastTo(self.inputs[0].shape).of(gy),)


class Cast(Op):
    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype

    def compute(self, x: Array) -> Array:
        self.makes_new_gradients = x.dtype != self.dtype
        return basic.cast(x, self.dtype)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        source = self.inputs[0].dtype
        return (Cast(source).of(gy) if is_float(source) and is_float(self.dtype) else None,)


class Copy(Op):
    def compute(self, x: Array) -> Array:
        return basic.copy(x)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (gy,)


def reshape(x: Operand, shape: Any) -> Variable:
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


def transpose(x: Operand, axes: Any = None) -> Variable:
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


def broadcast_to(x: Operand, shape: Any) -> Variable:
    """Repeat `x` to fill `shape`, by NumPy's rules. The result is a view of `x`."""
    x, shape = any_input("broadcast_to", "x", x), as_integers("broadcast_to", "shape", shape)
    _check_broadcast("broadcast_to", x.shape, shape)
    return BroadcastTo(shape).apply((x,))[0]


def sum_to(x: Operand, shape: Any) -> Variable:
    """Sum `x` down to `shape`, over the axes along which `shape` would broadcast to it."""
    x, shape = any_input("sum_to", "x", x), as_integers("sum_to", "shape", shape)
    _check_broadcast("sum_to", shape, x.shape)
    return SumTo(shape).apply((x,))[0]


def cast(x: Operand, typ: Any) -> Variable:
    """`x` in the dtype `typ`. One that has it already is returned as it is, which saves a node."""
    if isinstance(x, Variable) and x._array is not None and x._array.dtype is typ:
        return x
    variable = any_input("cast", "x", x)
    return variable if variable.dtype == np.dtype(typ) else cast_anew(variable, typ)


def cast_anew(x: Operand, typ: Any) -> Variable:
    """Like `cast`, but the result is always a new Variable, as users' code may rely on."""
    dtype = np.dtype(typ)
    native = dtype if dtype.isnative else dtype.newbyteorder("=")
    return Cast(native).apply((any_input("cast", "x", x),))[0]
