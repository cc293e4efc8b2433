"""NumPy's functions that make or convert plain arrays. The results have the shapes and dtypes."""

from __future__ import annotations

import copy
import operator
from typing import Any

import numpy as np

from chainer_lite.backends.dtypes import FLOAT64
from chainer_lite.kernels.arrays import basic
from chainer_lite.onnx.converters.indexing import check_shows_that_it_varies
from chainer_lite.onnx.converters.numpy_arguments import as_tensor, setting, settings
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import INT64, Graph, Tensor
from chainer_lite.onnx.registry import converts
from chainer_lite.onnx.varying import Varying, each


@converts(np.full)
def _full(graph: Graph, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return graph.Expand(as_tensor(graph, fill_value, graph.result.dtype), settings(shape))


@converts(np.zeros, np.empty)
def _zeros(graph: Graph, shape: Any, dtype: Any = None) -> Any:
    return _full(graph, shape, 0)


@converts(np.ones)
def _ones(graph: Graph, shape: Any, dtype: Any = None) -> Any:
    return _full(graph, shape, 1)


@converts(np.full_like)
def _full_like(
    graph: Graph, a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None
) -> Any:
    if shape is not None:
        return _full(graph, shape, fill_value)
    fill = as_tensor(graph, fill_value, graph.result.dtype)
    return graph.Expand(fill, graph.Shape(as_tensor(graph, a)))


@converts(np.zeros_like, np.empty_like)
def _zeros_like(graph: Graph, a: Tensor, dtype: Any = None) -> Any:
    return _full_like(graph, a, 0)


@converts(np.ones_like)
def _ones_like(graph: Graph, a: Tensor, dtype: Any = None) -> Any:
    return _full_like(graph, a, 1)


def _is_integer(x: Any) -> bool:
    return isinstance(x.values[0] if isinstance(x, Varying) else x, int | np.integer)


def _steps(graph: Graph, start: Any, step: Any, count: Any) -> Any:
    """`start + step * i` in float64. ONNX's Range would add up the steps' rounding errors."""
    return graph.Add(graph.Mul(graph.cast(graph.Range(0, count, 1), FLOAT64), step), start)


@converts(np.arange)
def _arange(graph: Graph, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop, step = bounds = setting((0, start, step) if stop is None else (start, stop, step))
    span, dtype = each(operator.sub, stop, start), graph.result.dtype
    check_shows_that_it_varies((span, step), graph.result.shape[0])
    if all(map(_is_integer, bounds)):
        return graph.cast(graph.Range(*bounds), dtype)
    if dtype.kind != "f":
        raise Unsupported("it makes integers from bounds that are floats")
    start, stop, step = [graph.tensor(x, FLOAT64) for x in bounds]
    count = graph.cast(graph.Ceil(graph.Div(graph.Sub(stop, start), step)), INT64)
    return graph.cast(_steps(graph, start, step, count), dtype)


@converts(np.linspace)
def _linspace(
    graph: Graph, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None
) -> Any:
    if graph.result.ndim > 1:
        raise Unsupported("its bounds must be single numbers")
    start, stop, count = graph.tensor(start, FLOAT64), graph.tensor(stop, FLOAT64), setting(num)
    gaps = graph.Max(count - 1 if setting(endpoint) else count, 1)
    y = _steps(graph, start, graph.Div(graph.Sub(stop, start), graph.cast(gaps, FLOAT64)), count)
    y = graph.Where(graph.Equal(graph.Range(0, count, 1), gaps), stop, y)
    return graph.cast(graph.Floor(y) if graph.result.dtype.kind in "iu" else y, graph.result.dtype)


def diagonal_offsets(graph: Graph, rows: Any, columns: Any) -> Any:
    """For each place of a matrix, how far it lies above the main diagonal."""
    down, across = [
        graph.Range(0, setting(n), 1) for n in (rows, rows if columns is None else columns)
    ]
    return graph.Sub(across, graph.Unsqueeze(down, [1]))


@converts(np.tri)
def _tri(graph: Graph, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    return graph.cast(
        graph.LessOrEqual(diagonal_offsets(graph, N, M), graph.tensor(k, INT64)), graph.result.dtype
    )


@converts(np.eye)
def _eye(graph: Graph, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    return graph.cast(
        graph.Equal(diagonal_offsets(graph, N, M), graph.tensor(k, INT64)), graph.result.dtype
    )


@converts(np.identity)
def _identity(graph: Graph, n: Any, dtype: Any = None) -> Any:
    return _eye(graph, n)


@converts(
    np.array, np.asarray, np.asanyarray, np.astype, np.copy, "astype", "copy", copy.copy, basic.copy
)
def _converted(
    graph: Graph, a: Any, dtype: Any = None, *, order: Any = None, copy: Any = None
) -> Any:
    return as_tensor(graph, a, graph.result.dtype)


@converts(np.ascontiguousarray)
def _contiguous(graph: Graph, a: Any, dtype: Any = None) -> Any:
    y = graph.tensor(a, graph.result.dtype)
    return y if isinstance(a, Tensor) and a.ndim else graph.Unsqueeze(y, [0])
