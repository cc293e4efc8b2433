"""Walking a linear-chain conditional random field over packed sequences, in float64.

`cost[i, j]` scores label j after label i, and x scores each row's labels. Higher is likelier.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.activation.softmax import logsumexp
from chainer_lite.kernels.arrays.packed import step_rows, with_rest
from chainer_lite.kernels.common.checks import check_ids
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.registry import PURE, kernel

# For each step after the first: the scores before its transition, and after it.
History = tuple[tuple[Array, Array], ...]


def _all_ways(scores: Array, cost: Array) -> Array:
    if isinstance(scores, np.ndarray):
        return logsumexp(scores[:, :, None] + cost, (1,))
    return cuda.elementwise(
        "raw float64 scores, raw float64 cost, int64 labels",
        "float64 y",
        """
        const long long row = i / labels * labels, to = i % labels;
        double top = -1.7976931348623157e308, total = 0;
        for (long long from = 0; from < labels; ++from)
            top = fmax(top, scores[row + from] + cost[from * labels + to]);
        for (long long from = 0; from < labels; ++from)
            total += exp(scores[row + from] + cost[from * labels + to] - top);
        y = top + log(total);
        """,
        "crf_transition",
    )(scores, cost, len(cost), array_module(scores).empty(scores.shape))


def _best_way(scores: Array, cost: Array) -> Array:
    return (scores[:, :, None] + cost).max(1)


def _walk(
    cost: Array, x: Array, sizes: Shape, transition: Callable[[Array, Array], Array]
) -> tuple[Array, History]:
    first, *others = step_rows(sizes)
    scores, history = x[first], []
    for rows in others:
        before = scores[: rows.stop - rows.start]
        after = transition(before, cost)
        history.append((before, after))
        scores = with_rest(after + x[rows], scores)
    return scores, tuple(history)


@kernel(PURE, "numpy numba cupy", view="maybe")
def final_scores(cost: Array, x: Array, sizes: Shape) -> tuple[Array, History]:
    """The logsumexp of the scores of the paths that end in each label, (batch, labels)."""
    return _walk(cost, x, sizes, _all_ways)


@formula
def _flow(before: Expr, cost: Expr, after: Expr, gy: Expr) -> Expr:
    # Where no way leads, every term is exp(-inf).
    return m.exp(before + cost - m.where(m.equal(after, -math.inf), 0, after)) * gy


@kernel(PURE, "numpy numba cupy")
def final_scores_gradients(cost: Array, history: History, gy: Array) -> tuple[Array, Array]:
    """Return the gradients of cost and x."""
    xp = array_module(cost)
    gcost, gxs = xp.zeros(cost.shape), []
    for before, after in reversed(history):
        gxs.append(gy[: len(before)])
        (flow,) = _flow.evaluate((before[:, :, None], cost, after[:, None], gxs[-1][:, None]))
        gcost += flow.sum(0)
        gy = with_rest(flow.sum(2), gy)
    return gcost, xp.concatenate([gy, *reversed(gxs)])


@kernel(PURE, "numpy cupy")
def best_path(cost: Array, x: Array, sizes: Shape) -> Array:
    """The packed labels of each sequence's best path, by Viterbi's algorithm."""
    scores, history = _walk(cost, x, sizes, _best_way)
    labels, path = scores.argmax(1), []
    for before, _ in reversed(history):
        path.append(labels[: len(before)])
        labels = with_rest((before + cost.T[path[-1]]).argmax(1), labels)
    return array_module(x).concatenate([labels, *reversed(path)]).astype(np.int32)


@kernel(PURE, "numpy cupy", may_raise=True)
def path_places(y: Array, sizes: Shape, labels: int) -> tuple[Array, Array, Array]:
    """For labels y, packed along the last axis: where their scores are in the flattened x and cost.

    Then comes a factor for each row: 1, or NaN for a bad label on a GPU.
    """
    check_ids("crf1d", "label", y, labels, None)
    xp, y = array_module(y), y.astype(np.int64)
    factors = xp.where((y >= 0) & (y < labels), 1.0, np.nan)
    y = y.clip(0, labels - 1)
    pairs = itertools.pairwise(step_rows(sizes))
    steps = [y[..., old][..., : new.stop - new.start] for old, new in pairs]
    previous = xp.concatenate([y[..., :0], *steps], -1)
    return xp.arange(y.shape[-1]) * labels + y, previous * labels + y[..., sizes[0] :], factors


@kernel(PURE, "numpy cupy")
def sequence_numbers(like: Array, sizes: Shape) -> Array:
    """The sequence that each packed row belongs to. `like` only tells the device."""
    xp = array_module(like)
    numbers = xp.arange(sizes[0])
    return xp.concatenate([numbers[:size] for size in sizes])
