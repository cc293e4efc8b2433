"""Dropout (Srivastava et al. 2014)."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.checks import any_input, float_input
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.ops.arithmetic import Mul, like
from chainer_lite.autograd.ops.shaping import broadcast_to
from chainer_lite.autograd.variable import Operand
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.configuration import config
from chainer_lite.functions.operands import as_drop_ratio, check_needs_no_gradient
from chainer_lite.kernels.random import draws


class Dropout(Op):
    makes_new_gradients = True
    bits: Array = None  # an earlier choice, to be made again

    def __init__(self, ratio: float, mask: Array) -> None:
        self.ratio = ratio
        self.mask = mask
        self.is_random = mask is None

    def compute(self, x: Array) -> Array:
        if self.bits is not None:
            self.mask = draws.unpack_mask(self.bits, x, self.ratio)
        if self.mask is not None:
            return Mul().of(x, self.mask)
        y, self.mask = draws.dropout(x, self.ratio)
        return y

    def draws(self) -> dict[str, Any]:
        """The attributes with which a new op repeats this one's choice, for `forget`."""
        return {"bits": draws.pack_mask(self.mask)} if self.is_random else {}

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Mul().of(gy, self.mask),)


def dropout(
    x: Operand, ratio: float = 0.5, *, mask: Array = None, return_mask: bool = False
) -> Any:
    """Zero each element with probability `ratio`, and scale the others by `1 / (1 - ratio)`.

    When `config.train` is false, x passes unchanged. `return_mask` also returns the array that x
    was multiplied by (or None), which can be given as `mask` to repeat the same choice.
    """
    is_training = config.train
    ratio = as_drop_ratio("dropout", "ratio", ratio, is_training)
    if not is_training:
        y = any_input("dropout", "x", x)
        return (y, None) if return_mask else y
    x = float_input("dropout", "x", x)
    if mask is not None:
        check_needs_no_gradient("dropout", "mask", mask)
        mask = broadcast_to(like(x, any_input("dropout", "mask", mask).array), x.shape).array
    node = Dropout(ratio, mask)
    (y,) = node.apply((x,))
    return (y, active_tracer().expose(node.mask)) if return_mask else y
