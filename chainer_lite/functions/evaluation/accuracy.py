"""The share of right answers."""

from __future__ import annotations

from chainer_lite.backends.arrays import Array
from chainer_lite.core.checks import check_labels, float_input, integer_input
from chainer_lite.core.op import Op
from chainer_lite.core.ops.shaping import reshape
from chainer_lite.core.variable import Operand, Variable
from chainer_lite.kernels import softmax


class Accuracy(Op):
    def __init__(self, ignore_label: int | None) -> None:
        self.ignore_label = ignore_label

    def compute(self, y: Array, t: Array) -> Array:
        return softmax.accuracy(y, t, self.ignore_label)


def accuracy(y: Operand, t: Operand, ignore_label: int | None = None) -> Variable:
    """The share of positions where the best of the scores y, (batch, classes, ...), is the label t.

    Positions labelled `ignore_label` are left out, and if none remain the result is 0. Any other
    label that is no class counts as a wrong answer.
    """
    y, t = float_input("accuracy", "y", y), integer_input("accuracy", "t", t)
    if set(y.shape[t.ndim + 1 :]) == {1}:
        y = reshape(y, y.shape[: t.ndim + 1])
    check_labels("accuracy", "y", y, t)
    return Accuracy(ignore_label).apply((y, t))[0]
