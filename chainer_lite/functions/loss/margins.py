"""Losses that are zero once a margin is kept."""

from __future__ import annotations

import math

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.batched import underlying_array
from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import (
    any_input,
    as_integer,
    check_choice,
    check_ndim,
    float_input,
)
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.lengths import Absolute
from chainer_lite.autograd.ops.averaging import sum
from chainer_lite.autograd.ops.products import matmul
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.activation.pointwise import relu
from chainer_lite.functions.array.axes import expand_dims
from chainer_lite.functions.loss.totals import alike_inputs, example_labels, total, widened
from chainer_lite.functions.math.arithmetic import SquaredDifference
from chainer_lite.functions.math.exponential import square
from chainer_lite.functions.operands import as_number
from chainer_lite.kernels.losses import loss_masks


def _batch_mean(losses: Variable, x: Variable, reduce: str) -> Variable:
    return cast(losses, x.dtype) if reduce == "no" else total(losses, x.dtype, len(x))


def _as_margin(op: str, margin: float) -> float:
    margin = as_number(op, "margin", margin)
    if not margin > 0:
        raise InvalidType(f"{op}: margin must be positive, but is {margin}.")
    return margin


class Hinge(Elementwise):
    @staticmethod
    def value(x: Expr, sign: Expr) -> Expr:
        return m.maximum(0, 1 - sign * x)


def hinge(x: Operand, t: Operand, norm: str = "L1", reduce: str = "mean") -> Variable:
    """One against all: `max(0, 1 - x)` at each example's label t, and `max(0, 1 + x)` elsewhere.

    x is (batch, classes). `norm='L2'` squares the terms. 'mean' divides their sum by the batch
    size, and 'no' keeps the shape of x. A label out of range raises, or gives NaN on a GPU.
    """
    op = "hinge"
    x = in_float32(float_input(op, "x", x))
    check_ndim(op, "x", x, 2, "(batch, classes)")
    t = example_labels(op, "t", t, x)
    check_choice(op, "reduce", reduce, "mean", "no")
    if norm not in ("L1", "L2"):
        raise NotImplementedError(f"{op}: norm must be 'L1' or 'L2', but is {norm!r}.")
    with device_context(op, (x, t)):
        signs = without_gradient(
            loss_masks.class_signs, op, t, x.shape[1], working_dtype(x.dtype), lift=stackwise
        )
    (losses,) = Hinge().apply((*widened(x), signs))
    return _batch_mean(square(losses) if norm == "L2" else losses, x, reduce)


class _Length(Elementwise):
    """The square root of a squared length. At 0, where no direction is steepest, it is flat."""

    @staticmethod
    def value(squared: Expr) -> Expr:
        is_zero = m.equal(squared, 0)
        return m.where(is_zero, 0, m.sqrt(m.where(is_zero, 1, squared)))


class Contrastive(Elementwise):
    @staticmethod
    def value(squared: Expr, is_similar: Expr, *, margin: Expr) -> Expr:
        gap = m.maximum(0, margin - _Length.value(squared))
        pull = m.where(m.equal(is_similar, 0), 0, squared)  # which may have overflowed
        return 0.5 * (is_similar * pull + (1 - is_similar) * gap * gap)


def contrastive(
    x0: Operand, x1: Operand, y: Operand, margin: float = 1, reduce: str = "mean"
) -> Variable:
    """`d ** 2 / 2` for pairs with y = 1, and `max(margin - d, 0) ** 2 / 2` for those with y = 0.

    d is the distance between the rows of x0 and x1, (batch, size). `reduce='no'` gives each pair's
    loss. Any other label raises, or gives NaN on a GPU.
    """
    op = "contrastive"
    x0, x1 = alike_inputs(op, x0=x0, x1=x1)
    check_ndim(op, "x0", x0, 2, "(batch, size)")
    y = example_labels(op, "y", y, x0)
    margin = _as_margin(op, margin)
    check_choice(op, "reduce", reduce, "mean", "no")
    with device_context(op, (x0, x1, y)):
        is_similar = without_gradient(
            loss_masks.binary_labels, op, y, working_dtype(x0.dtype), lift=stackwise
        )
    squared = sum(SquaredDifference().apply(widened(x0, x1))[0], 1)
    return _batch_mean(Contrastive(margin).apply((squared, is_similar))[0], x0, reduce)


