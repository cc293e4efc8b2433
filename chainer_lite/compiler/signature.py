"""Flattening a call's arguments into the inputs of a replay, and a cache key for all the rest."""

from __future__ import annotations

import enum
from collections.abc import Container
from typing import Any

import numpy as np
from numpy import ndarray

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import is_gpu_array
from chainer_lite.compiler.capture.access import contents_of
from chainer_lite.compiler.capture.kinds import (
    CONTAINERS,
    MAPPINGS,
    RECORDS,
    base_of,
    is_a,
    is_value,
)
from chainer_lite.compiler.guards import GraphBreak
from chainer_lite.tracing.proxy import ArrayProxy

# A longer list or dict is no batch unless it starts with an array. It counts by its identity.
MAX_KEYED_ITEMS = 256

_TEXT = frozenset({str})
PLAIN = frozenset({int, str, bool, type(None)})


class _Identity:
    """An object as a key, whatever its `==` says. This keeps it alive, and so its id its own."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _is_table(container: Any) -> bool:
    items = dict.values(container) if is_a(container, dict) else container
    return len(items) > MAX_KEYED_ITEMS and not hasattr(next(iter(items)), "shape")


def compares_by_identity(kind: Any) -> bool:
    return kind.__eq__ is object.__eq__ and kind.__hash__ is object.__hash__


def is_flattened(value: Any) -> bool:
    return base_of(value) in (tuple, list, *MAPPINGS)


class Signature:
    """The inputs are arrays, Variables, lists, dicts, and objects that compare by their contents.

    A Variable comes after its array. The key has all the items of the lists and dicts. Guards test
    what the function reads of anything else, and of the lists whose ids are in `logs`.
    """

    __slots__ = ("_logs", "gpu_array", "inputs", "key", "positions", "problem")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], logs: Container[int]) -> None:
        self.inputs: list[Any] = []
        self.positions: dict[int, int] = {}  # among the inputs, by id
        self.gpu_array: Any = None  # the first
        self.problem: GraphBreak | None = None
        self._logs = logs
        self.key = tuple(map(self._key, args))
        if kwargs:
            self.key = self.key, tuple(kwargs), tuple(map(self._key, kwargs.values())), ...

    def _add(self, value: Any) -> None:
        self.positions[id(value)] = len(self.inputs)
        self.inputs.append(value)

    def _key(self, value: Any) -> Any:
        kind: Any = type(value)
        if kind in PLAIN:
            return kind, value
        if id(value) in self.positions:
            return self.positions[id(value)]
        if kind is ndarray and value.dtype.isnative:
            self.positions[id(value)] = len(self.inputs)  # as `_add` does
            self.inputs.append(value)
            return value.shape, value.strides, value.dtype
        if kind is tuple:
            return kind, *map(self._key, value)
        if kind is dict and len(value) <= MAX_KEYED_ITEMS and _TEXT.issuperset(map(type, value)):
            self._add(value)
            return kind, tuple(value), *map(self._key, value.values())
        if issubclass(kind, Variable) and value._array is not None:
            self.inputs.append(array := value._array)
            self._add(value)
            device = -1 if type(array) is ndarray else self._device_of(array)
            layout = array.shape, array.strides, array.dtype, device
            return kind, layout, value._node.requires_grad and (value._node._creator is None,)
        if compares_by_identity(kind):
            return kind, value
        return self._key_of_rare(value)

    def _device_of(self, array: Any) -> int:
        if not is_gpu_array(array):
            return -1
        self.gpu_array = array if self.gpu_array is None else self.gpu_array
        return int(array.data.device_id)

    def _key_of_rare(self, value: Any) -> Any:
        kind, base = type(value), base_of(value)
        if is_gpu_array(value) or (kind is np.memmap and value.dtype.isnative):
            self._add(value)
            return kind, value.shape, value.strides, value.dtype, self._device_of(value)
        if isinstance(value, ndarray) or kind is ArrayProxy:
            what = kind.__name__ if value.dtype.isnative else "byte-swapped array"
            self.problem = GraphBreak(f"is given a {what}", "Convert it to a plain array")
            return kind
        if is_value(value):
            return kind, repr(value)  # which is right for NaN and -0.0
        if base is tuple and not getattr(value, "__dict__", None):
            return kind, *map(self._key, contents_of(value))
        if base in (list, *MAPPINGS) and not (id(value) in self._logs or _is_table(value)):
            self._add(value)
            if base is list:
                return kind, *map(self._key, contents_of(value))
            contents = contents_of(value)
            keys = [repr(x) if is_value(x) else _Identity(x) for x in contents]
            return kind, tuple(keys), *map(self._key, contents.values())
        is_data = base in RECORDS or (base in CONTAINERS and not is_flattened(value))
        if is_data and not (callable(value) or is_a(value, (Variable, enum.Enum))):
            self._add(value)
            return (kind,)
        return kind, value if hasattr(value, "__self__") else _Identity(value)
