"""Linear-chain conditional random fields (Lafferty et al. 2001)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.batched import underlying_array
from chainer_lite.autograd.batching.constants import stackwise, stop_gradient, without_gradient
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import check_choice, check_same_dtype, float_input, integer_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.fused import FusedOp
from chainer_lite.autograd.op import Gradients, Wanted, residual
from chainer_lite.autograd.ops.averaging import sum
from chainer_lite.autograd.ops.indexing import gather, scatter
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import FLOAT64, DType
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.math.logsumexp import logsumexp
from chainer_lite.functions.sequences import first_rows, pack, unpack, with_rest
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.losses import crf


class CRF1d(FusedOp):
    """For each sequence and label, the logsumexp of the scores of the paths that end there."""

    sizes: Shape
    history: crf.History = residual()

    _retained_inputs = (0, 1)

    def compute(self, cost: Array, x: Array) -> Array:
        scores, self.history = crf.final_scores(cost, x, self.sizes)
        return scores

    def vjp(self, wanted: Wanted, gy: Array, cost: Array, _: Array) -> Gradients:
        return crf.final_scores_gradients(cost, self.history, gy)

    def decomposition(self, cost: Variable, x: Variable) -> Variable:
        scores, *steps = unpack(x, self.sizes)
        for step in steps:
            ways = first_rows(scores, len(step))[:, :, None] + cost
            scores = with_rest(logsumexp(ways, 1) + step, scores)
        return scores


def _checked_scores(
    op: str, cost: Operand, xs: Sequence[Operand]
) -> tuple[Variable, Variable, Shape, DType]:
    """Return cost, the packed xs, the steps' batch sizes, and the dtype to give results.

    The scores become float64, because the loss is a small difference of long sums.
    """
    x, sizes = pack(op, "xs", xs, 2)
    cost, x = float_input(op, "cost", cost), in_float32(float_input(op, "xs", x))
    check_same_dtype(op, xs=x, cost=cost)
    labels = x.shape[1]
    if not labels or cost.shape != (labels, labels):
        raise InvalidType(
            f"{op}: cost must be (labels, labels) and each of xs (batch, labels), with at least "
            f"one label (cost: {cost.shape}, xs[0]: {(sizes[0], labels)})."
        )
    if any(earlier < later for earlier, later in itertools.pairwise(sizes)):
        raise InvalidType(
            f"{op}: the batch sizes of xs may not grow, but are {sizes}. "
            "Put the longest sequences first."
        )
    return cast(cost, FLOAT64), cast(x, FLOAT64), sizes, x.dtype


def _path_scores(cost: Variable, x: Variable, y: Operand, sizes: Shape) -> Variable:
    """Each sequence's score for the packed labels y."""
    in_x, in_cost, factors = without_gradient(crf.path_places, y, sizes, len(cost), lift=stackwise)
    sequences = crf.sequence_numbers(underlying_array(y), sizes)
    no_transition = basic.full(sizes[:1], 0, FLOAT64, x.device)
    transitions = concat((no_transition, gather(reshape(cost, cost.size), (in_cost,))), 0)
    scores = (gather(reshape(x, x.size), (in_x,)) + transitions) * factors
    return as_variable(scatter(scores, (sequences,), sizes[:1]))


def crf1d(
    cost: Operand, xs: Sequence[Operand], ys: Sequence[Operand], reduce: str = "mean"
) -> Variable:
    """The negative log-likelihood of the labels ys under a linear-chain CRF.

    A path's score adds up `xs[t][label]` and `cost[previous label, label]`. Despite the name,
    higher is likelier, and -inf forbids. `xs[t]` is (batch, labels) and `ys[t]` is (batch,).
    Sequences of different lengths go longest first, so that the batch shrinks as they end.
    `reduce` is 'mean', over the sequences, or 'no'. A label out of range raises, or gives NaN on a
    GPU.
    """
    op = "crf1d"
    check_choice(op, "reduce", reduce, "mean", "no")
    cost, x, sizes, dtype = _checked_scores(op, cost, xs)
    y, label_counts = pack(op, "ys", ys, 1)
    integer_input(op, "ys", y)
    if label_counts != sizes:
        raise InvalidType(
            f"{op}: ys must have the steps and batch sizes of xs (xs: {sizes}, ys: {label_counts})."
        )
    with device_context(op, (cost, x, y)):
        labelled = _path_scores(cost, x, y, sizes)
    losses = logsumexp(CRF1d(sizes).of(cost, x), 1) - labelled
    return cast(losses if reduce == "no" else sum(losses) / max(sizes[0], 1), dtype)


def argmax_crf1d(cost: Operand, xs: Sequence[Operand]) -> tuple[Variable, list[Operand]]:
    """The best path under the model of `crf1d`: each sequence's score, and each step's labels.

    The score, (batch,), is not normalized, and is differentiable. The labels are int32 arrays.
    """
    op = "argmax_crf1d"
    cost, x, sizes, dtype = _checked_scores(op, cost, xs)
    with device_context(op, (cost, x)):
        path = without_gradient(crf.best_path, cost, x, sizes)
        scores = _path_scores(cost, x, path, sizes)
    steps = [stop_gradient(step) for step in unpack(path, sizes)]
    return cast(scores, dtype), active_tracer().expose(steps)
