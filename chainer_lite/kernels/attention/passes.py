"""The forward and backward passes. A mask has four axes, and `seed` is None without dropout."""

from __future__ import annotations

from collections.abc import Sequence

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import widen, working_dtype
from chainer_lite.kernels.attention.blocks import Settings, blocks
from chainer_lite.kernels.attention.dropping import block_factors
from chainer_lite.kernels.attention.weights import block_weights
from chainer_lite.kernels.matmul import product
from chainer_lite.kernels.recording import kernel
from chainer_lite.kernels.reduction import sum_to
from chainer_lite.kernels.row_products import row_dots
from chainer_lite.kernels.softmax import compiled_for


@kernel
def attend(
    inputs: tuple[Array, ...], seed: Array | None, settings: Settings, keep_weights: bool
) -> tuple[Array, tuple[Array, ...]]:
    """Return the result for (q, k, v, mask), and each block's weights if they are to be kept."""
    q, k, v, mask = inputs
    scaled_q, k, v = widen(q) * settings.scale, widen(k), widen(v)
    # In the layout of q, heads that were split by a view are joined by a view.
    y = array_module(q).zeros_like(q, shape=(*q.shape[:3], v.shape[3]))
    kept = []
    for block in blocks(q, k, settings.is_causal):
        weights = block_weights(block, scaled_q, k, mask)
        if keep_weights:
            kept.append(weights)
        if seed is not None:
            weights = weights * block_factors(block, weights, seed, settings.dropout_ratio)
        y[block.queries] = product(weights, v[block.keys])
    return y, tuple(kept)


@kernel
def gradients(
    gy: Array,
    inputs: tuple[Array, ...],
    seed: Array | None,
    settings: Settings,
    kept: tuple[Array, ...],
    wanted: Sequence[int],
) -> tuple[Array | None, ...]:
    """The wanted gradients of (q, k, v, mask). Weights that were not kept are computed again."""
    q, k, v, mask = inputs
    gy, scaled_q, k, v = widen(gy), widen(q) * settings.scale, widen(k), widen(v)
    totals = gq, gk, gv, gmask = [
        array_module(x).zeros_like(x, working_dtype(x.dtype)) if index in wanted else None
        for index, x in enumerate(inputs)
    ]
    for position, block in enumerate(blocks(q, k, settings.is_causal)):
        weights = kept[position] if kept else block_weights(block, scaled_q, k, mask)
        gscores = product(gy[block.queries], v[block.keys].swapaxes(2, 3))
        surviving = weights
        if seed is not None:
            surviving = block_factors(block, weights, seed, settings.dropout_ratio)
            gscores *= surviving
            surviving *= weights
        if gv is not None:
            gv[block.keys] += product(surviving.swapaxes(2, 3), gy[block.queries])
        if compiled_for(gscores) and (compiled := compiled_for(weights)):
            compiled.to_score_gradient(gscores, weights)
        else:
            gscores -= row_dots(gscores, weights)
            gscores *= weights
        if gq is not None:
            gq[block.queries] = product(gscores, k[block.keys])
        if gk is not None:
            gk[block.keys] += product(gscores.swapaxes(2, 3), scaled_q[block.queries])
        if gmask is not None:
            part = block.of_scores(gmask)
            part += sum_to(gscores, part.shape)
    if gq is not None:
        gq *= settings.scale
    pairs = zip(totals, inputs, strict=True)
    return tuple([None if gx is None else gx.astype(x.dtype, copy=False) for gx, x in pairs])
