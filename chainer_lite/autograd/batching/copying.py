"""Running a user's op for each example, as if the function had made it anew each time."""

from __future__ import annotations

import copy
import gc
import sys
import types
import zlib
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from chainer_lite.autograd.function import Function, FunctionAdapter
from chainer_lite.autograd.function_node import GRAPH_ATTRIBUTES, FunctionNode
from chainer_lite.autograd.op import Op
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import is_array, to_host
from chainer_lite.configuration import current_settings
from chainer_lite.support.declarations import is_ours

MAX_COPIED_BYTES = 1 << 16  # a larger array that the op holds is taken for a table, and shared
_CONTAINERS = (dict, list, set, tuple, types.SimpleNamespace, types.MethodType)
_BACKWARD = ("backward", "backward_accumulate", "backward_cpu", "backward_gpu", "jvp")


class Twins:
    """A copy of an unapplied node for each example.

    What only the op holds is copied, such as a dict that `forward` fills for `backward`. What
    others hold too is shared, such as a link or a log. If the examples overwrite each other's
    numbers there, and `backward` can see them, `finish` says so.
    """

    def __init__(self, node: FunctionNode, count: int) -> None:
        self._label = node.label
        self._op: Any = node.function if isinstance(node, FunctionAdapter) else node
        self._is_users = not node._is_built_in
        if isinstance(node, Op) and not self._is_users:
            self._ops: list[Any] = [node.fresh() for _ in range(count)]
            return
        shared: dict[int, Any] = {}
        _find_shared(self._op, shared)
        shared.pop(id(self._op), None)  # as through a bound method of its own
        self._ops = [copy.deepcopy(self._op, dict(shared)) for _ in range(count)]
        self._before = dict(vars(self._ops[0])) if count else {}
        self._is_checked = current_settings().enable_backprop and count > 1

    def apply(self, index: int, inputs: tuple[Variable, ...]) -> tuple[Variable, ...]:
        op = self._ops[index]
        is_checked = self._is_users and self._is_checked and index == 0
        if is_checked:
            self._old_arrays = [x for _, x in _seen_by_backward(op) if is_array(x)]
        outputs = FunctionNode.apply(
            FunctionAdapter(op) if isinstance(op, Function) else op, inputs
        )
        if is_checked:
            self._first_state = self._state()
        return outputs

    def _state(self) -> dict[tuple[str, int, int], Any]:
        """The numbers that the first example's `backward` can see, which this keeps alive."""
        old = set(map(id, self._old_arrays))
        return {
            (name, id(x), zlib.crc32(to_host(x).tobytes()) if id(x) in old else 0): x
            for name, x in _seen_by_backward(self._ops[0])
        }

    def finish(self) -> str | None:
        """Show the op what its twins' `forward` has set. Return why it has no gradient, if so."""
        if not self._is_users:
            return None
        changed = self._state().keys() ^ self._first_state.keys() if self._is_checked else ()
        for name, first in vars(self._ops[0]).items():
            is_set = name not in self._before or self._before[name] is not first
            if is_set and name not in GRAPH_ATTRIBUTES and not name.startswith("_"):
                is_plain_value = isinstance(first, int | float | str | None)
                values = [vars(op).get(name) for op in self._ops]
                agree = is_plain_value and all(
                    type(x) is type(first) and x == first for x in values
                )
                vars(self._op)[name] = first if agree else _PerExample(self._label, name)
        if not changed:
            return None
        return (
            f"{self._label}: under vmap, the examples share `{min(changed)[0]}`, which `forward` "
            "changes and `backward` reads, so all would get the last one's gradient. In `forward`, "
            "assign new arrays to attributes of `self`, or use `retain_inputs`."
        )


class _PerExample:
    """Stands for an attribute that has another value for each example. Any use of it raises."""

    def __init__(self, label: str, name: str) -> None:
        self._text = f"<{label}.{name}, which differs between the examples of a vmap>"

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
        if is_own and (isinstance(part, _CONTAINERS) or _is_users_instance(part)):
            _find_shared(part, shared)
        elif not (is_own and (_is_small_buffer(part) or _is_seeded_generator(part))):
            shared[id(part)] = part


def _is_users_instance(value: object) -> bool:
    kind = type(value)
    is_library = kind.__module__.partition(".")[0] in sys.stdlib_module_names - {"__main__"}
    return hasattr(value, "__dict__") and bool(kind.__flags__ & _IS_PYTHON_CLASS) and not is_library


_IS_PYTHON_CLASS = 1 << 9  # Py_TPFLAGS_HEAPTYPE


def _is_small_buffer(value: Any) -> bool:
    return is_array(value) and value.base is None and value.nbytes <= MAX_COPIED_BYTES


def _is_seeded_generator(value: Any) -> bool:
    """Each new op would repeat such a one's numbers. Without a seed, each would have others."""
    if not isinstance(value, np.random.Generator | np.random.RandomState):
        return False
    bits = value.bit_generator if isinstance(value, np.random.Generator) else value._bit_generator
    entropy = getattr(bits.seed_seq, "entropy", 0)
    return not isinstance(entropy, int) or entropy < 1 << 64


def _seen_by_backward(op: Any) -> Iterator[tuple[str, Any]]:
    """The arrays and floats under each attribute, global and cell that its `backward` names."""
    pending = [(name, getattr(type(op), name, None)) for name in _BACKWARD]
    pending += [(name, vars(op)[name]) for name in _BACKWARD if name in vars(op)]
    seen = {id(op)}
    while pending:
        name, value = pending.pop()
        if id(value) in seen or isinstance(value, type | types.ModuleType):
            continue
        seen.add(id(value))
        if is_array(value) or isinstance(value, float | np.floating):
            yield name, value
        elif isinstance(value, Variable):
            pending.append((name, value._array))
        elif isinstance(value, types.FunctionType):
            pending += [] if is_ours(value) else _named_by(value, op)
        elif isinstance(value, (*_CONTAINERS, types.CellType)) or _is_users_instance(value):
            pending += [(name, part) for part in gc.get_referents(value)]


def _named_by(function: types.FunctionType, op: Any) -> list[tuple[str, Any]]:
    codes = [function.__code__]
    names: set[str] = set()
    for code in codes:
        names.update(code.co_names)
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
    tables = vars(op), function.__globals__, *map(vars, type(op).__mro__)
    names -= GRAPH_ATTRIBUTES
    named = [(name, table[name]) for name in names for table in tables if name in table]
    return [*named, *zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)]
