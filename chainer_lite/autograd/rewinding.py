"""Showing an op's backward pass the weights of its forward pass, after a step has changed them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from weakref import ref

from chainer_lite.autograd import history
from chainer_lite.autograd.batched import Batched, underlying_array
from chainer_lite.autograd.function import FunctionAdapter
from chainer_lite.autograd.function_node import GRAPH_ATTRIBUTES, FunctionNode
from chainer_lite.autograd.ops.shaping import Identity
from chainer_lite.autograd.variable import Variable, new_variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.arrays import Array, is_array


@contextlib.contextmanager
def rewound(function: FunctionNode) -> Iterator[None]:
    """Give the op's inputs and attributes their old values for a block, or else raise."""
    stand_ins = {
        index: _stand_in(node, old)
        for index, node in enumerate(function.inputs)
        if (old := _old_input(function, index)) is not None
    }
    changes = _old_attributes(function)
    if stand_ins:
        nodes = list(function.inputs)
        for index, variable in stand_ins.items():
            nodes[index] = variable._node
        changes.append((vars(function), "inputs", function.inputs, tuple(nodes)))
    if _with_old_values(function, function._output_arrays) is not function._output_arrays:
        raise RuntimeError(
            f"{function.label} retains an output that is a view of a weight, which an optimizer "
            "has changed since. Retain the input instead, or call `backward` before `update`."
        )
    for table, name, _, old in changes:
        table[name] = old
    try:
        yield
    finally:
        for table, name, present, _ in changes:
            table[name] = present


def _old_input(function: FunctionNode, index: int) -> Array | None:
    # A user's op can reach an input that it has not retained.
    if function._is_built_in and index not in function._retained_inputs:
        return None
    node = function.inputs[index]
    old = history.old_values_of_parameter(function, node)
    if type(node._data) is Batched:
        history.old_values_of_array(function, underlying_array(node._data))  # raises if it must
    elif old is None and node._data is not None:
        return history.old_values_of_array(function, node._data)
    return old


def _stand_in(node: VariableNode, values: Array) -> Variable:
    """A Variable with other values, through which a higher derivative flows back to `node`."""
    link = Identity()
    link.inputs, link.rank = (node,), node.rank
    variable = new_variable(values, node.requires_grad, link, node.rank + 1)
    link._only_output = ref(variable._node)
    variable.retain_data()
    return variable


def _old_attributes(function: FunctionNode) -> list[tuple[dict[str, Any], str, Any, Any]]:
    """Ops also keep arrays as attributes. Give the table, name, present and old value of each."""
    table = vars(function.function if isinstance(function, FunctionAdapter) else function)
    return [
        (table, name, value, old)
        for name, value in table.items()
        if name not in GRAPH_ATTRIBUTES and (old := _with_old_values(function, value)) is not value
    ]


def _with_old_values(function: FunctionNode, value: Any) -> Any:
    """The value itself, unless an array in it has been overwritten."""
    if is_array(value):
        old = history.old_values_of_array(function, value)
        return value if old is None else old
    if not isinstance(value, tuple | list | dict):
        return value
    items = list(value.values() if isinstance(value, dict) else value)
    olds = [_with_old_values(function, item) for item in items]
    if all(old is item for old, item in zip(olds, items, strict=True)):
        return value
    if isinstance(value, dict):
        return dict(zip(value, olds, strict=True))
    return getattr(value, "_make", type(value))(olds)
