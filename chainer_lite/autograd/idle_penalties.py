"""Noticing a gradient penalty that does nothing, because `grad` gave its gradient no graph."""

from __future__ import annotations

import weakref
from collections.abc import Iterable

from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.configuration.slips import warn_user

# The results of `grad` that have no graph, for as long as anything refers to them.
constant_gradients: weakref.WeakValueDictionary[int, VariableNode] = weakref.WeakValueDictionary()

# A constant that reaches a loss through these alone changes no gradient. As a factor it would.
_LINEAR_OPS = frozenset(
    {"Add", "AddConstant", "Cast", "DivConstant", "Mean", "MulConstant", "Neg", "Reshape"}
    | {"Sub", "SubConstant", "SubFromConstant", "Sum"}
)


def warn_of_idle_penalty(losses: Iterable[VariableNode]) -> None:
    """Warn if a whole term of a loss is made of constants, with such a gradient among them."""
    pending = list(losses)
    seen = set(pending)
    while pending:
        node = pending.pop()
        if constant_gradients.get(id(node)) is node:
            warn_user(
                "A term of this loss comes from `grad` alone, whose results are constants, so it "
                "trains nothing. For a gradient penalty, give `grad` enable_double_backprop=True."
            )
            return
        creator = node._creator
        if creator is not None and (not node.requires_grad or creator.label in _LINEAR_OPS):
            pending += [x for x in creator.inputs if x not in seen]
            seen.update(creator.inputs)
