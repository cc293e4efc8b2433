"""The cross-entropy of a softmax."""

from __future__ import annotations

from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import (
    any_input,
    as_ignore_label,
    check_choice,
    check_labels,
    float_input,
)
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.fused import FusedOp
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.averaging import sum
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_float, working_dtype
from chainer_lite.backends.promotion import common_dtype
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.activation.softmax import log_softmax
from chainer_lite.functions.math.extremes import Weighted
from chainer_lite.functions.operands import as_number, check_needs_no_gradient
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.losses import classification
from chainer_lite.kernels.losses import label_smoothing as smoothing


class SoftmaxCrossEntropy(FusedOp):
    """`weights` says what each position's label counts for, and `shares` what the position does.

    With a `spread`, x has its working dtype, and that much of each target lies on every class.
    """

    _retained_inputs = (0, 1)

    def __init__(
        self, weights: Array, shares: Array, spread: Array | None, summed: bool, cache_score: bool
    ) -> None:
        self.weights = weights
        self.shares = shares
        self.spread = spread
        self.summed = summed
        self.cache_score = cache_score

    def compute(self, x: Array, t: Array) -> Array:
        loss, probabilities = classification.cross_entropy(x, t, self.weights, self.summed)
        self.probabilities = probabilities if self.cache_score else None
        if self.spread is None:
            return loss
        return smoothing.add_loss(loss, x, probabilities, self.shares, self.spread, self.summed)

    def vjp(self, wanted: Wanted, gy: Array, x: Array, t: Array) -> Gradients:
        probabilities = self.probabilities
        if probabilities is None:
            probabilities = classification.cross_entropy(x, t, self.weights, self.summed)[1]
        gx = classification.cross_entropy_gradient(probabilities, t, self.weights, gy)
        if self.spread is not None:
            gx = smoothing.add_gradient(gx, probabilities, self.shares, self.spread, gy)
        return gx, None

    def decomposition(self, x: Variable, t: Variable) -> Variable:
        wide = cast(x, self.weights.dtype)
        targets = classification.weighted_one_hot(wide.array, t.array, self.weights)
        if self.spread is not None:
            targets = smoothing.add_targets(targets, self.shares, self.spread)
        counted = _Unless().of(wide, basic.reshape(self.shares, (len(x), 1, *x.shape[2:])))
        losses = -Weighted().of(log_softmax(counted), targets)
        return cast(sum(losses, None if self.summed else 1), x.dtype)


class _Unless(Elementwise):
    """x, or 0 where the weight is 0: the logits of an ignored position may be anything."""

    @staticmethod
    def value(x: Expr, weight: Expr) -> Expr:
        return m.where(m.equal(weight, 0), 0, x)


class _TimesLog(Elementwise):
    """`t * log(t)`, continued to 0 at 0."""

    @staticmethod
    def value(t: Expr) -> Expr:
        return t * m.log(m.where(m.equal(t, 0), 1, t))


def _with_soft_targets(
    x: Variable, t: Variable, reduce: str, soft_target_loss: str, label_smoothing: float
) -> Variable:
    dtype = common_dtype(x.dtype, t.dtype)
    wide = working_dtype(dtype)
    targets = cast(t, wide)
    if label_smoothing:
        targets = targets * (1 - label_smoothing) + label_smoothing / max(x.shape[1], 1)
    terms = -Weighted().of(log_softmax(cast(x, wide)), targets)
    if soft_target_loss == "kl-divergence":
        terms += _TimesLog().of(targets)
    losses = sum(terms, 1)
    return cast(losses if reduce == "no" else sum(losses) / max(losses.size, 1), dtype)


def _checked_class_weight(op: str, class_weight: Operand, x: Variable) -> Array:
    check_needs_no_gradient(op, "class_weight", class_weight)
    weights = float_input(op, "class_weight", class_weight).array
    if weights.shape != x.shape[1:2]:
        raise InvalidType(
            f"{op}: class_weight needs one entry for each class "
            f"(x: {x.shape}, class_weight: {weights.shape})."
        )
    return weights


def softmax_cross_entropy(
    x: Operand,
    t: Operand,
    normalize: bool = True,
    cache_score: bool = True,
    class_weight: Array = None,
    ignore_label: int | None = -1,
    reduce: str = "mean",
    enable_double_backprop: bool = False,
    soft_target_loss: str = "cross-entropy",
    *,
    label_smoothing: float = 0.0,
) -> Variable:
    """`-log softmax(x)[t]` for logits x, (batch, classes, ...), and labels t, (batch, ...).

    Positions labelled `ignore_label` count for nothing. Any other label out of range raises, or
    gives NaN on a GPU. `class_weight` multiplies each position's loss by its label's entry.
    `reduce='no'` keeps the shape of t. 'mean' divides the sum by the number of positions not
    ignored, or by the batch size if `normalize` is false. `cache_score` keeps the softmax for the
    backward pass. `enable_double_backprop` is inert, as higher derivatives always work.

    `label_smoothing` moves that fraction of each target evenly onto all classes. `class_weight`
    then applies to each class's own part of the loss.

    A float t with the shape of x holds target probabilities, and `soft_target_loss` may then be
    'kl-divergence'. For such targets `normalize`, `class_weight` and `ignore_label` are inert.
    """
    op = "softmax_cross_entropy"
    x, t = float_input(op, "x", x), any_input(op, "t", t)
    check_choice(op, "reduce", reduce, "mean", "no")
    check_choice(op, "soft_target_loss", soft_target_loss, "cross-entropy", "kl-divergence")
    label_smoothing = as_number(op, "label_smoothing", label_smoothing)
    if not 0 <= label_smoothing <= 1:
        raise InvalidType(f"{op}: label_smoothing must be from 0 to 1, but is {label_smoothing}.")
    if is_float(t.dtype):
        if t.shape != x.shape or x.ndim < 2:
            raise InvalidType(
                f"{op}: t is {t.dtype}, but must be an integer unless it holds probabilities in "
                f"the shape of x, (batch, classes, ...) (x: {x.shape}, t: {t.shape})."
            )
        return _with_soft_targets(x, t, reduce, soft_target_loss, label_smoothing)

    check_labels(op, "x", x, t)
    ignore_label = as_ignore_label(op, ignore_label)
    if class_weight is not None:
        class_weight = _checked_class_weight(op, class_weight, x)
    divide_by = None if reduce == "no" else "count" if normalize else "batch"
    with device_context(op, (x.array, t.array, class_weight)):
        weights = classification.label_weights(
            x.array, t.array, class_weight, ignore_label, divide_by
        )
        logits, shares, spread = x, weights, None
        if label_smoothing:
            logits = cast(x, weights.dtype)
            if class_weight is not None:
                shares = classification.label_weights(
                    x.array, t.array, None, ignore_label, divide_by
                )
            weights, spread = smoothing.split_target(
                logits.array, weights, class_weight, label_smoothing
            )
    node = SoftmaxCrossEntropy(weights, shares, spread, reduce == "mean", cache_score)
    (loss,) = node.apply((logits, t))
    return loss if logits is x else cast(loss, x.dtype)
