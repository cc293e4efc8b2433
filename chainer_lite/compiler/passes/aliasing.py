"""Finding constants whose sharing of memory a replay would lose.

A constant that each call makes anew is copied in each replay, by itself, and only if it is dense.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable

from chainer_lite.backends.arrays import is_gpu_array
from chainer_lite.compiler.array_types import is_dense, root_of
from chainer_lite.compiler.capture import access
from chainer_lite.compiler.capture.rebuilding import MAKERS
from chainer_lite.compiler.effects import is_write, written_by
from chainer_lite.compiler.guards import GraphBreak
from chainer_lite.compiler.ir import (
    Block,
    Constant,
    Value,
    arrays_in,
    operands_of,
)

_KEEPING = access.WRITES | MAKERS


def _parts(arrays: Iterable[Value | Constant]) -> set[Constant]:
    """The constants that no copy can stand for, since they are parts of a fresh array."""
    groups = collections.defaultdict(list)
    for x in set(arrays):
        if type(x) is Constant:
            groups[id(root_of(x.value))].append(x)
    return {
        x
        for group in groups.values()
        if any(x.is_fresh for x in group)
        for x in group
        if len(group) > 1 or not (x.type and is_dense(x.type))
    }


def verify_aliasing(block: Block) -> Block:
    """Break the graph if the function, or its caller, can write to a part of a fresh constant."""
    parts = _parts(arrays_in(block.operands()))
    for instruction in filter(is_write, block.instructions if parts else ()):
        if not parts.isdisjoint(written_by(instruction)):
            reason = "writes to a part of an array that it has made"
            raise GraphBreak(reason, "Join the parts with `np.concatenate`", instruction.line)
    kept = operands_of(x for x in block.instructions if x.function in _KEEPING)
    for x in _parts([array.owner for array in arrays_in((kept, block.result))]):
        if is_gpu_array(x.value) or x.value.flags.writeable:
            reason = "returns a part of a constant array that it has made"
            raise GraphBreak(reason, "Return a copy of that part", block.last_line)
    return block
