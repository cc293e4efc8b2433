"""Derivatives for formulas that nobody has tuned by hand, and derivatives that replace others."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from chainer_lite.formulas import primitives as m
from chainer_lite.formulas.expressions import (
    Expr,
    Partial,
    Primitive,
    as_expr,
    in_order,
    substitute,
)

# A new array with the numbers of the first argument, in the shape that both broadcast to.
spread = Primitive("np.where(True, {0}, {1})", "{0}", "{0}", (lambda t, y, a, b: t, None))


def spread_over(value: Expr, arrays: Sequence[Expr]) -> Expr:
    """`value` as a new array with the broadcast shape of the arrays, even if it ignores some."""
    used = set() if value.primitive is None else set(in_order([value]))
    return functools.reduce(spread, [x for x in arrays if x not in used], value)


def _overriding(*partials: Partial) -> Primitive:
    """A primitive that equals its first argument, and changes only with the others."""
    return Primitive("{0}", "{0}", "{0}", (None, *partials))


@functools.cache
def with_slopes(slopes: tuple[Expr | None, ...], *placeholders: Expr) -> Primitive:
    """A primitive of `(value, *arguments)` that equals `value`, and has the given derivatives.

    The slopes, one for each argument, are written with placeholders: first one for the result,
    and then one for each argument. None is zero. `value` must depend on every argument.
    """

    def partial(slope: Expr, t: Expr, y: Expr, value: Expr, *arguments: Expr) -> Expr:
        actual = dict(zip(placeholders, (y, *arguments), strict=True))
        return t if slope.value == 1 else t * substitute(slope, actual)

    return _overriding(*[None if x is None else functools.partial(partial, x) for x in slopes])


def integer_power(x: Expr, exponent: int) -> Expr:
    """`x ** exponent` by multiplications, which every back end does quickly."""
    if exponent in (0, 1):
        return x if exponent else spread(1.0, x)
    return _power_rule(exponent)(_product(x if exponent > 0 else 1 / x, abs(exponent)), x)


def _product(x: Expr, count: int) -> Expr:
    if count == 1:
        return x
    half = _product(x, count // 2)
    return half * half * x if count % 2 else half * half


@functools.cache
def _power_rule(exponent: int) -> Primitive:
    return _overriding(lambda t, y, value, x: t * (exponent * integer_power(x, exponent - 1)))


class _Change(NamedTuple):
    """It is `amount` where `gate` holds, and zero elsewhere. A gate of None always holds."""

    amount: Expr
    gate: Expr | None = None

    def as_expr(self) -> Expr:
        return self.amount if self.gate is None else m.where(self.gate, self.amount, 0)

    def plus(self, other: _Change) -> _Change:
        if self.gate is other.gate:
            return _Change(self.amount + other.amount, self.gate)
        if self.gate is not None and other.gate is m.equal(self.gate, 0):
            return _Change(m.where(self.gate, self.amount, other.amount))
        gate = None if self.gate is None or other.gate is None else self.gate | other.gate
        return _Change(self.as_expr() + other.as_expr(), gate)

    def through(self, partial: Partial, expr: Expr) -> _Change:
        """The change of `expr` that this change of one of its arguments causes."""
        assert partial is not None
        amount = partial(self.amount, expr, *expr.arguments)
        if amount.primitive is not m.where:
            return _Change(amount, self.gate)
        condition, *choices = amount.arguments
        if choices == [as_expr(0), self.amount]:
            condition = m.equal(condition, 0)
        elif choices != [self.amount, as_expr(0)]:
            return _Change(amount, self.gate)
        return _Change(self.amount, condition if self.gate is None else self.gate & condition)


def gated_derivative(result: Expr, source: Expr, seed: Expr) -> Expr | None:
    """`expressions.derivative`, in which a selection's zero stays zero through later steps.

    So `sqrt(maximum(x, 0))` is flat for negative x, where the chain rule alone gives 0 / 0.
    """
    changes = {source: _Change(seed)}
    for expr in in_order([result]):
        if expr.primitive is not None:
            parts = [
                changes[argument].through(partial, expr)
                for argument, partial in zip(expr.arguments, expr.primitive.partials, strict=True)
                if partial is not None and argument in changes
            ]
            if parts:
                changes[expr] = functools.reduce(_Change.plus, parts)
    return changes[result].as_expr() if result in changes else None
