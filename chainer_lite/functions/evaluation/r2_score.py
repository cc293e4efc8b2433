"""The coefficient of determination."""

from __future__ import annotations

from chainer_lite.autograd.checks import check_choice, float_input, real_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.evaluation.accuracy import Score
from chainer_lite.kernels.losses import scores


class R2Score(Score):
    averaged: bool

    def compute(self, pred: Array, true: Array, weights: Array | None = None) -> Array:
        return scores.r2_score(pred, true, weights, self.averaged, self.stack_ndim)


def r2_score(
    pred: Operand,
    true: Operand,
    sample_weight: Operand | None = None,
    multioutput: str = "uniform_average",
) -> Variable:
    """The share of the variance of `true`, along axis 0, that `pred` explains.

    Each position on the other axes is an output. The result is their mean score, or with
    'raw_values' the score of each. An output whose true values are all equal scores 0.
    `sample_weight` has a weight for each example.
    """
    op = "r2_score"
    check_choice(op, "multioutput", multioutput, "uniform_average", "raw_values")
    pred, true = float_input(op, "pred", pred), float_input(op, "true", true)
    if pred.ndim == 0 or pred.shape != true.shape:
        raise InvalidType(
            f"{op}: pred and true must have one shape, (batch, ...) "
            f"(pred: {pred.shape}, true: {true.shape})."
        )
    weights = () if sample_weight is None else (real_input(op, "sample_weight", sample_weight),)
    if weights and weights[0].shape != true.shape[:1]:
        raise InvalidType(
            f"{op}: sample_weight must have shape {true.shape[:1]}, but has {weights[0].shape}."
        )
    return R2Score(0, multioutput == "uniform_average").apply((pred, true, *weights))[0]
