"""Giving a replay's results a graph, so that they can be differentiated from outside.

It is the graph of the traced call, built again around the replay's arrays.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any
from weakref import ref

from chainer_lite.autograd.dropping import Spent
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.history import clock
from chainer_lite.autograd.variable import Variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import DType
from chainer_lite.compiler.guards import GraphBreak
from chainer_lite.compiler.ir import Constant, Construct, Instruction, Operand, Value
from chainer_lite.compiler.values import ValueTable
from chainer_lite.support.identities import Identities
from chainer_lite.support.pytree import leaves

_ARRAY = "Return its `.array` instead"
_AFTER_BACKWARD = (
    "This came from a compiled function that calls `backward` itself, so it has no graph. "
    "Compile the forward pass alone to differentiate its results."
)
_LINKS = ("inputs", "rank", "_era", "_only_output", "_outputs", "_output_arrays")
_Type = tuple[Shape, DType, bool, str | None]  # with `requires_grad` and the name
_NO_TYPE: Any = None, None, True, None
_node_of = operator.attrgetter("_node")


def spend(y: Variable, why: str = _AFTER_BACKWARD) -> None:
    """Mark a result that has no graph, so that differentiating it raises."""
    Spent(y._node, why)


def _nobody() -> None:
    """Stands for a weak reference to a Variable that is gone."""


def bare_node(kind: _Type, creator: FunctionNode | None = None, rank: int = 0) -> VariableNode:
    """The node of a Variable that nobody has kept."""
    node = object.__new__(VariableNode)
    node.shape, node.dtype, node.requires_grad, node.name = kind
    node._variable, node._creator, node.rank = _nobody, creator, rank  # type: ignore[assignment]
    node._data = None
    return node


def link(
    function: FunctionNode,
    inputs: tuple[VariableNode, ...],
    retained: tuple[Array, ...],
    outputs: tuple[Variable | _Type | None, ...],
    retained_outputs: tuple[Array, ...],
) -> list[VariableNode]:
    """What `apply` does after the forward pass. Each output is a Variable, a type, or gone."""
    rank = 0
    for x in inputs:
        if x.rank > rank:
            rank = x.rank
    function.inputs, function.rank, function._era = inputs, rank, clock.now
    if retained:
        for at, index in enumerate(function._retained_inputs):
            inputs[index]._data = retained[at]
    nodes = []
    for y in outputs:
        if isinstance(y, Variable):
            y._node._creator, y._node.rank = function, rank + 1
            nodes.append(y._node)
        else:
            nodes.append(bare_node(y or _NO_TYPE, function, rank + 1))
    if len(nodes) == 1:
        function._only_output = ref(nodes[0])
    else:
        function.outputs = tuple(map(ref, nodes))
    if retained_outputs:
        function._output_arrays = retained_outputs
        for at, index in enumerate(function._retained_outputs):
            nodes[index]._data = retained_outputs[at]
    return nodes


def _node_type(node: VariableNode) -> _Type:
    return node.shape, node.dtype, node.requires_grad, node.name


def _variables_in(tree: Any) -> list[Variable]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Variable)]


class GraphWriter:
    """Adds the instructions that give a graph to the Variables which a replay has made."""

    def __init__(
        self,
        values: ValueTable,
        applied: Identities[int],
        add: Callable[[Instruction], None],
        operand: Callable[[Any], Operand],
    ) -> None:
        self._operand = operand
        self._values, self._applied, self._add = values, applied, add
        self._made: dict[VariableNode, Operand] = {}

    def _is_ours(self, node: VariableNode) -> bool:
        return node._creator is not None and self._applied.get(node._creator) is not None

    def write(self, kept: list[Variable], backward_passes: int) -> None:
        """Give graphs to `kept`, except to what came before a `backward` or needs older weights."""
        ys = {y._node: y for y in kept if self._is_ours(y._node)}
        stale: set[Any] = set()
        for function in self._functions(ys):
            is_earlier = self._applied.get(function) != backward_passes
            needs_stale = any(x._creator in stale for x in function.inputs)
            if needs_stale or (is_earlier and function._era is not clock.now):
                stale.add(function)
        roots = {
            node: y
            for node, y in ys.items()
            if self._applied.get(node._creator) == backward_passes and node._creator not in stale
        }
        if any(y._grad is not None for y in roots.values()):
            raise GraphBreak("returns a Variable that has both a graph and a gradient", _ARRAY)
        for function in self._functions(roots):
            self._write_link(function, roots)
        for node, y in ys.items():
            if node not in roots and y.requires_grad:
                self._add(Instruction(spend, (self._operand(y),), Constant(None), False))

    def drop(self, kept: list[Variable], why: str) -> None:
        """Give no graph to any of `kept`, in a replay or in this call."""
        for y in kept:
            if self._is_ours(y._node) and y.requires_grad:
                self._add(
                    Instruction(spend, (self._operand(y), Constant(why)), Constant(None), False)
                )
                spend(y, why)

    def _functions(self, nodes: Iterable[VariableNode]) -> list[FunctionNode]:
        """The call's ops that the nodes depend on, each after its inputs' creators."""
        functions: dict[Any, None] = {}
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if self._is_ours(node) and node._creator not in functions:
                function: Any = node._creator
                functions[function] = None
                pending += function.inputs
        return sorted(functions, key=operator.attrgetter("rank"))

    def _input(self, node: VariableNode) -> Operand:
        if node not in self._made:
            x = node._variable()
            is_held = self._values.is_captured(x) or self._values.traced.get(x)
            if x is None or not (is_held or node.requires_grad):
                return Construct(bare_node, (Constant(_node_type(node)),))
            self._made[node] = Construct(_node_of, (self._operand(x),))
        return self._made[node]

    def _write_link(self, function: FunctionNode, roots: dict[VariableNode, Variable]) -> None:
        describe, nodes = self._values.describe, [output() for output in function.outputs]
        ys = [
            self._operand(roots[x]) if x in roots else Constant(x and _node_type(x)) for x in nodes
        ]
        attributes = {name: value for name, value in vars(function).items() if name not in _LINKS}
        is_users = self._values.traced.get(function) is not None
        if not is_users and _variables_in(attributes):
            reason = f"returns a graph with {function.label}, which cannot be built again"
            raise GraphBreak(reason, _ARRAY)
        if function._era is not clock.now:
            raise GraphBreak("returns a graph from before an optimizer's step", _ARRAY)
        arguments = (
            self._values.traced.get(function) or self._values.instance(function, attributes),
            tuple(map(self._input, function.inputs)),
            describe(tuple([function.inputs[index]._data for index in function._retained_inputs])),
            tuple(ys),
            describe(function._output_arrays),
        )
        outputs: list[Value] = []
        for node in nodes:
            outputs.append(self._values.new_value(object()))
            if node is not None and node._creator is function:
                self._made[node] = outputs[-1]
        self._add(Instruction(link, arguments, tuple(outputs), False))
