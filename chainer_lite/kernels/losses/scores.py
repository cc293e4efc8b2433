"""Scores of predictions against the truth.

Where there is a `stack_ndim`, so many axes precede the batch axis, and the result keeps them.
"""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.backends.arrays import Array, array_module, force_array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.kernels.common.checks import check_ids, out_of_range
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy cupy")
def binary_accuracy(y: Array, t: Array, stack_ndim: int) -> Array:
    axes = tuple(range(stack_ndim, t.ndim))
    hits, count = ((y >= 0) == t).sum(axes), (t != -1).sum(axes)
    return force_array(hits / array_module(y).maximum(count, 1), y.dtype)


def _tally(labels: Array, counts: Array, classes: int) -> Array:
    """How often each class occurs where `counts` holds. `bincount` would wait for a GPU."""
    xp = array_module(labels)
    totals = xp.zeros(classes + 1)  # the extra place takes all that does not count
    xp.add.at(totals, xp.where(counts & (labels < classes), labels, classes), 1.0)
    return totals[:classes]


@kernel(PURE, "numpy cupy", may_raise=True, sized_by_data="maybe")
def classification_summary(
    y: Array, t: Array, classes: int | None, beta: float, ignored: int | None
) -> tuple[Array, Array, Array, Array]:
    """The precision, recall, F score and support of each class."""
    xp = array_module(y)
    if classes is None:
        classes = max(int(t.max()) + 1, 0) if t.size else 0
    check_ids("classification_summary", "label", t, classes, ignored)
    labels, guesses = t.astype(np.int64).ravel(), y.argmax(1).ravel()
    counts = xp.ones(labels.shape, bool) if ignored is None else labels != ignored
    is_wrong = counts & out_of_range(labels, classes)
    counts &= ~is_wrong

    support, guessed = _tally(labels, counts, classes), _tally(guesses, counts, classes)
    hits = xp.where(is_wrong.any(), np.nan, _tally(labels, counts & (guesses == labels), classes))
    with np.errstate(invalid="ignore"):
        f_score = (1 + beta**2) * hits / (beta**2 * support + guessed)
        return hits / guessed, hits / support, f_score, support.astype(np.int64)


@kernel(PURE, "numpy cupy")
def r2_score(
    pred: Array, true: Array, weights: Array | None, averaged: bool, stack_ndim: int
) -> Array:
    xp, dtype, axis = array_module(pred), pred.dtype, stack_ndim
    wide = np.promote_types(working_dtype(dtype), working_dtype(true.dtype))
    pred, true = pred.astype(wide, copy=False), true.astype(wide, copy=False)
    rows, outputs = true.shape[: axis + 1], true.shape[axis + 1 :]
    weights = xp.ones(rows, wide) if weights is None else weights.astype(wide, copy=False)
    weights = weights.reshape(*rows, *[1] * len(outputs))
    deviations = true
    if rows[-1]:  # measured from one of its own values, a constant target has no spread at all
        deviations = true - xp.take_along_axis(true, weights.argmax(axis, keepdims=True), axis)
    total = weights.sum(axis, keepdims=True)
    mean = (weights * deviations).sum(axis, keepdims=True) / xp.where(total == 0, 1, total)
    deviations = deviations - mean

    spread = (weights * deviations * deviations).sum(axis)
    error = (weights * xp.square(pred - true)).sum(axis)
    scores = xp.where(spread == 0, 0, 1 - error / xp.where(spread == 0, 1, spread))
    if averaged:
        scores = scores.sum(tuple(range(axis, scores.ndim))) / max(math.prod(outputs), 1)
    return force_array(scores, dtype)
