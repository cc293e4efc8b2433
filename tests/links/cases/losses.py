"""Losses with parameters."""

import numpy as np
from scipy import special

from tests.links.table import Case
from tests.ops.samples.sequence_losses import path_scores
from tests.ops.table import fixed, integers, uniform

COST = np.linspace(-1, 1, 9).reshape(3, 3) ** 3
IN_ORDER = "in the order of the sequences"


def tables(state, xs, transpose):
    """For each sequence, the score of every path."""
    if transpose:
        return [path_scores(state["cost"], x[:, None], 0) for x in xs]
    return [path_scores(state["cost"], xs, sequence) for sequence in range(len(xs[0]))]


def other_way(rows):
    """Turn steps into sequences, or sequences that go longest first into steps."""
    return [np.array([row[i] for row in rows if i < len(row)]) for i in range(len(rows[0]))]


def crf(case, sizes, reduce, transpose, initial_cost=None, **marks):
    count = len(sizes)

    def reference(state, *inputs):
        paths = inputs[count:] if transpose else other_way(inputs[count:])
        pairs = zip(tables(state, inputs[:count], transpose), paths, strict=True)
        losses = np.array([special.logsumexp([*t.values()]) - t[tuple(y)] for t, y in pairs])
        return losses if reduce == "no" else losses.mean()

    return Case(
        "CRF1d",
        lambda L: L.CRF1d(3, initial_cost),
        reference,
        (*(uniform(size, 3) for size in sizes), *(integers(size, high=3) for size in sizes)),
        case,
        lambda link, *inputs: link(list(inputs[:count]), list(inputs[count:]), reduce, transpose),
        **marks,
    )


def crf_argmax(case, sizes, transpose, **marks):
    def reference(state, *xs):
        scores = tables(state, xs, transpose)
        paths = [np.array(max(table, key=table.get)) for table in scores]
        best = np.array([max(table.values()) for table in scores])
        return best, paths if transpose else other_way(paths)

    return Case(
        "CRF1d",
        lambda L: L.CRF1d(3, COST),
        reference,
        tuple(uniform(size, 3) for size in sizes),
        f"argmax-{case}",
        lambda link, *xs: link.argmax(list(xs), transpose),
        **marks,
    )


def hierarchical(state, x, t):
    root, left = special.expit(state["W"] @ x.T)
    return -np.log(np.choose(t, [root * left, root * (1 - left), 1 - root])).sum()


def adaptive(state, x, t):
    head = special.softmax(x @ state["head/W"].T, 1)
    hidden = x @ state["tails/0/projection/W"].T
    tail = special.softmax(hidden @ state["tails/0/output/W"].T, 1)
    return -np.log(np.hstack([head[:, :2], head[:, 2:] * tail])[np.arange(len(t)), t]).mean()


def sampled(name, loss):
    """Only word 2 has a count, so that every draw is known."""

    def make(L):
        link = getattr(L, name)(3, [0, 0, 1], 2)
        np.nan_to_num(link.W.array, copy=False)  # Chainer's BlackOut starts at NaN
        return link

    return Case(
        name,
        make,
        lambda state, x, t: loss((x * state["W"][t]).sum(1), x @ state["W"][2]),
        (uniform(4, 3), integers(4, high=2)),
        chainer_dtype="float32",
    )


def negative_sampling(right, drawn):
    return -np.log(special.expit(right) * special.expit(-drawn) ** 2).sum()


def black_out(right, drawn):
    p = special.softmax([right, drawn, drawn], 0)
    return -np.log(p[0] * (1 - p[1]) * (1 - p[2])).mean()


ROWS = [
    crf("", (3, 2, 2), "mean", False),
    crf("unreduced", (3, 1), "no", False, COST),
    crf("sequences", (2, 1, 3, 2), "mean", True),
    crf("sorted-sequences", (3, 2, 1), "no", True),
    crf("unsorted-sequences", (2, 1, 3, 2), "no", True, unlike_chainer=IN_ORDER),
    crf_argmax("steps", (3, 2, 2), False),
    crf_argmax("sorted-sequences", (3, 2, 1), True),
    crf_argmax("unsorted-sequences", (2, 1, 3, 2), True, unlike_chainer=IN_ORDER),
    Case(
        "BinaryHierarchicalSoftmax",
        lambda L: L.BinaryHierarchicalSoftmax(3, ((0, 1), 2)),
        hierarchical,
        (uniform(4, 3), fixed([2, 0, 1, 0], "i")),
    ),
    Case(
        "AdaptiveSoftmax",
        lambda L: L.AdaptiveSoftmax(4, [2, 5], shrink=2),
        adaptive,
        (uniform(4, 4), fixed([4, 0, 2, 1], "i")),
        in_chainer=False,
    ),
    sampled("NegativeSampling", negative_sampling),
    sampled("BlackOut", black_out),
]
