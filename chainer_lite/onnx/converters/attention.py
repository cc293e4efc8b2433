"""Attention, and rotary embedding. While tracing, a growing cache is a plain concatenation."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from chainer_lite.autograd.modes import Arrays
from chainer_lite.backends.dtypes import FLOAT64
from chainer_lite.functions.attention.dot_product import ScaledDotProductAttention
from chainer_lite.functions.attention.rotary import RotaryEmbedding
from chainer_lite.kernels import attention
from chainer_lite.kernels.attention import rotary
from chainer_lite.onnx.converters.elementwise import formula
from chainer_lite.onnx.graph import BOOL, Graph, Tensor
from chainer_lite.onnx.registry import converts
from chainer_lite.onnx.varying import varies

_LARGEST = float(np.finfo(np.float32).max)
_ABOVE_LOWEST = float(np.nextafter(np.finfo(np.float32).min, np.float32(0)))


def _causal_mask(graph: Graph, queries: Any, keys: Any) -> Any:
    """The last query lines up with the last key. With ONNX's `is_causal`, the first ones do."""
    last_keys = graph.Unsqueeze(graph.Range(keys - queries, keys, 1), [1])
    return graph.LessOrEqual(graph.Range(0, keys, 1), last_keys)


def _visible(graph: Graph, x: Tensor) -> Any:
    """Where a mask, or the scores, let a query see a key."""
    return x if x.dtype == BOOL else graph.Not(graph.Equal(x, graph.tensor(-math.inf, x.dtype)))


def _has_node(op: ScaledDotProductAttention, inputs: Arrays, opset: int) -> bool:
    """The node's scale is a positive float32, and ONNX Runtime's takes no empty arrays."""
    fits = inputs[0].dtype != FLOAT64 and all(x.size for x in inputs)
    return opset >= 23 and fits and op.settings.scale > 0 and not op.settings.dropout_ratio


@converts(ScaledDotProductAttention, when=_has_node)
def _attention(
    graph: Graph, op: ScaledDotProductAttention, q: Tensor, k: Tensor, v: Tensor, *masks: Tensor
) -> Any:
    (is_causal, scale, _), queries, keys = op.settings, q.shape[2], k.shape[2]
    is_causal = is_causal and queries != 1
    if not masks and (not is_causal or (queries == keys and not varies(keys))):
        return graph.Attention(q, k, v, scale=scale, is_causal=int(is_causal))
    masks = tuple([x if x.dtype == BOOL else graph.cast(x, q.dtype) for x in masks])
    conditions = [_visible(graph, x) for x in masks]
    if is_causal:
        conditions.append(_causal_mask(graph, queries, keys))
    mask = visible = graph.Expand(functools.reduce(graph.And, conditions), [queries, keys])
    if masks and masks[0].dtype != BOOL:  # ONNX Runtime takes the lowest float for -inf
        mask = graph.Where(visible, graph.Clip(masks[0], _ABOVE_LOWEST, _LARGEST), -math.inf)
    y = graph.Attention(q, k, v, mask, scale=scale)
    return graph.Where(graph.ReduceMax(visible, [-1]), y, 0.0)  # which not every runtime does


@converts(attention.visibility)
def _visibility(graph: Graph, scores: Tensor, mask: Tensor | None, is_causal: bool) -> Any:
    visible = _visible(graph, scores)
    if mask is not None and mask.dtype == BOOL:
        visible = graph.And(visible, mask)
    if is_causal:
        visible = graph.And(visible, _causal_mask(graph, *scores.shape[-2:]))
    return graph.cast(visible, scores.dtype)


@converts(rotary.cosines_and_sines)
def _cosines_and_sines(
    graph: Graph, x: Tensor, positions: Tensor | None, offset: Any, base: float
) -> Any:
    length, size = x.shape[-2:]
    counts = graph.Range(0, length, 1) if positions is None else positions
    shifted = graph.Add(graph.tensor(counts, FLOAT64), graph.tensor(offset, FLOAT64))
    angles = graph.Mul(graph.Unsqueeze(shifted, [-1]), rotary.rates(np, int(size), float(base)))
    return [graph.cast(y, graph.result.dtype) for y in (graph.Cos(angles), graph.Sin(angles))]


@converts(RotaryEmbedding)
def _rotary_embedding(graph: Graph, op: RotaryEmbedding, x: Tensor, *angles: Tensor) -> Any:
    size = int(x.shape[-1])
    bounds = [half.indices(size) for half in rotary.halves(size, op.interleaved, op.backwards)]
    halves = [
        Tensor(dtype=x.dtype, same_as=graph.Slice(x, [start], [stop], [-1], [step]))
        for start, stop, step in bounds
    ]
    turned = formula(graph, rotary.turned.source, [*halves, *angles], ())
    a, b = reversed(turned) if op.backwards else turned
    if not op.interleaved:
        return graph.Concat(a, b, axis=-1)
    pairs = graph.Concat(graph.Unsqueeze(a, [-1]), graph.Unsqueeze(b, [-1]), axis=-1)
    return graph.Reshape(pairs, graph.Shape(x), allowzero=1)
