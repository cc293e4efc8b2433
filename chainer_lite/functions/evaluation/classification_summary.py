"""Precision, recall and F score, for each class."""

from __future__ import annotations

from chainer_lite.autograd.checks import as_ignore_label, as_integer
from chainer_lite.autograd.op import Op, exempt
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.evaluation.accuracy import scores_and_labels
from chainer_lite.functions.operands import as_number
from chainer_lite.kernels.losses import scores


class ClassificationSummary(Op):
    label_num: int | None
    beta: float
    ignore_label: int | None

    batch = exempt("by default each example's labels decide how many classes its results have")

    def compute(self, y: Array, t: Array) -> tuple[Array, ...]:
        return scores.classification_summary(y, t, self.label_num, self.beta, self.ignore_label)


def _summary(
    op: str, y: Operand, t: Operand, label_num: int | None, beta: float, ignore_label: int | None
) -> tuple[Variable, ...]:
    node = ClassificationSummary(
        None if label_num is None else as_integer(op, "label_num", label_num, 0),
        as_number(op, "beta", beta),
        as_ignore_label(op, ignore_label),
    )
    return node.apply(scores_and_labels(op, y, t))


def classification_summary(
    y: Operand,
    t: Operand,
    label_num: int | None = None,
    beta: float = 1.0,
    ignore_label: int | None = -1,
) -> tuple[Variable, ...]:
    """Each class's precision, recall, F-beta score (all float64) and count among the labels t.

    The prediction is the best of the scores y, (batch, classes, ...). Positions labelled
    `ignore_label` are left out. Precision is NaN for a class that is never predicted, recall for
    one that never occurs, and the F score if both hold.

    There are `label_num` classes. The default, `t.max() + 1`, has to wait for a GPU.
    """
    return _summary("classification_summary", y, t, label_num, beta, ignore_label)


def precision(
    y: Operand, t: Operand, label_num: int | None = None, ignore_label: int | None = -1
) -> tuple[Variable, Variable]:
    """Each class's precision and count, as in `classification_summary`."""
    score, _, _, support = _summary("precision", y, t, label_num, 1.0, ignore_label)
    return score, support


def recall(
    y: Operand, t: Operand, label_num: int | None = None, ignore_label: int | None = -1
) -> tuple[Variable, Variable]:
    """Each class's recall and count, as in `classification_summary`."""
    _, score, _, support = _summary("recall", y, t, label_num, 1.0, ignore_label)
    return score, support


def f1_score(
    y: Operand, t: Operand, label_num: int | None = None, ignore_label: int | None = -1
) -> tuple[Variable, Variable]:
    """Each class's F1 score and count, as in `classification_summary`."""
    _, _, score, support = _summary("f1_score", y, t, label_num, 1.0, ignore_label)
    return score, support
