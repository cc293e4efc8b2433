"""Following the values of a traced call by identity, without keeping its arrays alive."""

from __future__ import annotations

import collections
import numbers
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from chainer_lite.autograd.gradient_forms import RowSparse
from chainer_lite.autograd.variable import Variable, new_variable
from chainer_lite.backends.arrays import Array, is_array, is_gpu_array
from chainer_lite.compiler.array_types import type_of
from chainer_lite.compiler.ir import (
    Atom,
    Constant,
    Construct,
    Operand,
    Result,
    Value,
    arrays_in,
    make_dict,
    make_instance,
    make_list,
)
from chainer_lite.support.identities import Identities
from chainer_lite.tracing.proxy import ArrayProxy

_SHARED = numbers.Number, str, type(None)  # Python shares these objects, so none can be followed
_ATOMS = frozenset({int, float, bool, str, type(None)})


def array_of(variable: Variable) -> Array:
    return variable._array


def parts_of(variable: Variable) -> tuple[Any, ...]:
    """The arguments for `make_variable`. The last two tell a leaf on purpose from a dead end."""
    node = variable._node
    kind = min(node.rank, 1), hasattr(node, "_is_declared")
    return variable._array, node.requires_grad, node.name, variable._grad, *kind


def make_variable(
    array: Array, requires_grad: bool, name: str | None, gradient: Any, rank: int, is_declared: bool
) -> Variable:
    variable = new_variable(array, requires_grad, None, rank)
    variable._node.name, variable._grad = name, gradient
    if is_declared:
        variable._node._is_declared = True
    return variable


def set_variable(variable: Variable, *parts: Any) -> None:
    twin = make_variable(*parts)
    variable._array, variable._grad, variable._node = twin._array, twin._grad, twin._node
    variable._node._variable = weakref.ref(variable)


def _share_memory(a: Array, b: Array) -> bool:
    if type(a) is type(b) is np.ndarray and a.base is b.base is None:
        return a is b
    if is_gpu_array(a) or is_gpu_array(b):
        return is_gpu_array(a) and is_gpu_array(b) and a.data.mem is b.data.mem
    return a is b or bool(np.may_share_memory(a, b))


class ValueTable:
    """Turns the objects of a traced call into operands, and numbers each new `Value`."""

    def __init__(self, numbers: Iterator[int]) -> None:
        self.traced: Identities[Value] = Identities()
        self.made: Identities[bool] = Identities()  # the arrays in new memory
        self.constants: dict[int, Constant] = {}  # the arrays
        self.is_captured: Callable[[Any], bool] = lambda value: False
        self.name_of: Callable[[Any], str] = lambda value: ""  # if it is captured
        self.on_constant: Callable[[Constant], None] = lambda constant: None
        self._numbers = numbers
        self._latest: list[tuple[Array, Atom]] = []  # the arrays among the arguments

    def new_value(self, value: Any, is_outside: bool = True) -> Value:
        traced = Value(next(self._numbers), type_of(value), None, is_outside, type(value))
        self.traced.put(value, traced)
        return traced

    def arguments(self, values: tuple[Any, ...], is_kernel: bool) -> tuple[Operand, ...]:
        """Describe an instruction's arguments. `result` must come next."""
        self._latest = []
        return tuple([self.describe(value, is_kernel) for value in values])

    def result(self, value: Any, is_outside: bool) -> Result:
        if isinstance(value, tuple):
            return tuple([self.result(item, is_outside) for item in value])
        if type(value) is list and any(map(is_array, value)):
            return self.result(tuple(value), is_outside)
        is_shared = type(value) is not np.ndarray and isinstance(value, _SHARED)
        if is_shared and not isinstance(value, np.generic):
            return Constant(value)
        traced = self.new_value(value, is_outside)
        if traced.type is not None:
            shared = [leaf for array, leaf in self._latest if _share_memory(value, array)]
            traced.viewed = shared[0] if shared else None
            self._latest.append((value, traced))
            self.made.put(value, not shared)
        return traced

    def finish_instruction(self) -> None:
        self._latest = []

    def describe(self, value: Any, by_value: bool = True) -> Operand:
        """What a value is made of now. Unless `by_value`, a captured container is itself."""
        kind = type(value)
        if kind is np.ndarray:
            return self._array(value)
        if kind in _ATOMS or (by_value and kind is tuple and _ATOMS.issuperset(map(type, value))):
            return Constant(value)
        if type(value) is Construct:
            return value
        if kind is ArrayProxy and value._is_scalar and not by_value:
            return Construct(operator.getitem, (self._array(value._array), Constant(())))
        if kind is ArrayProxy or is_array(value):
            return self._array(value._array if kind is ArrayProxy else value)
        if not (by_value and isinstance(value, tuple | list | dict)):
            if traced := self.traced.get(value):
                return traced
            if self.is_captured(value):
                return Constant(value, name=self.name_of(value))

        def each(items: Any) -> tuple[Operand, ...]:
            return tuple([self.describe(item, by_value) for item in items])

        if isinstance(value, tuple):
            parts = each(value)
            if all(type(part) is Constant for part in parts) and not arrays_in(parts):
                return Constant(value)
            return Construct(kind, parts) if hasattr(value, "_make") else parts
        if kind is list:
            from_kernel = None if self.is_captured(value) else self.traced.get(value)
            return from_kernel or Construct(make_list, each(value))
        if kind is collections.OrderedDict:
            return Construct(kind, each([dict(value)]))
        if kind is dict:
            return Construct(make_dict, (Constant(tuple(value)), *each(value.values())))
        if kind is Variable:
            return Construct(make_variable, each(parts_of(value)))
        if kind is RowSparse:
            return self.instance(value, vars(value))
        return Constant(value)

    def _array(self, array: Array) -> Atom:
        leaf = self.traced.get(array) or self.constants.get(id(array))
        if leaf is None:
            leaf = self.constants[id(array)] = Constant(array, name=self.name_of(array))
            self.on_constant(leaf)
        self._latest.append((array, leaf))
        return leaf

    def instance(self, value: Any, attributes: dict[str, Any]) -> Construct:
        return Construct(make_instance, (Constant(type(value)), self.describe(dict(attributes))))
