"""The cross-entropy of independent yes-or-no predictions."""

from __future__ import annotations

import math

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import check_choice, float_input, integer_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.averaging import sum
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.losses.loss_masks import label_signs


class SigmoidCrossEntropy(Elementwise):
    """`softplus(-sign * x)`, or 0 where the sign is 0, whatever x is. A sign of NaN passes on."""

    @staticmethod
    def value(x: Expr, sign: Expr) -> Expr:
        return m.softplus(m.where(sign > 0, -x, m.where(sign < 0, x, sign - math.inf)))


def sigmoid_cross_entropy(
    x: Operand, t: Operand, normalize: bool = True, reduce: str = "mean"
) -> Variable:
    """`-log sigmoid(x)` where t is 1, and `-log(1 - sigmoid(x))` where it is 0.

    t has the shape of x. Positions labelled -1 count for nothing. Any other label raises, or gives
    NaN on a GPU. `reduce='no'` keeps the shape. 'mean' divides the sum by the number of positions
    not ignored, or by the batch size if `normalize` is false.
    """
    op = "sigmoid_cross_entropy"
    x, t = in_float32(float_input(op, "x", x)), integer_input(op, "t", t)
    check_choice(op, "reduce", reduce, "mean", "no")
    if t.shape != x.shape:
        raise InvalidType(f"{op}: t must have the shape of x (x: {x.shape}, t: {t.shape}).")
    wide = working_dtype(x.dtype)
    with device_context(op, (x, t)):
        signs, count = without_gradient(label_signs, t, t.ndim, wide, lift=stackwise)
    (losses,) = SigmoidCrossEntropy().apply((cast(x, wide), signs))
    if reduce == "mean":
        batch = x.shape[0] if x.ndim else 1
        losses = sum(losses) / (count if normalize else max(batch, 1))
    return cast(losses, x.dtype)
