"""A formula on a GPU as a call that writes into arrays which have the traced layouts."""

from __future__ import annotations

from typing import Any, NamedTuple

from chainer_lite.compiler.array_types import is_dense
from chainer_lite.compiler.ir import Instruction, array_type_of, evaluate, items_of
from chainer_lite.compiler.passes.fusion import formula_of, is_fusible
from chainer_lite.formulas.source import Source


class Call(NamedTuple):
    """A statement in which `{0}`, `{1}` and so on are the operands, or any other objects."""

    text: str
    operands: tuple[Any, ...]


def lowered(instruction: Instruction) -> Call | None:
    """A call that fills the instruction's results, or None if it must run as it was traced."""
    if not is_fusible(instruction):
        return None
    formula, inputs, scalars = instruction.operands
    results, source = instruction.defines, evaluate(formula).source
    if not all(x.device >= 0 and is_dense(x) for x in map(array_type_of, results)):
        return None
    targets = tuple([f"target{number}" for number in range(len(results))])
    into = formula_of(Source(source.name, targets + source.arrays, source.scalars, source.results))
    arrays = (*results, *items_of(inputs))
    listed = "".join([f"{{{number}}}, " for number in range(2, 2 + len(arrays))])
    return Call(f"{{0}}(({listed}), {{1}})", (into.update, evaluate(scalars), *arrays))
