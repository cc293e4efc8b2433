"""The part of a smoothed cross-entropy whose target is spread over all classes, along axis 1.

`spread` is that target, shaped to broadcast to the logits. `shares` says what each position counts
for. All float arrays have the working dtype.
"""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module, force_array
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.registry import PURE, first, kernel, writes


@kernel(PURE, "numpy cupy")
def split_target(
    x: Array, weights: Array, class_weight: Array | None, smoothing: float
) -> tuple[Array, Array]:
    """Return what is left of the labels' weights, and the spread."""
    classes = x.shape[1]
    spread = array_module(x).full(classes, smoothing / classes, x.dtype)
    if class_weight is not None:
        spread *= class_weight.astype(x.dtype, copy=False)
    return weights * (1 - smoothing), spread.reshape(classes, *[1] * (x.ndim - 2))


@formula
def _weighted_gap(x: Expr, top: Expr, spread: Expr) -> Expr:
    return m.where(m.equal(x, top) | m.equal(spread, 0), 0, top - x) * spread


@kernel(PURE, "numpy numba cupy")
def add_loss(
    loss: Array, x: Array, probabilities: Array, shares: Array, spread: Array, summed: bool
) -> Array:
    # -log(p) is a logit's gap to the top, less the log of the top's p, which cannot underflow.
    xp = array_module(x)
    with np.errstate(invalid="ignore", over="ignore"):
        (gaps,) = _weighted_gap.total((x, x.max(1, keepdims=True), spread), (), (1,))
    losses = gaps[:, 0] - spread.sum() * xp.log(probabilities.max(1))
    # Zero comes first: an ignored position may hold infinite or NaN logits.
    losses = xp.where(shares == 0, 0, losses) * shares
    return force_array(loss + (losses.sum() if summed else losses))


@formula
def _with_spread(gx: Expr, p: Expr, spread: Expr, mass: Expr, scale: Expr) -> Expr:
    return gx + m.where(m.equal(scale, 0), 0, p * mass - spread) * scale


@kernel(writes(first), "numpy numba cupy", view="maybe")
def add_gradient(gx: Array, probabilities: Array, shares: Array, spread: Array, gy: Array) -> Array:
    scale = array_module(gx).where(shares == 0, 0, gy) * shares
    _with_spread.update((gx, probabilities, spread, spread.sum(keepdims=True), scale[:, None]), ())
    return gx
