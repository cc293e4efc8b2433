"""Layer normalization (Ba et al. 2016) and group normalization (Wu and He 2018)."""

from __future__ import annotations

import math

from chainer_lite.autograd.checks import float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.fused import FusedOp
from chainer_lite.autograd.op import Gradients, Wanted, residual
from chainer_lite.autograd.ops.averaging import average
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.backends.promotion import Autocast
from chainer_lite.functions.normalization.channels import channels_per_group
from chainer_lite.functions.operands import as_number
from chainer_lite.kernels.normalization import group as kernels


class GroupNormalization(FusedOp):
    """Normalizes each group of channels of each example. gamma and beta have the working dtype."""

    groups: int
    eps: float
    mean: Array | None = residual()  # both stay None for an empty x
    inverse_std: Array | None = residual()

    _autocast = Autocast.NOTHING
    _retained_inputs = (0, 1, 2)

    def compute(self, x: Array, gamma: Array, beta: Array) -> Array:
        y, self.mean, self.inverse_std = kernels.normalize(x, gamma, beta, self.groups, self.eps)
        return y

    def vjp(self, wanted: Wanted, gy: Array, x: Array, gamma: Array, _: Array) -> Gradients:
        return kernels.gradients(gy, x, gamma, self.mean, self.inverse_std, self.groups)

    def decomposition(self, x: Variable, gamma: Variable, beta: Variable) -> Variable:
        if x.size == 0:
            return x * 1
        rows = reshape(cast(x, gamma.dtype), (len(x), self.groups, -1))
        centered = rows - average(rows, 2, keepdims=True)
        standard = centered * (average(centered**2, 2, keepdims=True) + self.eps) ** -0.5
        by_channel = (-1,) + (1,) * (x.ndim - 2)
        y = reshape(standard, x.shape) * reshape(gamma, by_channel) + reshape(beta, by_channel)
        return cast(y, x.dtype)


class LayerNormalization(GroupNormalization):
    """Group normalization of a matrix, with one group."""


def count_units(op: str, x: Variable) -> int:
    if x.ndim == 0:
        raise InvalidType(f"{op}: x must have shape (..., units), but has no axes.")
    return x.shape[-1]


def parameter_along(op: str, name: str, value: Operand, x: Variable, axis: int) -> Variable:
    """Check a vector with an entry for each place on an axis, and give it the working dtype."""
    parameter = float_input(op, name, value)
    if parameter.shape != (x.shape[axis],):
        raise InvalidType(
            f"{op}: {name} must have shape {(x.shape[axis],)} "
            f"(x: {x.shape}, {name}: {parameter.shape})."
        )
    wide = working_dtype(x.dtype)
    return parameter if parameter.dtype == wide else cast(parameter, wide)


def group_normalization(
    x: Operand, groups: int, gamma: Operand, beta: Operand, eps: float = 1e-5
) -> Variable:
    """`(x - mean) / sqrt(var + eps) * gamma + beta`, over each group of channels of each example.

    x is (batch, channels, ...), and gamma and beta are (channels,). Groups are contiguous.
    """
    op = "group_normalization"
    x = float_input(op, "x", x)
    channels_per_group(op, x, groups)
    gamma = parameter_along(op, "gamma", gamma, x, 1)
    beta = parameter_along(op, "beta", beta, x, 1)
    return GroupNormalization(int(groups), as_number(op, "eps", eps)).apply((x, gamma, beta))[0]


def layer_normalization(x: Operand, gamma: Operand, beta: Operand, eps: float = 1e-5) -> Variable:
    """`(x - mean) / sqrt(var + eps) * gamma + beta`, with the statistics of the last axis of x.

    x is (..., units), and gamma and beta are (units,).

    ```python
    y = F.layer_normalization(np.array([[1.0, 3.0]]), np.ones(2), np.zeros(2))
    assert np.allclose(y.array, [[-1, 1]], atol=1e-4)
    ```
    """
    op = "layer_normalization"
    x = float_input(op, "x", x)
    units = count_units(op, x)
    gamma = parameter_along(op, "gamma", gamma, x, -1)
    beta = parameter_along(op, "beta", beta, x, -1)
    rows = x if x.ndim == 2 else reshape(x, (math.prod(x.shape[:-1]), units))
    (y,) = LayerNormalization(1, as_number(op, "eps", eps)).apply((rows, gamma, beta))
    return y if x.ndim == 2 else reshape(y, x.shape)
