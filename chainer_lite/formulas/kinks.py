"""Higher derivatives of a user's formula where a length, an `abs` or a `hypot`, is 0.

A length's slope is 0 there, which would make the second derivative of `abs(x) ** 2` 0 too. So a
formula that has such a slope is differentiated on both sides of the kink, and the mean is taken.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence

from chainer_lite.formulas import primitives as m
from chainer_lite.formulas.expressions import (
    Expr,
    Partial,
    Primitive,
    as_expr,
    in_order,
    operand,
    substitute,
)

Derive = Callable[[Expr, Expr, Expr], Expr | None]


def _marker(*partials: Partial) -> Primitive:
    """A primitive that equals its first argument."""
    return Primitive("{0}", "{0}", "{0}", partials)


def _hypot_change(index: int, t: Expr, y: Expr, value: Expr, *legs: Expr) -> Expr:
    return t * _COSINES[index](legs[index] / m.where(m.equal(y, 0), 1, y), *legs)


# Each takes its value, and then the two legs.
_COSINES = [_marker(lambda t, *_: t, None, None) for _ in range(2)]
_HYPOT = _marker(None, *[functools.partial(_hypot_change, index) for index in range(2)])
_FROZEN = _marker(None)
_MOVING = _marker(lambda t, *_: t, lambda t, y, x, time, rate: t * rate, None)
_SLOPES = {m.slope_of_absolute: 0, _COSINES[0]: 0, _COSINES[1]: 1}  # and the leg that each is by


def hypot(a: Expr, b: Expr) -> Expr:
    """`m.hypot`, whose slopes are 0 at the origin."""
    return _HYPOT(m.hypot(a, b), a, b)


def _legs(expr: Expr) -> tuple[Expr, ...]:
    """The components of the vector, if this is a length or one of its slopes."""
    if expr.primitive in (m.absolute, m.slope_of_absolute):
        return expr.arguments
    return expr.arguments[1:] if expr.primitive in (_HYPOT, *_COSINES) else ()


def _length(legs: Sequence[Expr]) -> Expr:
    return m.hypot(*legs) if len(legs) == 2 else m.absolute(legs[0])


def _on_one_side(result: Expr, source: Expr, side: int, derive: Derive) -> Expr:
    """The formula with each length of 0 continued smoothly from one side, as `source` moves."""
    rebuilt: dict[Expr, Expr] = {}
    for old in in_order([result]):
        if old.primitive is None:
            continue
        new = rebuilt[old] = old.primitive(*[rebuilt.get(x, x) for x in old.arguments])
        legs = _legs(new)
        changes = [derive(leg, source, as_expr(side)) for leg in legs]
        if all(change is None for change in changes):
            continue
        moves = [as_expr(0) if change is None else change for change in changes]
        # Where the legs have no slope, as in `abs(x ** 2)`, their acceleration gives the direction.
        bends = [derive(move, source, as_expr(side)) for move in moves]
        if any(bend is not None for bend in bends):
            is_stalled = m.equal(_length(moves), 0)
            pairs = zip(bends, moves, strict=True)
            moves = [m.where(is_stalled, 0 if a is None else a, move) for a, move in pairs]
        speed = _length(moves)
        units = [_FROZEN(move / m.where(m.equal(speed, 0), 1, speed)) for move in moves]
        if new.primitive in _SLOPES:
            continued = units[_SLOPES[new.primitive]]
        else:
            continued = functools.reduce(operator.add, map(operator.mul, legs, units))
        is_zero = functools.reduce(operator.and_, [m.equal(leg, 0) for leg in legs])
        rebuilt[old] = m.where(is_zero, continued, new)
    return rebuilt.get(result, result)


def lengths_in(derive: Derive, result: Expr, arrays: Sequence[Expr]) -> list[Expr]:
    """The lengths through which the result changes with the arrays."""
    stand_in, one = operand("<length>"), as_expr(1)
    return [
        n
        for n in in_order([result])
        if n.primitive in (m.absolute, _HYPOT)
        and not set(arrays).isdisjoint(in_order([n]))
        and derive(substitute(result, {n: stand_in}), stand_in, one) is not None
    ]


def growth(derive: Derive, result: Expr, moves: Mapping[Expr, Expr]) -> Expr:
    """The mean rate of change as arrays make their moves or the opposite, which only kinks give."""
    time, one = operand("<time>"), as_expr(1)

    def rate(expr: Expr) -> Expr:
        change = derive(expr, time, one)
        return as_expr(0) if change is None else change

    def on_side(side: int) -> Expr:
        rebuilt = {x: _MOVING(x, time, side * move) for x, move in moves.items()}
        for old in in_order([result]):
            if old.primitive is not None:
                new = old.primitive(*[rebuilt.get(x, x) for x in old.arguments])
                if new.primitive in (m.absolute, _HYPOT):
                    speed = _length([rate(leg) for leg in _legs(new)])
                    new = _MOVING(new, time, m.where(m.equal(new, 0), speed, 0))
                rebuilt[old] = new
        return rate(rebuilt[result])

    return substitute(0.5 * on_side(1) + 0.5 * on_side(-1), {time: as_expr(0)})


def across_kinks(derive: Derive, result: Expr, source: Expr, seed: Expr) -> Expr | None:
    """`derive(result, source, seed)`, from both sides if the formula has a length's slope."""
    if any(expr.primitive in _SLOPES for expr in in_order([result])):
        sides = [_on_one_side(result, source, side, derive) for side in (1, -1)]
        if sides[0] is not result:
            right, left = (derive(side, source, seed) for side in sides)
            return None if right is None or left is None else 0.5 * right + 0.5 * left
    return derive(result, source, seed)
