"""Maxima and minima over axes."""

from __future__ import annotations

import math
from typing import Any

from chainer_lite.autograd.batching.constants import without_gradient
from chainer_lite.autograd.batching.rules import along_shifted_axes
from chainer_lite.autograd.checks import any_input, as_axes, as_axis, float_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import Gradients, Op, Tangents, Wanted
from chainer_lite.autograd.ops.averaging import Sum, expand_reduced
from chainer_lite.autograd.ops.shaping import Reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Axes, Shape
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.operands import constant_variable, shifting_axes
from chainer_lite.kernels.reductions import reduction


class Weighted(Elementwise):
    """`x * weight`, where a weight of 0 blocks even infinity and NaN."""

    @staticmethod
    def value(x: Expr, weight: Expr) -> Expr:
        return m.where(m.equal(weight, 0), 0, x) * weight

    @staticmethod
    def grad(gy: Expr, x: Expr, weight: Expr) -> tuple[Expr, Expr]:
        return m.where(m.equal(weight, 0), 0, gy) * weight, gy * x


class Max(Op):
    axes: Shape
    keepdims: bool

    _retained_inputs = _retained_outputs = (0,)
    makes_new_gradients = True
    largest = True
    batch = along_shifted_axes

    def compute(self, x: Array) -> Array:
        return reduction.extreme(x, self.axes, self.largest, self.keepdims)

    def shares(self, x: Operand, y: Operand) -> Any:
        """The derivative by each element: 1 / n for each of n that tie, and 0 for the others."""
        return without_gradient(reduction.tie_shares, x, y, self.axes, lift=shifting_axes(2))

    def vjp(self, wanted: Wanted, gy: Operand, x: Operand, y: Operand) -> Gradients:
        return (Weighted().of(expand_reduced(gy, x.shape, self.axes), self.shares(x, y)),)

    def jvp(self, tangents: Tangents, x: Variable, y: Variable) -> RuleResult:
        return Sum(self.axes, self.keepdims).apply(Weighted().apply((*tangents, self.shares(x, y))))


class Min(Max):
    largest = False


def _nonempty_axes(op: str, x: Variable, axis: Axes | None) -> Shape:
    axes = as_axes(op, axis, x.ndim)
    if any(x.shape[axis] == 0 for axis in axes):
        raise InvalidType(f"{op}: there is nothing to choose from (x: {x.shape}, axis: {axis}).")
    return axes


def max(x: Operand, axis: Axes | None = None, keepdims: bool = False) -> Variable:
    """The maximum over an axis, a tuple of axes, or by default all. Ties share the gradient."""
    x = float_input("max", "x", x)
    return Max(_nonempty_axes("max", x, axis), keepdims).apply((x,))[0]


def min(x: Operand, axis: Axes | None = None, keepdims: bool = False) -> Variable:
    """The minimum over an axis, a tuple of axes, or by default all. Ties share the gradient."""
    x = float_input("min", "x", x)
    return Min(_nonempty_axes("min", x, axis), keepdims).apply((x,))[0]


def _for_each_example(x: Variable, axis: int | None, largest: bool) -> tuple[Variable, int, bool]:
    if axis is None:
        return Reshape((len(x), math.prod(x.shape[1:]))).of(x), 1, largest
    return x, axis + 1, largest


def _position(op: str, x: Operand, axis: int | None, largest: bool) -> Variable:
    x = any_input(op, "x", x)
    axis = None if axis is None else as_axis(op, axis, x.ndim)
    _nonempty_axes(op, x, axis)
    with x.device.create_context():
        found = without_gradient(reduction.arg_extreme, x, axis, largest, lift=_for_each_example)
    return constant_variable(found)


def argmax(x: Operand, axis: int | None = None) -> Variable:
    """The int32 index of the first maximum along `axis`, or in the flattened `x`."""
    return _position("argmax", x, axis, largest=True)


def argmin(x: Operand, axis: int | None = None) -> Variable:
    """The int32 index of the first minimum along `axis`, or in the flattened `x`."""
    return _position("argmin", x, axis, largest=False)
