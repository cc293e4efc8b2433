"""A node that stands for several ops, and applies them again for its backward pass."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from chainer_lite.autograd.backprop import grad
from chainer_lite.autograd.op import Gradients, Op, Wanted, exempt, residual
from chainer_lite.autograd.ops.shaping import Identity
from chainer_lite.autograd.variable import Operand, Variable, as_array, new_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.configuration import all_settings, config, no_backprop_mode, using_config
from chainer_lite.functions.recomputation.writes import Read, checksum
from chainer_lite.kernels.arrays.memory import base_of

_OF_THE_MOMENT = ("debug", "enable_backprop", "in_recomputing")


def op_settings() -> dict[str, Any]:
    """The settings, such as `use_tf32`, that may decide what an op computes."""
    settings = all_settings().items()
    return {
        name: value for name, value in settings if name[0] != "_" and name not in _OF_THE_MOMENT
    }


class Application(NamedTuple):
    """One op of a Recipe, whose values are numbered: first the inputs, then each op's outputs."""

    kind: type[Op]
    attributes: dict[str, Any]  # the op's parameters, and the random numbers that it drew
    settings: dict[str, Any]
    operands: tuple[int | Array, ...]  # the number of a value, or a constant

    def run(self, values: Sequence[Any]) -> tuple[Variable, ...]:
        op = object.__new__(self.kind)
        vars(op).update(self.attributes)
        with contextlib.ExitStack() as stack:
            for name, value in self.settings.items():
                if getattr(config, name, None) is not value:
                    stack.enter_context(using_config(name, value))
            return op.apply(tuple([values[x] if isinstance(x, int) else x for x in self.operands]))


class Recipe(NamedTuple):
    """Built-in ops, in the order in which they ran.

    It is made of plain containers, in which `compile` and `rewinding` find its arrays.
    """

    applications: tuple[Application, ...]
    results: tuple[int, ...]  # numbers of values

    def run(self, inputs: Sequence[Variable]) -> list[Variable]:
        last_uses = {
            operand: position
            for position, application in enumerate(self.applications)
            for operand in application.operands
            if type(operand) is int
        } | dict.fromkeys(self.results)
        values: list[Any] = list(inputs)
        with using_config("in_recomputing", True):
            for position, application in enumerate(self.applications):
                values += application.run(values)
                for operand in application.operands:
                    if type(operand) is int and last_uses[operand] == position:
                        values[operand] = None
        return [values[number] for number in self.results]


class Forget(Op):
    """Keeps a recipe's inputs, and none of the arrays that its ops need for their gradients."""

    jvp = exempt("its ops are not there until `vjp` applies them again")
    batch = exempt("it is never made inside vmap, and one gradient at a time keeps memory small")
    _needs_cotangents = True  # as any of its ops may

    recipe: Recipe
    input_count: int

    arrays: Sequence[Array] = residual()  # the inputs' own, since a Variable may be given another
    reads: Sequence[Read] = residual()  # the parts of them that must not be overwritten

    def __post_init__(self) -> None:
        self._retained_inputs = tuple(range(self.input_count))

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        self.arrays = inputs
        with no_backprop_mode():
            outputs = self.recipe.run([new_variable(x, False) for x in inputs])
        return tuple(map(as_array, outputs))

    def vjp(self, wanted: Wanted, *operands: Operand) -> Gradients:
        count = len(operands) - len(self.inputs)
        gys, xs = operands[:count], operands[count:]
        self._check_unchanged()
        builds_graph, needed = config.enable_backprop, set(wanted)
        with using_config("enable_backprop", True):
            inputs = [
                _with_array(x, array) if builds_graph else new_variable(array, index in needed)
                for index, (x, array) in enumerate(zip(xs, self.arrays, strict=True))
            ]
            outputs = self.recipe.run(inputs)
        used = [(y, gy) for y, gy in zip(outputs, gys, strict=True) if gy is not None]
        results = grad(
            [y for y, _ in used],
            [inputs[index] for index in wanted],
            [gy for _, gy in used],
            enable_double_backprop=builds_graph,
        )
        found = dict(zip(wanted, results, strict=True))
        gradients = [found.get(index) for index in range(len(xs))]
        return gradients if isinstance(used[0][1], Variable) else list(map(as_array, gradients))

    def _check_unchanged(self) -> None:
        for array, index, known in self.reads or ():
            if checksum(array, index) != known:
                pairs = zip(self.inputs, self.arrays, strict=True)
                node = next((node for node, x in pairs if base_of(x) is base_of(array)), None)
                name = f" ({node.name})" if node and node.name else ""
                raise RuntimeError(
                    f"forget: an array of shape {(node or array).shape} that func read{name} was "
                    "changed before the backward pass, which needs it to compute func's results "
                    "again. Give func a copy, or write the new values into a new array."
                )


def _with_array(x: Operand, array: Array) -> Variable:
    """A fresh node, which keeps the inputs apart even where one was computed from another."""
    (fresh,) = Identity().apply((x,))
    fresh._array = array
    fresh._node._describe(array)
    return fresh
