"""A copy of a user's op for each example, as if the function had made each one anew."""

from __future__ import annotations

import copy
import gc
import sys
from typing import Any

from chainer_lite.autograd.function import Function, FunctionAdapter
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.op import Op


def copies_of(node: FunctionNode, count: int) -> list[FunctionNode]:
    """Unapplied twins of a node.

    What only the op holds is copied, such as a dict that `forward` fills for `backward`. What
    others hold too is shared, such as a link, a generator or a log.
    """
    if node._is_built_in and isinstance(node, Op):
        return [node.fresh() for _ in range(count)]
    op: FunctionNode | Function = node.function if isinstance(node, FunctionAdapter) else node
    shared: dict[int, Any] = {}
    _find_shared(op, shared)
    twins = [copy.deepcopy(op, dict(shared)) for _ in range(count)]
    return [FunctionAdapter(twin) if isinstance(twin, Function) else twin for twin in twins]


def _references_to_parts(owner: object) -> list[tuple[Any, int]]:
    return [(part, sys.getrefcount(part)) for part in gc.get_referents(owner)]


_OF_A_SOLE_OWNER = _references_to_parts([object()])[0][1]


def _find_shared(owner: object, shared: dict[int, Any]) -> None:
    for part, references in _references_to_parts(owner):
        if references > _OF_A_SOLE_OWNER:
            shared[id(part)] = part
        else:
            _find_shared(part, shared)
