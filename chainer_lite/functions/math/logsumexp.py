"""The logarithm of a sum of exponentials."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.checks import as_axes, float_input
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.ops.arithmetic import Mul
from chainer_lite.autograd.ops.averaging import reduced_shape
from chainer_lite.autograd.ops.shaping import Copy, Reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.functions.activation.softmax import Softmax
from chainer_lite.kernels.activation import softmax as kernels


class LogSumExp(Op):
    _retained_inputs = (0,)
    makes_new_gradients = True

    def __init__(self, axes: Shape) -> None:
        self.axes = axes

    def compute(self, x: Array) -> Array:
        return kernels.logsumexp(x, self.axes)

    def vjp(self, wanted: Wanted, gy: Operand, x: Operand) -> Gradients:
        # Not exp(x - y): rounding a large y loses the digits that make the shares sum to 1.
        shares = Softmax(self.axes).of(x)
        return (Mul().of(shares, Reshape(reduced_shape(x.shape, self.axes, True)).of(gy)),)


def logsumexp(x: Operand, axis: Any = None) -> Variable:
    """`log(sum(exp(x)))` over an axis, a tuple of axes, or by default all, with no overflow.

    The sum of nothing gives -inf. The gradient is `softmax(x)`, also where x is infinite.
    """
    x = float_input("logsumexp", "x", x)
    axes = as_axes("logsumexp", axis, x.ndim)
    return (LogSumExp(axes) if axes else Copy()).apply((x,))[0]
