"""Decorrelated batch normalization (Huang et al. 2018)."""

from __future__ import annotations

import math
from typing import Any

from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import Gradients, Op, Tangents, Wanted
from chainer_lite.autograd.ops.arithmetic import sum_of
from chainer_lite.autograd.ops.averaging import average
from chainer_lite.autograd.ops.products import matmul
from chainer_lite.autograd.ops.shaping import Copy, cast, reshape, transpose
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import FLOAT64, working_dtype
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.functions.normalization.channels import channels_per_group
from chainer_lite.functions.normalization.running_averages import (
    Decay,
    as_decay,
    check_can_update,
    running_arrays,
    update_averages,
)
from chainer_lite.functions.operands import as_number
from chainer_lite.kernels.linalg import decompositions


class InverseRoot(Op):
    """`p = (a + eps I) ** -0.5`. Unlike the eigenvectors, it is smooth where eigenvalues are equal.

    The other two outputs, the eigenvalues and eigenvectors of p, are constants for `SolveLyapunov`.
    """

    eps: float

    _retained_outputs = (0, 1, 2)
    vjp_takes_variables = True
    batch = as_a_stack

    def compute(self, a: Array) -> tuple[Array, ...]:
        p, spectrum = decompositions.inverse_root(a, self.eps)
        return p, *spectrum

    def vjp(self, wanted: Wanted, gp: Variable, *operands: Variable) -> Gradients:
        p, *spectrum = operands[2:]
        inverse = p @ p
        return (-(inverse @ SolveLyapunov().of(p, gp, *spectrum) @ inverse),)

    def jvp(self, tangents: Tangents, p: Variable, *spectrum: Variable) -> RuleResult:
        inverse = p @ p
        return SolveLyapunov().of(p, -(inverse @ tangents[0] @ inverse), *spectrum), None, None


class SolveLyapunov(Op):
    """The x for which `p @ x + x @ p` is b, given p, b, and p's eigenvalues and eigenvectors."""

    _retained_inputs = (0, 2, 3)
    _retained_outputs = (0,)
    vjp_takes_variables = True
    batch = as_a_stack

    def compute(self, p: Array, b: Array, values: Array, vectors: Array) -> Array:
        return decompositions.solve_lyapunov((values, vectors), b)

    def vjp(self, wanted: Wanted, gx: Variable, p: Variable, *retained: Variable) -> Gradients:
        *spectrum, x = retained
        gb = SolveLyapunov().of(p, gx, *spectrum)
        return -(matmul(gb, x, transb=True) + matmul(x, gb, transa=True)), gb, None, None

    def jvp(self, tangents: Tangents, p: Variable, *retained: Variable) -> RuleResult:
        (tp, tb), (*spectrum, x) = tangents[:2], retained
        change = sum_of(tb, None if tp is None else -(tp @ x + x @ tp))
        return None if change is None else SolveLyapunov().of(p, change, *spectrum)


def _check_statistics(op: str, x: Variable, groups: int, **statistics: Any) -> None:
    """Check the groups, and the shapes of a mean and a projection if those are given."""
    size = channels_per_group(op, x, groups)
    shapes = ((groups, size), (groups, size, size))
    for (name, given), shape in zip(statistics.items(), shapes, strict=False):
        if given.shape != shape:
            raise InvalidType(
                f"{op}: {name} must have shape {shape} "
                f"(x: {x.shape}, groups: {groups}, {name}: {given.shape})."
            )


def _by_group(x: Variable, groups: int) -> Variable:
    """x as (groups, channels of a group, samples), in the working dtype."""
    batch, channels, *size = x.shape
    swapped = transpose(cast(x, working_dtype(x.dtype)), (1, 0, *range(2, x.ndim)))
    return reshape(swapped, (groups, channels // groups, batch * math.prod(size)))


def _like(x: Variable, by_group: Variable) -> Variable:
    batch, channels, *size = x.shape
    swapped = reshape(by_group, (channels, batch, *size))
    return cast(transpose(swapped, (1, 0, *range(2, x.ndim))), x.dtype)


def decorrelated_batch_normalization(
    x: Operand,
    *,
    groups: int = 16,
    eps: float = 2e-5,
    running_mean: Array | None = None,
    running_projection: Array | None = None,
    decay: Decay = 0.9,
) -> Variable:
    """Whiten each group of adjacent channels of x, (batch, channels, ...), over all other axes.

    The centered group is multiplied by its projection, `(covariance + eps I) ** -0.5`. The running
    arrays, (groups, n) and (groups, n, n) for n channels in a group, keep `decay` of their value
    and take the rest from this batch, in place. The projection that they take is scaled by
    `m / (m - 1)` for m samples. They may be float32 beside a 16-bit x. A batch that is empty, or
    whose statistics are not all finite, leaves them alone. An x that `vmap` has batched cannot
    update them, and raises.
    """
    op = "decorrelated_batch_normalization"
    x = float_input(op, "x", x)
    eps, decay = as_number(op, "eps", eps), as_decay(op, decay)
    running = running_arrays(op, running_mean=running_mean, running_projection=running_projection)
    _check_statistics(op, x, groups, **running)
    check_can_update(op, x, running)
    if x.size == 0:
        return Copy().apply((x,))[0]

    samples = _by_group(x, groups)
    count = samples.shape[2]
    mean = average(samples, 2, keepdims=True)
    centered = samples - mean
    # The matrices are small, and their derivative holds the fourth power of the projection.
    covariance = cast(matmul(centered, centered, transb=True), FLOAT64) / count
    projection = cast(InverseRoot(eps).apply((covariance,))[0], samples.dtype)
    if running:
        with device_context(op, (x, *running.values())):
            update_averages(running.values(), (mean.array, projection.array), count, decay)
    return _like(x, matmul(projection, centered))


def fixed_decorrelated_batch_normalization(
    x: Operand, mean: Operand, projection: Operand, groups: int = 16
) -> Variable:
    """`decorrelated_batch_normalization` with given statistics. All three inputs get gradients."""
    op = "fixed_decorrelated_batch_normalization"
    x, mean = float_input(op, "x", x), float_input(op, "mean", mean)
    projection = float_input(op, "projection", projection)
    _check_statistics(op, x, groups, mean=mean, projection=projection)
    active_tracer().normalizes_with([mean, projection])
    samples = _by_group(x, groups)
    centered = samples - reshape(cast(mean, samples.dtype), (*mean.shape, 1))
    return _like(x, matmul(cast(projection, samples.dtype), centered))
