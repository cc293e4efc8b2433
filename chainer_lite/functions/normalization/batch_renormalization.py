"""Batch renormalization (Ioffe 2017)."""

from __future__ import annotations

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.batching.rules import shifted
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.functions.normalization.batch_normalization import (
    BatchNormalization,
    batch_axes,
    with_fixed_statistics,
)
from chainer_lite.functions.normalization.running_averages import (
    Decay,
    as_decay,
    check_can_update,
    running_arrays,
)
from chainer_lite.functions.operands import as_number
from chainer_lite.kernels.normalization import batch as normalization


class BatchRenormalization(BatchNormalization):
    """Batch normalization whose last two inputs are the statistics of x, to save computing them."""

    _retained_inputs = (0, 1, 2, 3, 4)

    def compute(self, x: Array, gamma: Array, beta: Array, *statistics: Array) -> Array:
        self.mean, self.var = statistics
        return normalization.normalize(x, gamma, beta, self.mean, self.var, self.eps)

    def vjp(self, wanted: Wanted, gy: Array, *inputs: Array) -> Gradients:
        return *super().vjp(wanted, gy, *inputs[:3]), None, None

    def decomposition(self, x: Variable, gamma: Variable, beta: Variable, *_: Variable) -> Variable:
        return super().decomposition(x, gamma, beta)


def _corrections(limits: tuple[float, ...], *statistics: Array) -> tuple[Array, ...]:
    """The scale and shift, from the batch's mean and variance and then the running ones."""
    return normalization.corrections(statistics[:2], statistics[2:], limits)


def batch_renormalization(
    x: Operand,
    gamma: Operand,
    beta: Operand,
    rmax: float,
    dmax: float,
    eps: float = 2e-5,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    decay: Decay = 0.9,
    update_statistics: bool = False,
) -> Variable:
    """`batch_normalization`, corrected towards what the running statistics would give.

    The standardized x is scaled by at most `rmax` either way, and shifted by at most `dmax`. These
    corrections pass no gradient. Both running arrays are required, and change only if
    `update_statistics` is true, which raises for an x that `vmap` has batched.
    """
    op = "batch_renormalization"
    x = float_input(op, "x", x)
    gamma, beta = float_input(op, "gamma", gamma), float_input(op, "beta", beta)
    if running_mean is None or running_var is None:
        raise InvalidType(f"{op}: running_mean and running_var are required.")
    eps, decay = as_number(op, "eps", eps), as_decay(op, decay)
    rmax, dmax = as_number(op, "rmax", rmax), as_number(op, "dmax", dmax)
    if not (rmax >= 1 and dmax >= 0):
        raise InvalidType(
            f"{op}: it needs rmax >= 1 and dmax >= 0, but they are {rmax} and {dmax}."
        )
    running = running_arrays(op, running_mean=running_mean, running_var=running_var)
    axes = batch_axes(op, x, None, gamma=gamma, beta=beta, **running)
    if update_statistics:
        check_can_update(op, x, running)

    gamma, beta = (cast(parameter, working_dtype(x.dtype)) for parameter in (gamma, beta))
    with device_context(op, (x, gamma, beta, *running.values())):
        statistics = without_gradient(
            normalization.statistics, x, axes, lift=lambda x, axes: (x, shifted(axes))
        )
        operands = map(as_variable, (*statistics, *running.values()))
        scale, shift = without_gradient(_corrections, (eps, rmax, dmax), *operands, lift=stackwise)
        node = BatchRenormalization(eps, axes)
        (y,) = node.apply((x, gamma * scale, beta + gamma * shift, *statistics))
        if update_statistics:
            node.update_averages(x, decay, *running.values())
    return y


def fixed_batch_renormalization(
    x: Operand, gamma: Operand, beta: Operand, mean: Operand, var: Operand, eps: float = 2e-5
) -> Variable:
    """The same as `fixed_batch_normalization`: given statistics need no correction."""
    op = "fixed_batch_renormalization"
    return with_fixed_statistics(op, x, eps, None, gamma=gamma, beta=beta, mean=mean, var=var)
