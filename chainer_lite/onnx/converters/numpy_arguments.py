"""The arguments of NumPy's routines, which come as the user wrote them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from chainer_lite.onnx.converters.joining import stacked
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.varying import Varying
from chainer_lite.support.pytree import leaves


def as_tensor(graph: Graph, x: Any, dtype: Any = None) -> Tensor:
    """`np.asarray` of a Tensor, a number or nested lists of them. It knows its shape and dtype."""
    if isinstance(x, Varying):
        own = np.result_type(x.values[0])
        x = Tensor((), own, same_as=graph.tensor(x, own))
    elif not any(isinstance(part, Tensor | Varying) for part in leaves(x)):
        x = np.asarray(x)
    elif not isinstance(x, Tensor):
        parts = [as_tensor(graph, part) for part in x]
        common = np.result_type(*[part.dtype for part in parts])
        y = stacked(graph, [graph.cast(part, common) for part in parts], 0)
        x = Tensor((len(parts), *parts[0].shape), common, same_as=y)
    return graph.tensor(x, dtype)


def setting(x: Any) -> Any:
    """A number, or a list of them, that decides a result's shape."""
    if isinstance(x, tuple | list | range):
        return list(map(setting, x))
    if isinstance(x, Tensor):
        if not isinstance(x.array, np.ndarray):
            raise Unsupported("the shape of its result depends on the numbers in an array")
        return x.array.tolist()
    return x


def settings(x: Any) -> list[Any]:
    """A `setting` that may be one number, as a list."""
    return found if isinstance(found := setting(x), list) else [found]


def as_axes(axis: Any, ndim: int) -> list[int]:
    """None stands for all. NumPy lets a scalar have an axis 0 or -1, which stands for none."""
    if axis is None or not ndim:
        return list(range(ndim))
    return list(normalize_axis_tuple(settings(axis), ndim))


def flattened(graph: Graph, a: Any) -> Tensor:
    x = as_tensor(graph, a)
    return Tensor((math.prod(x.shape),), x.dtype, same_as=graph.Reshape(x, [-1]))


def along(graph: Graph, a: Any, axis: Any) -> tuple[Tensor, int]:
    """An array and one axis, for the routines that flatten it where the axis is None."""
    x = as_tensor(graph, a)
    return (flattened(graph, x), 0) if axis is None or not x.ndim else (x, as_axes(axis, x.ndim)[0])
