"""Sums, means, extremes and norms over axes. The axes that the helpers take are not negative."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.ops.averaging import Mean, Sum
from chainer_lite.autograd.ops.shaping import SumTo
from chainer_lite.functions.linalg.norms import KinkedNorm, Norm
from chainer_lite.functions.math.cumulative import Cumsum, Prod
from chainer_lite.functions.math.extremes import Max, Min
from chainer_lite.functions.math.logsumexp import LogSumExp
from chainer_lite.functions.math.variance import Center
from chainer_lite.onnx.converters.dtypes import narrowed, ordered
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.registry import converts
from chainer_lite.onnx.varying import varies

Axes = Sequence[int]


def reduced(graph: Graph, op_type: str, x: Any, axes: Axes, keepdims: bool) -> Any:
    """ONNX's nodes would take an empty list for all the axes."""
    return graph.node(op_type, x, list(axes), keepdims=int(keepdims)) if axes else x


def mean(graph: Graph, x: Tensor, axes: Axes, keepdims: bool) -> Any:
    """ReduceMean gives 0 for no elements, where NaN is right."""
    count = math.prod([x.shape[axis] for axis in axes])
    if varies(count) or not count:
        total = reduced(graph, "ReduceSum", x, axes, keepdims)
        return graph.Div(total, graph.tensor(count, x.dtype))
    return reduced(graph, "ReduceMean", x, axes, keepdims)


def centered(graph: Graph, x: Tensor, axes: Axes) -> Tensor:
    """x less its mean. The second round removes the rounding error of the first."""
    for _ in range(2):
        x = Tensor(x.shape, x.dtype, same_as=graph.Sub(x, mean(graph, x, axes, keepdims=True)))
    return x


def extreme(graph: Graph, x: Tensor, axes: Axes, keepdims: bool, largest: bool) -> Any:
    y = reduced(graph, "ReduceMax" if largest else "ReduceMin", ordered(graph, x), axes, keepdims)
    if x.dtype.kind != "f":
        return narrowed(graph, y, x.dtype)
    nans = graph.Where(graph.IsNaN(x), x, graph.tensor(0, x.dtype))  # which ONNX Runtime skips
    return graph.Sub(y, reduced(graph, "ReduceSum", nans, axes, keepdims))


@converts(Sum)
def _sum(graph: Graph, op: Sum, x: Tensor) -> Any:
    return reduced(graph, "ReduceSum", x, op.axes, op.keepdims)


@converts(Mean)
def _mean(graph: Graph, op: Mean, x: Tensor) -> Any:
    return mean(graph, x, op.axes, op.keepdims)


@converts(Max, Min)
def _extreme(graph: Graph, op: Max, x: Tensor) -> Any:
    return extreme(graph, x, op.axes, op.keepdims, op.largest)


@converts(SumTo)
def _sum_to(graph: Graph, op: SumTo, x: Tensor) -> Any:
    added = x.ndim - len(op.shape)
    stretched = [axis for axis, n in enumerate(op.shape, added) if n != x.shape[axis]]
    if x.dtype.kind != "f" or any(op.shape[axis - added] != 1 for axis in stretched):
        raise Unsupported("it takes only floats, and must sum over the same axes at every size")
    y = reduced(graph, "ReduceSum", x, stretched, keepdims=True)
    return reduced(graph, "ReduceSum", y, range(added), keepdims=False)


@converts(Center)
def _center(graph: Graph, op: Center, x: Tensor) -> Any:
    return centered(graph, x, op.axes)


@converts(Norm, KinkedNorm)
def _norm(graph: Graph, op: KinkedNorm, x: Tensor) -> Any:
    """Scaling keeps the squares from overflowing and underflowing."""
    limits, magnitudes = np.finfo(x.dtype), graph.Abs(x)
    largest = reduced(graph, "ReduceMax", magnitudes, op.axes, keepdims=True)
    scale = graph.Clip(largest, limits.tiny, limits.max)
    return graph.Mul(reduced(graph, "ReduceL2", graph.Div(magnitudes, scale), op.axes, True), scale)


@converts(LogSumExp)
def _logsumexp(graph: Graph, op: LogSumExp, x: Tensor) -> Any:
    return reduced(graph, "ReduceLogSumExp", x, op.axes, keepdims=False)


@converts(Prod)
def _prod(graph: Graph, op: Prod, x: Tensor) -> Any:
    """A zero among finite factors wins, even where the others overflow on the way."""
    marks = graph.Where(graph.Equal(x, 0.0), 1.0, graph.Sub(x, x))
    is_zero = graph.Greater(graph.ReduceSum(marks, [op.axis], keepdims=0), 0.0)
    return graph.Where(is_zero, 0.0, graph.ReduceProd(x, [op.axis], keepdims=0))


@converts(Cumsum)
def _cumsum(graph: Graph, op: Cumsum, x: Tensor) -> Any:
    return graph.CumSum(x, op.axis, reverse=int(op.reverse))
