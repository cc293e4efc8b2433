"""How a trace writes down a value, such that a replay can make it again.

An operand is a `Value`, a `Constant`, a `Construct`, or a tuple of operands.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

from chainer_lite.compiler.array_types import ArrayType, type_of
from chainer_lite.compiler.guards import Guard

Operand: TypeAlias = Any


@dataclasses.dataclass(eq=False)
class Value:
    """An argument, or a result of an instruction. Only arrays have a array_type."""

    number: int
    type: ArrayType | None
    viewed: Value | Constant | None = None  # what it shares memory with
    is_outside: bool = False  # its memory was there before the replay, or may have been

    @property
    def owner(self) -> Value | Constant:
        """The value whose memory this is."""
        value: Value | Constant = self
        while isinstance(value, Value) and value.viewed is not None:
            value = value.viewed
        return value


@dataclasses.dataclass(eq=False)
class Constant:
    """Anything that no instruction has made. A trace has one for each array."""

    value: Any
    is_fresh: bool = False  # an array that each call makes anew, with the same numbers
    first_value: Any = None  # a copy from before any instruction could write to it

    @property
    def type(self) -> ArrayType | None:
        return type_of(self.value)

    @property
    def at_first(self) -> Any:
        return self.value if self.first_value is None else self.first_value

    @property
    def owner(self) -> Constant:
        return self


@dataclasses.dataclass(eq=False)
class Construct:
    """`maker(*parts)`. If two calls both had the `original`, a replay uses that instead."""

    maker: Callable[..., Any]
    parts: tuple[Operand, ...]
    original: Any = None


@dataclasses.dataclass(eq=False)
class Instruction:
    function: Callable[..., Any]
    operands: tuple[Operand, ...]
    result: Operand  # its arrays are new values
    is_kernel: bool  # otherwise it is an effect, which may keep its arguments and change anything
    line: str = ""  # in the traced function
    is_handled: bool = False  # if it raises, an `except`, a `finally` or an `__exit__` must run
    guards: list[Guard] = dataclasses.field(default_factory=list)  # on what it might change


def atoms_in(operand: Operand) -> list[Value | Constant]:
    found: list[Value | Constant] = []
    for part in operand if type(operand) is tuple else (operand,):
        if type(part) is tuple:
            found += atoms_in(part)
        elif type(part) is Construct:
            found += atoms_in(part.parts)
        else:
            found.append(part)
    return found


def values_in(operand: Operand) -> list[Value]:
    return [leaf for leaf in atoms_in(operand) if type(leaf) is Value]


def arrays_in(operand: Operand) -> list[Value | Constant]:
    return [leaf for leaf in atoms_in(operand) if leaf.type is not None]


def evaluate(operand: Operand) -> Any:
    """The value of an operand that is made of constants."""
    if type(operand) is Construct:
        return operand.maker(*evaluate(operand.parts))
    return tuple(map(evaluate, operand)) if type(operand) is tuple else operand.value


def make_list(*items: Any) -> list[Any]:
    return list(items)


def make_dict(keys: tuple[Any, ...], *values: Any) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def make_instance(kind: type, attributes: dict[str, Any]) -> Any:
    instance: Any = object.__new__(kind)
    vars(instance).update(attributes)
    return instance
