"""Normalizations. Those in float64 are decomposed, since an attribute such as eps is float32."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from chainer_lite.autograd.modes import Arrays
from chainer_lite.backends.dtypes import FLOAT64
from chainer_lite.functions.normalization.batch_normalization import FixedBatchNormalization
from chainer_lite.functions.normalization.group_normalization import (
    GroupNormalization,
    LayerNormalization,
)
from chainer_lite.functions.normalization.l2_normalization import BatchL2NormSquared
from chainer_lite.functions.normalization.local_response_normalization import SumNearbyChannels
from chainer_lite.functions.normalization.rms_normalization import RMSNormalization
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.registry import converts


def _has_node(op: Any, inputs: Arrays, opset: int) -> bool:
    x = inputs[0]
    first_opset = 23 if isinstance(op, RMSNormalization) else 18
    return opset >= first_opset and x.dtype != FLOAT64 and x.size > 0


def _is_by_channel(op: FixedBatchNormalization, inputs: Arrays, opset: int) -> bool:
    kept = [axis for axis in range(inputs[0].ndim) if axis not in op.axes]
    return kept == [1] and _has_node(op, inputs, opset)


@converts(FixedBatchNormalization, when=_is_by_channel)
def _fixed_batch(graph: Graph, op: FixedBatchNormalization, *inputs: Tensor) -> Any:
    return graph.BatchNormalization(*inputs, epsilon=op.eps)


@converts(LayerNormalization, when=_has_node)
def _layer(graph: Graph, op: LayerNormalization, *inputs: Tensor) -> Any:
    return graph.LayerNormalization(*inputs, epsilon=op.eps)


@converts(RMSNormalization, when=_has_node)
def _rms(graph: Graph, op: RMSNormalization, x: Tensor, gamma: Tensor) -> Any:
    return graph.RMSNormalization(x, gamma, epsilon=op.eps)


@converts(GroupNormalization, when=_has_node)
def _group(graph: Graph, op: GroupNormalization, x: Tensor, gamma: Tensor, beta: Tensor) -> Any:
    """ONNX's GroupNormalization subtracts the squared mean, and so loses a small variance."""
    rows = graph.Reshape(
        x, [x.shape[0], op.groups, math.prod(x.shape[1:]) // op.groups], allowzero=1
    )
    ones, zeros = np.ones(op.groups, x.dtype), np.zeros(op.groups, x.dtype)
    standard = graph.InstanceNormalization(rows, ones, zeros, epsilon=op.eps)
    scale, shift = [graph.Reshape(p, [-1, *[1] * (x.ndim - 2)]) for p in (gamma, beta)]
    y = graph.Reshape(standard, graph.Shape(x), allowzero=1)
    return graph.Add(graph.Mul(y, scale), shift)


@converts(BatchL2NormSquared)
def _squared_norms(graph: Graph, op: BatchL2NormSquared, x: Tensor) -> Any:
    return graph.ReduceSumSquare(x, list(range(1, x.ndim)), keepdims=0)


@converts(SumNearbyChannels)
def _sum_nearby_channels(graph: Graph, op: SumNearbyChannels, x: Tensor) -> Any:
    """ONNX Runtime's LRN keeps a running sum, in which one large channel spoils the later ones."""
    padded, starts = graph.Pad(x, [op.reach] * 2, None, [1]), range(2 * op.reach + 1)
    return graph.Sum(*[graph.Slice(padded, [at], [at + x.shape[1]], [1]) for at in starts])
