"""A fully connected layer that drops weights at random (after Wan et al. 2013)."""

from __future__ import annotations

from chainer_lite.autograd.batching.constants import (
    drawn,
    stackwise,
    stop_gradient,
    without_gradient,
)
from chainer_lite.autograd.batching.rules import all_batched, folded, unfolded
from chainer_lite.autograd.bilinear import BilinearOp
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import check_ndim, float_input, real_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Wanted
from chainer_lite.autograd.ops.arithmetic import Add
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.autograd.ops.shaping import with_example_ndim
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.promotion import Autocast
from chainer_lite.functions.connection.linear import LinearFunction
from chainer_lite.functions.connection.weights import check_features, layer_inputs
from chainer_lite.functions.operands import as_drop_ratio, as_rows
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.linalg import dropconnect as kernels


class SimplifiedDropconnect(BilinearOp):
    """The layer's output, or with another `result` one of its gradients."""

    scale: float
    result: str = kernels.Y

    _autocast = Autocast.HALF
    _retained_inputs = (0, 1, 2)

    def compute(self, a: Array, b: Array, mask: Array, bias: Array | None = None) -> Array:
        y = kernels.masked_product(self.result, a, b, mask, self.scale)
        return y if bias is None else Add().of(y, bias)

    def vjp(self, wanted: Wanted, gy: Operand, a: Operand, b: Operand, mask: Operand) -> Gradients:
        names = kernels.others(self.result)
        operands = {self.result: gy, names[0]: a, names[1]: b}

        def gradient(name: str) -> Operand:
            factors = [operands[other] for other in kernels.others(name)]
            return SimplifiedDropconnect(self.scale, name).of(*factors, mask)

        return (
            gradient(names[0]) if 0 in wanted else None,
            gradient(names[1]) if 1 in wanted else None,
            None,
            Sum((0,), keepdims=False).of(gy) if 3 in wanted else None,
        )

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        a, b, mask, *bias = inputs
        names = (*kernels.others(self.result), "mask")
        batched = [name for name, axis in zip(names, axes, strict=False) if axis == 0]
        if not batched:
            y = self.fresh().of(a, b, mask)
        elif mask.ndim == 2 and {self.result, *batched} == {kernels.X, kernels.Y}:
            # The masked weights are shared, so the examples are only more rows.
            factors = (folded(a), b) if axes[0] == 0 else (a, folded(b))
            y = unfolded(self.fresh().of(*factors, mask), inputs[axes.index(0)].shape[:2])
        else:
            y = self.fresh().apply(all_batched(inputs[:3], axes[:3]))[0]
        if not bias:
            return y
        return y + (bias[0] if axes[3] is None else with_example_ndim(bias[0], 2))


def _for_each_example(x: Variable, shape: Shape, ratio: float) -> tuple[Variable, Shape, float]:
    return x, (len(x), *shape), ratio


def simplified_dropconnect(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    ratio: float = 0.5,
    train: bool = True,
    mask: Operand | None = None,
    use_batchwise_mask: bool = True,
) -> Variable:
    """`linear`, with each weight dropped with probability `ratio` and the rest scaled to make up.

    Each example drops its own weights, unless `use_batchwise_mask` is false. A given `mask`, like W
    or (batch, *W.shape), multiplies the weights in place of a random one, and gets no gradient. If
    `train` is false, the ratio counts as 0; `config.train` is not consulted.
    """
    op = "simplified_dropconnect"
    ratio = as_drop_ratio(op, "ratio", ratio, train)
    x, W = as_rows(op, "x", x), float_input(op, "W", W)
    check_ndim(op, "W", W, 2, "(outputs, features)")
    check_features(op, x, W, x.shape[1])
    inputs = layer_inputs(op, x, W, b, len(W))
    if mask is None and not train:
        return LinearFunction().apply(inputs)[0]

    shapes = (W.shape, (len(x), *W.shape))
    given = None if mask is None else real_input(op, "mask", mask)
    with device_context(op, (x, given)):
        if given is None:
            shape = shapes[bool(use_batchwise_mask)]
            kept = drawn(kernels.draw_mask, x, shape, ratio, lift=_for_each_example)
        elif given.shape not in shapes:
            raise InvalidType(
                f"{op}: mask must have shape {shapes[0]} or {shapes[1]}, but has {given.shape}."
            )
        elif given.dtype != bool:
            kept = without_gradient(basic.cast, given, x.dtype, lift=stackwise)
        else:
            kept = stop_gradient(given)
    node = SimplifiedDropconnect(1 / (1 - ratio) if train else 1.0)
    return node.apply((*inputs[:2], kept, *inputs[2:]))[0]
