"""Ops that are a formula: by ONNX's own node where it has one, and otherwise step by step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.formulas.expressions import in_order
from chainer_lite.formulas.source import Source
from chainer_lite.functions.activation.pointwise import ReLU
from chainer_lite.kernels.elementwise.formula import Formula
from chainer_lite.onnx.converters.ufuncs import evaluated
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.registry import converts


def formula(graph: Graph, source: Source, arrays: Sequence[Tensor], scalars: Sequence[Any]) -> Any:
    """The results of a formula. Each has the shape to which all the arrays broadcast."""
    dtype, results = arrays[0].dtype, []
    operands = dict(zip(source.arrays + source.scalars, [*arrays, *scalars], strict=True))
    values = evaluated(graph, source.results, operands, dtype)
    for result, value in zip(source.results, values, strict=True):
        y, used = graph.cast(value, dtype), {expr.name for expr in in_order([result])}
        for name in source.arrays:
            y = y if name in used else graph.Expand(y, graph.Shape(operands[name]))
        results.append(y)
    return results


@converts(Elementwise)
def _elementwise(graph: Graph, op: Elementwise, *xs: Tensor) -> Any:
    return formula(graph, op._rule.formula.source, xs, op.scalars)


@converts(Formula.evaluate_any)
def _evaluate(graph: Graph, kernel: Formula, arrays: Sequence[Tensor], scalars: Any) -> Any:
    return formula(graph, kernel.source, arrays, scalars)


@converts(ReLU)
def _relu(graph: Graph, op: ReLU, x: Tensor) -> Any:
    return graph.Relu(x)
