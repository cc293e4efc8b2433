"""The graph behind a Variable, as text that Graphviz can draw."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from chainer_lite.autograd.function import Function
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.variable import Variable
from chainer_lite.autograd.variable_node import VariableNode

__all__ = ["ComputationalGraph", "build_computational_graph"]

_Node: TypeAlias = VariableNode | FunctionNode
_Edge: TypeAlias = tuple[_Node, _Node]
_Style: TypeAlias = Mapping[str, Any] | str | None

_VARIABLE_STYLE = {"shape": "octagon", "fillcolor": "#E0E0E0", "style": "filled"}
_FUNCTION_STYLE = {"shape": "record", "fillcolor": "#6495ED", "style": "filled"}


class ComputationalGraph:
    """VariableNodes and FunctionNodes, and `edges`: pairs of them, from input to output.

    A style is a dict of Graphviz node attributes, 'default', or None for plain shapes. `rankdir` is
    the direction: 'TB', 'BT', 'LR' or 'RL'. `remove_variable` draws only the functions, and
    `show_name` puts the Variables' names in their labels.
    """

    def __init__(
        self,
        nodes: Iterable[Any],
        edges: Iterable[tuple[Any, Any]],
        variable_style: _Style = "default",
        function_style: _Style = "default",
        rankdir: str = "TB",
        remove_variable: bool = False,
        show_name: bool = True,
    ) -> None:
        if rankdir not in ("TB", "BT", "LR", "RL"):
            raise ValueError(f"rankdir must be 'TB', 'BT', 'LR' or 'RL', not {rankdir!r}.")
        self.nodes = [_as_node(node) for node in nodes]
        self.edges = [(_as_node(tail), _as_node(head)) for tail, head in edges]
        self.variable_style = _as_style("variable_style", variable_style, _VARIABLE_STYLE)
        self.function_style = _as_style("function_style", function_style, _FUNCTION_STYLE)
        self.rankdir = rankdir
        self.remove_variable = remove_variable
        self.show_name = show_name

    def dump(self, format: str = "dot") -> str:
        """Return the graph in the DOT language. The same computation gives the same text."""
        if format != "dot":
            raise NotImplementedError(f"The only format is 'dot', not {format!r}.")
        nodes, edges = list(dict.fromkeys(itertools.chain(self.nodes, *self.edges))), self.edges
        if self.remove_variable:
            nodes = [node for node in nodes if isinstance(node, FunctionNode)]
            edges = _between_functions(edges)
        numbers = {node: number for number, node in enumerate(nodes)}
        lines = [f"rankdir={self.rankdir}"]
        lines += [f"{numbers[node]} [{self._attributes(node)}]" for node in nodes]
        lines += [f"{numbers[tail]} -> {numbers[head]}" for tail, head in edges]
        return "digraph graphname{\n" + "".join(f"  {line};\n" for line in lines) + "}\n"

    def _attributes(self, node: _Node) -> str:
        label = str(node.label)
        if isinstance(node, VariableNode):
            style = {"shape": "oval", **(self.variable_style or {})}
            if self.show_name and node.name is not None:
                label = f"{node.name}: {label}"
        else:
            style = {"shape": "box", **(self.function_style or {})}
        attributes = {"label": _escaped(label, style["shape"]), **style}
        return ",".join(f"{key}={_quoted(str(value))}" for key, value in attributes.items())


def build_computational_graph(
    outputs: Any,
    remove_split: bool = True,
    variable_style: _Style = "default",
    function_style: _Style = "default",
    rankdir: str = "TB",
    remove_variable: bool = False,
    show_name: bool = True,
) -> ComputationalGraph:
    """The graph that leads to `outputs`: a Variable, a node, or a list of them.

    `remove_split` must be True. The other arguments are those of ComputationalGraph.
    """
    if not remove_split:
        raise ValueError("remove_split must be True: a graph has no nodes that split.")
    is_single = isinstance(outputs, Variable) or not isinstance(outputs, Iterable)
    nodes = list(dict.fromkeys(map(_as_node, [outputs] if is_single else outputs)))
    found = set(nodes)
    edges: list[_Edge] = []
    for node in nodes:  # the list grows as it is walked
        for source in dict.fromkeys(_sources(node)):
            edges.append((source, node))
            if source not in found:
                found.add(source)
                nodes.append(source)
    return ComputationalGraph(
        nodes, edges, variable_style, function_style, rankdir, remove_variable, show_name
    )


def _as_node(value: object) -> _Node:
    if isinstance(value, Variable | Function):
        return value.node
    if not isinstance(value, VariableNode | FunctionNode):
        raise TypeError(
            "A graph is made of Variables, VariableNodes and FunctionNodes, "
            f"but got a {type(value).__name__}."
        )
    return value


def _sources(node: _Node) -> tuple[_Node, ...]:
    if isinstance(node, FunctionNode):
        return node.inputs or ()
    return () if node.creator_node is None else (node.creator_node,)


def _between_functions(edges: list[_Edge]) -> list[_Edge]:
    """An edge from each function to each that uses its outputs."""
    users = collections.defaultdict(list)
    for tail, head in edges:
        users[tail].append(head)
    joined = [
        (tail, user)
        for tail, head in edges
        if isinstance(tail, FunctionNode)
        for user in ([head] if isinstance(head, FunctionNode) else users[head])
    ]
    return list(dict.fromkeys(joined))


def _as_style(name: str, style: _Style, default: Mapping[str, Any]) -> dict[str, Any] | None:
    if isinstance(style, str):
        if style != "default":
            raise ValueError(f"{name} must be a dict, 'default' or None, not {style!r}.")
        return dict(default)
    return None if style is None else dict(style)


def _escaped(label: str, shape: str) -> str:
    """What makes Graphviz show the label as it is."""
    # A record's label is a little language of its own.
    special = r"[\\{}|<>]" if shape in ("record", "Mrecord") else r"\\"
    label = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in label)
    return re.sub(special, r"\\\g<0>", label).replace("&", "&amp;").replace("\n", r"\n")


def _quoted(text: str) -> str:
    """A DOT string. The escapes in `text` stay, but nothing in it can end the string."""
    return '"' + re.sub(r'(\\.)|["\\]', lambda found: found[1] or "\\" + found[0], text) + '"'
