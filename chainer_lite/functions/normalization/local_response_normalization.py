"""Local response normalization (Krizhevsky et al. 2012)."""

from __future__ import annotations

from chainer_lite.autograd.batching.rules import as_a_larger_batch
from chainer_lite.autograd.checks import as_integer, float_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.math.exponential import square
from chainer_lite.functions.normalization.channels import check_channels
from chainer_lite.functions.operands import as_number
from chainer_lite.kernels.reductions import norms


class SumNearbyChannels(LinearOp):
    """For each channel, the sum of those at most `reach` away. It is its own adjoint."""

    reach: int

    makes_new_gradients = True
    batch = as_a_larger_batch

    def compute(self, x: Array) -> Array:
        return norms.sum_nearby_channels(x, self.reach)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (SumNearbyChannels(self.reach).of(gy),)


class LocalResponseNormalization(Elementwise):
    @staticmethod
    def value(x: Expr, squares: Expr, *, k: Expr, alpha: Expr, exponent: Expr) -> Expr:
        return x * m.constant_power(k + alpha * squares, exponent)


def local_response_normalization(
    x: Operand, n: int = 5, k: float = 2, alpha: float = 1e-4, beta: float = 0.75
) -> Variable:
    """`x / (k + alpha * s) ** beta`, where s sums the squares of channels up to `n // 2` away.

    x is (batch, channels, ...). Unlike in Caffe and PyTorch, alpha is not divided by n.
    """
    op = "local_response_normalization"
    x = float_input(op, "x", x)
    check_channels(op, x)
    n, k = as_integer(op, "n", n, 1), as_number(op, "k", k)
    alpha, beta = as_number(op, "alpha", alpha), as_number(op, "beta", beta)
    wide = cast(x, working_dtype(x.dtype))
    (squares,) = SumNearbyChannels(n // 2).apply((square(wide),))
    node = LocalResponseNormalization(k, alpha, -beta)
    return cast(node.apply((wide, squares))[0], x.dtype)
