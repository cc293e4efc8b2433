"""NumPy's ufuncs of integers, where they are not simply ONNX's node. They wrap around as NumPy's.

Each takes the graph and Tensors of int32, int64 or uint64.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.onnx.converters.dtypes import where
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import Graph, Tensor


def _fixed_count(x: Tensor) -> int:
    """ONNX Runtime rounds its powers of integers, and shifts only unsigned ones."""
    if not (isinstance(x.array, np.ndarray) and x.ndim == 0 and x.array >= 0):
        raise Unsupported("an integer's exponent or shift must be one fixed number, at least 0")
    return int(x.array)


def _safe(graph: Graph, b: Tensor) -> Any:
    """A divisor with 1 for 0, at which ONNX Runtime raises, and for -1, at which it may crash."""
    if isinstance(b.array, np.ndarray) and not np.isin(b.array, (0, -1)).any():
        return b
    is_unsafe = graph.Equal(b, graph.tensor(0, b.dtype))
    if b.dtype.kind == "i":
        is_unsafe = graph.Or(is_unsafe, graph.Equal(b, graph.tensor(-1, b.dtype)))
    return where(graph, is_unsafe, 1, b, b.dtype)


def _floor_divide(graph: Graph, a: Tensor, b: Tensor) -> Any:
    """ONNX's Div rounds toward zero, while its Mod has the sign of the divisor."""
    divisor = _safe(graph, b)
    quotient = graph.Div(a, divisor)
    is_floor = graph.Equal(graph.Sub(a, graph.Mul(quotient, divisor)), graph.Mod(a, divisor))
    y = graph.Sub(quotient, graph.cast(graph.Not(is_floor), a.dtype))
    return y if divisor is b else graph.Mul(y, graph.Div(b, divisor))


def _power(graph: Graph, x: Tensor, exponent: Tensor) -> Any:
    y = graph.Expand(graph.tensor(1, x.dtype), graph.Shape(x))
    for bit in f"{_fixed_count(exponent):b}":
        y = graph.Mul(graph.Mul(y, y), x) if bit == "1" else graph.Mul(y, y)
    return y


def _shift_factor(graph: Graph, count: Tensor) -> Tensor:
    if (factor := 1 << min(_fixed_count(count), 64)) > np.iinfo(count.dtype).max:
        raise Unsupported(f"it shifts by nearly all the bits of {count.dtype}")
    return graph.tensor(factor, count.dtype)


ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "bitwise_and": lambda graph, a, b: graph.BitwiseAnd(a, b),
    "bitwise_or": lambda graph, a, b: graph.BitwiseOr(a, b),
    "bitwise_xor": lambda graph, a, b: graph.BitwiseXor(a, b),
    "floor_divide": _floor_divide,
    "fmod": lambda graph, a, b: graph.Mod(a, _safe(graph, b), fmod=1),
    "invert": lambda graph, x: graph.BitwiseNot(x),
    "left_shift": lambda graph, a, b: graph.Mul(a, _shift_factor(graph, b)),
    "negative": lambda graph, x: graph.Sub(graph.tensor(0, x.dtype), x),
    "power": _power,
    "remainder": lambda graph, a, b: graph.Mod(a, _safe(graph, b)),
    "right_shift": lambda graph, a, b: _floor_divide(graph, a, _shift_factor(graph, b)),
    "square": lambda graph, x: graph.Mul(x, x),
    **dict.fromkeys(["ceil", "floor", "trunc"], lambda graph, x: x),
}
