"""Dividing by Euclidean norms, and the squared norm of each example."""

from __future__ import annotations

from chainer_lite.autograd.batching.rules import as_a_larger_batch
from chainer_lite.autograd.checks import as_axes, float_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.fused import FusedOp
from chainer_lite.autograd.op import Gradients, Op, Tangents, Wanted, residual
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.autograd.ops.shaping import Reshape, cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Axes, Shape
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.backends.promotion import Autocast
from chainer_lite.formulas import Expr
from chainer_lite.functions.linalg.norms import KinkedNorm
from chainer_lite.functions.normalization.channels import check_channels
from chainer_lite.functions.operands import as_number
from chainer_lite.kernels.reductions import norms


class NormalizeL2(FusedOp):
    eps: float
    axes: Shape
    norm: Array = residual()

    _retained_inputs = (0,)

    def compute(self, x: Array) -> Array:
        y, self.norm = norms.normalize(x, self.axes, self.eps)
        return y

    def vjp(self, wanted: Wanted, gy: Array, x: Array) -> Gradients:
        return (norms.normalize_gradient(gy, x, self.norm, self.axes, self.eps),)

    def decomposition(self, x: Variable) -> Variable:
        wide = cast(x, working_dtype(x.dtype))
        return cast(wide / (KinkedNorm(self.axes).apply((wide,))[0] + self.eps), x.dtype)


def normalize(x: Operand, eps: float = 1e-5, axis: Axes = 1) -> Variable:
    """`x / (norm + eps)`, with the Euclidean norm taken over an axis or a tuple of axes.

    The squares of x may overflow or underflow. At a zero vector the derivative is `1 / eps`.
    """
    x = float_input("normalize", "x", x)
    axes = tuple(sorted(as_axes("normalize", axis, x.ndim)))
    return NormalizeL2(as_number("normalize", "eps", eps), axes).apply((x,))[0]


class _TwiceProduct(Elementwise):
    @staticmethod
    def value(x: Expr, factor: Expr) -> Expr:
        return x * (factor * 2)


class BatchL2NormSquared(Op):
    _autocast = Autocast.FLOAT32
    _retained_inputs = (0,)
    makes_new_gradients = True
    batch = as_a_larger_batch

    def compute(self, x: Array) -> Array:
        return norms.squared_norms(x)

    def vjp(self, wanted: Wanted, gy: Operand, x: Operand) -> Gradients:
        return (_TwiceProduct().of(x, Reshape(gy.shape + (1,) * (x.ndim - 1)).of(gy)),)

    def jvp(self, tangents: Tangents, x: Variable) -> RuleResult:
        wide = working_dtype(x.dtype)
        terms = 2 * cast(x, wide) * cast(tangents[0], wide)
        return cast(Sum(tuple(range(1, x.ndim)), keepdims=False).of(terms), x.dtype)


def batch_l2_norm_squared(x: Operand) -> Variable:
    """The sum of the squares of each example: a vector, from x of shape (batch, channels, ...)."""
    x = float_input("batch_l2_norm_squared", "x", x)
    check_channels("batch_l2_norm_squared", x)
    return BatchL2NormSquared().apply((x,))[0]
