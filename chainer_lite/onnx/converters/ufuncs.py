"""NumPy's ufuncs as nodes, by name. Formulas and NumPy's own calls both use them.

Each takes the graph and Tensors of one dtype. Where ONNX has no node, the formula keeps the digits
that the function exists for, and is right at infinity.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from chainer_lite.onnx.graph import Graph, Tensor

Ufunc = Callable[..., Any]

_NODES = """absolute:Abs add:Add arccos:Acos arccosh:Acosh arcsin:Asin arcsinh:Asinh arctan:Atan
    arctanh:Atanh ceil:Ceil cos:Cos cosh:Cosh divide:Div equal:Equal erf:Erf exp:Exp floor:Floor
    greater:Greater greater_equal:GreaterOrEqual isinf:IsInf isnan:IsNaN less:Less
    less_equal:LessOrEqual log:Log logical_and:And logical_not:Not logical_or:Or logical_xor:Xor
    maximum:Max minimum:Min multiply:Mul negative:Neg positive:Identity power:Pow
    reciprocal:Reciprocal rint:Round sigmoid:Sigmoid sign:Sign sin:Sin sinh:Sinh softplus:Softplus
    sqrt:Sqrt subtract:Sub tan:Tan tanh:Tanh where:Where"""


def _node(op_type: str) -> Ufunc:
    return lambda graph, *xs: graph.node(op_type, *xs)


UFUNCS: dict[str, Ufunc] = {
    name: _node(op_type) for name, op_type in (pair.split(":") for pair in _NODES.split())
}


def _ufunc(function: Ufunc) -> Ufunc:
    UFUNCS[function.__name__] = function
    return function


@_ufunc
def not_equal(graph: Graph, a: Tensor, b: Tensor) -> Any:
    return graph.Not(graph.Equal(a, b))


@_ufunc
def rsqrt(graph: Graph, x: Tensor) -> Any:
    return graph.Reciprocal(graph.Sqrt(x))


@_ufunc
def log1p(graph: Graph, x: Tensor) -> Any:
    """The rounding error of 1 + x cancels in the quotient."""
    total = graph.Add(x, 1.0)
    kept = graph.Sub(total, 1.0)
    factor = graph.Where(graph.Equal(kept, x), 1.0, graph.Div(x, kept))
    return graph.Where(graph.Equal(total, 1.0), x, graph.Mul(graph.Log(total), factor))


@_ufunc
def log2(graph: Graph, x: Tensor) -> Any:
    return graph.Div(graph.Log(x), math.log(2))


@_ufunc
def log10(graph: Graph, x: Tensor) -> Any:
    return graph.Div(graph.Log(x), math.log(10))
