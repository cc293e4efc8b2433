"""Matrix products."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.ops.products import MatMul
from chainer_lite.functions.connection.linear import LinearFunction
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.registry import converts


@converts(LinearFunction)
def _linear(graph: Graph, op: LinearFunction, x: Tensor, W: Tensor, *bias: Tensor) -> Any:
    return graph.Gemm(x, W, *bias, transB=1)


def swapped(graph: Graph, x: Tensor) -> Any:
    return graph.Transpose(x, perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


@converts(MatMul)
def _matmul(graph: Graph, op: MatMul, a: Tensor, b: Tensor) -> Any:
    return graph.MatMul(
        swapped(graph, a) if op.transa else a, swapped(graph, b) if op.transb else b
    )
