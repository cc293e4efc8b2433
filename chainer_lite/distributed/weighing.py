"""How much each rank's loss counts, when the ranks' batches differ in size."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, is_array
from chainer_lite.distributed.group import Group
from chainer_lite.training.updaters.loss_terms import Term, with_divisor

__capture__ = "trusted"


def batch_size(arguments: list[Any]) -> int:
    """The length that all arrays and lists among them have, or else -1."""
    arrays = [x._array if isinstance(x, Variable) else x for x in arguments]
    lengths = {len(x) for x in arrays if isinstance(x, list) or (is_array(x) and x.ndim)}
    return lengths.pop() if len(lengths) == 1 else -1


def _fractions(losses: list[list[Term]], sizes: Array) -> Array | None:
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


def counts_of_ranks(group: Group, sizes: Array, terms: Sequence[Term], divisors: Any) -> Array:
    """How many examples or tokens each rank's loss is a mean over, in any unit, or else raise."""
    own = list(map(with_divisor, terms, divisors))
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
