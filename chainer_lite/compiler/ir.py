"""The intermediate representation (IR): one call as straight-line code in single-assignment form.

A `Block` has inputs, guards, a list of `Instruction`s and a result. An instruction calls a kernel
or an effect on operands, and defines new `Value`s. An operand is a `Value`, a `Constant`, a
`Construct`, or a tuple of operands. Each array has an `ArrayType`, which is the same in all
replays. A value is defined once, but an instruction may write to the memory of an array.
"""

from __future__ import annotations

import builtins
import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, final

from chainer_lite.backends.arrays import Array
from chainer_lite.compiler.array_types import ArrayType, type_of
from chainer_lite.compiler.guards import Guard


@final
@dataclasses.dataclass(eq=False)
class Value:
    """An object that differs between replays: an input, or what a guard or an instruction gives."""

    number: int
    type: ArrayType | None  # None unless it is an array
    viewed: Atom | None = None  # what it shares memory with
    is_outside: bool = False  # its memory was there before the replay, or may have been
    python_class: builtins.type = object

    @property
    def owner(self) -> Atom:
        """The array whose memory this is."""
        value: Atom = self
        while isinstance(value, Value) and value.viewed is not None:
            value = value.viewed
        return value


@final
@dataclasses.dataclass(eq=False)
class Constant:
    """An object that is the same in all replays. A block has one `Constant` for each array."""

    value: Any
    is_fresh: bool = False  # an array that each call makes anew, with the same numbers
    first_value: Array | None = None  # a copy from before any instruction could write to it
    is_frozen: bool = False  # an array that is the function's own, and never changes
    name: str = ""  # how the function reached it, such as `model.l1.W`

    @functools.cached_property
    def type(self) -> ArrayType | None:
        return type_of(self.value)

    @property
    def at_first(self) -> Any:
        return self.value if self.first_value is None else self.first_value

    @property
    def owner(self) -> Constant:
        return self


@final
@dataclasses.dataclass(eq=False)
class Construct:
    """`maker(*parts)`, such as a list, which is made again wherever it is an operand.

    If both traced calls had the object `original`, a replay uses that instead.
    """

    maker: Callable[..., Any]
    parts: tuple[Operand, ...]
    original: Any = None


Atom: TypeAlias = Value | Constant
Operand: TypeAlias = "Atom | Construct | tuple[Operand, ...]"
# A `Constant` in a result stands for None, a number or a string, which a replay drops.
Result: TypeAlias = "Atom | tuple[Result, ...]"


@dataclasses.dataclass(eq=False)
class Instruction:
    """`result = function(*operands)`."""

    function: Callable[..., Any]
    operands: tuple[Operand, ...]
    result: Result
    is_kernel: bool  # otherwise it is an effect, which may keep its operands and change anything
    line: str = ""  # in the traced function, as `file:number`
    is_handled: bool = False  # if it raises, an `except`, a `finally` or an `__exit__` must run
    guards: list[Guard] = dataclasses.field(default_factory=list)  # tested again after it

    # Every pass asks for these, once the operands and the result are final.

    @functools.cached_property
    def uses(self) -> list[Value]:
        return values_in(self.operands)

    @functools.cached_property
    def defines(self) -> list[Value]:
        return values_in(self.result)


@dataclasses.dataclass(eq=False)
class Block:
    """A function of the `inputs`. If the guards hold, the instructions do all that a call does."""

    inputs: list[Value] = dataclasses.field(default_factory=list)
    guards: list[Guard] = dataclasses.field(default_factory=list)  # some also load a `Value`
    instructions: list[Instruction] = dataclasses.field(default_factory=list)
    result: Operand = ()
    last_line: str = ""  # of the traced function
    numbers: Iterator[int] = dataclasses.field(default_factory=itertools.count)  # for new values
    folded: dict[Value, Array] = dataclasses.field(default_factory=dict)  # computed beforehand
    has_handlers: bool = False  # an instruction that raises must be undone, and run eagerly

    def with_instructions(self, instructions: Iterable[Instruction]) -> Block:
        return dataclasses.replace(self, instructions=list(instructions))

    def operands(self) -> Operand:
        """All that the instructions and the result use."""
        return operands_of(self.instructions), self.result

    def use_counts(self) -> collections.Counter[Value]:
        used = [value for instruction in self.instructions for value in instruction.uses]
        return collections.Counter(used + values_in(self.result))


def operands_of(instructions: Iterable[Instruction]) -> Operand:
    return tuple([instruction.operands for instruction in instructions])


def atoms_in(operand: Operand) -> list[Atom]:
    found: list[Atom] = []
    for part in operand if type(operand) is tuple else (operand,):
        if type(part) is tuple:
            found += atoms_in(part)
        elif type(part) is Construct:
            found += atoms_in(part.parts)
        else:
            found.append(part)  # type: ignore[arg-type]
    return found


def values_in(operand: Operand) -> list[Value]:
    if type(operand) is Value:
        return [operand]
    return [atom for atom in atoms_in(operand) if type(atom) is Value]


def arrays_in(operand: Operand) -> list[Atom]:
    return [atom for atom in atoms_in(operand) if atom.type is not None]


def substituted(operand: Any, replacements: Mapping[Any, Operand]) -> Any:
    """An operand, with others in place of some atoms."""
    if isinstance(operand, Construct):
        return dataclasses.replace(operand, parts=substituted(operand.parts, replacements))
    if isinstance(operand, tuple):
        return tuple([substituted(part, replacements) for part in operand])
    return replacements.get(operand, operand)


def guarded_values(guards: Iterable[Guard]) -> list[Value]:
    """The values that guards test or load."""
    return [x for guard in guards for x in guard.objects if type(x) is Value]


# A pass that knows an instruction's function knows the form of its operands. These assert it.


def as_atom(operand: Operand) -> Atom:
    assert isinstance(operand, Value | Constant), operand
    return operand


def as_value(operand: Operand) -> Value:
    assert isinstance(operand, Value), operand
    return operand


def array_type_of(operand: Operand) -> ArrayType:
    found = as_atom(operand).type
    assert found is not None, operand
    return found


def items_of(operand: Operand) -> tuple[Operand, ...]:
    """The items of a tuple, which is one `Constant` if it holds no array."""
    return operand if isinstance(operand, tuple) else tuple(map(Constant, evaluate(operand)))


def evaluate(operand: Operand) -> Any:
    """The object that an operand stands for, if it has no `Value` in it."""
    if isinstance(operand, Construct):
        return operand.maker(*evaluate(operand.parts))
    if isinstance(operand, tuple):
        return tuple(map(evaluate, operand))
    assert isinstance(operand, Constant), operand
    return operand.value


# The makers of common `Construct`s


def make_list(*items: Any) -> list[Any]:
    return list(items)


def make_dict(keys: tuple[Any, ...], *values: Any) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def make_instance(kind: type, attributes: dict[str, Any]) -> Any:
    instance: Any = object.__new__(kind)
    vars(instance).update(attributes)
    return instance
