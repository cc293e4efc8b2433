"""Root mean square normalization (Zhang and Sennrich 2019)."""

from __future__ import annotations

from chainer_lite.autograd.checks import float_input
from chainer_lite.autograd.fused import FusedOp
from chainer_lite.autograd.op import Gradients, Wanted, residual
from chainer_lite.autograd.ops.averaging import average
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.promotion import Autocast
from chainer_lite.functions.normalization.group_normalization import count_units, parameter_along
from chainer_lite.functions.operands import as_number
from chainer_lite.kernels.normalization import rms as kernels


class RMSNormalization(FusedOp):
    """Divides each row by its root mean square. gamma has the working dtype."""

    eps: float
    inverse_rms: Array | None = residual()

    _autocast = Autocast.NOTHING
    _retained_inputs = (0, 1)

    def compute(self, x: Array, gamma: Array) -> Array:
        y, self.inverse_rms = kernels.normalize(x, gamma, self.eps)
        return y

    def vjp(self, wanted: Wanted, gy: Array, x: Array, gamma: Array) -> Gradients:
        return kernels.gradients(gy, x, gamma, self.inverse_rms)

    def decomposition(self, x: Variable, gamma: Variable) -> Variable:
        if x.size == 0:
            return x * 1
        wide = cast(x, gamma.dtype)
        unit = wide * (average(wide**2, -1, keepdims=True) + self.eps) ** -0.5
        return cast(unit * gamma, x.dtype)


def rms_normalization(x: Operand, gamma: Operand, eps: float = 1e-6) -> Variable:
    """`x / sqrt(mean(x**2) + eps) * gamma`, with the mean taken over the last axis.

    x is (..., units), and gamma is (units,) and may have any float dtype.
    """
    op = "rms_normalization"
    x = float_input(op, "x", x)
    count_units(op, x)
    gamma = parameter_along(op, "gamma", gamma, x, -1)
    return RMSNormalization(as_number(op, "eps", eps)).apply((x, gamma))[0]
