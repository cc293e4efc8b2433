"""Choosing elements by a condition, by their positions along an axis, or by triangles."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.functions.array.ordering import TakeAlongAxis
from chainer_lite.functions.array.selecting import Masked, Permutate, SelectItem, Where
from chainer_lite.functions.linalg.linear_algebra import Triangle
from chainer_lite.onnx.converters.dtypes import narrowed, where, widened
from chainer_lite.onnx.converters.indexing import within_reach
from chainer_lite.onnx.converters.numpy_arguments import along, as_tensor, setting
from chainer_lite.onnx.converters.numpy_creation import diagonal_offsets
from chainer_lite.onnx.graph import INT64, Graph, Tensor
from chainer_lite.onnx.registry import converts


def taken_along(graph: Graph, x: Tensor, positions: Tensor, axis: int) -> Any:
    """`np.take_along_axis`. ONNX's node does not broadcast the other axes."""
    pairs = list(enumerate(zip(x.shape, positions.shape, strict=True)))
    indexes = graph.tensor(positions, INT64)
    if any(at != axis and a != b for at, (a, b) in pairs):
        x = graph.Expand(x, [1 if at == axis else n for at, (_, n) in pairs])
        indexes = graph.Expand(indexes, [1 if at == axis else n for at, (n, _) in pairs])
    return graph.GatherElements(x, indexes, axis=axis)


@converts(Where)
def _where(graph: Graph, op: Where, condition: Tensor, x: Tensor, y: Tensor) -> Any:
    return where(graph, condition, x, y, x.dtype)


@converts(Masked)
def _masked(graph: Graph, op: Masked, x: Tensor, condition: Tensor) -> Any:
    a, b = (x, 0) if op.kept else (0, x)
    return where(graph, condition, a, b, x.dtype)


@converts(SelectItem)
def _select_item(graph: Graph, op: SelectItem, x: Tensor, t: Tensor) -> Any:
    column = graph.Unsqueeze(graph.tensor(t, INT64), [1])
    return graph.Squeeze(graph.GatherElements(x, column, axis=1), [1])


@converts(Permutate)
def _permutate(graph: Graph, op: Permutate, x: Tensor, order: Tensor) -> Any:
    indexes = graph.tensor(order, INT64)
    if op.inverse:
        indexes = graph.ScatterElements(indexes, indexes, graph.Range(0, order.shape[0], 1))
    return graph.Gather(x, indexes, axis=op.axis)


@converts(TakeAlongAxis)
def _take_along_axis(graph: Graph, op: TakeAlongAxis, x: Tensor, positions: Tensor) -> Any:
    return taken_along(graph, x, positions, op.axis)


@converts(np.take_along_axis)
def _numpy_take_along_axis(graph: Graph, arr: Any, indices: Tensor, axis: Any = -1) -> Any:
    x, axis = along(graph, arr, axis)
    return taken_along(graph, x, indices, axis)


@converts(np.take, "take")
def _take(graph: Graph, a: Any, indices: Any, axis: Any = None) -> Any:
    x, axis = along(graph, a, axis)
    return graph.Gather(x, as_tensor(graph, indices, INT64), axis=axis)


def _triangle(graph: Graph, x: Tensor, k: Any, lower: bool) -> Any:
    """A vector stands for each row of a square matrix."""
    y = widened(graph, x) if x.ndim > 1 else graph.Expand(widened(graph, x), x.shape * 2)
    return narrowed(graph, graph.Trilu(y, within_reach(k), upper=int(not lower)), x.dtype)


@converts(Triangle)
def _triangle_op(graph: Graph, op: Triangle, x: Tensor) -> Any:
    y = _triangle(graph, x, op.offset, op.lower)
    if op.diagonal_weight == 1:
        return y
    is_diagonal = graph.Equal(diagonal_offsets(graph, *x.shape[-2:]), 0)
    return graph.Mul(y, graph.Where(is_diagonal, float(op.diagonal_weight), 1.0))


@converts(np.tril)
def _tril(graph: Graph, m: Any, k: Any = 0) -> Any:
    return _triangle(graph, as_tensor(graph, m), setting(k), lower=True)


@converts(np.triu)
def _triu(graph: Graph, m: Any, k: Any = 0) -> Any:
    return _triangle(graph, as_tensor(graph, m), setting(k), lower=False)
