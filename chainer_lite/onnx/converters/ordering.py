"""Sorting, searching and rolling along an axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.backends.dtypes import FLOAT64
from chainer_lite.functions.array.ordering import Roll, Sort
from chainer_lite.kernels.arrays import ordering
from chainer_lite.kernels.reductions import reduction
from chainer_lite.onnx.converters.dtypes import ordered
from chainer_lite.onnx.converters.numpy_arguments import (
    along,
    as_tensor,
    setting,
    settings,
)
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import BOOL, INT64, Graph, Tensor
from chainer_lite.onnx.registry import converts


def _best_positions(graph: Graph, x: Tensor, k: Any, axis: int, largest: bool) -> Any:
    """TopK cannot order NaN. In float64 there is room to put it above float32's infinity."""
    if x.dtype == FLOAT64:
        raise Unsupported("ONNX cannot sort float64 that may have NaN. Convert it to float32")
    if k == 0:  # which ONNX's checker rejects
        return graph.Slice(graph.cast(x, INT64), [0], [0], [axis])
    keys = ordered(graph, x)
    if x.dtype.kind == "f":
        finite = graph.Min(graph.cast(x, FLOAT64), np.array(np.finfo(FLOAT64).max))
        keys = graph.Where(graph.IsNaN(x), np.array(np.inf), finite)
    return graph.TopK(keys, [k], axis=axis, largest=int(largest), outputs=2)[1]


def _sorted(graph: Graph, x: Tensor, axis: int) -> Any:
    order = _best_positions(graph, x, x.shape[axis], axis, largest=False)
    return graph.GatherElements(x, order, axis=axis)


@converts(ordering.top_positions)
def _top_positions(graph: Graph, x: Tensor, k: Any, axis: int, largest: bool) -> Any:
    return graph.cast(_best_positions(graph, x, k, axis, largest), graph.result.dtype)


@converts(Sort)
def _sort(graph: Graph, op: Sort, x: Tensor) -> Any:
    return _sorted(graph, x, op.axis)


@converts(np.sort)
def _numpy_sort(graph: Graph, a: Any, axis: Any = -1) -> Any:
    return _sorted(graph, *along(graph, a, axis))


@converts(ordering.sorting_order)
def _sorting_order(graph: Graph, a: Any, axis: Any) -> Any:
    x, axis = along(graph, a, axis)
    return _best_positions(graph, x, x.shape[axis], axis, largest=False)


@converts(np.argsort, "argsort")
def _argsort(
    graph: Graph,
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: None = None,
    *,
    stable: Any = None,
) -> Any:
    if kind != "stable" and not setting(stable):
        raise Unsupported("NumPy puts equal elements in no fixed order. Give `stable=True`")
    return _sorting_order(graph, a, axis)


def extreme_position(graph: Graph, x: Tensor, axis: int, largest: bool, keepdims: bool) -> Any:
    """The first NaN wins, which ONNX Runtime's nodes would skip."""
    options: dict[str, Any] = {"axis": axis, "keepdims": int(keepdims)}
    y = graph.node("ArgMax" if largest else "ArgMin", ordered(graph, x), **options)
    if x.dtype.kind != "f":
        return y
    nans = graph.cast(graph.IsNaN(x), np.int32)
    has_nan = graph.cast(graph.ReduceMax(nans, [axis], keepdims=int(keepdims)), BOOL)
    return graph.Where(has_nan, graph.ArgMax(nans, **options), y)


@converts(reduction.arg_extreme)
def _arg_extreme(graph: Graph, a: Any, axis: Any, largest: bool, keepdims: Any = False) -> Any:
    x, at = along(graph, a, axis)
    is_flat = axis is None or not as_tensor(graph, a).ndim
    y = extreme_position(graph, x, at, largest, setting(keepdims) and not is_flat)
    y = graph.Reshape(y, graph.result.shape) if is_flat and graph.result.ndim else y
    return graph.cast(y, graph.result.dtype)


@converts(np.argmax, "argmax")
def _argmax(graph: Graph, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _arg_extreme(graph, a, axis, True, keepdims)


@converts(np.argmin, "argmin")
def _argmin(graph: Graph, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _arg_extreme(graph, a, axis, False, keepdims)


def _rolled(graph: Graph, x: Any, shift: Any, axis: int, length: Any) -> Any:
    cut = graph.Mod([-shift], graph.Max(length, 1))
    end, start = graph.Slice(x, cut, [length], [axis]), graph.Slice(x, [0], cut, [axis])
    return graph.Concat(end, start, axis=axis)


@converts(Roll)
def _roll(graph: Graph, op: Roll, x: Tensor) -> Any:
    y = x
    for axis, shift in enumerate(op.shifts):
        y = y if shift == 0 else _rolled(graph, y, shift, axis, x.shape[axis])
    return y


@converts(np.roll)
def _numpy_roll(graph: Graph, a: Any, shift: Any, axis: Any = None) -> Any:
    x, shifts = as_tensor(graph, a), settings(shift)
    if len(shifts) != 1 or len(settings(axis)) != 1:
        raise Unsupported("it has several shifts or axes. Roll along one axis at a time")
    y, at = along(graph, x, axis)
    return graph.Reshape(_rolled(graph, y, shifts[0], at, y.shape[at]), graph.Shape(x), allowzero=1)
