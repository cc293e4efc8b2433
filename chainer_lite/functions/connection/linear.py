"""The fully connected layer."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from chainer_lite.autograd.batching.rules import folded, unfolded
from chainer_lite.autograd.bilinear import BilinearOp
from chainer_lite.autograd.checks import check_ndim, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.gradient_forms import ENOUGH_ROWS, DeferredProduct
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Wanted
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.autograd.ops.products import MatMul
from chainer_lite.autograd.ops.shaping import Cast, Reshape, with_example_ndim
from chainer_lite.autograd.variable import Operand, Variable, new_variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.promotion import Autocast
from chainer_lite.configuration import current_settings
from chainer_lite.functions.connection.weights import check_features, layer_inputs
from chainer_lite.kernels.linalg import matmul as kernels
from chainer_lite.kernels.reductions.reduction import sum_rows


class LinearFunction(BilinearOp):
    """`x @ W.T + b`. Under autocast, W may have another dtype than x and b.

    Each pass then converts W for itself, so the graph keeps no copy for each step of an RNN.
    """

    _autocast = Autocast.HALF
    _autocast_skips = (1,)

    def compute(self, x: Array, W: Array, *b: Array) -> Array:
        return kernels.linear(x, _like(W, x), *b)

    def _compute_all(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:  # saves a call
        return (self.compute(*inputs) if inputs[0].itemsize == 2 else kernels.linear(*inputs),)

    def vjp_on_arrays(self, wanted: Wanted, gy: Array) -> Gradients:
        x, W = self.inputs[0]._data, self.inputs[1]._data
        if gy.itemsize == 2 or x is None:
            return self.vjp(wanted, gy, x, W)
        gx = kernels.matmul(gy, W, False, False) if 0 in wanted else None
        if len(gy) < ENOUGH_ROWS:
            return gx, DeferredProduct(gy, x), DeferredProduct(gy)
        gW = kernels.matmul(gy, x, True, False) if 1 in wanted else None
        return gx, gW, sum_rows(gy) if 2 in wanted else None

    def get_retained_inputs(self) -> tuple[Any, ...]:
        """x and W. x is None if it was not kept."""
        retained = super().get_retained_inputs()
        return (None, *retained) if self._is_built_in and len(retained) == 1 else retained

    def vjp(self, wanted: Wanted, gy: Operand, x: Operand, W: Operand) -> Gradients:
        if x is None and 1 in wanted:
            raise RuntimeError(
                "linear: a LowRankAdapter has frozen W, so the input that its gradient needs was "
                "not kept. Set its requires_grad to True before the forward pass."
            )
        return (
            MatMul().of(gy, _like(W, gy)) if 0 in wanted else None,
            _like(MatMul(transa=True).of(gy, x), W) if 1 in wanted else None,
            Sum((0,), keepdims=False).of(gy) if 2 in wanted else None,
        )

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        x, W, *bias = inputs
        if 0 not in axes[1:]:
            return unfolded(LinearFunction().of(folded(x), W, *bias), x.shape[:2])
        y = MatMul(transb=True).of(x, _like(W, x))
        if not bias:
            return y
        return y + (bias[0] if axes[2] is None else with_example_ndim(bias[0], 2))


def _of_frozen_weight(W: Variable) -> LinearFunction:
    """Only W's gradient needs x. `grad` may ask that of any frozen weight but an adapter's base."""
    op = LinearFunction()
    if op._is_built_in and getattr(W, "_is_base_weight", False):
        op._retained_inputs = (1,)
    return op


def _like(x: Any, model: Operand) -> Any:
    return x if x.dtype == model.dtype else Cast(model.dtype).of(x)


def _reshaped(x: Variable, shape: Shape) -> Variable:
    """An op is needed only for a graph or a mode, and takes a large part of a token's time."""
    settings = current_settings()
    if settings.enable_backprop or settings._has_modes or type(x._array) is not np.ndarray:
        return Reshape(shape).apply((x,))[0]
    return new_variable(x._array.reshape(shape), x._node.requires_grad)


def count_features(x: Variable, n_batch_axes: int) -> int:
    shape = x.shape
    if not 0 < n_batch_axes < len(shape):
        raise InvalidType(
            f"linear: x needs at least one batch axis and one more for the features "
            f"(x: {shape}, n_batch_axes: {n_batch_axes})."
        )
    return math.prod(shape[n_batch_axes:])


def linear(x: Operand, W: Operand, b: Operand | None = None, n_batch_axes: int = 1) -> Variable:
    """`x @ W.T + b`, where W is (outputs, features) and b is (outputs,).

    The first `n_batch_axes` axes of `x` are kept, and the others are flattened into the features.

    ```python
    x, W = np.ones((8, 10, 3), np.float32), np.ones((5, 3), np.float32)
    assert F.linear(x, W, n_batch_axes=2).shape == (8, 10, 5)
    ```
    """
    x, W = float_input("linear", "x", x), float_input("linear", "W", W)
    op = LinearFunction() if W._node.requires_grad else _of_frozen_weight(W)
    shape, W_shape = x._array.shape, W._array.shape
    if len(shape) == len(W_shape) == 2 and n_batch_axes == 1 and shape[1] == W_shape[1]:
        return op.apply(layer_inputs("linear", x, W, b, W_shape[:1]))[0]
    check_ndim("linear", "W", W, 2, "(outputs, features)")
    outputs, features = W_shape
    batch = shape[:n_batch_axes]
    check_features("linear", x, W, count_features(x, n_batch_axes))
    if len(shape) > 2:
        x = _reshaped(x, (math.prod(batch), features))
    (y,) = op.apply(layer_inputs("linear", x, W, b, outputs))
    return y if n_batch_axes == 1 else _reshaped(y, (*batch, outputs))
