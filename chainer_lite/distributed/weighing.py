"""How much each rank's loss counts, when the ranks' batches differ in size."""

from __future__ import annotations

from typing import Any

from chainer_lite.backends.arrays import is_array
from chainer_lite.core.ops import arithmetic, shaping
from chainer_lite.core.ops.averaging import Mean, Sum
from chainer_lite.core.variable import Variable
from chainer_lite.functions.loss.sigmoid_cross_entropy import SigmoidCrossEntropy
from chainer_lite.functions.loss.softmax_cross_entropy import SoftmaxCrossEntropy
from chainer_lite.functions.loss.totals import DividedSum

_MEANS = (Mean, DividedSum, SoftmaxCrossEntropy)
_DIVISIONS = (arithmetic.Div, arithmetic.DivConstant)
# Means that these combine are a mean too.
_COMBINATIONS = (arithmetic.Add, arithmetic.Sub, arithmetic.Neg, shaping.Cast)
_WITH_CONSTANTS = (arithmetic.MulConstant, arithmetic.AddConstant, arithmetic.DivConstant)


def batch_size(arguments: list[Any]) -> int:
    """The length that all arrays and lists among them have, or else -1."""
    arrays = [x._array if isinstance(x, Variable) else x for x in arguments]
    lengths = {len(x) for x in arrays if isinstance(x, list) or (is_array(x) and x.ndim)}
    return lengths.pop() if len(lengths) == 1 else -1


def _averaged_by(op: Any, size: int) -> Any:
    """The node of which an op with one number as its result takes the mean, or None."""
    if type(op) in _MEANS:
        return op.inputs[0]
    if type(op) in _DIVISIONS and type(total := op.inputs[0].creator_node) is Sum:
        (terms,) = total.inputs
        is_by_size = type(op) is arithmetic.DivConstant and op.scalars == (size,)
        if is_by_size or type(terms.creator_node) is SigmoidCrossEntropy:
            return terms
    return None


def is_mean_over_batch(loss: Variable, size: int) -> bool:
    """Whether the graph shows that the loss is made of means over `size` examples."""
    nodes, seen = [loss.node], set()
    while nodes:
        node = nodes.pop()
        if node in seen:
            continue
        seen.add(node)
        if node.shape != ():
            return False
        if (terms := _averaged_by(op := node.creator_node, size)) is not None:
            if terms.shape[:1] != (size,):
                return False
        elif op is not None and type(op) in _COMBINATIONS + _WITH_CONSTANTS:
            nodes += op.inputs
        else:
            return False
    return True
