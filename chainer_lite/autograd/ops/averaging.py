"""Sums and means over axes."""

from __future__ import annotations

import math

from chainer_lite.autograd.batching.rules import along_shifted_axes
from chainer_lite.autograd.checks import as_axes, check_same_dtype, inexact_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.arithmetic import DivConstant
from chainer_lite.autograd.ops.shaping import BroadcastTo, Reshape, broadcast_to, cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Axes, Shape
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.backends.promotion import Autocast, result_dtype
from chainer_lite.kernels.reductions import reduction


def reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    if keepdims:
        return tuple([1 if axis in axes else length for axis, length in enumerate(shape)])
    return tuple([length for axis, length in enumerate(shape) if axis not in axes])


def expand_reduced(y: Operand, shape: Shape, axes: Shape) -> Operand:
    """Repeat a reduction's result along the reduced axes, back to `shape`."""
    return BroadcastTo(shape).of(Reshape(reduced_shape(shape, axes, True)).of(y))


class Sum(LinearOp):
    axes: Shape
    keepdims: bool

    _autocast = Autocast.FLOAT32
    batch = along_shifted_axes

    def divisor(self, shape: Shape) -> int:
        return 1

    def compute(self, x: Array) -> Array:
        shape = reduced_shape(x.shape, self.axes, self.keepdims)
        return reduction.scaled_sum(x, self.axes, self.divisor(x.shape), shape)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        shape = self.inputs[0].shape
        if (divisor := self.divisor(shape)) > 1:
            gy = DivConstant(float(divisor)).of(gy)
        return (expand_reduced(gy, shape, self.axes),)


class Mean(Sum):
    def divisor(self, shape: Shape) -> int:
        return math.prod([shape[axis] for axis in self.axes])


def sum(x: Operand, axis: Axes | None = None, keepdims: bool = False) -> Variable:
    """Sum over an axis, a tuple of axes, or by default all."""
    x = inexact_input("sum", "x", x)
    return Sum(as_axes("sum", axis, x.ndim), keepdims).apply((x,))[0]


def average(
    x: Operand, axis: Axes | None = None, weights: Operand | None = None, keepdims: bool = False
) -> Variable:
    """The mean over an axis, a tuple of axes, or by default all.

    `weights` has the shape of `x`, or is a vector as long as the one axis.
    """
    x = inexact_input("average", "x", x)
    axes = as_axes("average", axis, x.ndim)
    if weights is None:
        return Mean(axes, keepdims).apply((x,))[0]

    weights = inexact_input("average", "weights", weights)
    check_same_dtype("average", x=x, weights=weights)
    if len(axes) == 1 and weights.shape == (x.shape[axes[0]],):
        weights = reshape(weights, weights.shape + (1,) * (x.ndim - 1 - axes[0]))
    elif weights.shape != x.shape:
        raise InvalidType(
            f"average: weights must have the shape of x, or the length of the one axis "
            f"(x: {x.shape}, weights: {weights.shape}, axis: {axis})."
        )
    wide = working_dtype(x.dtype)
    weights = broadcast_to(cast(weights, wide), x.shape)
    mean = sum(cast(x, wide) * weights, axes, keepdims) / sum(weights, axes, keepdims)
    return cast(mean, result_dtype(x.dtype))