class Triplet(Elementwise):
    """The difference of two squared distances, factored so that it keeps its digits."""

    @staticmethod
    def value(anchor: Expr, positive: Expr, negative: Expr) -> Expr:
        return (negative - positive) * ((anchor - positive) + (anchor - negative))


def triplet(
    anchor: Operand, positive: Operand, negative: Operand, margin: float = 0.2, reduce: str = "mean"
) -> Variable:
    """`max(|anchor - positive| ** 2 - |anchor - negative| ** 2 + margin, 0)`, along axis 1.

    'mean' divides the sum of the losses by the batch size, and 'no' keeps them apart.
    """
    op = "triplet"
    inputs = alike_inputs(op, anchor=anchor, positive=positive, negative=negative)
    if inputs[0].ndim < 2:
        check_ndim(op, "anchor", inputs[0], 2, "(batch, size, ...)")
    margin = _as_margin(op, margin)
    check_choice(op, "reduce", reduce, "mean", "no")
    losses = relu(sum(Triplet().apply(widened(*inputs))[0], 1) + margin)
    return _batch_mean(losses, inputs[0], reduce)


def _lengths(vectors: Variable, axis: int, norm: int) -> Variable:
    if norm == 1:
        return sum(Absolute().of(vectors), axis)
    return _Length().apply((sum(square(vectors), axis),))[0]


def discriminative_margin_based_clustering_loss(
    embeddings: Operand,
    labels: Operand,
    delta_v: float,
    delta_d: float,
    max_embedding_dim: int,
    norm: int = 1,
    alpha: float = 1.0,
    beta: float = 1.0,
    gamma: float = 0.001,
) -> tuple[Variable, Variable, Variable]:
    """The three losses for instance segmentation of De Brabandere et al. 2017.

    `embeddings` is (batch, channels, height, width), and `labels` the same without the channels.
    They number the instances from 1 to `max_embedding_dim`; 0 and -1 are background. Distances use
    the `norm` 1 or 2. The results are means over all `max_embedding_dim` instances, of which the
    absent ones have their centre at the origin. Each image has its own centres.

    - `alpha` times the mean of `max(distance to the centre - delta_v, 0) ** 2` over the instance's
      pixels in the whole batch
    - `beta` times the mean of `max(2 * delta_d - distance, 0) ** 2` over each image's centre pairs
    - `gamma` times the distance of the centre from the origin, averaged over the images
    """
    op = "discriminative_margin_based_clustering_loss"
    x, labels = (
        in_float32(float_input(op, "embeddings", embeddings)),
        any_input(op, "labels", labels),
    )
    if x.ndim < 3 or labels.shape != x.shape[:1] + x.shape[2:]:
        raise InvalidType(
            f"{op}: embeddings must have shape (batch, channels, height, width), and labels the "
            f"same without the channels (embeddings: {x.shape}, labels: {labels.shape})."
        )
    instances = as_integer(op, "max_embedding_dim", max_embedding_dim, 1)
    check_choice(op, "norm", norm, 1, 2)

    batch, channels, area = *x.shape[:2], math.prod(x.shape[2:])
    pixels = reshape(widened(x)[0], (batch, channels, area))
    with device_context(op, (x, labels)):
        flat_labels = reshape(labels, (batch, area))
        members, shares = without_gradient(
            loss_masks.instance_masks, op, flat_labels, instances, pixels.dtype, lift=stackwise
        )
        centres = matmul(pixels, shares, transb=True)
        spread = _lengths(pixels - matmul(centres, members), 1, norm)
        pooled = without_gradient(loss_masks.pooled_shares, members, lift=stackwise)
        pull = square(relu(spread - delta_v)) * pooled
        gaps = _lengths(expand_dims(centres, 2) - expand_dims(centres, 3), 1, norm)
        push = square(relu(2 * delta_d - gaps)) * loss_masks.off_diagonal(underlying_array(gaps))
    count = batch * instances
    return (
        total(alpha * pull, x.dtype, instances),
        total(beta * push, x.dtype, count * (instances - 1)),
        total(gamma * _lengths(centres, 1, norm), x.dtype, count),
    )
