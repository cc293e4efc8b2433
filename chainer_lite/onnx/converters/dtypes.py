"""The dtypes in which nodes work. ONNX Runtime has few kernels for booleans and narrow integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.backends.dtypes import DType
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import BOOL, INT64, Graph, Tensor


def kernel_dtype(dtype: DType) -> DType:
    """One that holds every value of `dtype`, though the larger half of uint64 wraps around."""
    return dtype if dtype.kind == "f" or dtype == np.int32 else INT64


def widened(graph: Graph, x: Tensor) -> Tensor:
    return graph.tensor(x, kernel_dtype(x.dtype))


def narrowed(graph: Graph, y: Any, dtype: DType) -> Any:
    """In `dtype`, the output of a node that has worked in its `kernel_dtype`."""
    return y if kernel_dtype(dtype) == dtype else graph.cast(y, dtype)


def ordered(graph: Graph, x: Tensor) -> Tensor:
    """`widened`, for a node that compares its elements."""
    if x.dtype == np.uint64:
        raise Unsupported("ONNX Runtime cannot search or sort uint64. Convert it to int64")
    return widened(graph, x)


def where(graph: Graph, condition: Any, a: Any, b: Any, dtype: DType) -> Any:
    choices = [graph.tensor(x, kernel_dtype(dtype)) for x in (a, b)]
    return narrowed(graph, graph.Where(graph.tensor(condition, BOOL), *choices), dtype)
