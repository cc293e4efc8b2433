"""Whether a formula's Numba loop beats its NumPy calls.

A loop saves a pass over memory for each step. Against that, NumPy has faster code for some
functions, at least with AVX-512. The choice does not depend on the processor.
"""

from __future__ import annotations

from chainer_lite.formulas import emit_numba, m, special
from chainer_lite.formulas.expressions import Primitive, in_order, operand
from chainer_lite.formulas.source import Source

# About how many other steps a loop must save to make up for one call.
_HANDICAPS = {
    **dict.fromkeys((m.floor, m.ceil, m.trunc, m.rint, m.fmod, m.remainder, m.floor_divide), 0),
    **dict.fromkeys((m.sin, m.cos, m.hypot, special.erf, special.erfc), 0),
    **dict.fromkeys((m.tan, m.arcsin, m.arccos, m.arctan, m.arctan2, m.exp2), 2),
    **dict.fromkeys((m.sinh, m.cosh, m.arcsinh, m.arccosh, m.arctanh), 2),
    **dict.fromkeys((m.power, m.constant_power, m.cbrt, m.log2, m.log10), 8),  # they use pairs
    special.lgamma: 12,  # a call of the C library for each element
}


def _steps(source: Source) -> list[Primitive]:
    """What NumPy makes a pass over arrays for."""
    arrays, steps = set(map(operand, source.arrays)), []
    for expr in in_order(source.results):
        if expr.primitive is not None and not arrays.isdisjoint(expr.arguments):
            arrays.add(expr)
            if expr.primitive.numpy != "{0}":  # which only changes derivatives
                steps.append(expr.primitive)
    return steps


def keeps_up(source: Source) -> bool:
    """Whether the formula can be in a loop, alone or with others, and lose no time there."""
    handicaps = [_HANDICAPS.get(step, 0) for step in _steps(source)]
    return emit_numba.supports(source) and handicaps.count(0) >= sum(handicaps)


def deserves_loop(source: Source) -> bool:
    """One of the functions above is left to NumPy if it is alone, with nothing to fuse."""
    steps = _steps(source)
    return keeps_up(source) and not (len(steps) == 1 and steps[0] in _HANDICAPS)
