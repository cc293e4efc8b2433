"""Pooling and its inverses. A window that ONNX's own nodes cannot take is gathered tap by tap."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from chainer_lite.backends.dtypes import FLOAT64
from chainer_lite.functions.pooling.average_pooling import AveragePooling, Unpooling
from chainer_lite.functions.pooling.max_pooling import MaxPooling, MaxPoolingWithTaps, Place
from chainer_lite.kernels import pooling
from chainer_lite.kernels.common.windows import Window
from chainer_lite.onnx.converters.windows import (
    overhangs,
    pads_of,
    patches,
    reach_of,
    spatial_axes,
    transposed_convolution,
)
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.registry import converts
from chainer_lite.onnx.varying import each, varies


def _as_one_window(graph: Graph, x: Tensor, window: Window) -> Any:
    """x, for a global pool. A split into one part fails at any size where that is not all."""
    if window.ksize != window.in_size or any(window.pad):
        raise Unsupported("its window varies in size, and is not the whole input")
    for axis, length in enumerate(window.ksize, 2):
        x = graph.Split(x, [length], axis=axis) if varies(length) else x
    return x


def _attributes(x: Tensor, window: Window) -> dict[str, Any] | None:
    """Those of a pooling node, if ONNX Runtime can run that."""
    ksize, pads = window.ksize, pads_of(window)
    if (
        x.ndim > 5
        or x.dtype == FLOAT64
        or any(p >= k for p, k in zip(pads, ksize * 2, strict=True))
    ):
        return None
    return {"kernel_shape": ksize, "strides": window.stride, "pads": pads}


@converts(MaxPooling)
def _max_pooling(graph: Graph, op: MaxPooling, x: Tensor) -> Any:
    window, axes = op.window, spatial_axes(op.window)
    if varies(window.ksize):
        return graph.ReduceMax(_as_one_window(graph, x, window), axes)
    if attributes := _attributes(x, window):
        return graph.MaxPool(x, **attributes)
    return graph.ReduceMax(patches(graph, x, window, -math.inf), axes, keepdims=0)


@converts(AveragePooling)
def _average_pooling(graph: Graph, op: AveragePooling, x: Tensor) -> Any:
    window, axes = op.window, spatial_axes(op.window)
    if varies(window.ksize):
        mean = graph.ReduceMean(_as_one_window(graph, x, window), axes)
    elif attributes := _attributes(x, window):
        mean = graph.AveragePool(x, **attributes, count_include_pad=1)
    else:
        mean = graph.ReduceMean(patches(graph, x, window, 0.0), axes, keepdims=0)
    factor = each(lambda scale, taps: scale / (1 / taps), op.scale, window.taps)
    return mean if factor == 1 else graph.Mul(mean, factor)


@converts(Unpooling)
def _unpooling(graph: Graph, op: Unpooling, y: Tensor) -> Any:
    channels = y.shape[1]
    filters = np.full((channels, 1, *op.window.ksize), op.scale, y.dtype)
    return transposed_convolution(graph, op.window, channels, y, filters)


@converts(MaxPoolingWithTaps)
def _max_pooling_with_taps(graph: Graph, op: MaxPoolingWithTaps, x: Tensor) -> Any:
    seen, leading = patches(graph, x, op.window, -math.inf), [*x.shape[:2], op.window.taps]
    shape = graph.Concat(leading, graph.Shape(seen, start=x.ndim), axis=0)
    seen = graph.Reshape(seen, shape, allowzero=1)
    taps = graph.cast(graph.ArgMax(seen, axis=2, keepdims=0), graph.results[1].dtype)
    return graph.ReduceMax(seen, [2], keepdims=0), taps


@converts(pooling.as_taps)
def _as_taps(graph: Graph, op: str, indexes: Tensor, window: Window) -> Any:
    return graph.cast(indexes, graph.result.dtype)


@converts(Place)
def _place(graph: Graph, op: Place, y: Tensor, taps: Tensor) -> Any:
    window, (batch, channels, *size) = op.window, y.shape
    every_tap = np.arange(window.taps, dtype=taps.dtype).reshape(-1, *[1] * len(size))
    is_chosen = graph.Equal(graph.Unsqueeze(taps, [2]), every_tap)
    columns = graph.Where(is_chosen, graph.Unsqueeze(y, [2]), 0.0)
    columns = graph.reshape(columns, (batch, channels * window.taps, math.prod(size)))
    x = graph.Col2Im(columns, reach_of(window, y), window.ksize, strides=window.stride)
    margins = [-n for n in (*window.pad, *overhangs(window, y))]
    return graph.Pad(x, margins, None, spatial_axes(window))
