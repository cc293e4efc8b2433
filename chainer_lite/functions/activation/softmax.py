"""Softmax and its logarithm."""

from __future__ import annotations

from chainer_lite.autograd.checks import as_axis, float_input
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.ops.arithmetic import Mul, Sub
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.autograd.ops.shaping import Cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape, is_gpu_array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.functions.math.exponential import Exp
from chainer_lite.kernels.activation import softmax as kernels


class _AlongAxis(Op):
    _retained_outputs = (0,)
    makes_new_gradients = True

    def __init__(self, axis: int | Shape) -> None:
        self.axis = axis

    def total(self, x: Operand) -> Operand:
        axes = self.axis if isinstance(self.axis, tuple) else (self.axis,)
        return Sum(axes, keepdims=True).of(x)

    def wide_gradient(self, gy: Operand, y: Operand) -> Operand:
        raise NotImplementedError

    def vjp(self, wanted: Wanted, gy: Operand, y: Operand) -> Gradients:
        if type(self.axis) is int and is_gpu_array(gy):
            return (kernels.gradient_on_cupy(gy, y, self.axis, isinstance(self, LogSoftmax)),)
        wide = working_dtype(y.dtype)
        if wide == y.dtype:
            return (self.wide_gradient(gy, y),)
        return (Cast(y.dtype).of(self.wide_gradient(Cast(wide).of(gy), Cast(wide).of(y))),)


class Softmax(_AlongAxis):
    def compute(self, x: Array) -> Array:
        return kernels.softmax(x, self.axis)

    def wide_gradient(self, gy: Operand, y: Operand) -> Operand:
        return Mul().of(y, Sub().of(gy, self.total(Mul().of(y, gy))))


def softmax(x: Operand, axis: int = 1) -> Variable:
    """`exp(x)`, scaled to sum to 1 along `axis`.

    Logits of +inf share all the mass, and so do logits that are all -inf.
    """
    x = float_input("softmax", "x", x)
    return Softmax(as_axis("softmax", axis, x.ndim)).apply((x,))[0]


class LogSoftmax(_AlongAxis):
    def compute(self, x: Array) -> Array:
        return kernels.log_softmax(x, self.axis)

    def wide_gradient(self, gy: Operand, y: Operand) -> Operand:
        return Sub().of(gy, Mul().of(Exp().of(y), self.total(gy)))


def log_softmax(x: Operand, axis: int = 1) -> Variable:
    """`log(softmax(x))`, which stays finite where the softmax underflows."""
    x = float_input("log_softmax", "x", x)
    return LogSoftmax(as_axis("log_softmax", axis, x.ndim)).apply((x,))[0]
