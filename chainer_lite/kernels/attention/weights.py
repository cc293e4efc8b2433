"""From scores to weights: masks, and a softmax that gives zeros where no key is visible."""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.activation.softmax import gap, is_for_numba
from chainer_lite.kernels.attention.blocks import Block
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.linalg.matmul import product
from chainer_lite.kernels.registry import PURE, kernel

_numba = jit.back_end(__package__, "attention_on_numba")


def _hide(scores: Array, mask: Array | None, last_key: int | None) -> None:
    """Write -inf where a boolean mask is false, and past the last key of each causal query."""
    xp, (queries, keys) = array_module(scores), scores.shape[-2:]
    if mask is not None and mask.dtype.kind == "b":
        xp.copyto(scores, -math.inf, where=~mask)
    if last_key is not None and last_key < keys - 1:
        start = max(last_key, 0)
        is_future = xp.arange(start, keys) > xp.arange(last_key, last_key + queries)[:, None]
        xp.copyto(scores[..., start:], -math.inf, where=is_future)


@formula
def _exp_below_top(score: Expr, top: Expr) -> Expr:
    return m.where(m.equal(score, -math.inf), 0, m.exp(gap(score, top)))


def by_query(block: Block, rows: Array, matrices: Array) -> Array:
    """Multiply the row of each of a block's queries by the matrix of its group."""
    shape = *rows.shape[:3], matrices.shape[3]
    return product(rows.reshape(block.grouped(rows)), matrices).reshape(shape)


def block_weights(block: Block, scaled_q: Array, k: Array, mask: Array | None) -> Array:
    scores = by_query(block, scaled_q[block.queries], k[block.keys].swapaxes(2, 3))
    # A sum or a gap that overflows is -inf, whose exponential is the right one.
    with np.errstate(over="ignore", invalid="ignore"):
        if mask is not None:
            mask = block.of_scores(mask)
            if mask.dtype.kind != "b":
                scores += mask.astype(scores.dtype, copy=False)
        if is_for_numba(scores, 3):
            _hide(scores, mask, None)
            reach = scores.shape[3] if block.last_key is None else block.last_key
            if _numba().weigh_scores.run((scores,), reach) is not None:
                return scores
        _hide(scores, mask, block.last_key)
        top = scores.max(3, keepdims=True)
        if np.isfinite(top).all():
            scores -= top
            np.exp(scores, out=scores)
        else:
            _exp_below_top.update((scores, top), ())
    scores /= np.maximum(scores.sum(3, keepdims=True), 1)  # a total is 0, or at least the top's 1
    return scores


@kernel(PURE, "numpy cupy")
def visibility(scores: Array, mask: Array | None, is_causal: bool) -> Array:
    """1 for each of all the scores that takes part, and 0 for the others."""
    scores = scores.copy()
    _hide(scores, mask, scores.shape[-1] - scores.shape[-2] if is_causal else None)
    return (scores != -math.inf).astype(scores.dtype)
