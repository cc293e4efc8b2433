"""Batch normalization (Ioffe and Szegedy 2015)."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import as_axes, float_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.fused import FusedOp
from chainer_lite.autograd.op import Gradients, Wanted, residual
from chainer_lite.autograd.ops.averaging import average, reduced_shape
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Axes, Shape
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.backends.promotion import Autocast
from chainer_lite.backends.tracers import active_tracer, active_tracers
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.normalization.running_averages import (
    Decay,
    as_decay,
    check_can_update,
    running_arrays,
    update_averages,
)
from chainer_lite.functions.operands import as_number
from chainer_lite.kernels.normalization import batch as normalization


class _Normalized(Elementwise):
    @staticmethod
    def value(x: Expr, gamma: Expr, beta: Expr, mean: Expr, var: Expr, *, eps: Expr) -> Expr:
        return (x - mean) * (gamma / m.sqrt(var + eps)) + beta


def normalized(x: Variable, eps: float, axes: Shape, *parameters: Variable) -> Variable:
    """x normalized in the working dtype. The parameters are gamma, beta, mean and var."""
    wide, shape = working_dtype(x.dtype), reduced_shape(x.shape, axes, keepdims=True)
    inputs = (cast(x, wide), *(reshape(cast(one, wide), shape) for one in parameters))
    return cast(_Normalized(eps).apply(inputs)[0], x.dtype)


class FixedBatchNormalization(FusedOp):
    """Normalizes x by a given mean and var. Those, gamma and beta have the working dtype."""

    eps: float
    axes: Shape

    _autocast = Autocast.NOTHING
    _retained_inputs = (0, 1, 2, 3, 4)

    def compute(self, x: Array, *parameters: Array) -> Array:
        return normalization.normalize_fixed(x, parameters, self.eps, self.axes)

    def vjp(self, wanted: Wanted, gy: Array, x: Array, *parameters: Array) -> Gradients:
        return normalization.fixed_gradients(gy, x, parameters, self.eps, self.axes, wanted)

    def decomposition(self, x: Variable, *parameters: Variable) -> Variable:
        return normalized(x, self.eps, self.axes, *parameters)


class BatchNormalization(FusedOp):
    """Normalizes x by its own statistics over `axes`. gamma and beta have the working dtype."""

    eps: float
    axes: Shape
    mean: Array = residual()
    var: Array = residual()

    _autocast = Autocast.NOTHING
    _retained_inputs = tuple(range(3))

    def compute(self, x: Array, gamma: Array, beta: Array) -> Array:
        self.mean, self.var = normalization.statistics(x, self.axes)
        return normalization.normalize(x, gamma, beta, self.mean, self.var, self.eps)

    def count(self, x: Variable) -> int:
        """How many values each statistic is taken over."""
        return math.prod([x.shape[axis] for axis in self.axes])

    def update_averages(self, x: Variable, decay: Decay, mean: Array, var: Array) -> None:
        """Move the running arrays towards the statistics of x, to which this op was applied."""
        has_computed = self.mean is not None  # not so if vmap has batched gamma or beta
        batch = (
            (self.mean, self.var) if has_computed else normalization.statistics(x.array, self.axes)
        )
        update_averages((mean, var), batch, self.count(x), decay)

    def vjp(self, wanted: Wanted, gy: Array, x: Array, gamma: Array, _: Array) -> Gradients:
        return normalization.normalize_gradients(
            gy, x, gamma, self.mean, self.var, self.eps, self.axes
        )

    def decomposition(self, x: Variable, gamma: Variable, beta: Variable) -> Variable:
        if x.size == 0:
            return x * 1
        wide = cast(x, gamma.dtype)
        mean = average(wide, self.axes, keepdims=True)
        var = average((wide - mean) ** 2, self.axes)
        return normalized(x, self.eps, self.axes, gamma, beta, mean, var)


def batch_axes(op: str, x: Variable, axis: Axes | None, **parameters: Any) -> Shape:
    """The axes to take statistics over. Each parameter must have the shape of the others."""
    if axis is None and x.ndim:
        axes = (0, *range(parameters["gamma"].ndim + 1, x.ndim))
    else:
        axes = tuple(sorted(as_axes(op, 0 if axis is None else axis, x.ndim)))
    shape = reduced_shape(x.shape, axes, keepdims=False)
    for name, parameter in parameters.items():
        if parameter.shape != shape:
            raise InvalidType(
                f"{op}: {name} must have shape {shape}, which is that of x without the axes "
                f"{axes} (x: {x.shape}, {name}: {parameter.shape})."
            )
    return axes


def batch_normalization(
    x: Operand,
    gamma: Operand,
    beta: Operand,
    *,
    eps: float = 2e-5,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    decay: Decay = 0.9,
    axis: Axes | None = None,
) -> Variable:
    """`(x - mean) / sqrt(var + eps) * gamma + beta`, with the mean and variance of x over `axis`.

    By default gamma and beta match the axes of x from 1 on, and the statistics are over all others.
    The running arrays, if given, keep `decay` of their value and take the rest from this batch, in
    place; the variance that they take is the unbiased one. They may be float32 beside a 16-bit x.
    A batch that is empty, or whose statistics are not all finite, leaves them alone. An x that
    `vmap` has batched cannot update them, and raises.

    ```python
    x = np.array([[1.0, 10.0], [3.0, 30.0]])
    y = F.batch_normalization(x, np.ones(2), np.zeros(2))
    assert np.allclose(y.array, [[-1, -1], [1, 1]], atol=1e-4)
    ```
    """
    averages = running_mean, running_var
    return with_batch_statistics(BatchNormalization, (x, gamma, beta), averages, eps, decay, axis)


def with_batch_statistics(
    make_node: Callable[[float, Shape], BatchNormalization],
    inputs: tuple[Operand, ...],
    averages: tuple[Array | None, Array | None],
    eps: float,
    decay: Decay,
    axis: Axes | None,
) -> Variable:
    op = "batch_normalization"
    x, gamma, beta = map(float_input, [op] * 3, ("x", "gamma", "beta"), inputs)
    eps, decay = as_number(op, "eps", eps), as_decay(op, decay)
    running = running_arrays(op, running_mean=averages[0], running_var=averages[1])
    axes = batch_axes(op, x, axis, gamma=gamma, beta=beta, **running)
    wide, node = working_dtype(x.dtype), make_node(eps, axes)
    check_can_update(op, x, running)
    with device_context(op, (x, *running.values())):
        (y,) = node.apply((x, cast(gamma, wide), cast(beta, wide)))
        if node.count(x) == 1:
            warnings.warn(
                f"{op}: each statistic is taken over one value (x: {x.shape}), so the result is "
                "just beta. For inference, use `using_config('train', False)`.",
                stacklevel=3,
            )
        if running:
            node.update_averages(x, decay, *running.values())
    return y


def with_fixed_statistics(
    op: str, x: Operand, eps: float, axis: Axes | None, **given: Operand
) -> Variable:
    x = float_input(op, "x", x)
    parameters = {name: float_input(op, name, value) for name, value in given.items()}
    eps = as_number(op, "eps", eps)
    axes, wide = batch_axes(op, x, axis, **parameters), working_dtype(x.dtype)
    if active_tracers:
        active_tracer().normalizes_with([parameters["mean"], parameters["var"]])
    inputs = (x, *[cast(parameter, wide) for parameter in parameters.values()])
    return FixedBatchNormalization(eps, axes).apply(inputs)[0]


def fixed_batch_normalization(
    x: Operand,
    gamma: Operand,
    beta: Operand,
    mean: Operand,
    var: Operand,
    eps: float = 2e-5,
    axis: Axes | None = None,
) -> Variable:
    """`batch_normalization` with given statistics, for inference. All five inputs get gradients."""
    op = "fixed_batch_normalization"
    return with_fixed_statistics(op, x, eps, axis, gamma=gamma, beta=beta, mean=mean, var=var)
