"""How much each rank's loss counts, when the ranks' batches differ in size."""

from __future__ import annotations

import collections
import math
import operator
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.autograd.ops import arithmetic, shaping
from chainer_lite.autograd.ops.averaging import Mean, Sum
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, is_array, to_host
from chainer_lite.distributed.group import Group
from chainer_lite.functions.loss.softmax_cross_entropy import SoftmaxCrossEntropy
from chainer_lite.functions.loss.totals import DividedSum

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


class Expr(NamedTuple):
    """A summand of a loss: `factor * sum(values) / divisor`, or anything else if it has none."""

    shapes: int  # a checksum of those in its graph
    factor: float
    rows: int  # of the values
    has_shares: bool  # the divisor is given as each label's share of the mean
    divisor: float = math.nan

    @property
    def is_mean(self) -> bool:
        return self.has_shares or self.divisor > 1

    @property
    def total_divisor(self) -> float:
        """What the sum is divided by in the end."""
        return abs(self.divisor / self.factor)


def batch_size(arguments: list[Any]) -> int:
    """The length that all arrays and lists among them have, or else -1."""
    arrays = [x._array if isinstance(x, Variable) else x for x in arguments]
    lengths = {len(x) for x in arrays if isinstance(x, list) or (is_array(x) and x.ndim)}
    return lengths.pop() if len(lengths) == 1 else -1


def _as_sum(op: Any) -> tuple[Any, Any] | None:
    """The node that an op with one number as its result adds up, and what it divides that by."""
    divisor: Any
    if type(op) is SoftmaxCrossEntropy:
        return op.inputs[0], op.shares
    if type(op) in (Sum, Mean, DividedSum):
        values = op.inputs[0]
        divisor = math.prod(values.shape) if type(op) is Mean else getattr(op, "count", 1)
    elif type(op) is arithmetic.DivConstant and type(op.inputs[0].creator_node) is Sum:
        values, divisor = op.inputs[0].creator_node.inputs[0], op.scalars[0]
    elif type(op) is arithmetic.Div and type(op.inputs[0].creator_node) is Sum:
        values, divisor = op.inputs[0].creator_node.inputs[0], op.inputs[1].data
        if op.inputs[1].requires_grad:
            return None
    else:
        return None
    has_lost_the_batch = isinstance(inner := values.creator_node, Sum) and 0 in inner.axes
    return None if has_lost_the_batch else (values, divisor)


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


def terms_of(loss: Variable) -> tuple[tuple[Expr, ...], list[Any]]:
    """The summands of a loss, and apart from them their divisors, which a replay computes anew."""
    terms, divisors, factors = [], [], collections.defaultdict(float, {loss.node: 1.0})
    for node, shapes in reversed(_checksums_of_shapes(loss).items()):
        if not (factor := factors[node]):
            continue
        op = node.creator_node if node.shape == () else None
        if not (found := _as_sum(op)) and type(op) in _FACTORS:
            inner = _FACTORS[type(op)](*getattr(op, "scalars", ()))
            for x, own in zip(_inputs(node), inner, strict=True):
                factors[x] += factor * own
            continue
        values, divisor = found or (node, None)
        rows = values.shape[0] if values.shape else 1
        terms.append(Expr(shapes, factor, rows, type(op) is SoftmaxCrossEntropy))
        divisors.append(divisor)
    return tuple(terms), divisors


def _with_divisor(term: Expr, divisor: Any) -> Expr:
    if divisor is None:
        return term
    if term.has_shares:
        counted = (shares := to_host(divisor))[shares != 0]
        is_per_row = counted.size and np.allclose(counted * term.rows, 1)  # normalize=False
        divisor = term.rows if is_per_row else counted.size
    return term._replace(divisor=float(divisor))


def _fractions(losses: list[list[Expr]], sizes: Array) -> Array | None:
    """The part of the joined batch that each loss has, if its terms agree on one."""
    if len(set(map(len, losses))) == 1:
        counts = np.array([[term.total_divisor for term in loss] for loss in losses])
    elif all(
        len({term.total_divisor for term in loss}) == 1 for loss in losses
    ):  # one for each time step
        counts = np.array([[loss[0].total_divisor] for loss in losses])
    else:
        are_means = (
            term.rows == size and (term.is_mean or size == term.divisor)
            for loss, size in zip(losses, sizes, strict=True)
            for term in loss
        )
        return sizes if all(are_means) else None
    # A plain sum may hide a division of its values.
    is_sum = not np.ptp(counts, 0).all() and any(
        not any(term.is_mean for term in column) for column in zip(*losses, strict=False)
    )
    fractions = counts / np.where(counts.any(0), counts.sum(0), 1)
    agree = counts.size and np.allclose(fractions, fractions[:, :1])
    return fractions[:, 0] if agree and not is_sum else None


def counts_of_ranks(group: Group, sizes: Array, terms: Sequence[Expr], divisors: Any) -> Array:
    """How many examples or tokens each rank's loss is a mean over, in any unit, or else raise."""
    own = list(map(_with_divisor, terms, divisors))
    answers, ranks = group._from_all("the weighing of the losses", own), np.flatnonzero(sizes)
    losses = [answers[rank] for rank in ranks]
    if len(losses) == 1 and any(term.total_divisor >= sizes.max() for term in losses[0]):
        return sizes
    # A term with the same shapes on all ranks, such as a penalty, has nothing of the batch. Any
    # weights whose mean is 1 are right for it.
    first, *others = (collections.Counter((t.shapes, t.factor) for t in loss) for loss in losses)
    common = {key for key, times in first.items() if all(x[key] == times for x in others)}
    varying = [[t for t in loss if (t.shapes, t.factor) not in common] for loss in losses]
    if not any(varying):
        varying = [[term for term in loss if term.is_mean] for loss in losses]
    if (fractions := _fractions(varying, sizes[ranks])) is not None:
        counts = np.zeros(len(sizes))
        counts[ranks] = fractions
        return counts
    raise ValueError(
        f"The ranks' losses got arguments of the lengths {sizes.astype(int).tolist()}, "
        "and it is not known how much each loss counts. If each is a mean over that many "
        "examples, give create_multi_node_optimizer weigh_by_batch_size=True. If they are "
        "sums, or the lengths are no batch sizes, give it False for their plain mean."
    )
