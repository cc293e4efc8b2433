"""NumPy's functions that make or convert plain arrays. The results have the shapes and dtypes."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from chainer_lite.backends.dtypes import FLOAT64
from chainer_lite.onnx.converters.numpy_elementwise import operand
from chainer_lite.onnx.graph import INT64, Graph, Tensor
from chainer_lite.onnx.registry import converts
from chainer_lite.onnx.varying import Varying


def lengths_of(shape: Any) -> list[Any]:
    return list(shape) if isinstance(shape, tuple | list) else [shape]


@converts(np.full)
def _full(graph: Graph, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return graph.Expand(operand(graph, fill_value, graph.result.dtype), lengths_of(shape))


@converts(np.zeros, np.empty)
def _zeros(graph: Graph, shape: Any, dtype: Any = None) -> Any:
    return _full(graph, shape, 0)


@converts(np.ones)
def _ones(graph: Graph, shape: Any, dtype: Any = None) -> Any:
    return _full(graph, shape, 1)


@converts(np.full_like)
def _full_like(graph: Graph, a: Tensor, fill_value: Any, dtype: Any = None) -> Any:
    return graph.Expand(operand(graph, fill_value, graph.result.dtype), graph.Shape(a))


@converts(np.zeros_like, np.empty_like)
def _zeros_like(graph: Graph, a: Tensor, dtype: Any = None) -> Any:
    return _full_like(graph, a, 0)


@converts(np.ones_like)
def _ones_like(graph: Graph, a: Tensor, dtype: Any = None) -> Any:
    return _full_like(graph, a, 1)


def _is_integer(x: Any) -> bool:
    return isinstance(x.values[0] if isinstance(x, Varying) else x, int | np.integer)


@converts(np.arange)
def _arange(graph: Graph, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    bounds = (0, start, step) if stop is None else (start, stop, step)
    wide = INT64 if all(map(_is_integer, bounds)) else FLOAT64
    return graph.cast(graph.Range(*[graph.tensor(x, wide) for x in bounds]), graph.result.dtype)


@converts(np.linspace)
def _linspace(graph: Graph, start: Any, stop: Any, num: Any = 50, *, dtype: Any = None) -> Any:
    start, stop, count, zero, one = [graph.tensor(x, FLOAT64) for x in (start, stop, num, 0, 1)]
    step = graph.Div(graph.Sub(stop, start), graph.Max(graph.Sub(count, one), one))
    y = graph.Add(graph.Mul(graph.Range(zero, count, one), step), start)
    return graph.cast(y if graph.result.dtype.kind == "f" else graph.Floor(y), graph.result.dtype)


def _diagonals(graph: Graph, rows: Any, columns: Any) -> Any:
    """For each place of a matrix, how far it lies above the main diagonal."""
    down, across = [graph.Range(0, n, 1) for n in (rows, rows if columns is None else columns)]
    return graph.Sub(across, graph.Unsqueeze(down, [1]))


@converts(np.tri)
def _tri(graph: Graph, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    return graph.cast(graph.LessOrEqual(_diagonals(graph, N, M), k), graph.result.dtype)


@converts(np.eye)
def _eye(graph: Graph, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    return graph.cast(graph.Equal(_diagonals(graph, N, M), k), graph.result.dtype)


@converts(np.identity)
def _identity(graph: Graph, n: Any, dtype: Any = None) -> Any:
    return _eye(graph, n)


@converts(np.array, np.asarray, np.asanyarray, np.astype, np.copy, "astype", "copy", copy.copy)
def _converted(
    graph: Graph, a: Any, dtype: Any = None, *, order: Any = None, copy: Any = None
) -> Any:
    return graph.tensor(a, graph.result.dtype)


@converts(np.ascontiguousarray)
def _contiguous(graph: Graph, a: Any, dtype: Any = None) -> Any:
    y = graph.tensor(a, graph.result.dtype)
    return y if isinstance(a, Tensor) and a.ndim else graph.Unsqueeze(y, [0])
