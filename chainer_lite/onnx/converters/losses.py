"""The parts of losses, scores and distributions that work on labels.

A graph cannot raise at a label that is out of range, so that gives NaN, as it does on a GPU.
"""

from __future__ import annotations

import math
from typing import Any

from chainer_lite.backends.dtypes import DType
from chainer_lite.functions.evaluation.accuracy import Accuracy, BinaryAccuracy
from chainer_lite.functions.loss.totals import DividedSum
from chainer_lite.kernels.losses import classification, loss_masks
from chainer_lite.kernels.random import sampling
from chainer_lite.onnx.converters.numpy_creation import diagonal_offsets
from chainer_lite.onnx.converters.ordering import extreme_position
from chainer_lite.onnx.converters.reductions import reduced
from chainer_lite.onnx.graph import INT64, Graph, Tensor
from chainer_lite.onnx.registry import converts


def _divisor(graph: Graph, count: Any) -> Tensor:
    """The mean of nothing is 0."""
    return graph.cast(graph.Max(count, 1), graph.float_dtype)


def _count(graph: Graph, truths: Any, axes: range, keepdims: bool = False) -> Any:
    return reduced(graph, "ReduceSum", graph.cast(truths, INT64), axes, keepdims)


def _is_counted(graph: Graph, labels: Tensor, ignored: int | None) -> Any:
    return (
        graph.Equal(labels, labels) if ignored is None else graph.Not(graph.Equal(labels, ignored))
    )


def _unless_invalid(graph: Graph, labels: Tensor, classes: Any, y: Any) -> Any:
    is_valid = graph.And(graph.GreaterOrEqual(labels, 0), graph.Less(labels, classes))
    return graph.Where(is_valid, y, math.nan)


@converts(DividedSum)
def _divided_sum(graph: Graph, op: DividedSum, x: Tensor) -> Any:
    total = reduced(graph, "ReduceSum", x, op.axes, op.keepdims)
    return graph.Div(total, _divisor(graph, op.count))


@converts(classification.dense_targets)
def _dense_targets(
    graph: Graph,
    t: Tensor,
    ndim: int,
    classes: Any,
    ignored: int | None,
    divide_by: str | None,
    smoothing: float,
    dtype: DType,
) -> Any:
    labels = graph.Unsqueeze(graph.cast(t, INT64), [-ndim])
    is_counted = _is_counted(graph, labels, ignored)
    shares = graph.Where(is_counted, _unless_invalid(graph, labels, classes, 1.0), 0.0)
    if divide_by == "count":
        count = _count(graph, is_counted, range(t.ndim - ndim, t.ndim + 1), keepdims=True)
        shares = graph.Div(shares, _divisor(graph, count))
    elif divide_by == "batch":
        shares = graph.Div(shares, _divisor(graph, t.shape[-ndim]))
    every_class = graph.Reshape(graph.Range(0, classes, 1), [-1, *[1] * (ndim - 1)])
    spread = graph.Div(float(smoothing), graph.tensor(classes, dtype))
    targets = graph.Add(graph.Where(graph.Equal(every_class, labels), 1.0 - smoothing, 0.0), spread)
    return graph.Mul(targets, shares), shares


@converts(loss_masks.label_signs)
def _label_signs(graph: Graph, t: Tensor, ndim: int, dtype: DType) -> Any:
    labels = graph.cast(t, INT64)
    is_counted = _is_counted(graph, labels, -1)
    signs = _unless_invalid(graph, labels, 2, graph.Where(graph.Equal(labels, 1), 1.0, -1.0))
    count = _count(graph, is_counted, range(t.ndim - ndim, t.ndim))
    return graph.Where(is_counted, signs, 0.0), _divisor(graph, count)


@converts(loss_masks.class_signs)
def _class_signs(graph: Graph, name: str, t: Tensor, classes: Any, dtype: DType) -> Any:
    labels = graph.Unsqueeze(graph.cast(t, INT64), [-1])
    signs = graph.Where(graph.Equal(graph.Range(0, classes, 1), labels), 1.0, -1.0)
    return _unless_invalid(graph, labels, classes, signs)


@converts(loss_masks.binary_labels)
def _binary_labels(graph: Graph, name: str, t: Tensor, dtype: DType) -> Any:
    return _unless_invalid(graph, graph.cast(t, INT64), 2, graph.cast(t, dtype))


@converts(loss_masks.off_diagonal)
def _off_diagonal(graph: Graph, square: Tensor) -> Any:
    return graph.Where(graph.Equal(diagonal_offsets(graph, *square.shape[-2:]), 0), 0.0, 1.0)


def _share_of_hits(graph: Graph, op: Any, guesses: Any, t: Tensor, ignored: int | None) -> Any:
    labels, axes = graph.cast(t, INT64), range(op.stack_ndim, t.ndim)
    is_counted = _is_counted(graph, labels, ignored)
    hits = _count(graph, graph.And(is_counted, graph.Equal(guesses, labels)), axes)
    count = _count(graph, is_counted, axes)
    return graph.Div(graph.cast(hits, graph.float_dtype), _divisor(graph, count))


@converts(Accuracy)
def _accuracy(graph: Graph, op: Accuracy, y: Tensor, t: Tensor) -> Any:
    guesses = extreme_position(graph, y, op.stack_ndim + 1, largest=True, keepdims=False)
    return _share_of_hits(graph, op, guesses, t, op.ignore_label)


@converts(BinaryAccuracy)
def _binary_accuracy(graph: Graph, op: BinaryAccuracy, y: Tensor, t: Tensor) -> Any:
    return _share_of_hits(graph, op, graph.cast(graph.GreaterOrEqual(y, 0.0), INT64), t, -1)


@converts(sampling.class_index)
def _class_index(graph: Graph, name: str, x: Tensor, classes: Any) -> Any:
    labels = graph.cast(graph.Clip(x, 0.0, graph.tensor(classes - 1, x.dtype)), INT64)
    is_valid = graph.Equal(graph.cast(labels, x.dtype), x)
    return graph.Where(is_valid, labels, 0), graph.Not(is_valid)


@converts(sampling.open_grid)
def _open_grid(graph: Graph, shape: Any, like: Tensor) -> Any:
    return [
        graph.Reshape(graph.Range(0, n, 1), [-1 if at == axis else 1 for at in range(len(shape))])
        for axis, n in enumerate(shape)
    ]
