"""Matrix products, and determinants."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from chainer_lite.autograd.ops.products import MatMul
from chainer_lite.functions.connection.linear import LinearFunction
from chainer_lite.functions.linalg.determinant import Det
from chainer_lite.onnx.converters.dtypes import narrowed, widened
from chainer_lite.onnx.converters.numpy_arguments import as_tensor, flattened
from chainer_lite.onnx.converters.ufuncs import ufunc
from chainer_lite.onnx.errors import Unsupported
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


@converts(np.matmul, operator.matmul)
def _numpy_matmul(graph: Graph, a: Any, b: Any) -> Any:
    dtype = graph.result.dtype
    x, y = [widened(graph, as_tensor(graph, each, dtype)) for each in (a, b)]
    return narrowed(graph, graph.MatMul(x, y), dtype)


@converts(np.dot, "dot")
def _dot(graph: Graph, a: Any, b: Any) -> Any:
    x, y = as_tensor(graph, a), as_tensor(graph, b)
    if not (x.ndim and 1 <= y.ndim <= 2):
        raise Unsupported("it is no matrix product. Use `*` or `@`")
    return _numpy_matmul(graph, x, y)


@converts(np.outer)
def _outer(graph: Graph, a: Any, b: Any) -> Any:
    x, y = flattened(graph, a), flattened(graph, b)
    column = Tensor(dtype=x.dtype, same_as=graph.Unsqueeze(x, [1]))
    return ufunc(graph, "multiply", graph.result.dtype, column, y)


@converts(Det)
def _det(graph: Graph, op: Det, a: Tensor) -> Any:
    return graph.Det(a)
