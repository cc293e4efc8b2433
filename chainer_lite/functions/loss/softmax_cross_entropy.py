"""The cross-entropy of a softmax."""

from __future__ import annotations

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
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
from chainer_lite.autograd.op import Gradients, Wanted, residual
from chainer_lite.autograd.ops.averaging import sum
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_float, working_dtype
from chainer_lite.backends.promotion import Autocast, common_dtype, result_dtype
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.activation.softmax import log_softmax
from chainer_lite.functions.math.extremes import Weighted
from chainer_lite.functions.operands import as_number, check_needs_no_gradient
from chainer_lite.kernels.losses import classification
from chainer_lite.kernels.losses import label_smoothing as smoothing


class SoftmaxCrossEntropy(FusedOp):
    """The loss of logits and labels, which are followed by class weights if `is_weighted`.

    `divide_by` is 'count' or 'batch' for a mean, and None for each position's loss. With
    `smoothing`, the logits must have their working dtype.
    """

    ignore_label: int | None
    divide_by: str | None
    smoothing: float
    is_weighted: bool
    cache_score: bool

    shares: Array = residual()  # what each position counts for
    weights: Array = residual()  # what each position's label counts for
    spread: Array | None = residual()  # the part of a smoothed target that lies on each class
    probabilities: Array | None = residual()

    _autocast = Autocast.FLOAT32
    _retained_inputs: tuple[int, ...] = (0, 1)

    def __post_init__(self) -> None:
        if self.is_weighted:
            self._retained_inputs = (0, 1, 2)

    def compute(self, x: Array, t: Array, class_weight: Array | None = None) -> Array:
        ignored, divide_by = self.ignore_label, self.divide_by
        weights = self.shares = classification.label_weights(x, t, class_weight, ignored, divide_by)
        if self.smoothing:
            if class_weight is not None:
                self.shares = classification.label_weights(x, t, None, ignored, divide_by)
            weights, self.spread = smoothing.split_target(x, weights, class_weight, self.smoothing)
        self.weights, summed = weights, divide_by is not None
        loss, probabilities = classification.cross_entropy(x, t, weights, summed)
        if self.cache_score:
            self.probabilities = probabilities
        if self.spread is None:
            return loss
        return smoothing.add_loss(loss, x, probabilities, self.shares, self.spread, summed)

    def vjp(self, wanted: Wanted, gy: Array, x: Array, t: Array, *_: Array) -> Gradients:
        probabilities = self.probabilities
        if probabilities is None:
            summed = self.divide_by is not None
            probabilities = classification.cross_entropy(x, t, self.weights, summed)[1]
        gx = classification.cross_entropy_gradient(probabilities, t, self.weights, gy)
        if self.spread is not None:
            gx = smoothing.add_gradient(gx, probabilities, self.shares, self.spread, gy)
        return (gx, None, None) if self.is_weighted else (gx, None)

    def decomposition(
        self, x: Variable, t: Variable, class_weight: Variable | None = None
    ) -> Variable:
        wide, classes = working_dtype(x.dtype), x.shape[1]
        options = t.ndim, classes, self.ignore_label, self.divide_by, self.smoothing, wide
        with device_context(self.label, (x, t, class_weight)):
            targets, shares = without_gradient(
                classification.dense_targets, t, *options, lift=stackwise
            )
        if class_weight is not None:
            along_classes = reshape(cast(class_weight, wide), (classes, *[1] * (x.ndim - 2)))
            targets = Weighted().of(along_classes, targets)
            if not self.smoothing:  # a label whose weight is 0 is ignored too
                shares = sum(targets, 1, keepdims=True)
        losses = -Weighted().of(log_softmax(_Unless().of(cast(x, wide), shares)), targets)
        return cast(sum(losses, 1 if self.divide_by is None else None), x.dtype)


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
    dtype = result_dtype(common_dtype(x.dtype, t.dtype))
    wide = working_dtype(dtype)
    targets = cast(t, wide)
    if label_smoothing:
        targets = targets * (1 - label_smoothing) + label_smoothing / max(x.shape[1], 1)
    terms = -Weighted().of(log_softmax(cast(x, wide)), targets)
    if soft_target_loss == "kl-divergence":
        terms += _TimesLog().of(targets)
    losses = sum(terms, 1)
    return cast(losses if reduce == "no" else sum(losses) / max(losses.size, 1), dtype)


def _checked_class_weight(op: str, class_weight: Operand, x: Variable) -> Variable:
    check_needs_no_gradient(op, "class_weight", class_weight)
    weights = float_input(op, "class_weight", class_weight)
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
    class_weight: Operand | None = None,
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

    ```python
    x = np.zeros((2, 4), np.float32)
    loss = F.softmax_cross_entropy(x, np.array([3, -1]))
    assert np.isclose(loss.item(), np.log(4))
    ```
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
    divide_by = None if reduce == "no" else "count" if normalize else "batch"
    is_weighted = class_weight is not None
    node = SoftmaxCrossEntropy(ignore_label, divide_by, label_smoothing, is_weighted, cache_score)
    logits = cast(x, working_dtype(x.dtype)) if label_smoothing else x
    if class_weight is None:
        (loss,) = node.apply((logits, t))
    else:
        (loss,) = node.apply((logits, t, _checked_class_weight(op, class_weight, x)))
    return loss if logits is x else cast(loss, result_dtype(x.dtype))
