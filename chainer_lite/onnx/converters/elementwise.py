"""Ops that are a formula: by ONNX's own node where it has one, and otherwise step by step."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.formulas import expressions, primitives
from chainer_lite.formulas.expressions import Expr, Primitive, in_order
from chainer_lite.formulas.source import Source
from chainer_lite.functions.activation.pointwise import ReLU
from chainer_lite.onnx.converters.ufuncs import UFUNCS
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import BOOL, Graph, Tensor
from chainer_lite.onnx.registry import converts

_OPERATORS = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "**": "power",
    "<": "less",
    "<=": "less_equal",
    "==": "equal",
    "!=": "not_equal",
}
_NAMES = {
    expressions.negative: "negative",
    expressions.quiet: "positive",
    primitives.absolute: "absolute",
    primitives.precise_sigmoid: "sigmoid",
    primitives.rsqrt: "rsqrt",
    primitives.sigmoid: "sigmoid",
    primitives.softplus: "softplus",
}


def _name_of(primitive: Primitive) -> str:
    """Most are one operator or one call in NumPy."""
    if infix := re.fullmatch(r"\(\{0\} (\S+) \{1\}\)", primitive.numpy):
        return _OPERATORS[infix[1]]
    call = re.fullmatch(r"[\w.]+\.(\w+)\(\{0\}(, \{\d\})*\)", primitive.numpy)
    return _NAMES.get(primitive) or (call[1] if call else primitive.numpy)


def formula(graph: Graph, source: Source, arrays: Sequence[Tensor], scalars: Sequence[Any]) -> Any:
    """The results of a formula. Truth values and numbers turn into each other as needed."""
    dtype, tensors = arrays[0].dtype, dict[Expr, Tensor]()
    operands = dict(zip(source.arrays + source.scalars, [*arrays, *scalars], strict=True))

    def argument(expr: Expr, as_truth: bool = False) -> Tensor:
        if expr.primitive is None:
            given = expr.value if expr.name is None else operands[expr.name]
            return graph.tensor(given, BOOL if as_truth else dtype)
        return graph.cast(tensors[expr], BOOL if as_truth else dtype)

    for expr in in_order(source.results):
        if (primitive := expr.primitive) is not None:
            if (name := _name_of(primitive)) not in UFUNCS:
                raise Unsupported(f"its formula calls `{name}`, which has no counterpart in ONNX")
            inputs = [
                argument(x, name.startswith("logical") or (name == "where" and at == 0))
                for at, x in enumerate(expr.arguments)
            ]
            y = UFUNCS[name](graph, *inputs)
            tensors[expr] = Tensor(dtype=BOOL if primitive.is_boolean else dtype, same_as=y)
    results = []
    for result in source.results:
        y, used = argument(result), {expr.name for expr in in_order([result])}
        for name in source.arrays:
            y = y if name in used else graph.Expand(y, graph.Shape(operands[name]))
        results.append(y)
    return results


@converts(Elementwise)
def _elementwise(graph: Graph, op: Elementwise, *xs: Tensor) -> Any:
    return formula(graph, op._rule.formula.source, xs, op.scalars)


@converts(ReLU)
def _relu(graph: Graph, op: ReLU, x: Tensor) -> Any:
    return graph.Relu(x)
