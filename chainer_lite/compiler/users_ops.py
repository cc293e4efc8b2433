"""The effects that run a user's op. Each replay makes a new instance, as the function would."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from chainer_lite.autograd import checked_path
from chainer_lite.autograd.function import Function
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.modes import BackwardCall
from chainer_lite.autograd.variable import Variable, as_array, as_variable, new_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.compiler.settings import configured

# The attributes that tie a node to its graph, and a Function and its node to each other.
LINKS = (
    *("inputs", "rank", "_era", "_only_output", "_outputs", "_output_arrays"),
    *("_function", "_function_reference", "_unapplied_node", "_node_reference"),
)


def forward(
    op: FunctionNode | Function,
    settings: Mapping[str, Any],
    requires_grad: tuple[bool, ...],
    arrays: tuple[Array, ...],
) -> tuple[FunctionNode, tuple[Array, ...]]:
    inputs = tuple(map(new_variable, arrays, requires_grad))
    with configured(settings):
        if isinstance(op, FunctionNode):
            node, outputs = op, op.apply(inputs)
        else:
            outputs = op(*inputs)
            node = op.node
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    return node, tuple([y._array for y in outputs])


def backward(
    node: FunctionNode,
    settings: Mapping[str, Any],
    indexes: tuple[int, ...],
    grad_outputs: tuple[Array, ...],
    grad_inputs: tuple[Array, ...] | None,
) -> tuple[Array, ...]:
    sums = None if grad_inputs is None else _variables(grad_inputs)
    with configured(settings):
        gradients = checked_path.backward(
            node, BackwardCall(indexes, _variables(grad_outputs), sums)
        )
    return tuple(map(as_array, gradients))


def _variables(arrays: tuple[Array, ...]) -> tuple[Variable | None, ...]:
    return tuple([None if array is None else as_variable(array) for array in arrays])
