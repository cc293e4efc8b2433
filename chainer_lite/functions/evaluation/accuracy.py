"""The share of right answers."""

from __future__ import annotations

from chainer_lite.autograd.batching.rules import all_batched
from chainer_lite.autograd.checks import as_ignore_label, check_labels, float_input, integer_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import BatchAxes, Inputs, Op
from chainer_lite.autograd.ops.shaping import reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.promotion import Autocast
from chainer_lite.kernels.losses import classification, scores


class Score(Op):
    """A score of a whole batch. The first `stack_ndim` axes hold batches that are scored apart."""

    stack_ndim: int

    _autocast = Autocast.FLOAT32

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return self.fresh(stack_ndim=self.stack_ndim + 1).apply(all_batched(inputs, axes))


class Accuracy(Score):
    ignore_label: int | None

    def compute(self, y: Array, t: Array) -> Array:
        return classification.accuracy(y, t, self.ignore_label, self.stack_ndim)


class BinaryAccuracy(Score):
    def compute(self, y: Array, t: Array) -> Array:
        return scores.binary_accuracy(y, t, self.stack_ndim)


def scores_and_labels(op: str, y: Operand, t: Operand) -> tuple[Variable, Variable]:
    """Check y and t. Axes of length 1 that y has beyond those of t are dropped."""
    y, t = float_input(op, "y", y), integer_input(op, "t", t)
    if set(y.shape[t.ndim + 1 :]) == {1}:
        y = reshape(y, y.shape[: t.ndim + 1])
    check_labels(op, "y", y, t)
    return y, t


def accuracy(y: Operand, t: Operand, ignore_label: int | None = None) -> Variable:
    """The share of positions where the best of the scores y, (batch, classes, ...), is the label t.

    Positions labelled `ignore_label` are left out, and if none remain the result is 0. Any other
    label that is no class counts as a wrong answer.

    ```python
    y = np.array([[0.1, 0.9], [0.8, 0.2]], np.float32)
    assert F.accuracy(y, np.array([1, 1])).item() == 0.5
    ```
    """
    ignore_label = as_ignore_label("accuracy", ignore_label)
    return Accuracy(0, ignore_label).apply(scores_and_labels("accuracy", y, t))[0]


def binary_accuracy(y: Operand, t: Operand) -> Variable:
    """The share of positions where `y >= 0` agrees with the label t, 1 or 0, of the same shape.

    Positions labelled -1 are left out, and if none remain the result is 0. Any other label counts
    as a wrong answer.
    """
    y, t = float_input("binary_accuracy", "y", y), integer_input("binary_accuracy", "t", t)
    if y.shape != t.shape:
        raise InvalidType(
            f"binary_accuracy: the shapes must be equal (y: {y.shape}, t: {t.shape})."
        )
    return BinaryAccuracy(0).apply((y, t))[0]
