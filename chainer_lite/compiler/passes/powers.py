"""Finding the powers whose exponents make them cheap, so that they fuse and run natively."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from chainer_lite.compiler.effects import is_call
from chainer_lite.compiler.ir import Block, Constant, Instruction, evaluate, values_in
from chainer_lite.compiler.passes.fusion import formula_of
from chainer_lite.formulas import Expr, m
from chainer_lite.formulas.expressions import in_order, primitives_in
from chainer_lite.formulas.source import Source
from chainer_lite.kernels.elementwise import formula_on_numpy
from chainer_lite.kernels.elementwise.formula import Formula


def _easy_exponent(exponent: Expr, source: Source, scalars: tuple[float, ...]) -> float | None:
    if any(expr.name in source.arrays for expr in in_order([exponent])):
        return None
    function = formula_on_numpy.general(Source("exponent", ("like",), source.scalars, (exponent,)))
    with np.errstate(all="ignore"):
        value = float(function((np.zeros(()),), list(map(np.float64, scalars)))[0])
    return value if value in m.EASY_EXPONENTS else None


@functools.lru_cache(maxsize=1024)
def _specialized(formula: Formula, scalars: tuple[float, ...]) -> Formula:
    source = formula.source
    if m.constant_power not in primitives_in(source.results):
        return formula
    rebuilt: dict[Expr, Expr] = {}
    for expr in in_order(source.results):
        arguments = [rebuilt.get(x, x) for x in expr.arguments]
        is_power = expr.primitive is m.constant_power
        if is_power and (exponent := _easy_exponent(arguments[1], source, scalars)) is not None:
            rebuilt[expr] = m.easy_power(arguments[0], exponent)
        elif expr.primitive:
            rebuilt[expr] = expr.primitive(*arguments)
    return formula_of(source._replace(results=tuple([rebuilt.get(y, y) for y in source.results])))


def _rewritten(instruction: Instruction) -> Instruction:
    if not is_call(instruction, Formula.evaluate_any) or values_in(instruction.operands[2]):
        return instruction
    formula, arrays, given = instruction.operands
    scalars, y = tuple(evaluate(given)), instruction.defines[0].type
    if y is None or y.dtype.kind == "c" or not all(type(x) in (int, float) for x in scalars):
        return instruction
    if (special := _specialized(evaluate(formula), scalars)) is evaluate(formula):
        return instruction
    return dataclasses.replace(instruction, operands=(Constant(special), arrays, given))


def specialize_powers(block: Block) -> Block:
    return block.with_instructions(map(_rewritten, block.instructions))
