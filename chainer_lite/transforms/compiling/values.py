"""Following the values of a traced call by identity, without keeping its arrays alive."""

from __future__ import annotations

import collections
import itertools
import numbers
import weakref
import zlib
from typing import Any, Generic, TypeVar

import numpy as np

from chainer_lite.backends.arrays import Array, is_array, is_gpu_array, to_host
from chainer_lite.backends.devices import beside
from chainer_lite.core.variable import Variable, new_variable
from chainer_lite.core.watched import Watched
from chainer_lite.kernels.rows import RowSparse
from chainer_lite.transforms.compiling.layouts import layout_of
from chainer_lite.transforms.compiling.templates import (
    Built,
    Constant,
    Slot,
    Template,
    arrays_in,
    make_dict,
    make_instance,
    make_list,
)

_Note = TypeVar("_Note")
_MAX_CHECKED_BYTES = 1 << 24


class Identities(Generic[_Note]):
    """A note for each of some objects. It holds on only to those that allow no weak reference."""

    def __init__(self) -> None:
        self._notes: dict[int, tuple[Any, _Note]] = {}

    def put(self, thing: Any, note: _Note) -> None:
        try:
            self._notes[id(thing)] = weakref.ref(thing), note
        except TypeError:
            self._notes[id(thing)] = (lambda: thing), note

    def get(self, thing: Any) -> _Note | None:
        reference, note = self._notes.get(id(thing), (None, None))
        return note if reference is not None and reference() is thing else None


def make_variable(array: Array, requires_grad: bool, name: str | None, gradient: Any) -> Variable:
    variable = new_variable(array, requires_grad)
    variable._node.name, variable._grad = name, gradient
    return variable


def checksum(array: Array) -> int:
    with beside(array):
        return zlib.crc32(to_host(array).tobytes()) if array.nbytes <= _MAX_CHECKED_BYTES else 0


def _share_memory(a: Array, b: Array) -> bool:
    if is_gpu_array(a) or is_gpu_array(b):
        return is_gpu_array(a) and is_gpu_array(b) and a.data.mem is b.data.mem
    return a is b or bool(np.may_share_memory(a, b))


class Values:
    """Turns values into templates. `Slot`s are numbered in the order in which they arise."""

    def __init__(self) -> None:
        self.slots: Identities[Slot] = Identities()
        self.made: Identities[bool] = Identities()  # the arrays in new memory
        self.constants: dict[int, Constant] = {}  # the arrays
        self._numbers = itertools.count()
        self._latest: list[tuple[Array, Slot | Constant]] = []  # the arrays among the arguments

    def new_slot(self, value: Any, is_outside: bool = True) -> Slot:
        slot = Slot(next(self._numbers), layout_of(value), None, is_outside)
        self.slots.put(value, slot)
        return slot

    def arguments(self, values: tuple[Any, ...]) -> tuple[Template, ...]:
        """Describe a step's arguments. `result` must come next."""
        self._latest = []
        return tuple(map(self.describe, values))

    def result(self, value: Any, is_outside: bool) -> Template:
        if isinstance(value, tuple):
            return tuple([self.result(item, is_outside) for item in value])
        if type(value) is list and any(map(is_array, value)):
            return self.result(tuple(value), is_outside)
        if isinstance(value, numbers.Number | str | None) and not isinstance(value, np.generic):
            return Constant(value)  # Python shares these objects, so they cannot be followed
        slot = self.new_slot(value, is_outside)
        if slot.layout is not None:
            shared = [leaf for array, leaf in self._latest if _share_memory(value, array)]
            slot.viewed = shared[0] if shared else None
            self._latest.append((value, slot))
            self.made.put(value, not shared)
        return slot

    def finish_step(self) -> None:
        self._latest = []

    def describe(self, value: Any) -> Template:
        """What a value is made of now."""
        if type(value) in (Built, Constant):
            return value
        value = value._array if type(value) is Watched else value
        if is_array(value):
            leaf = self.slots.get(value) or self.constants.setdefault(id(value), Constant(value))
            self._latest.append((value, leaf))
            return leaf
        if slot := self.slots.get(value):
            return slot
        if isinstance(value, tuple):
            parts = tuple(map(self.describe, value))
            if all(type(part) is Constant for part in parts) and not arrays_in(parts):
                return Constant(value)
            return Built(type(value), parts) if hasattr(value, "_make") else parts
        if type(value) is list:
            return Built(make_list, tuple(map(self.describe, value)), value)
        if type(value) is collections.OrderedDict:
            return Built(collections.OrderedDict, (self.describe(dict(value)),), value)
        if type(value) is dict:
            parts = tuple(map(self.describe, value.values()))
            return Built(make_dict, (Constant(tuple(value)), *parts), value)
        if type(value) is Variable:
            details = Constant(value.requires_grad), Constant(value.name)
            parts = (self.describe(value._array), *details, self.describe(value._grad))
            return Built(make_variable, parts, value if type(parts[0]) is Constant else None)
        if type(value) is RowSparse:
            return self.instance(value, vars(value))
        return Constant(value)

    def instance(self, value: Any, attributes: dict[str, Any], may_last: bool = False) -> Built:
        parts = Constant(type(value)), self.describe(dict(attributes))
        return Built(make_instance, parts, value if may_last else None)
