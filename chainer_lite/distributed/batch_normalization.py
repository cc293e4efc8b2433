"""Batch normalization with the statistics of all ranks' batches together."""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.autograd.op import Gradients, Op, Wanted, exempt, residual
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.distributed.functions import check_not_transformed
from chainer_lite.distributed.group import Group
from chainer_lite.functions import sum as total
from chainer_lite.functions.normalization.batch_normalization import BatchNormalization, normalized
from chainer_lite.kernels.normalization import batch as normalization
from chainer_lite.kernels.normalization.batch_on_cupy import standardized_gradient

_NAME = "MultiNodeBatchNormalization"
_ONLY_REVERSE_MODE = exempt("it communicates, so it is never applied inside vmap or jvp")


class SumOverRanks(Op):
    """The sum of all ranks' x. It is its own adjoint."""

    group: Group

    is_pure = False
    _needs_cotangents = True  # only the ranks' losses define its derivative
    jvp = batch = _ONLY_REVERSE_MODE

    def __post_init__(self) -> None:
        check_not_transformed(_NAME)

    def compute(self, x: Array) -> Array:
        return self.group.allreduce(x)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (SumOverRanks(self.group).of(gy),)


class JointBatchNormalization(BatchNormalization):
    """Normalizes x by the statistics of all ranks' x together.

    The gradients of gamma and beta are this rank's part, as those of other parameters are.
    """

    group: Group
    total_count: int = residual()

    is_pure = False
    _needs_cotangents = True  # only the ranks' losses define its derivative
    jvp = batch = _ONLY_REVERSE_MODE

    def __post_init__(self) -> None:
        check_not_transformed(_NAME)

    def count(self, x: Variable) -> int:
        return self.total_count

    def compute(self, x: Array, gamma: Array, beta: Array) -> Array:
        own_count = math.prod([x.shape[axis] for axis in self.axes])
        counts = self.group._roll_call(f"a batch normalization of {gamma.shape}", own_count)
        self.total_count = int(counts.sum())
        mean, var = normalization.statistics(x, self.axes)
        # Each rank fills a row. Raw moments would be less to send, but lose a small variance.
        xp = array_module(x)
        table = xp.zeros((self.group.size, 3, *mean.shape), mean.dtype)
        if own_count:
            row = table[self.group.rank]
            row[0], row[1], row[2] = own_count / self.total_count, mean, var
        self.group._add_up(table, "the statistics of a batch normalization")
        shares, means, variances = table.swapaxes(0, 1).astype(np.float64)
        joint_mean = (shares * means).sum(axis=0)
        joint_var = (shares * (variances + (means - joint_mean) ** 2)).sum(axis=0)
        self.mean, self.var = joint_mean.astype(mean.dtype), joint_var.astype(mean.dtype)
        return normalization.normalize(x, gamma, beta, self.mean, self.var, self.eps)

    def vjp(self, wanted: Wanted, gy: Array, x: Array, gamma: Array, beta: Array) -> Gradients:
        parameters = gamma, beta, self.mean, self.var
        own = normalization.fixed_gradients(gy, x, parameters, self.eps, self.axes, (1, 2))[1:3]
        sums = array_module(x).stack(own).reshape(2, *self.mean.shape)
        self.group._add_up(sums, "the gradient of a batch normalization")
        operands = gy, x, self.mean, self.var, gamma.reshape(self.mean.shape), *sums
        scalars = self.eps, 1 / max(self.total_count, 1)
        return *standardized_gradient.evaluate(operands, scalars), *own

    def decomposition(self, x: Variable, gamma: Variable, beta: Variable) -> Variable:
        def joint_mean(values: Variable) -> Variable:
            part = total(values, self.axes, keepdims=True) / max(self.total_count, 1)
            return SumOverRanks(self.group).apply((part,))[0]

        wide = cast(x, gamma.dtype)
        mean = joint_mean(wide)
        return normalized(x, self.eps, self.axes, gamma, beta, mean, joint_mean((wide - mean) ** 2))
