"""Losses that score each example against a few rows of a large vocabulary's weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, overload

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.batching.constants import drawn, stackwise, without_gradient
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import (
    as_integer,
    check_choice,
    check_ndim,
    check_same_dtype,
    float_input,
    integer_input,
    kind_of,
)
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.indexing import gather
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import DType, working_dtype
from chainer_lite.backends.promotion import common_dtype
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.activation.softmax import log_softmax
from chainer_lite.functions.connection.weights import check_features
from chainer_lite.functions.linalg.sparse_products import EntryDots
from chainer_lite.functions.loss.sigmoid_cross_entropy import SigmoidCrossEntropy
from chainer_lite.functions.loss.totals import example_labels, total
from chainer_lite.kernels.losses import vocabulary
from chainer_lite.kernels.random.walker_alias import WalkerAlias


def scored_inputs(op: str, x: Operand, t: Operand, W: Operand) -> tuple[Variable, ...]:
    x, W = in_float32(float_input(op, "x", x)), float_input(op, "W", W)
    check_ndim(op, "x", x, 2, "(batch, size)")
    check_ndim(op, "W", W, 2, "(vocabulary, size)")
    check_features(op, x, W, x.shape[1])
    return x, example_labels(op, "t", t, x), W


def _scores(x: Variable, W: Variable, examples: Operand, ids: Operand) -> Variable:
    return EntryDots(working_dtype(x.dtype)).apply((x, W, examples, ids))[0]


def logistic_losses(
    x: Variable, W: Variable, examples: Operand, ids: Operand, signs: Operand
) -> Variable:
    """`-log sigmoid(sign * x[example] @ W[id])` in the working dtype, or 0 for a sign of 0."""
    return SigmoidCrossEntropy().apply((_scores(x, W, examples, ids), signs))[0]


def _entries(
    op: str, t: Variable, negatives: Operand, W: Variable, dtype: DType
) -> tuple[Operand, ...]:
    """The examples, ids and signs of the labels and their negative samples."""
    examples, ids = without_gradient(
        vocabulary.sampled_entries, op, t, as_variable(negatives), len(W), lift=stackwise
    )
    return examples, ids, without_gradient(vocabulary.sample_signs, ids, dtype, lift=stackwise)


@overload
def negative_sampling(
    x: Operand,
    t: Operand,
    W: Operand,
    sampler: Callable[[Shape], Array],
    sample_size: int,
    reduce: str = ...,
    *,
    return_samples: Literal[False] = ...,
) -> Variable: ...
@overload
def negative_sampling(
    x: Operand,
    t: Operand,
    W: Operand,
    sampler: Callable[[Shape], Array],
    sample_size: int,
    reduce: str = ...,
    *,
    return_samples: Literal[True],
) -> tuple[Variable, Array]: ...
@overload
def negative_sampling(
    x: Operand,
    t: Operand,
    W: Operand,
    sampler: Callable[[Shape], Array],
    sample_size: int,
    reduce: str = ...,
    *,
    return_samples: bool,
) -> Variable | tuple[Variable, Array]: ...
def negative_sampling(
    x: Operand,
    t: Operand,
    W: Operand,
    sampler: Callable[[Shape], Array],
    sample_size: int,
    reduce: str = "sum",
    *,
    return_samples: bool = False,
) -> Variable | tuple[Variable, Array]:
    """`-log sigmoid(x @ W[t])`, plus `-log sigmoid(-x @ W[s])` for `sample_size` drawn words s.

    x is (batch, size) and W is (vocabulary, size). `sampler(shape)` draws an array of ids, as
    `utils.WalkerAlias.sample` does. The label -1 counts for nothing, and any other out of range
    raises, or gives NaN on a GPU. `reduce='no'` gives each example's loss. `return_samples` also
    returns the ids, (batch, 1 + sample_size), with the labels first. The gradient of W holds only
    the rows that were used (Mikolov et al. 2013). Under `vmap` each example draws its own samples.
    """
    op = "negative_sampling"
    x, t, W = scored_inputs(op, x, t, W)
    check_same_dtype(op, x=x, W=W)
    check_choice(op, "reduce", reduce, "sum", "no")
    sample_size = as_integer(op, "sample_size", sample_size, 0)
    if not callable(sampler):
        raise InvalidType(
            f"{op}: sampler is {kind_of(sampler)}, but must be a function of a shape, "
            "such as the method `sample` of a WalkerAlias."
        )
    # Only of our own sampler is it known that one large draw is as good as many small ones.
    lift = stackwise if getattr(sampler, "__func__", None) is WalkerAlias.sample else None
    with device_context(op, (x, t, W)):
        samples = drawn(vocabulary.draw_samples, op, sampler, t, sample_size, lift=lift)
        negatives = gather(samples, (slice(None), slice(1, None)))
        examples, ids, signs = _entries(op, t, negatives, W, working_dtype(x.dtype))
    losses = logistic_losses(x, W, examples, ids, signs)
    loss = total(losses, x.dtype, axis=1 if reduce == "no" else None)
    return (loss, active_tracer().expose(samples)) if return_samples else loss


class _Without(Elementwise):
    @staticmethod
    def value(score: Expr, is_left_out: Expr) -> Expr:
        return m.where(is_left_out > 0, -math.inf, score)


class _BlackOutTerms(Elementwise):
    """`1 - p` loses its digits only for the strongest negative sample: all others have p <= 1/2.

    So that one's term is taken at the label, as the ratio `p / q` of the label's probabilities with
    and without it.
    """

    @staticmethod
    def value(log_p: Expr, log_q: Expr, sign: Expr, is_strongest: Expr) -> Expr:
        is_label, is_weaker = sign > 0, (sign < 0) & m.equal(is_strongest, 0)
        label = m.where(is_label & (log_p > -math.inf), log_q, 0) - 2 * m.where(is_label, log_p, 0)
        return label - m.log1p(-m.exp(m.where(is_weaker, log_p, -math.inf)))


def black_out(
    x: Operand, t: Operand, W: Operand, samples: Operand, reduce: str = "mean"
) -> Variable:
    """`-log p(t) - sum(log(1 - p(samples)))`, where p is the softmax of `x @ W.T` over those ids.

    x is (batch, size), W is (vocabulary, size) and `samples` is (batch, negatives). The label -1
    has a loss of 0, and any other id out of range raises, or gives NaN on a GPU. 'mean' divides by
    the batch size, and 'no' gives each example's loss. The gradient of W holds only the rows that
    were used (Ji et al. 2016).
    """
    op = "black_out"
    x, t, W = scored_inputs(op, x, t, W)
    samples = integer_input(op, "samples", samples)
    if samples.ndim != 2 or len(samples) != len(x):
        raise InvalidType(
            f"{op}: samples must have shape (batch, negatives) "
            f"(x: {x.shape}, samples: {samples.shape})."
        )
    check_choice(op, "reduce", reduce, "mean", "no")
    dtype = common_dtype(W.dtype, x.dtype)
    with device_context(op, (x, t, W, samples)):
        examples, ids, signs = _entries(op, t, samples, W, working_dtype(dtype))
        scores = _scores(cast(x, dtype), cast(W, dtype), examples, ids)
        strongest = without_gradient(vocabulary.strongest_negative, scores, lift=stackwise)
    log_p, log_q = log_softmax(scores), log_softmax(_Without().of(scores, strongest))
    (terms,) = _BlackOutTerms().apply((log_p, log_q, signs, strongest))
    return total(terms, dtype, axis=1) if reduce == "no" else total(terms, dtype, len(x))
