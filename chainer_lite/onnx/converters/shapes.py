"""Ops that change an array's shape, order or dtype, and the reading of a length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from chainer_lite.autograd.ops.shaping import BroadcastTo, Cast, Copy, Identity, Reshape, Transpose
from chainer_lite.functions.array.transfer import Transfer
from chainer_lite.kernels.arrays import basic
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.registry import converts


def length_of_axis(graph: Graph, x: Tensor, axis: int) -> Tensor:
    """The key, and the converter, of a size that users' code has read."""
    return graph.length(x, axis)


converts(length_of_axis)(length_of_axis)


@converts(Identity, Copy, Transfer)
def _unchanged(graph: Graph, op: Any, *xs: Tensor) -> Any:
    return xs


@converts(basic.reshape)
def _reshape_kernel(graph: Graph, x: Tensor, shape: Any) -> Any:
    return graph.reshape(x, shape)


@converts(Reshape)
def _reshape(graph: Graph, op: Reshape, x: Tensor) -> Any:
    return graph.reshape(x, op.shape)


def transposed(graph: Graph, x: Tensor, order: Sequence[int]) -> Any:
    return graph.Transpose(x, perm=order) if len(order) > 1 else x


@converts(Transpose)
def _transpose(graph: Graph, op: Transpose, x: Tensor) -> Any:
    return transposed(graph, x, op.axes)


@converts(BroadcastTo)
def _broadcast_to(graph: Graph, op: BroadcastTo, x: Tensor) -> Any:
    return graph.Expand(x, op.shape)


@converts(Cast, basic.cast)
def _cast(graph: Graph, *arguments: Any) -> Any:
    x = next(x for x in arguments if isinstance(x, Tensor))
    return graph.cast(x, graph.result.dtype)


@converts(basic.full)
def _full(graph: Graph, shape: Any, value: Any, *_: Any) -> Any:
    return graph.Expand(graph.tensor(value, graph.result.dtype), shape)
