"""Attention on a GPU: cuBLAS multiplies in the inputs' dtype, and one kernel does all in between.

The scores and their sums have the working dtype. Weights are rounded to the inputs' dtype, so that
tensor cores can take them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.backends.dtypes import DType, working_dtype
from chainer_lite.kernels.attention.blocks import Block, Operands, Settings, are_whole, blocks
from chainer_lite.kernels.common.checks import check_fit
from chainer_lite.kernels.cuda.block_reduction import rows_along
from chainer_lite.kernels.cuda.code import specs_of, steps_of
from chainer_lite.kernels.cuda.cublas import multiply
from chainer_lite.kernels.cuda.layouts import contiguous, empty
from chainer_lite.kernels.cuda.modules import Module, struct
from chainer_lite.kernels.random.dropout_on_cupy import dropping
from chainer_lite.kernels.reductions.reduction import sum_to

_MODULE = Module("cuda/rows.cuh", "cuda/counter.cuh", "attention/attention.cu")
_BOOL = np.dtype(bool)


def _dropout(block: Block, seed: Array | None, settings: Settings) -> tuple[Any, float]:
    if seed is None:
        return dropping(0, 0, 0), 1.0
    ratio = settings.dropout_ratio
    return dropping(int(seed[0]), block.number, ratio), 1 / (1 - ratio)


def _by_query_into(block: Block, y: Array, rows: Array, matrices: Array, scale: float = 1) -> None:
    """Multiply the row of each of a block's queries by the matrix of its group."""
    shape, rows = block.grouped(y), rows.reshape(block.grouped(rows))
    if shape == y.shape or y.flags.c_contiguous:
        multiply(rows, matrices, y.reshape(shape), scale)
    else:
        y[...] = multiply(rows, matrices, scale=scale).reshape(y.shape)


def _by_key_into(
    block: Block, total: Array, weights: Array, rows: Array, scale: float, adds: bool
) -> None:
    """Give each key the weighted sum of the rows of its group's queries."""
    weights, rows = [x.reshape(block.grouped(x)) for x in (weights, rows)]
    multiply(weights.swapaxes(2, 3), rows, total[block.keys], scale, adds)


def _wide_dots(block: Block, a: Array, b: Array, scale: float = 1) -> tuple[Array, Array]:
    """The dot products of the rows, and room for as many numbers in the dtype of a."""
    dots = empty((*a.shape[:3], b.shape[2]), working_dtype(a.dtype))
    _by_query_into(block, dots, a, b.swapaxes(2, 3), scale)
    return dots, dots if dots.dtype == a.dtype else empty(dots.shape, a.dtype)


def _steps_in_scores(mask: Array, shape: Shape) -> Shape:
    return steps_of(specs_of([array_module(mask).broadcast_to(mask, shape)]), 4)[0]


def _weights(
    block: Block, q: Array, k: Array, mask: Array | None, seed: Array | None, settings: Settings
) -> tuple[Array, Array]:
    """A block's weights, before and after dropout."""
    scores, weights = _wide_dots(block, q[block.queries], k[block.keys], settings.scale)
    surviving = None if seed is None else empty(scores.shape, q.dtype)
    mask = None if mask is None else block.of_scores(mask)
    steps = (0,) * 4 if mask is None else _steps_in_scores(mask, scores.shape)
    last_key = scores.shape[3] if block.last_key is None else block.last_key
    masking = struct(*scores.shape[1:3], *steps, last_key)
    kernel = _MODULE.kernel("attention_weights", q.dtype, M=_BOOL if mask is None else mask.dtype)
    arguments = masking, mask, *_dropout(block, seed, settings), scores, weights, surviving
    kernel(*rows_along(scores.shape, 3), *arguments)
    return weights, weights if surviving is None else surviving


def _as_stack(x: Array) -> Array:
    """x with dense rows, and its matrices evenly spaced. The used part of a cache is not copied."""
    is_even = x.strides[0] == x.shape[1] * x.strides[1] or 1 in x.shape[:2]
    return (
        x if is_even and x.strides[2:] == (x.shape[3] * x.itemsize, x.itemsize) else contiguous(x)
    )


def _new(like: Array, shape: Shape, dtype: DType, is_overwritten: bool) -> Array:
    return empty(shape, dtype) if is_overwritten else array_module(like).zeros(shape, dtype)


def attend(
    inputs: Operands, seed: Array | None, settings: Settings, keep_weights: bool
) -> tuple[Array, tuple[Array, ...]]:
    """What is kept starts with q, k and v, in the order that cuBLAS needs for a stack."""
    (q, k, v), mask = map(_as_stack, inputs[:3]), inputs[3]
    parts = list(blocks(q, k, settings.is_causal))
    y, kept = _new(q, (*q.shape[:3], v.shape[3]), q.dtype, are_whole(parts, q)), [q, k, v]
    for block in parts:
        weights, surviving = _weights(block, q, k, mask, seed, settings)
        _by_query_into(block, y[block.queries], surviving, v[block.keys])
        if keep_weights:
            kept.append(weights)
    return y, tuple(kept) if keep_weights else ()


def gradients(
    gy: Array,
    inputs: Operands,
    seed: Array | None,
    settings: Settings,
    kept: tuple[Array, ...],
    wanted: Sequence[int],
) -> tuple[Array | None, ...]:
    (q, k, v), mask, gy = map(_as_stack, (kept or inputs)[:3]), inputs[3], contiguous(gy)
    check_fit("attention", gy, (*q.shape[:3], v.shape[3]))
    parts, wide = list(blocks(q, k, settings.is_causal)), working_dtype(q.dtype)
    is_whole = are_whole(parts, q)
    dtypes = (q.dtype, *[q.dtype if is_whole else wide] * 2)
    gq, gk, gv = [
        _new(x, x.shape, dtypes[index], is_whole) if index in wanted else None
        for index, x in enumerate((q, k, v))
    ]
    gmask = None
    if mask is not None and 3 in wanted:
        gmask = _new(mask, mask.shape, working_dtype(mask.dtype), False)
    kernel = _MODULE.kernel("attention_score_gradient", q.dtype, M=_BOOL)
    for position, block in enumerate(parts):
        weights = kept[3 + position] if kept else _weights(block, q, k, mask, None, settings)[0]
        gsurviving, gscores = _wide_dots(block, gy[block.queries], v[block.keys])
        check_fit("attention", weights, gscores.shape)
        surviving = None if seed is None else empty(weights.shape, q.dtype)
        arguments = *_dropout(block, seed, settings), weights, gsurviving, gscores, surviving
        kernel(*rows_along(gscores.shape, 3), *arguments)
        if gq is not None:
            _by_query_into(block, gq[block.queries], gscores, k[block.keys], settings.scale)
        if gk is not None:
            _by_key_into(block, gk, gscores, q[block.queries], settings.scale, not is_whole)
        if gv is not None:
            used = weights if surviving is None else surviving
            _by_key_into(block, gv, used, gy[block.queries], 1, not is_whole)
        if gmask is not None:
            part = block.of_scores(gmask)
            part += sum_to(gscores.astype(wide, copy=False), part.shape)
    return gq, gk, gv, gmask
