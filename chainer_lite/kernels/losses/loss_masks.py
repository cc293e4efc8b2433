"""The constant arrays that small losses make of labels. A bad label on a GPU gives NaN.

Any axes in front of the shapes that are stated here are a stack.
"""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module, force_array
from chainer_lite.backends.dtypes import DType
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.common.checks import check_ids, out_of_range
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.registry import PURE, kernel


def _poisoned(op: str, mask: Array, labels: Array, count: int, ignored: int | None) -> Array:
    """Check the labels, which broadcast against the mask."""
    check_ids(op, "label", labels, count, ignored)
    if isinstance(mask, np.ndarray):
        return mask
    is_wrong = out_of_range(labels, count, ignored)
    return array_module(mask).where(is_wrong, mask.dtype.type(np.nan), mask)


@kernel(PURE, "numpy cupy", may_raise=True)
def class_signs(op: str, t: Array, classes: int, dtype: DType) -> Array:
    """(batch, classes): 1 at each example's label, and -1 elsewhere."""
    is_label = array_module(t).arange(classes) == t[..., None]
    return _poisoned(op, 2 * is_label.astype(dtype) - 1, t[..., None], classes, None)


@kernel(PURE, "numpy cupy", may_raise=True)
def binary_labels(op: str, t: Array, dtype: DType) -> Array:
    return _poisoned(op, t.astype(dtype), t, 2, None)


@kernel(PURE, "numpy cupy", may_raise=True)
def instance_masks(op: str, labels: Array, instances: int, dtype: DType) -> tuple[Array, Array]:
    """Two arrays of (batch, instances, pixels), for labels (batch, pixels) that count from 1.

    One is 1 at each instance's pixels, and the other has their equal shares of 1.
    """
    xp, labels = array_module(labels), labels[..., None, :].astype(np.int64)
    members = (xp.arange(1, instances + 1)[:, None] == labels).astype(dtype)
    members = _poisoned(op, members, labels, instances + 1, -1)
    return members, members / xp.maximum(members.sum(-1, keepdims=True), 1)


@kernel(PURE, "numpy cupy")
def pooled_shares(members: Array) -> Array:
    """(batch, pixels): equal shares of 1 for the pixels that an instance has in the whole batch."""
    counts = members.sum((-3, -1), keepdims=True)
    return (members / array_module(members).maximum(counts, 1)).sum(-2)


@kernel(PURE, "numpy cupy")
def off_diagonal(square: Array) -> Array:
    """0 on the diagonal of the last two axes, and 1 elsewhere."""
    return 1 - array_module(square).eye(square.shape[-1], dtype=square.dtype)


@formula
def _sign(t: Expr) -> Expr:
    is_label = (t >= -1) & (t <= 1)
    return m.where(is_label, m.where(t < 0, 0, 2 * t - 1), float("nan"))


@kernel(PURE, "numpy numba cupy", may_raise=True)
def label_signs(t: Array, ndim: int, dtype: DType) -> tuple[Array, Array]:
    """Return 1 for yes, -1 for no and 0 if ignored, and how many are not ignored, or at least 1.

    The count is over the last `ndim` axes.
    """
    check_ids("sigmoid_cross_entropy", "label", t, 2, -1)
    xp = array_module(t)
    (signs,) = _sign.evaluate((t.astype(dtype),))
    axes = None if ndim == t.ndim else tuple(range(-ndim, 0))
    return signs, force_array(xp.maximum(xp.count_nonzero(signs, axes), 1), dtype)
