"""Running a user's op for each example, as if the function had made it anew each time."""

from __future__ import annotations

import copy
import gc
import sys
from typing import Any, NoReturn

import numpy as np

from chainer_lite.autograd.batching.shared_state import CONTAINERS, SharedState, is_record
from chainer_lite.autograd.function import Function, FunctionAdapter
from chainer_lite.autograd.function_node import GRAPH_ATTRIBUTES, FunctionNode
from chainer_lite.autograd.op import Op
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import is_array
from chainer_lite.configuration import current_settings

MAX_COPIED_BYTES = 1 << 16  # a larger array that the op holds is taken for a table, and shared
_OF_THE_NODE = GRAPH_ATTRIBUTES | {
    *("_checksums", "_local_hooks", "_retained_inputs", "_retained_outputs"),
    *("_node_reference", "_unapplied_node"),
}


class Twins:
    """A copy of an unapplied node for each example.

    What only the op holds is copied, such as a dict that `forward` fills for `backward`. What
    others hold too is shared, such as a link or a log. If the examples overwrite each other's
    numbers there, and `backward` can see them, `finish` says so.
    """

    def __init__(self, node: FunctionNode, count: int) -> None:
        self._label, self._is_users = node.label, not node._is_built_in
        self._op: Any = node.function if isinstance(node, FunctionAdapter) else node
        self._state: SharedState | None = None
        if isinstance(node, Op) and not self._is_users:
            self._ops: list[Any] = [node.fresh() for _ in range(count)]
            return
        shared: dict[int, Any] = {}
        _find_shared(self._op, shared)
        shared.pop(id(self._op), None)  # as through a bound method of its own
        self._ops = [copy.deepcopy(self._op, dict(shared)) for _ in range(count)]
        if count > 1 and current_settings().enable_backprop:
            self._state = SharedState(self._ops[0])

    def apply(self, index: int, inputs: tuple[Variable, ...]) -> tuple[Variable, ...]:
        op = self._ops[index]
        outputs = FunctionNode.apply(
            FunctionAdapter(op) if isinstance(op, Function) else op, inputs
        )
        if self._state is not None:
            (self._state.glance if index else self._state.remember)()
        return outputs

    def finish(self) -> str | None:
        """Show the op what its twins' `forward` has set. Return why it has no gradient, if so."""
        changed = self._state and self._state.changed_name()
        if self._is_users:
            self._merge_into(vars(self._op), list(map(vars, self._ops)), self._label)
        if not changed:
            return None
        return (
            f"{self._label}: under vmap, the examples share `{changed}`, which `forward` changes "
            "and `backward` reads, so all would get the last one's gradient. In `forward`, assign "
            "new values to attributes of `self`, or use `retain_inputs`."
        )

    def _merge_into(self, table: dict[Any, Any], tables: list[dict[Any, Any]], path: str) -> None:
        for key in {key: None for each in tables for key in each if key not in _OF_THE_NODE}:
            values = [each.get(key, _ABSENT) for each in tables]
            table[key] = self._merged(table.get(key, _ABSENT), values, f"{path}.{key}")

    def _merged(self, own: Any, values: list[Any], path: str) -> Any:
        """What the op holds afterwards, given what it held and what each of its twins holds."""
        first = values[0]
        if all(value is first for value in values):
            return first
        if len(set(map(type, values))) > 1:
            return _PerExample(path)
        if isinstance(first, int | float | str | np.generic | np.dtype):
            return first if all(value == first for value in values) else _PerExample(path)
        if type(first) in (tuple, list) and len(set(map(len, values))) == 1:
            columns = map(list, zip(*values, strict=True))
            return type(first)([self._merged(_ABSENT, column, path) for column in columns])
        if type(own) is not type(first) or isinstance(own, tuple | list):
            return _PerExample(path)
        if isinstance(own, dict):
            self._merge_into(own, values, path)
        elif is_record(own) and hasattr(own, "__dict__"):
            self._merge_into(vars(own), list(map(vars, values)), path)
        return own  # a buffer or a generator stays usable, since a Function may be called again


_ABSENT = object()


class _PerExample:
    """Stands for an attribute that has another value for each example. Any use of it raises."""

    def __init__(self, path: str) -> None:
        self._text = f"<{path}, which differs between the examples of a vmap>"

    def __repr__(self) -> str:
        return self._text

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"Cannot use {self._text}. Return it from `forward` as an output.")

    __bool__ = __eq__ = __array__ = __float__ = __iter__ = __getitem__ = _refuse
    __hash__ = object.__hash__


def _references_to_parts(owner: object) -> list[tuple[Any, int]]:
    return [(part, sys.getrefcount(part)) for part in gc.get_referents(owner)]


_OF_A_SOLE_OWNER = _references_to_parts([object()])[0][1]


def _find_shared(owner: object, shared: dict[int, Any]) -> None:
    for part, references in _references_to_parts(owner):
        is_own = references <= _OF_A_SOLE_OWNER
        if is_own and (isinstance(part, CONTAINERS) or is_record(part)):
            _find_shared(part, shared)
        elif not (is_own and (_is_small_buffer(part) or _is_seeded_generator(part))):
            shared[id(part)] = part


def _is_small_buffer(value: Any) -> bool:
    return is_array(value) and value.base is None and value.nbytes <= MAX_COPIED_BYTES


def _is_seeded_generator(value: Any) -> bool:
    """Each new op would repeat such a one's numbers. Without a seed, each would have others."""
    if not isinstance(value, np.random.Generator | np.random.RandomState):
        return False
    bits = value.bit_generator if isinstance(value, np.random.Generator) else value._bit_generator
    entropy = getattr(bits.seed_seq, "entropy", 0)
    return not isinstance(entropy, int) or entropy < 1 << 64
