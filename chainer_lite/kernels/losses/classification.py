"""The cross-entropy of a softmax, and accuracy. Classes lie along axis 1."""

from __future__ import annotations

import functools

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, array_module, force_array
from chainer_lite.backends.dtypes import DType, upcast, working_dtype
from chainer_lite.kernels.activation import softmax_on_cupy
from chainer_lite.kernels.activation.softmax import is_for_numba, shifted
from chainer_lite.kernels.common.checks import all_count, check_fit, check_ids, out_of_range
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.registry import PURE, kernel

_numba = jit.back_end(__package__, "classification_on_numba")


@kernel(PURE, "numpy cupy", may_raise=True, plan="classification_on_numba.label_weights")
def label_weights(
    x: Array, t: Array, class_weight: Array | None, ignored: int | None, divide_by: str | None
) -> Array:
    """What each position's loss counts for: 0 if ignored, and NaN for a bad label on a GPU.

    `divide_by` is 'count', for the labels not ignored, 'batch' or None.
    """
    xp, classes, dtype = array_module(x), x.shape[1], working_dtype(x.dtype)
    if xp is np and class_weight is None and all_count(t, classes, ignored):
        weights = np.empty(t.shape, dtype)
        weights.fill(1 / (1 if divide_by is None else t.size if divide_by == "count" else len(t)))
        return weights
    check_ids("softmax_cross_entropy", "label", t, classes, ignored)
    if not isinstance(x, np.ndarray):
        return softmax_on_cupy.label_weights(x, t, class_weight, ignored, divide_by)
    counts = np.ones(t.shape, bool) if ignored is None else t != np.int64(ignored)
    weights = counts.astype(dtype)
    if divide_by is not None:
        weights /= np.maximum(weights.sum(), 1) if divide_by == "count" else max(len(t), 1)
    if class_weight is not None:
        weights[counts] *= class_weight[t[counts]]
    return weights


def _label_index(t: Array, classes: int) -> tuple[Array, ...]:
    """The index of each position's labelled class. Ignored labels point at some valid class."""
    batch, *spatial = _positions(t.shape)
    labels = t.astype(np.intp, copy=False)  # NumPy 2.0's `take` refuses uint64
    return (batch, _classes(classes).take(labels, mode="clip"), *spatial)


@functools.lru_cache(maxsize=64)
def _positions(shape: Shape) -> tuple[Array, ...]:
    return np.indices(shape, sparse=True)


def _classes(count: int) -> Array:
    return _positions((count,))[0]


def _cross_entropy_on_numpy(x: Array, t: Array, weights: Array) -> tuple[Array, Array]:
    scores = shifted(x, 1)
    labelled = scores[_label_index(t, x.shape[1])]
    np.exp(scores, scores)
    normalizer = np.add.reduce(scores, 1, keepdims=True)
    scores /= normalizer
    losses = np.log(normalizer[:, 0]) - labelled
    if np.count_nonzero(weights) < weights.size:  # an ignored position's logits may be anything
        losses[weights == 0] = 0
    return losses * weights, scores


@kernel(PURE, "numpy numba cupy", plan="classification_on_numba.cross_entropy")
def cross_entropy(x: Array, t: Array, weights: Array, summed: bool) -> tuple[Array, Array]:
    """Return the weighted loss, and the softmax in the working dtype."""
    check_fit("softmax_cross_entropy", t, weights.shape)
    check_fit("softmax_cross_entropy", x, (len(t), x.shape[1], *t.shape[1:]))
    if not isinstance(x, np.ndarray):
        return softmax_on_cupy.cross_entropy(x, t, weights, summed)
    if is_for_numba(x, 1) and (both := _numba().cross_entropy.run((x, t, weights), summed)):
        return both
    losses, probabilities = _cross_entropy_on_numpy(upcast(x), t, weights)
    return force_array(losses.sum() if summed else losses, x.dtype), probabilities


@kernel(PURE, "numpy numba cupy", plan="classification_on_numba.cross_entropy_gradient")
def cross_entropy_gradient(probabilities: Array, t: Array, weights: Array, gy: Array) -> Array:
    check_fit("softmax_cross_entropy", t, weights.shape)
    if not isinstance(probabilities, np.ndarray):
        return softmax_on_cupy.cross_entropy_gradient(probabilities, t, weights, gy)
    if is_for_numba(probabilities, 1):
        gx = _numba().cross_entropy_gradient.run((probabilities, t, weights, gy))
        if gx is not None:
            return gx
    scale = weights * gy
    gx = probabilities * scale[:, None]
    index = _label_index(t, gx.shape[1])
    gx[index] = (probabilities[index] - 1) * scale
    if np.count_nonzero(weights) < weights.size:
        np.moveaxis(gx, 1, -1)[weights == 0] = 0
    return gx.astype(gy.dtype, copy=False)


@kernel(PURE, "numpy cupy", may_raise=True)
def dense_targets(
    t: Array,
    ndim: int,
    classes: int,
    ignored: int | None,
    divide_by: str | None,
    smoothing: float,
    dtype: DType,
) -> tuple[Array, Array]:
    """Return what each log-probability counts for, and what each position does.

    A batch of labels fills the last `ndim` axes of t, and any others are a stack. Both results have
    an axis for the classes behind that of the batch. The options are those of `label_weights`.
    """
    check_ids("softmax_cross_entropy", "label", t, classes, ignored)
    xp, batch = array_module(t), t.shape[-ndim]
    t = xp.expand_dims(t, -ndim)
    counts = xp.ones(t.shape, bool) if ignored is None else t != np.int64(ignored)
    shares = counts.astype(dtype)
    if divide_by == "count":
        shares /= xp.maximum(shares.sum(tuple(range(-ndim - 1, 0)), keepdims=True), 1)
    elif divide_by == "batch":
        shares /= max(batch, 1)
    if xp is not np:
        shares = xp.where(counts & out_of_range(t, classes), dtype.type(np.nan), shares)
    targets = (xp.arange(classes).reshape(-1, *[1] * (ndim - 1)) == t).astype(dtype)
    if smoothing:
        targets *= 1 - smoothing
        targets += smoothing / classes
    targets *= shares
    return targets, shares


@kernel(PURE, "numpy cupy")
def accuracy(y: Array, t: Array, ignored: int | None, stack_ndim: int) -> Array:
    """One result for each place on the first `stack_ndim` axes, which precede the batch axis."""
    if not isinstance(y, np.ndarray):
        return softmax_on_cupy.accuracy(y, t, ignored, stack_ndim)
    axes = tuple(range(stack_ndim, t.ndim)) if stack_ndim else None
    is_hit = y.argmax(stack_ndim + 1) == t
    counts = np.ones(t.shape, bool) if ignored is None else t != ignored
    hits = np.add.reduce(counts & is_hit, axes)
    return force_array(hits / np.maximum(np.add.reduce(counts, axes), 1), y.dtype)
