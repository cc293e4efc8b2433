"""Joining formulas into one, where one takes the result of another in the same shape.

A formula waits in a group until some other step needs its result, or may change what it reads.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable

from chainer_lite.backends.dtypes import FLOAT32, FLOAT64
from chainer_lite.compiler.effects import call_of, is_bookkeeping, is_call, written_by
from chainer_lite.compiler.ir import Constant, Slot, Step, Template, plain, slots_in
from chainer_lite.formulas import Expr, emit_numba, m
from chainer_lite.formulas.expressions import operand, primitives_in, substitute
from chainer_lite.formulas.source import Source
from chainer_lite.kernels.elementwise.formula import Formula

# Larger kernels would run out of registers, and take long to compile.
MAX_PRIMITIVES, MAX_ARRAYS = 48, 16

formula_of = functools.lru_cache(maxsize=1024)(Formula)


def _source(step: Step) -> Source:
    source: Source = step.arguments[0].value.source
    return source


def is_plain_formula(step: Step) -> bool:
    """Its arrays have one dtype that is not rounded, and its results are new, of one layout."""
    if not is_call(step, Formula.evaluate_any) or slots_in(step.arguments[2]):
        return False
    arrays, results = step.arguments[1], step.result
    if type(arrays) is not tuple or not all(array.layout for array in (*arrays, *results)):
        return False
    return (
        {array.layout.dtype for array in (*arrays, *results)} in ({FLOAT32}, {FLOAT64})
        and len({result.layout.shape for result in results}) == 1
        and 0 not in results[0].layout.shape
        and all(result.viewed is None for result in results)
        and all(term.primitive is not None for term in _source(step).results)
    )


def _kind(step: Step) -> tuple[object, ...]:
    """One formula that Numba lacks would send its whole group to NumPy."""
    layout = step.result[0].layout
    return layout.shape, layout.device, layout.device >= 0 or emit_numba.supports(_source(step))


def _terms(steps: list[Step]) -> tuple[dict[Template, Expr], list[Template], list[float]]:
    """The term of each array, and the arrays and scalars that the steps take from outside."""
    terms: dict[Template, Expr] = {}
    arrays: list[Template] = []
    scalars: dict[str, float] = {}
    for step in steps:
        source = _source(step)
        for array in step.arguments[1]:
            if array not in terms:
                terms[array] = operand(f"x{len(arrays)}")
                arrays.append(array)
        given = [terms[array] for array in step.arguments[1]]
        for value in plain(step.arguments[2]):
            scalars.setdefault(repr(value), value)
            given.append(operand(f"s{list(scalars).index(repr(value))}"))
        names = dict(zip(map(operand, source.arrays + source.scalars), given, strict=True))
        for result, term in zip(step.result, source.results, strict=True):
            term = substitute(term, names)
            is_boolean = term.primitive is not None and term.primitive.is_boolean
            terms[result] = m.where(term, 1, 0) if is_boolean else term
    return terms, arrays, list(scalars.values())


class _Fuser:
    def __init__(self, steps: list[Step], result: Template) -> None:
        self.done: list[Step] = []
        self._uses = collections.Counter(slots_in(tuple([step.arguments for step in steps])))
        self._uses.update(slots_in(result))
        # Groups are kept by their ids, in the order in which they last grew.
        self._waiting: dict[int, list[Step]] = {}
        self._readers: dict[Slot | Constant, dict[int, list[Step]]] = collections.defaultdict(dict)
        self._group_of: dict[Slot, list[Step]] = {}

    def _groups(self, step: Step) -> list[list[Step]]:
        found = [self._group_of.get(slot) for slot in slots_in(step.arguments)]
        return list({id(group): group for group in found if group is not None}.values())

    def _outputs(self, group: list[Step]) -> list[Slot]:
        inside = collections.Counter(slots_in(tuple([step.arguments for step in group])))
        return [slot for step in group for slot in step.result if self._uses[slot] > inside[slot]]

    def _can_be_one(self, group: list[Step]) -> bool:
        terms, arrays, _ = _terms(group)
        results = [terms[slot] for slot in self._outputs(group)]
        return (
            len(set(results)) == len(results)  # NumPy would return one array for equal ones
            and len(arrays) + len(results) <= MAX_ARRAYS
            and len(primitives_in(results)) <= MAX_PRIMITIVES
        )

    def add(self, step: Step) -> None:
        if not is_plain_formula(step):
            self.release(self._groups(step))
            written = written_by(step)
            # Arrays from outside the call may share memory, so a write to one counts for all.
            is_effect = not (step.is_kernel or is_bookkeeping(step))
            if is_effect or any(isinstance(x, Constant) or x.is_outside for x in written):
                self.release()
            for owner in written:
                self.release(self._readers[owner].values())
            self.done.append(step)
            return
        group = [step]
        for other in self._groups(step):
            if _kind(other[0]) == _kind(step) and self._can_be_one(other + group):
                self._forget(other)
                group = other + group
            else:
                self.release([other])
        self._waiting[id(group)] = group
        for owner in _owners_read(group):
            self._readers[owner][id(group)] = group
        self._group_of |= {slot: group for member in group for slot in member.result}

    def _forget(self, group: list[Step]) -> None:
        del self._waiting[id(group)]
        for owner in _owners_read(group):
            del self._readers[owner][id(group)]
        for step in group:
            for slot in step.result:
                del self._group_of[slot]

    def release(self, groups: Iterable[list[Step]] | None = None) -> None:
        for group in list(self._waiting.values() if groups is None else groups):
            self._forget(group)
            outputs = self._outputs(group)
            if len(group) == 1 and len(outputs) == len(group[0].result):
                self.done += group
            elif outputs:
                self.done.append(_joined(group, outputs))


def _owners_read(group: list[Step]) -> set[Slot | Constant]:
    return {array.owner for step in group for array in step.arguments[1]}


def _joined(group: list[Step], outputs: list[Slot]) -> Step:
    terms, arrays, scalars = _terms(group)
    source = Source(
        "fused",
        tuple([f"x{number}" for number in range(len(arrays))]),
        tuple([f"s{number}" for number in range(len(scalars))]),
        tuple([terms[slot] for slot in outputs]),
    )
    arguments = Constant(formula_of(source)), tuple(arrays), Constant(tuple(scalars))
    return call_of(Formula.evaluate_any, arguments, tuple(outputs))


def fused(steps: list[Step], result: Template) -> list[Step]:
    fuser = _Fuser(steps, result)
    for step in steps:
        fuser.add(step)
    fuser.release()
    return fuser.done
