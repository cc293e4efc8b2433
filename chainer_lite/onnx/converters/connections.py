"""Convolutions, and the other layers with weights that are not one matrix product."""

from __future__ import annotations

from typing import Any

from chainer_lite.functions.connection.convolution import Convolution, Deconvolution
from chainer_lite.functions.connection.dropconnect import SimplifiedDropconnect
from chainer_lite.functions.connection.embed_id import EmbedIDFunction
from chainer_lite.functions.connection.patches import Im2Col
from chainer_lite.functions.connection.shift import Shift
from chainer_lite.kernels.linalg import dropconnect
from chainer_lite.onnx.converters.windows import pads_of, patches, transposed_convolution
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import INT64, Graph, Tensor
from chainer_lite.onnx.registry import converts


@converts(Convolution)
def _convolution(graph: Graph, op: Convolution, x: Tensor, *parameters: Tensor) -> Any:
    strides, dilations, pads = op.window.stride, op.window.dilate, pads_of(op.window)
    return graph.Conv(
        x, *parameters, strides=strides, dilations=dilations, pads=pads, group=op.groups
    )


@converts(Deconvolution)
def _deconvolution(graph: Graph, op: Deconvolution, y: Tensor, *parameters: Tensor) -> Any:
    return transposed_convolution(graph, op.window, op.groups, y, *parameters)


@converts(Im2Col)
def _im2col(graph: Graph, op: Im2Col, x: Tensor) -> Any:
    y, leading = patches(graph, x, op.window, 0.0), [x.shape[0], x.shape[1] * op.window.taps]
    return graph.Reshape(y, graph.Concat(leading, graph.Shape(y, start=4), axis=0), allowzero=1)


@converts(Shift)
def _shift(graph: Graph, op: Shift, x: Tensor) -> Any:
    _, channels, height, width = x.shape
    margin = max(abs(step) for move in op.moves for step in move)
    padded, size = graph.Pad(x, [margin] * 4, None, [2, 3]), channels // len(op.moves)
    groups = []
    for index, (down, right) in enumerate(op.moves, 1):
        top, left = margin - down, margin - right
        ends = [size * index if index < len(op.moves) else channels, top + height, left + width]
        groups.append(graph.Slice(padded, [size * (index - 1), top, left], ends, [1, 2, 3]))
    return graph.Concat(*groups, axis=1)


@converts(EmbedIDFunction)
def _embed_id(graph: Graph, op: EmbedIDFunction, ids: Tensor, W: Tensor) -> Any:
    ids = graph.cast(ids, INT64)
    if op.ignore_label is None:
        return graph.Gather(W, ids)
    is_ignored = graph.Equal(ids, op.ignore_label)
    rows = graph.Gather(W, graph.Where(is_ignored, 0, ids))
    return graph.Where(graph.Unsqueeze(is_ignored, [-1]), 0.0, rows)


@converts(SimplifiedDropconnect)
def _dropconnect(
    graph: Graph, op: SimplifiedDropconnect, x: Tensor, W: Tensor, mask: Tensor, *bias: Tensor
) -> Any:
    if op.result != dropconnect.Y or x.ndim != 2:
        raise Unsupported("its gradient and its form under vmap have no counterpart in ONNX")
    kept = graph.Mul(W, graph.cast(mask, W.dtype))
    y = graph.Squeeze(graph.MatMul(kept, graph.Unsqueeze(x, [2])), [2])
    return graph.Sum(graph.Mul(y, op.scale), *bias)
