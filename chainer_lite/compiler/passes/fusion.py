"""Fusion: joining formulas into one, where one takes the result of another in the same shape.

A formula waits in a group until another instruction needs its result, or may change what it reads.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterable

from chainer_lite.backends.dtypes import FLOAT32, FLOAT64
from chainer_lite.compiler.effects import call_of, is_bookkeeping, is_call, written_by
from chainer_lite.compiler.ir import (
    Atom,
    Block,
    Constant,
    Instruction,
    Value,
    array_type_of,
    as_atom,
    as_value,
    evaluate,
    items_of,
    operands_of,
    values_in,
)
from chainer_lite.formulas import Expr, m
from chainer_lite.formulas.expressions import operand, primitives_in, substitute
from chainer_lite.formulas.source import Source
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.elementwise.formula import Formula
from chainer_lite.kernels.elementwise.payoff import keeps_up

# Larger kernels would run out of registers, and take long to compile.
MAX_PRIMITIVES, MAX_ARRAYS = 48, 16
# In a long native call, a tiny formula takes less time than compiling all its combinations would.
_LONG_BLOCK, _TINY_ELEMENTS = 1000, 256
FUSED = "fused"  # the name of each formula that this pass makes

formula_of = functools.lru_cache(maxsize=1024)(Formula)


def _source(instruction: Instruction) -> Source:
    source: Source = evaluate(instruction.operands[0]).source
    return source


def _arrays(instruction: Instruction) -> list[Atom]:
    return list(map(as_atom, items_of(instruction.operands[1])))


def is_fusible(instruction: Instruction) -> bool:
    """Whether it is a formula on float32 alone or float64 alone, with new results of one shape."""
    if not is_call(instruction, Formula.evaluate_any) or values_in(instruction.operands[2]):
        return False
    arrays, results = instruction.operands[1], items_of(instruction.result)
    if type(arrays) is not tuple or not all(as_atom(x).type for x in (*arrays, *results)):
        return False
    shapes = {array_type_of(result).shape for result in results}
    return (
        {array_type_of(x).dtype for x in (*arrays, *results)} in ({FLOAT32}, {FLOAT64})
        and len(shapes) == 1
        and 0 not in shapes.pop()
        and all(as_value(result).viewed is None for result in results)
        and all(node.primitive is not None for node in _source(instruction).results)
    )


def _kind(instruction: Instruction) -> tuple[object, ...]:
    """One formula that Numba lacks, or is slow at, would send its whole group to NumPy."""
    y = array_type_of(instruction.defines[0])
    return y.shape, y.device, y.device >= 0 or keeps_up(_source(instruction))


def _expressions(
    instructions: list[Instruction],
) -> tuple[dict[Atom, Expr], list[Atom], list[float]]:
    """The expression for each array, and the arrays and scalars that a group takes as inputs."""
    expressions: dict[Atom, Expr] = {}
    arrays: list[Atom] = []
    scalars: dict[str, float] = {}
    for instruction in instructions:
        source = _source(instruction)
        for array in _arrays(instruction):
            if array not in expressions:
                expressions[array] = operand(f"x{len(arrays)}")
                arrays.append(array)
        given = [expressions[array] for array in _arrays(instruction)]
        for value in evaluate(instruction.operands[2]):
            scalars.setdefault(repr(value), value)
            given.append(operand(f"s{list(scalars).index(repr(value))}"))
        names = dict(zip(map(operand, source.arrays + source.scalars), given, strict=True))
        for result, node in zip(instruction.defines, source.results, strict=True):
            node = substitute(node, names)
            is_boolean = node.primitive is not None and node.primitive.is_boolean
            expressions[result] = m.where(node, 1, 0) if is_boolean else node
    return expressions, arrays, list(scalars.values())


class _Fuser:
    def __init__(self, block: Block, joins_tiny: bool) -> None:
        self._joins_tiny = joins_tiny
        self.done: list[Instruction] = []
        self._uses = block.use_counts()
        # Groups are kept by their ids, in the order in which they last grew.
        self._waiting: dict[int, list[Instruction]] = {}
        self._readers: dict[Atom, dict[int, list[Instruction]]] = collections.defaultdict(dict)
        self._group_of: dict[Value, list[Instruction]] = {}

    def _groups(self, instruction: Instruction) -> list[list[Instruction]]:
        found = [self._group_of.get(value) for value in instruction.uses]
        return list({id(group): group for group in found if group is not None}.values())

    def _outputs(self, group: list[Instruction]) -> list[Value]:
        inside = collections.Counter(values_in(operands_of(group)))
        return [y for x in group for y in x.defines if self._uses[y] > inside[y]]

    def _can_be_one(self, group: list[Instruction]) -> bool:
        expressions, arrays, _ = _expressions(group)
        results = [expressions[value] for value in self._outputs(group)]
        return (
            len(set(results)) == len(results)  # NumPy would return one array for equal ones
            and len(arrays) + len(results) <= MAX_ARRAYS
            and len(primitives_in(results)) <= MAX_PRIMITIVES
        )

    def add(self, instruction: Instruction) -> None:
        if (not self._joins_tiny and _is_tiny(instruction)) or not is_fusible(instruction):
            self.release(self._groups(instruction))
            written = written_by(instruction)
            # Arrays from outside the call may share memory, so a write to one counts for all.
            is_effect = not (instruction.is_kernel or is_bookkeeping(instruction))
            if is_effect or any(isinstance(x, Constant) or x.is_outside for x in written):
                self.release()
            for owner in written:
                self.release(self._readers[owner].values())
            self.done.append(instruction)
            return
        group = [instruction]
        for other in self._groups(instruction):
            if _kind(other[0]) == _kind(instruction) and self._can_be_one(other + group):
                self._forget(other)
                group = other + group
            else:
                self.release([other])
        self._waiting[id(group)] = group
        for owner in _owners_read(group):
            self._readers[owner][id(group)] = group
        self._group_of |= {value: group for member in group for value in member.defines}

    def _forget(self, group: list[Instruction]) -> None:
        del self._waiting[id(group)]
        for owner in _owners_read(group):
            del self._readers[owner][id(group)]
        for instruction in group:
            for value in instruction.defines:
                del self._group_of[value]

    def release(self, groups: Iterable[list[Instruction]] | None = None) -> None:
        for group in list(self._waiting.values() if groups is None else groups):
            self._forget(group)
            outputs = self._outputs(group)
            if len(group) == 1 and len(outputs) == len(items_of(group[0].result)):
                self.done += group
            elif outputs:
                self.done.append(_joined(group, outputs))


def _owners_read(group: list[Instruction]) -> set[Atom]:
    return {array.owner for instruction in group for array in _arrays(instruction)}


def _joined(group: list[Instruction], outputs: list[Value]) -> Instruction:
    expressions, arrays, scalars = _expressions(group)
    source = Source(
        FUSED,
        tuple([f"x{number}" for number in range(len(arrays))]),
        tuple([f"s{number}" for number in range(len(scalars))]),
        tuple([expressions[value] for value in outputs]),
    )
    operands = Constant(formula_of(source)), tuple(arrays), Constant(tuple(scalars))
    lines = ", ".join(dict.fromkeys([instruction.line for instruction in group]))
    return call_of(Formula.evaluate_any, operands, tuple(outputs), lines)


def _is_tiny(instruction: Instruction) -> bool:
    y = instruction.defines[0].type if instruction.defines else None
    return y is not None and y.device < 0 and math.prod(y.shape) <= _TINY_ELEMENTS


def fuse_formulas(block: Block) -> Block:
    fuser = _Fuser(block, joins_tiny=len(block.instructions) <= _LONG_BLOCK or not jit.is_usable())
    for instruction in block.instructions:
        fuser.add(instruction)
    fuser.release()
    return block.with_instructions(fuser.done)
