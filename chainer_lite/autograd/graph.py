"""Finding the part of the graph that lies between some Variables."""

from __future__ import annotations

import operator
from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

from chainer_lite.autograd.variable_node import VariableNode

if TYPE_CHECKING:
    from chainer_lite.autograd.function_node import FunctionNode

_rank_of = operator.attrgetter("rank")


def ancestors(
    nodes: Iterable[VariableNode], min_rank: int = 0, boundary: Container[VariableNode] = ()
) -> list[FunctionNode]:
    """The FunctionNodes that the nodes depend on, down to a rank and short of the `boundary`."""
    found: dict[FunctionNode, None] = {}
    pending = list(nodes)
    while pending:
        node = pending.pop()
        creator = node._creator
        is_new = creator is not None and creator.rank >= min_rank and creator not in found
        if creator is not None and is_new and node not in boundary:
            found[creator] = None
            pending += creator.inputs
    return list(found)


def outputs_of(function: FunctionNode) -> list[VariableNode | None]:
    """The nodes of its outputs, with None for each that is gone or has been unchained."""
    nodes = [reference() for reference in function.outputs]
    return [node if node and node._creator is function else None for node in nodes]


def between(
    sources: Iterable[VariableNode],
    sinks: Iterable[VariableNode],
    boundary: Container[VariableNode] = (),
) -> tuple[list[FunctionNode], set[VariableNode]]:
    """The FunctionNodes on the way from sources to sinks, each after those that it depends on.

    Also return the sources together with the outputs of those nodes.
    """
    reached, functions = set(sources), []
    lowest = min([node.rank for node in reached], default=0)
    for function in sorted(ancestors(sinks, lowest, boundary), key=_rank_of):
        if function._is_spent:  # it may have led to any source
            function.backward((), ())
        if not reached.isdisjoint(function.inputs):
            functions.append(function)
            reached.update([node for output in function.outputs if (node := output()) is not None])
    return functions, reached
