"""Padding with constants, and with copies of an array's own elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.functions.array.padding import Extend, PadConstant
from chainer_lite.kernels.arrays.padding import Pairs, ramp
from chainer_lite.onnx.converters.dtypes import kernel_dtype, narrowed, widened
from chainer_lite.onnx.converters.numpy_arguments import as_tensor, setting
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.registry import converts
from chainer_lite.onnx.varying import varies
from chainer_lite.support.pytree import leaves, with_leaves


def _pads(widths: Pairs) -> list[Any]:
    return [pair[side] for side in (0, 1) for pair in widths]


def padded(graph: Graph, x: Tensor, widths: Pairs, values: Pairs) -> Any:
    """A node has one value. Where those differ, the later axes' margins take the corners."""

    def pad(y: Any, pads: list[Any], value: Any, axes: Any = None) -> Any:
        fill = graph.tensor(graph.tensor(value, x.dtype), kernel_dtype(x.dtype))
        return graph.Pad(y, pads, fill, axes)

    y = widened(graph, x)
    if len(set(_pads(values))) == 1:
        return narrowed(graph, pad(y, _pads(widths), values[0][0]), x.dtype)
    for axis, ((before, after), (first, last)) in enumerate(zip(widths, values, strict=True)):
        y = pad(pad(y, [before, 0], first, [axis]), [0, after], last, [axis])
    return narrowed(graph, y, x.dtype)


def _sources(graph: Graph, length: Any, before: Any, after: Any, mode: str) -> Any:
    """For each place of a padded axis, the position of the element that it copies."""
    places = graph.Range(-before, length + after, 1)
    if mode == "edge":
        return graph.Clip(places, 0, length - 1)
    if mode == "wrap":
        return graph.Mod(places, length)
    mirror = 2 * length - (2 if mode == "reflect" else 1)
    forward = graph.Mod(places, graph.Max(mirror, 1) if mode == "reflect" else 2 * length)
    return graph.Min(forward, graph.Sub(mirror, forward))


def extended(graph: Graph, x: Tensor, widths: Pairs, mode: str) -> Any:
    """ONNX Runtime's node reflects only once, so it serves only where that is known to do."""
    margins = [(at, x.shape[at], *pair) for at, pair in enumerate(widths) if pair != (0, 0)]
    is_narrow = not varies(tuple(margins)) and all(max(pair) < n for _, n, *pair in margins)
    if margins and x.dtype == np.float32 and (mode == "edge" or (mode == "reflect" and is_narrow)):
        return graph.Pad(x, _pads(widths), mode=mode)
    for axis, length, before, after in margins:
        x = graph.Gather(x, _sources(graph, length, before, after, mode), axis=axis)
    return x


@converts(PadConstant)
def _pad_constant(graph: Graph, op: PadConstant, x: Tensor) -> Any:
    return padded(graph, x, op.widths, op.values)


@converts(Extend)
def _extend(graph: Graph, op: Extend, x: Tensor) -> Any:
    if op.is_odd:
        raise Unsupported("ONNX has no odd reflection")
    return extended(graph, x, op.widths, op.mode)


@converts(ramp)
def _ramp(graph: Graph, like: Tensor, width: Any) -> Any:
    steps = graph.cast(graph.Range(0, width, 1), like.dtype)
    return graph.Div(steps, graph.tensor(width, like.dtype))


def _pairs(value: Any, ndim: int) -> Pairs:
    """A number, a pair, or a pair for each axis. The table holds their places in a list."""
    numbers = leaves(value := setting(value))
    places = np.array(with_leaves(value, list(range(len(numbers)))))
    return tuple([(numbers[a], numbers[b]) for a, b in np.broadcast_to(places, (ndim, 2))])


@converts(np.pad)
def _numpy_pad(
    graph: Graph, array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0
) -> Any:
    x = as_tensor(graph, array)
    if isinstance(pad_width, dict) or mode not in (
        "constant",
        "edge",
        "reflect",
        "symmetric",
        "wrap",
    ):
        raise Unsupported("it takes only pairs of widths, and constants or copies of the elements")
    if mode == "constant":
        return padded(graph, x, _pairs(pad_width, x.ndim), _pairs(constant_values, x.ndim))
    return extended(graph, x, _pairs(pad_width, x.ndim), mode)
