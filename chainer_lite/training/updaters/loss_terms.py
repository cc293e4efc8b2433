"""What a loss is a mean over, as far as its graph shows. Joining batches needs to know."""

from __future__ import annotations

import collections
import math
import operator
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.autograd.ops import arithmetic, shaping
from chainer_lite.autograd.ops.averaging import Mean, Sum
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Shape, to_host
from chainer_lite.functions.loss.sigmoid_cross_entropy import SigmoidCrossEntropy
from chainer_lite.functions.loss.softmax_cross_entropy import SoftmaxCrossEntropy
from chainer_lite.functions.loss.totals import DividedSum
from chainer_lite.model.parameter import Parameter

__capture__ = "trusted"

# The factor that each linear op puts on each of its inputs.
_FACTORS: dict[type, Callable[..., tuple[float, ...]]] = {
    arithmetic.Add: lambda: (1, 1),
    arithmetic.Sub: lambda: (1, -1),
    arithmetic.Neg: lambda: (-1,),
    arithmetic.AddConstant: lambda constant: (1,),
    arithmetic.MulConstant: lambda constant: (constant,),
    arithmetic.DivConstant: lambda constant: (1 / constant if constant else math.nan,),
    shaping.Cast: lambda: (1,),
}


class Term(NamedTuple):
    """A summand of a loss: `factor * sum(values) / divisor`, or anything else if it has none."""

    shapes: int  # a checksum of those in its graph
    has_data: bool  # it is not made of parameters alone, as a penalty on the weights is
    factor: float
    op: type
    values_shape: Shape
    ignore_label: int | None  # if it has one, its divisor is the number of the other labels
    is_nested: bool  # its values are made from a single number, which may be a mean itself
    divisor: float = math.nan

    @property
    def rows(self) -> int:
        return self.values_shape[0] if self.values_shape else 1

    @property
    def is_mean(self) -> bool:
        return self.op is SoftmaxCrossEntropy or self.ignore_label is not None or self.divisor > 1

    @property
    def is_bare_sum(self) -> bool:
        """Whether only constants divide it, which may or may not be a count of examples."""
        is_undivided = self.op is DividedSum and self.divisor == 1 < math.prod(self.values_shape)
        return is_undivided or self.op in (Sum, arithmetic.DivConstant)

    @property
    def total_divisor(self) -> float:
        """What the sum is divided by in the end."""
        return abs(self.divisor / self.factor)


class _Sum(NamedTuple):
    """An op that adds up the node `values`. With `ignore_label`, `divisor` holds the labels."""

    values: Any
    divisor: Any = None
    ignore_label: int | None = None


def _as_sum(op: Any) -> _Sum | None:
    """What an op with one number as its result adds up and divides by, if it does that."""
    divisor: Any
    if type(op) is SoftmaxCrossEntropy:
        logits, labels = op.inputs[:2]
        if op.divide_by != "count":
            return _Sum(logits, logits.shape[0])
        if op.ignore_label is None:
            return _Sum(logits, math.prod(labels.shape))
        return _Sum(logits, labels.data, op.ignore_label)
    if type(op) in (Sum, Mean, DividedSum):
        values = op.inputs[0]
        divisor = math.prod(values.shape) if type(op) is Mean else getattr(op, "count", 1)
    elif type(op) is arithmetic.DivConstant and type(op.inputs[0].creator_node) is Sum:
        values, divisor = op.inputs[0].creator_node.inputs[0], op.scalars[0]
    elif type(op) is arithmetic.Div and type(op.inputs[0].creator_node) is Sum:
        values, divisor = op.inputs[0].creator_node.inputs[0], op.inputs[1].data
        if op.inputs[1].requires_grad:
            return None
        if type(losses := values.creator_node) is SigmoidCrossEntropy:  # it divides by 1 for 0
            return _Sum(values, losses.inputs[1].data, ignore_label=0)
    else:
        return None
    has_lost_the_batch = isinstance(inner := values.creator_node, Sum) and 0 in inner.axes
    return None if has_lost_the_batch else _Sum(values, divisor)


def _inputs(node: Any) -> Sequence[Any]:
    return () if node.creator_node is None else node.creator_node.inputs


def _checksums_of_shapes(loss: Variable) -> dict[Any, int]:
    """For each node of the graph, inputs first, one that covers all that the node is made of."""
    nodes, pending = {loss.node: None}, [loss.node]
    while pending:
        new = dict.fromkeys(node for node in _inputs(pending.pop()) if node not in nodes)
        nodes |= new
        pending += new
    checksums: dict[Any, int] = {}
    for node in sorted(nodes, key=operator.attrgetter("rank")):
        description = node.shape, [checksums.get(x) for x in _inputs(node)]
        checksums[node] = zlib.crc32(repr(description).encode())
    return checksums


def _nodes_with_data(nodes: Iterable[Any]) -> set[Any]:
    """Those that are made of anything but parameters. Inputs must come first."""
    found: set[Any] = set()
    for node in nodes:
        if inputs := _inputs(node):
            has_data = not found.isdisjoint(inputs)
        else:
            has_data = not isinstance(node._variable(), Parameter)
        if has_data:
            found.add(node)
    return found


def _nodes_after_a_reduction(nodes: Iterable[Any], with_data: set[Any]) -> set[Any]:
    """Those that are, or are made from, one number computed from data. Inputs must come first."""
    found: set[Any] = set()
    for node in nodes:
        inputs = _inputs(node)
        is_reduced = node.shape == () and any(x.shape != () for x in inputs) and node in with_data
        if is_reduced or not found.isdisjoint(inputs):
            found.add(node)
    return found


def terms_of(loss: Variable) -> tuple[tuple[Term, ...], list[Any]]:
    """The summands of a loss, and apart from them their divisors, which a replay computes anew."""
    terms, divisors, factors = [], [], collections.defaultdict(float, {loss.node: 1.0})
    checksums = _checksums_of_shapes(loss)
    with_data = _nodes_with_data(checksums)
    nested = _nodes_after_a_reduction(checksums, with_data)
    for node, shapes in reversed(checksums.items()):
        if not (factor := factors[node]):
            continue
        op = node.creator_node if node.shape == () else None
        if not (found := _as_sum(op)) and type(op) in _FACTORS:
            inner = _FACTORS[type(op)](*getattr(op, "scalars", ()))
            for x, own in zip(_inputs(node), inner, strict=True):
                factors[x] += factor * own
            continue
        values, divisor, ignore_label = found or _Sum(node)
        kind = type(op) if found else object
        facts = values.shape, ignore_label, values in nested
        terms.append(Term(shapes, node in with_data, factor, kind, *facts))
        divisors.append(divisor)
    return tuple(terms), divisors


def with_divisor(term: Term, divisor: Any) -> Term:
    """Complete a term with what `terms_of` gave beside it. This may wait for a GPU."""
    if term.ignore_label is not None:
        divisor = np.count_nonzero(to_host(divisor) != term.ignore_label)
    return term if divisor is None else term._replace(divisor=float(divisor))
