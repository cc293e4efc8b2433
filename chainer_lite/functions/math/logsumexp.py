"""The logarithm of a sum of exponentials."""

from __future__ import annotations

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.batching.rules import along_shifted_axes
from chainer_lite.autograd.checks import as_axes, float_input
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import Gradients, Op, Tangents, Wanted
from chainer_lite.autograd.ops.arithmetic import Mul
from chainer_lite.autograd.ops.averaging import Sum, reduced_shape
from chainer_lite.autograd.ops.shaping import Copy, Reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Axes, Shape
from chainer_lite.backends.promotion import Autocast
from chainer_lite.functions.activation.softmax import Softmax
from chainer_lite.kernels.activation import softmax as kernels


class LogSumExp(Op):
    axes: Shape

    _autocast = Autocast.FLOAT32
    _retained_inputs = (0,)
    makes_new_gradients = True
    batch = along_shifted_axes

    def compute(self, x: Array) -> Array:
        return kernels.logsumexp(x, self.axes)

    def vjp(self, wanted: Wanted, gy: Operand, x: Operand) -> Gradients:
        # Not exp(x - y): rounding a large y loses the digits that make the shares sum to 1.
        shares = Softmax(self.axes).of(x)
        return (Mul().of(shares, Reshape(reduced_shape(x.shape, self.axes, True)).of(gy)),)

    def jvp(self, tangents: Tangents, x: Variable) -> RuleResult:
        return Sum(self.axes, keepdims=False).apply((Softmax(self.axes).of(x) * tangents[0],))


def logsumexp(x: Operand, axis: Axes | None = None) -> Variable:
    """`log(sum(exp(x)))` over an axis, a tuple of axes, or by default all, with no overflow.

    The sum of nothing gives -inf. The gradient is `softmax(x)`, also where x is infinite.
    """
    x = float_input("logsumexp", "x", x)
    axes = as_axes("logsumexp", axis, x.ndim)
    return LogSumExp(axes).of(x) if axes else Copy().of(in_float32(x))
