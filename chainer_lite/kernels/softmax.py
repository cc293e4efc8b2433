"""Softmax and its cross-entropy. Classes lie along axis 1 in the loss."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, Shape, array_module, force_array
from chainer_lite.backends.dtypes import widen
from chainer_lite.kernels.formulas import Term, formula, m
from chainer_lite.kernels.recording import kernel
from chainer_lite.kernels.rows import check_ids


@formula
def _below_top(x: Term, top: Term) -> Term:
    return m.where(m.equal(x, top), 0, x - top)  # an infinite top counts as equal to itself


def _less_top(x: Array, top: Array) -> Array:
    # A gap that overflows is -inf, whose exponential is the right one.
    with np.errstate(invalid="ignore", over="ignore"):
        if isinstance(x, np.ndarray) and np.isfinite(top).all():
            return x - top
        return _below_top.evaluate((x, top))[0]


def _shifted(x: Array, axis: int | Shape) -> Array:
    """The logits less their maximum, as a new array of the working dtype."""
    x = widen(x)
    return _less_top(x, x.max(axis, keepdims=True)) if x.size else x.copy()


@kernel
def logsumexp(x: Array, axes: Shape) -> Array:
    """The axes, of which there is at least one, are dropped."""
    xp, wide = array_module(x), widen(x)
    if x.size == 0:
        return xp.full_like(force_array(x.sum(axes)), -np.inf)
    top = wide.max(axes, keepdims=True)
    terms = _less_top(wide, top)
    top += xp.log(xp.exp(terms, out=terms).sum(axes, keepdims=True))
    return top.squeeze(axes).astype(x.dtype, copy=False)


@kernel
def softmax(x: Array, axis: int | Shape) -> Array:
    y = _shifted(x, axis)
    array_module(y).exp(y, out=y)
    y /= y.sum(axis, keepdims=True)
    return y.astype(x.dtype, copy=False)


@kernel
def log_softmax(x: Array, axis: int | Shape) -> Array:
    xp = array_module(x)
    y = _shifted(x, axis)
    if y.size:
        y -= xp.log(xp.exp(y).sum(axis, keepdims=True))
    return y.astype(x.dtype, copy=False)


@kernel
def label_weights(
    x: Array, t: Array, class_weight: Array | None, ignored: int | None, divide_by: str | None
) -> Array:
    """What each position's loss counts for: 0 if ignored, and NaN for a bad label on a GPU.

    `divide_by` is 'count', for the labels not ignored, 'batch' or None.
    """
    xp, classes = array_module(x), x.shape[1]
    check_ids("softmax_cross_entropy", "label", t, classes, ignored)
    dtype = np.float64 if x.dtype == np.float64 else np.float32
    counts = xp.ones(t.shape, bool) if ignored is None else t != ignored
    weights = counts.astype(dtype)
    if divide_by is not None:
        weights /= xp.maximum(weights.sum(), 1) if divide_by == "count" else max(len(t), 1)
    if class_weight is not None:
        weights *= xp.where(counts, class_weight.take(xp.where(counts, t, 0)), 0)
    if xp is not np:
        weights = xp.where(counts & ((t < 0) | (t >= classes)), dtype(np.nan), weights)
    return weights


def _label_index(t: Array, classes: int) -> tuple[Array, ...]:
    """The index of each position's labelled class. Ignored labels point at some valid class."""
    batch, *spatial = np.indices(t.shape, sparse=True)
    return (batch, np.minimum(np.maximum(t, 0).astype(np.intp), classes - 1), *spatial)


def _labelled(scores: Array, t: Array) -> Array:
    if isinstance(scores, np.ndarray):
        return scores[_label_index(t, scores.shape[1])]
    return cuda.elementwise(
        "raw T scores, I t, int64 classes, int64 inner",
        "T y",
        "y = 0 <= t && t < classes ? scores[(i / inner * classes + t) * inner + i % inner] : T(0)",
        "labelled_score",
    )(scores, t, scores.shape[1], t[0].size if len(t) else 1)


@kernel
def cross_entropy(x: Array, t: Array, weights: Array, summed: bool) -> tuple[Array, Array]:
    """Return the weighted loss, and the softmax in the working dtype."""
    xp = array_module(x)
    scores = _shifted(x, 1)
    labelled = _labelled(scores, t)
    xp.exp(scores, out=scores)
    normalizer = scores.sum(1, keepdims=True)
    scores /= normalizer
    # Zero comes first: an ignored position may hold infinite or NaN logits.
    losses = xp.where(weights == 0, 0, xp.log(normalizer[:, 0]) - labelled) * weights
    return force_array(losses.sum() if summed else losses, x.dtype), scores


@kernel
def cross_entropy_gradient(probabilities: Array, t: Array, weights: Array, gy: Array) -> Array:
    if isinstance(probabilities, np.ndarray):
        scale = weights * gy
        gx = probabilities * scale[:, None]
        index = _label_index(t, gx.shape[1])
        gx[index] = (probabilities[index] - 1) * scale
        if not weights.all():
            np.moveaxis(gx, 1, -1)[weights == 0] = 0
        return gx.astype(gy.dtype, copy=False)
    return cuda.elementwise(
        "W p, I t, W weight, T gy, int64 classes, int64 inner",
        "T gx",
        "gx = T(weight == 0 ? W(0) : (p - (i / inner % classes == t)) * weight * W(gy))",
        "cross_entropy_gradient",
    )(
        probabilities,
        t[:, None],
        weights[:, None],
        gy[:, None] if gy.ndim else gy,
        probabilities.shape[1],
        t[0].size if len(t) else 1,
    )


@kernel
def weighted_one_hot(x: Array, t: Array, weights: Array) -> Array:
    """An array like `x` with each position's weight at its labelled class, and 0 elsewhere."""
    classes = array_module(x).arange(x.shape[1]).reshape(-1, *[1] * (x.ndim - 2))
    return ((classes == t[:, None]) * weights[:, None]).astype(x.dtype, copy=False)


@kernel
def accuracy(y: Array, t: Array, ignored: int | None) -> Array:
    xp = array_module(y)
    counts = xp.ones(t.shape, bool) if ignored is None else t != ignored
    hits = (counts & (y.argmax(1) == t)).sum()
    return force_array(hits / xp.maximum(counts.sum(), 1), y.dtype)
