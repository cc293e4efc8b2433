"""The Variables from before the call, such as parameters. A replay loads the array of each."""

from __future__ import annotations

from collections.abc import Callable

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.compiler.array_types import type_test
from chainer_lite.compiler.capture.holders import Source
from chainer_lite.compiler.capture.state import CapturedState
from chainer_lite.compiler.ir import Instruction, Value
from chainer_lite.compiler.values import array_of
from chainer_lite.model.parameter import Parameter


class OutsideVariables:
    def __init__(self, state: CapturedState, add: Callable[[Instruction], None]) -> None:
        self._state, self._values, self._add = state, state.values, add
        self._first_arrays: list[tuple[Source, Array]] = []
        self._loads: dict[int, Value | None] = {}  # by the Variable's id
        self._are_loaded: set[int] = set()  # since the latest effect, which may rebind their arrays

    def capture(self, source: Source) -> None:
        x, array = source.thing, source.thing._array
        if type(source.path) is tuple and source.path[0] == "argument":  # the key has all this
            self._loads[id(x)] = self._values.traced.get(array)
            self._are_loaded.add(id(x))
            return
        self._first_arrays.append((source, array))
        test = "{0}._node.requires_grad == {1} and "
        test += "({0}._node._creator is None) == {2} and " if x._node.requires_grad else ""
        objects = source.operand, x._node.requires_grad, x._node._creator is None
        if array is None:
            self._state.guard(source.name, "has no array", test + "{0}._array is None", *objects)
        else:
            of_type, more = type_test("{0}._array", array, len(objects))
            claim = f"is {array.dtype} of shape {array.shape}"
            self._state.guard(source.name, claim, test + of_type, *objects, *more)

    def may_be_outside(self, variable: Variable) -> bool:
        return isinstance(variable, Parameter) or self._state.is_captured(variable)

    def is_outside(self, variable: Variable) -> bool:
        if isinstance(variable, Parameter) and id(variable) not in self._state.made_parameters:
            self._state.capture(variable, variable.name or "a parameter")
        return self._state.is_captured(variable)

    def load(self, variable: Variable) -> None:
        array, key = variable._array, id(variable)
        if array is None or key in self._are_loaded or not self.is_outside(variable):
            return
        if self._values.traced.get(array) in (None, self._loads.get(key)):
            value = self._loads[key] = self._values.new_value(array)
            self._add(Instruction(array_of, (self._state.sources[key].operand,), value, True))
            self._are_loaded.add(key)

    def forget_loads(self) -> None:
        self._are_loaded.clear()

    def guard_shared_arrays(self) -> None:
        """A trace knows an array by its identity, so one that was reached twice must stay so."""
        state = self._state
        owners: dict[int, Source] = {}
        for source, array in self._first_arrays:
            owner = owners.setdefault(id(array), source)
            if array is None:
                continue
            if state.is_captured(array) or id(array) in self._values.constants:
                known = state.sources.get(id(array))
                test = "{0}._array is {1}", source.operand, known.operand if known else array
                state.guard(source.name, "has the same array", *test)
            elif owner is not source:
                test = "{0}._array is {1}._array", source.operand, owner.operand
                state.guard(source.name, f"shares its array with `{owner.name}`", *test)
