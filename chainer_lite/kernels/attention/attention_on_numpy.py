"""Attention on NumPy arrays. Numba does its products and its softmax where that pays."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import upcast, working_dtype
from chainer_lite.formulas import Expr
from chainer_lite.kernels.attention.blocks import Block, Operands, Settings, are_whole, blocks
from chainer_lite.kernels.attention.dropping import block_factors
from chainer_lite.kernels.attention.weights import block_weights, by_query
from chainer_lite.kernels.elementwise.common import scaled
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.linalg.matmul import product
from chainer_lite.kernels.reductions.norms import row_dots
from chainer_lite.kernels.reductions.reduction import sum_to


@formula
def _write(target: Expr, x: Expr, *, scale: Expr) -> Expr:
    return x * scale


@formula
def _add(target: Expr, x: Expr, *, scale: Expr) -> Expr:
    return target + x * scale


def _scaled_queries(q: Array, settings: Settings) -> Array:
    return scaled.evaluate((upcast(q),), (settings.scale,))[0]


def _by_key(block: Block, weights: Array, rows: Array) -> Array:
    """For each key, the weighted sum of the rows of its group's queries."""
    weights, rows = [x.reshape(block.grouped(x)) for x in (weights, rows)]
    return product(weights.swapaxes(2, 3), rows)


def attend(
    inputs: Operands, seed: Array | None, settings: Settings, keep_weights: bool
) -> tuple[Array, tuple[Array, ...]]:
    q, k, v, mask = inputs
    scaled_q, k, v = _scaled_queries(q, settings), upcast(k), upcast(v)
    parts = list(blocks(q, k, settings.is_causal))
    new_like = np.empty_like if are_whole(parts, q) else np.zeros_like
    # In the layout of q, heads that were split by a view are joined by a view.
    y = new_like(q, shape=(*q.shape[:3], v.shape[3]))
    kept = []
    for block in parts:
        weights = block_weights(block, scaled_q, k, mask)
        if keep_weights:
            kept.append(weights)
        if seed is not None:
            weights = weights * block_factors(block, weights, seed, settings.dropout_ratio)
        _write.update((y[block.queries], by_query(block, weights, v[block.keys])), (1.0,))
    return y, tuple(kept)


def gradients(
    gy: Array,
    inputs: Operands,
    seed: Array | None,
    settings: Settings,
    kept: tuple[Array, ...],
    wanted: Sequence[int],
) -> tuple[Array | None, ...]:
    q, k, v, mask = inputs
    gy, q, k, v = upcast(gy), upcast(q), upcast(k), upcast(v)
    scaled_q, scale = q if kept else _scaled_queries(q, settings), (settings.scale,)
    parts = list(blocks(q, k, settings.is_causal))
    new_like, collect = (np.empty_like, _write) if are_whole(parts, q) else (np.zeros_like, _add)
    gq, gk, gv = [new_like(x) if index in wanted else None for index, x in enumerate((q, k, v))]
    gmask = None
    if mask is not None and 3 in wanted:
        gmask = np.zeros_like(mask, working_dtype(mask.dtype))
    for position, block in enumerate(parts):
        weights = kept[position] if kept else block_weights(block, scaled_q, k, mask)
        gscores = by_query(block, gy[block.queries], v[block.keys].swapaxes(2, 3))
        surviving = weights
        if seed is not None:
            surviving = block_factors(block, weights, seed, settings.dropout_ratio)
            gscores *= surviving
            surviving *= weights
        if gv is not None:
            term = _by_key(block, surviving, gy[block.queries])
            collect.update((gv[block.keys], term), (1.0,))
        gscores -= row_dots(gscores, weights)
        gscores *= weights
        if gq is not None:
            _write.update((gq[block.queries], by_query(block, gscores, k[block.keys])), scale)
        if gk is not None:
            term = _by_key(block, gscores, q[block.queries])
            collect.update((gk[block.keys], term), scale)
        if gmask is not None:
            part = block.of_scores(gmask)
            part += sum_to(gscores, part.shape)
    return gq, gk, gv, gmask
