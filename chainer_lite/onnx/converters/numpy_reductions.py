"""NumPy's sums, means, extremes and counts of plain arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from chainer_lite.onnx.converters.dtypes import narrowed, widened
from chainer_lite.onnx.converters.indexing import indexed
from chainer_lite.onnx.converters.numpy_arguments import along, as_axes, as_tensor, setting
from chainer_lite.onnx.converters.reductions import Axes, centered, extreme, mean, reduced
from chainer_lite.onnx.converters.ufuncs import ufunc
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import BOOL, INT64, Graph, Tensor
from chainer_lite.onnx.registry import converts
from chainer_lite.onnx.varying import varies


def _integer_sum(graph: Graph, x: Tensor, axes: Axes, keepdims: bool) -> Any:
    """ONNX Runtime's ReduceSum rounds to 53 bits and does not wrap around. Its CumSum is exact."""
    y = widened(graph, x)
    for axis in axes:
        sums = graph.CumSum(graph.Pad(y, [1, 0], None, [axis]), axis)
        y = graph.Gather(sums, [-1], axis=axis)
    return narrowed(graph, graph.Squeeze(y, axes) if axes and not keepdims else y, x.dtype)


def _count(graph: Graph, truths: Any, axes: Axes, keepdims: Any) -> Any:
    return reduced(graph, "ReduceSum", graph.cast(truths, INT64), axes, setting(keepdims))


@converts(np.count_nonzero)
def _count_nonzero(graph: Graph, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = as_tensor(graph, a, BOOL)
    return _count(graph, x, as_axes(axis, x.ndim), keepdims)


@converts(np.any, "any")
def _any(graph: Graph, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return graph.cast(_count_nonzero(graph, a, axis, keepdims=keepdims), BOOL)


@converts(np.all, "all")
def _all(graph: Graph, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = as_tensor(graph, a, BOOL)
    return graph.Equal(_count(graph, graph.Not(x), as_axes(axis, x.ndim), keepdims), 0)


@converts(np.sum, "sum")
def _sum(
    graph: Graph, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False
) -> Any:
    x = as_tensor(graph, a, graph.result.dtype)
    if x.dtype.kind == "f":
        return reduced(graph, "ReduceSum", x, as_axes(axis, x.ndim), setting(keepdims))
    return _integer_sum(graph, x, as_axes(axis, x.ndim), setting(keepdims))


@converts(np.prod, "prod")
def _prod(graph: Graph, a: Any, *, dtype: Any = None) -> Any:
    """It serves for `np.prod(shape)`. ReduceProd may round large integers."""
    x = as_tensor(graph, a, graph.result.dtype)
    if x.ndim != 1 or x.dtype == bool or varies(x.shape) or not 0 < x.shape[0] <= 8:
        raise Unsupported("it takes only a list of up to 8 numbers. Use `functions.prod`")
    return functools.reduce(graph.Mul, [graph.Gather(x, at) for at in range(x.shape[0])])


def _floats(graph: Graph, a: Any) -> Tensor:
    if graph.result.dtype.kind != "f":
        raise Unsupported("its dtype must be a float")
    return as_tensor(graph, a, graph.result.dtype)


@converts(np.mean, "mean")
def _mean(
    graph: Graph, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False
) -> Any:
    x = _floats(graph, a)
    return mean(graph, x, as_axes(axis, x.ndim), setting(keepdims))


@converts(np.var, "var")
def _var(graph: Graph, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = _floats(graph, a)
    deviations = centered(graph, x, axes := as_axes(axis, x.ndim))
    squares = Tensor(x.shape, x.dtype, same_as=graph.Mul(deviations, deviations))
    return mean(graph, squares, axes, setting(keepdims))


@converts(np.std, "std")
def _std(graph: Graph, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return graph.Sqrt(_var(graph, a, axis, keepdims=keepdims))


@converts(np.max, np.amax, "max")
def _max(graph: Graph, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = as_tensor(graph, a)
    return extreme(graph, x, as_axes(axis, x.ndim), setting(keepdims), largest=True)


@converts(np.min, np.amin, "min")
def _min(graph: Graph, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = as_tensor(graph, a)
    return extreme(graph, x, as_axes(axis, x.ndim), setting(keepdims), largest=False)


@converts(np.cumsum, "cumsum")
def _cumsum(graph: Graph, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    x, axis = along(graph, as_tensor(graph, a, graph.result.dtype), axis)
    return narrowed(graph, graph.CumSum(widened(graph, x), axis), x.dtype)


@converts(np.diff)
def _diff(graph: Graph, a: Any, *, axis: Any = -1) -> Any:
    x, axis = along(graph, a, axis)
    before = (slice(None),) * axis
    later, earlier = [indexed(graph, x, (*before, part)) for part in (slice(1, None), slice(-1))]
    operands = [Tensor(dtype=x.dtype, same_as=y) for y in (later, earlier)]
    return ufunc(graph, "logical_xor" if x.dtype == BOOL else "subtract", x.dtype, *operands)
