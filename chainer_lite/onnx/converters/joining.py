"""Joining arrays along an axis, and cutting them apart."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from chainer_lite.autograd.ops.joining import Concat, Separate, Split, Stack
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.registry import converts


def stacked(graph: Graph, xs: Iterable[Tensor], axis: int) -> Any:
    return graph.Concat(*[graph.Unsqueeze(x, [axis]) for x in xs], axis=axis)


@converts(Concat)
def _concat(graph: Graph, op: Concat, *xs: Tensor) -> Any:
    return graph.Concat(*xs, axis=op.axis)


@converts(Stack)
def _stack(graph: Graph, op: Stack, *xs: Tensor) -> Any:
    return stacked(graph, xs, op.axis)


@converts(Split)
def _split(graph: Graph, op: Split, x: Tensor) -> Any:
    bounds = (*op.bounds[:-1], x.shape[op.axis])
    lengths = [stop - start for start, stop in itertools.pairwise(bounds)]
    return graph.Split(x, lengths, axis=op.axis, outputs=len(lengths))


@converts(Separate)
def _separate(graph: Graph, op: Separate, x: Tensor) -> Any:
    return [graph.Gather(x, at, axis=op.axis) for at in range(x.shape[op.axis])]
