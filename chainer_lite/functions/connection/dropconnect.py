"""A fully connected layer that drops weights at random (after Wan et al. 2013)."""

from __future__ import annotations

from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import any_input, check_ndim, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.ops.arithmetic import Add
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.connection.linear import LinearFunction
from chainer_lite.functions.connection.weights import check_features, layer_inputs
from chainer_lite.functions.operands import as_drop_ratio, as_rows
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.linalg import dropconnect as kernels


class SimplifiedDropconnect(Op):
    """The layer's output, or with another `result` one of its gradients."""

    _retained_inputs = (0, 1)
    makes_new_gradients = True

    def __init__(self, mask: Array, scale: float, result: str = kernels.Y) -> None:
        self.mask = mask
        self.scale = scale
        self.result = result

    def compute(self, a: Array, b: Array, bias: Array = None) -> Array:
        y = kernels.masked_product(self.result, a, b, self.mask, self.scale)
        return y if bias is None else Add().of(y, bias)

    def vjp(self, wanted: Wanted, gy: Operand, a: Operand, b: Operand) -> Gradients:
        names = kernels.others(self.result)
        operands = {self.result: gy, names[0]: a, names[1]: b}

        def gradient(name: str) -> Operand:
            node = SimplifiedDropconnect(self.mask, self.scale, name)
            return node.of(*[operands[other] for other in kernels.others(name)])

        return (
            gradient(names[0]) if 0 in wanted else None,
            gradient(names[1]) if 1 in wanted else None,
            Sum((0,), keepdims=False).of(gy) if 2 in wanted else None,
        )


def simplified_dropconnect(
    x: Operand,
    W: Operand,
    b: Operand = None,
    ratio: float = 0.5,
    train: bool = True,
    mask: Operand = None,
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
    mask = None if mask is None else any_input(op, "mask", mask).array
    with device_context(op, (x.array, mask)):
        if mask is None:
            mask = kernels.draw_mask(x.array, shapes[bool(use_batchwise_mask)], ratio)
        elif mask.shape not in shapes:
            raise InvalidType(
                f"{op}: mask must have shape {shapes[0]} or {shapes[1]}, but has {mask.shape}."
            )
        elif mask.dtype != bool:
            mask = basic.cast(mask, x.dtype)
    return SimplifiedDropconnect(mask, 1 / (1 - ratio) if train else 1.0).apply(inputs)[0]
