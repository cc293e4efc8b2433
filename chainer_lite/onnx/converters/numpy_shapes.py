"""NumPy's functions that reshape, reorder, join and repeat plain arrays."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from chainer_lite.onnx.converters.indexing import flipped, indexed
from chainer_lite.onnx.converters.joining import stacked
from chainer_lite.onnx.converters.numpy_arguments import (
    along,
    as_axes,
    as_tensor,
    flattened,
    setting,
    settings,
)
from chainer_lite.onnx.converters.shapes import transposed
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.registry import converts
from chainer_lite.onnx.varying import varies

converts(np.ravel, "ravel", "flatten")(flattened)


@converts(np.reshape)
def _reshape(graph: Graph, a: Any, shape: Any) -> Any:
    return graph.reshape(as_tensor(graph, a), settings(shape))


@converts("reshape")
def _reshape_method(graph: Graph, a: Any, *shape: Any) -> Any:
    return _reshape(graph, a, shape[0] if len(shape) == 1 else shape)


@converts(np.expand_dims)
def _expand_dims(graph: Graph, a: Any, axis: Any) -> Any:
    x, axes = as_tensor(graph, a), as_axes(axis, graph.result.ndim)
    return graph.Unsqueeze(x, axes) if axes else x


@converts(np.squeeze, "squeeze")
def _squeeze(graph: Graph, a: Any, axis: Any = None) -> Any:
    x = as_tensor(graph, a)
    if axis is None and varies(x.shape):
        raise Unsupported("it would remove an axis that varies when that has length 1. Give `axis`")
    axes = [at for at in as_axes(axis, x.ndim) if x.shape[at] == 1]
    return graph.Squeeze(x, axes) if axes else x


@converts(np.broadcast_to)
def _broadcast_to(graph: Graph, array: Any, shape: Any) -> Any:
    return graph.Expand(as_tensor(graph, array), settings(shape))


@converts(np.transpose)
def _transpose(graph: Graph, a: Any, axes: Any = None) -> Any:
    x = as_tensor(graph, a)
    order = as_axes(axes, x.ndim)
    return transposed(graph, x, order[::-1] if axes is None else order)


@converts("transpose")
def _transpose_method(graph: Graph, a: Any, *axes: Any) -> Any:
    return _transpose(graph, a, axes[0] if len(axes) == 1 else axes or None)


@converts(np.swapaxes, "swapaxes")
def _swapaxes(graph: Graph, a: Tensor, axis1: Any, axis2: Any) -> Any:
    order, first, second = list(range(a.ndim)), setting(axis1), setting(axis2)
    order[first], order[second] = order[second], order[first]
    return transposed(graph, a, order)


@converts(np.moveaxis)
def _moveaxis(graph: Graph, a: Tensor, source: Any, destination: Any) -> Any:
    """The shape of a moved array whose lengths are its axes' numbers is the new order."""
    order = np.moveaxis(np.empty(range(a.ndim)), setting(source), setting(destination)).shape
    return transposed(graph, a, order)


@converts(getattr)
def _attribute(graph: Graph, a: Any, name: str) -> Any:
    if name not in ("T", "mT"):
        raise Unsupported(f"ONNX has no `.{name}`")
    return _transpose(graph, a) if name == "T" else _swapaxes(graph, a, -2, -1)


@converts(np.flip)
def _flip(graph: Graph, m: Any, axis: Any = None) -> Any:
    x = as_tensor(graph, m)
    return flipped(graph, x, as_axes(axis, x.ndim))


def _to_join(graph: Graph, arrays: Any) -> list[Tensor]:
    if isinstance(arrays, Tensor):
        raise Unsupported("it takes the rows of one array. Give a list of arrays")
    return [as_tensor(graph, x, graph.result.dtype) for x in arrays]


@converts(np.concatenate)
def _concatenate(graph: Graph, arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    xs, axes = zip(*[along(graph, x, axis) for x in _to_join(graph, arrays)], strict=True)
    return graph.Concat(*xs, axis=axes[0])


@converts(np.stack)
def _stack(graph: Graph, arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    return stacked(graph, _to_join(graph, arrays), as_axes(axis, graph.result.ndim)[0])


def _with_ndim(graph: Graph, x: Tensor, ndim: int) -> Any:
    return graph.Unsqueeze(x, list(range(ndim - x.ndim))) if x.ndim < ndim else x


@converts(np.vstack)
def _vstack(graph: Graph, tup: Any, *, dtype: Any = None) -> Any:
    return graph.Concat(*[_with_ndim(graph, x, 2) for x in _to_join(graph, tup)], axis=0)


@converts(np.hstack)
def _hstack(graph: Graph, tup: Any, *, dtype: Any = None) -> Any:
    xs = [_with_ndim(graph, x, 1) for x in _to_join(graph, tup)]
    return graph.Concat(*xs, axis=int(graph.result.ndim > 1))


@converts(np.split)
def _split(graph: Graph, ary: Tensor, indices_or_sections: Any, axis: Any = 0) -> Any:
    (x, axis), cuts = along(graph, ary, axis), setting(indices_or_sections)
    if not isinstance(cuts, list):
        return graph.Split(x, [x.shape[axis] // cuts] * cuts, axis=axis, outputs=cuts)
    parts = itertools.starmap(slice, itertools.pairwise([None, *cuts, None]))
    return [indexed(graph, x, (*[slice(None)] * axis, part)) for part in parts]


@converts(np.tile)
def _tile(graph: Graph, A: Any, reps: Any) -> Any:
    x, counts, ndim = as_tensor(graph, A), settings(reps), graph.result.ndim
    if not ndim:
        return x
    return graph.Tile(_with_ndim(graph, x, ndim), [1] * (ndim - len(counts)) + counts)


@converts(np.repeat, "repeat")
def _repeat(graph: Graph, a: Any, repeats: Any, axis: Any = None) -> Any:
    (x, axis), counts = along(graph, a, axis), settings(repeats)
    if len(counts) == 1:
        sources = graph.Div(graph.Range(0, x.shape[axis] * counts[0], 1), graph.Max(counts[0], 1))
    else:
        sources = np.repeat(np.arange(len(counts)), counts)
    return graph.Gather(x, sources, axis=axis)


@converts(np.meshgrid)
def _meshgrid(graph: Graph, *xi: Any, indexing: str = "xy") -> Any:
    vectors, axes = [flattened(graph, x) for x in xi], list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = [vectors[axis].shape[0] for axis in axes]
    return [
        graph.Expand(graph.Reshape(x, [-1, *[1] * (len(axes) - 1 - axis)]), shape)
        for x, axis in zip(vectors, axes, strict=True)
    ]
