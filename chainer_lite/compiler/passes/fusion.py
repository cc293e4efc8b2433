"""Joining formulas into one, where one takes the result of another in the same shape.

A formula waits in a group until another instruction needs its result, or may change what it reads.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable

from chainer_lite.backends.dtypes import FLOAT32, FLOAT64
from chainer_lite.compiler.effects import call_of, is_bookkeeping, is_call, written_by
from chainer_lite.compiler.ir import Constant, Instruction, Operand, Value, evaluate, values_in
from chainer_lite.formulas import Expr, emit_numba, m
from chainer_lite.formulas.expressions import operand, primitives_in, substitute
from chainer_lite.formulas.source import Source
from chainer_lite.kernels.elementwise.formula import Formula

# Larger kernels would run out of registers, and take long to compile.
MAX_PRIMITIVES, MAX_ARRAYS = 48, 16

formula_of = functools.lru_cache(maxsize=1024)(Formula)


def _source(instruction: Instruction) -> Source:
    source: Source = instruction.operands[0].value.source
    return source


def is_plain_formula(instruction: Instruction) -> bool:
    """Its arrays have one dtype that is not rounded, and its results are new, of one array_type."""
    if not is_call(instruction, Formula.evaluate_any) or values_in(instruction.operands[2]):
        return False
    arrays, results = instruction.operands[1], instruction.result
    if type(arrays) is not tuple or not all(array.type for array in (*arrays, *results)):
        return False
    return (
        {array.type.dtype for array in (*arrays, *results)} in ({FLOAT32}, {FLOAT64})
        and len({result.type.shape for result in results}) == 1
        and 0 not in results[0].type.shape
        and all(result.viewed is None for result in results)
        and all(term.primitive is not None for term in _source(instruction).results)
    )


def _kind(instruction: Instruction) -> tuple[object, ...]:
    """One formula that Numba lacks would send its whole group to NumPy."""
    array_type = instruction.result[0].type
    return (
        array_type.shape,
        array_type.device,
        array_type.device >= 0 or emit_numba.supports(_source(instruction)),
    )


def _terms(
    instructions: list[Instruction],
) -> tuple[dict[Operand, Expr], list[Operand], list[float]]:
    """The expression for each array, and the arrays and scalars that a group takes as inputs."""
    terms: dict[Operand, Expr] = {}
    arrays: list[Operand] = []
    scalars: dict[str, float] = {}
    for instruction in instructions:
        source = _source(instruction)
        for array in instruction.operands[1]:
            if array not in terms:
                terms[array] = operand(f"x{len(arrays)}")
                arrays.append(array)
        given = [terms[array] for array in instruction.operands[1]]
        for value in evaluate(instruction.operands[2]):
            scalars.setdefault(repr(value), value)
            given.append(operand(f"s{list(scalars).index(repr(value))}"))
        names = dict(zip(map(operand, source.arrays + source.scalars), given, strict=True))
        for result, term in zip(instruction.result, source.results, strict=True):
            term = substitute(term, names)
            is_boolean = term.primitive is not None and term.primitive.is_boolean
            terms[result] = m.where(term, 1, 0) if is_boolean else term
    return terms, arrays, list(scalars.values())


class _Fuser:
    def __init__(self, instructions: list[Instruction], result: Operand) -> None:
        self.done: list[Instruction] = []
        self._uses = collections.Counter(
            values_in(tuple([instruction.operands for instruction in instructions]))
        )
        self._uses.update(values_in(result))
        # Groups are kept by their ids, in the order in which they last grew.
        self._waiting: dict[int, list[Instruction]] = {}
        self._readers: dict[Value | Constant, dict[int, list[Instruction]]] = (
            collections.defaultdict(dict)
        )
        self._group_of: dict[Value, list[Instruction]] = {}

    def _groups(self, instruction: Instruction) -> list[list[Instruction]]:
        found = [self._group_of.get(value) for value in values_in(instruction.operands)]
        return list({id(group): group for group in found if group is not None}.values())

    def _outputs(self, group: list[Instruction]) -> list[Value]:
        inside = collections.Counter(
            values_in(tuple([instruction.operands for instruction in group]))
        )
        return [
            value
            for instruction in group
            for value in instruction.result
            if self._uses[value] > inside[value]
        ]

    def _can_be_one(self, group: list[Instruction]) -> bool:
        terms, arrays, _ = _terms(group)
        results = [terms[value] for value in self._outputs(group)]
        return (
            len(set(results)) == len(results)  # NumPy would return one array for equal ones
            and len(arrays) + len(results) <= MAX_ARRAYS
            and len(primitives_in(results)) <= MAX_PRIMITIVES
        )

    def add(self, instruction: Instruction) -> None:
        if not is_plain_formula(instruction):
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
        self._group_of |= {value: group for member in group for value in member.result}

    def _forget(self, group: list[Instruction]) -> None:
        del self._waiting[id(group)]
        for owner in _owners_read(group):
            del self._readers[owner][id(group)]
        for instruction in group:
            for value in instruction.result:
                del self._group_of[value]

    def release(self, groups: Iterable[list[Instruction]] | None = None) -> None:
        for group in list(self._waiting.values() if groups is None else groups):
            self._forget(group)
            outputs = self._outputs(group)
            if len(group) == 1 and len(outputs) == len(group[0].result):
                self.done += group
            elif outputs:
                self.done.append(_joined(group, outputs))


def _owners_read(group: list[Instruction]) -> set[Value | Constant]:
    return {array.owner for instruction in group for array in instruction.operands[1]}


def _joined(group: list[Instruction], outputs: list[Value]) -> Instruction:
    terms, arrays, scalars = _terms(group)
    source = Source(
        "fused",
        tuple([f"x{number}" for number in range(len(arrays))]),
        tuple([f"s{number}" for number in range(len(scalars))]),
        tuple([terms[value] for value in outputs]),
    )
    arguments = Constant(formula_of(source)), tuple(arrays), Constant(tuple(scalars))
    return call_of(Formula.evaluate_any, arguments, tuple(outputs))


def fuse_formulas(instructions: list[Instruction], result: Operand) -> list[Instruction]:
    fuser = _Fuser(instructions, result)
    for instruction in instructions:
        fuser.add(instruction)
    fuser.release()
    return fuser.done
