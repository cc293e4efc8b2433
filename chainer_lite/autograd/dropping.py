"""Letting go of the graph behind values that have tangents, as `jvp` does op by op."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from chainer_lite.autograd.batched import Batched
from chainer_lite.autograd.errors import LostDerivative
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.modes import Mode
from chainer_lite.autograd.running import leads_to_another_thread, runs_elsewhere
from chainer_lite.autograd.variable import Variable
from chainer_lite.autograd.variable_node import VariableNode


class Spent(FunctionNode):
    """Stands for a graph that is gone. A backward pass that reaches it raises `message`."""

    _is_spent = True
    _source = Variable()
    inputs = (_source.node,)

    def __init__(self, output: VariableNode, message: str) -> None:
        self._message, self._only_output = message, weakref.ref(output)
        output._creator, self.rank = self, max(output.rank - 1, 0)

    def backward(self, target_input_indexes: Any, grad_outputs: Any) -> Any:
        raise RuntimeError(self._message)


class DroppedGraph:
    """The values that depend on the arguments of a `jvp`, and so get no creator.

    All else keeps its graph, as it would in a plain call.
    """

    def __init__(self, arguments: Iterable[Variable]) -> None:
        # Whether the value also depends on something from outside that needs a gradient.
        self._nodes: weakref.WeakKeyDictionary[VariableNode, bool] = weakref.WeakKeyDictionary()
        for x in arguments:
            self._nodes[x._node] = False
            while type(x._array) is Batched:
                x = x._array.stacked
                self._nodes[x._node] = False

    def __contains__(self, node: Any) -> bool:
        return node in self._nodes

    def drop(
        self, function: FunctionNode, outputs: Sequence[Variable], modes: Sequence[Mode]
    ) -> None:
        """Take a node that has just been applied out of the graph, if it need not stay."""
        known = [self._nodes.get(x) for x in function.inputs]
        stacked = [y._array.stacked._node for y in outputs[:1] if type(y._array) is Batched]
        depends = any(x is not None for x in known) or any(x in self._nodes for x in stacked)
        depends = depends or any(mode.has_tangent(y._node) for mode in modes for y in outputs)
        if depends and not any(mode.needs_graph(function) for mode in modes):
            pairs = zip(known, function.inputs, strict=True)
            loses = any(x.requires_grad if lost is None else lost for lost, x in pairs)
            if loses and runs_elsewhere():
                _check_is_not_traced([x for x in function.inputs if x not in self._nodes])
            for y in outputs:
                y._node._creator, self._nodes[y._node] = None, loses

    def close(self) -> None:
        """Keep the values that outlive the call from passing for leaves."""
        for node, loses_gradients in list(self._nodes.items()):
            if loses_gradients:
                Spent(node, _OUTLIVED)


def _check_is_not_traced(nodes: Sequence[VariableNode]) -> None:
    if leads_to_another_thread(nodes):
        raise LostDerivative(
            "The function of this jvp uses a value that another thread is differentiating by, "
            "whose derivative would be lost. Pass that value as one of the primals."
        )


_OUTLIVED = (
    "This value was computed inside jvp, which keeps no graph, so no gradient can pass it. If it "
    "is a link's state, call `reset_state` or `unchain`. Or give jvp Variables, for which it keeps "
    "a graph."
)
