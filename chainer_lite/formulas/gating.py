"""The chain rule for formulas that nobody has tuned by hand.

The plain rule gives NaN wherever a zero meets an infinity. Here a change has a *gate*, a mask
outside which it is exactly zero. A gate closes in three cases, in which the function is flat:

- A selection does not take the branch, as in `sqrt(maximum(x, 0))` for negative x.
- A step levels off after an overflow, as in `1 / (1 + exp(x))` for large x.
- A root is taken of a zero that does not move, as in `sqrt(x * h)` where h is 0.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import NamedTuple

from chainer_lite.formulas import primitives as m
from chainer_lite.formulas import special
from chainer_lite.formulas.derivatives import (
    known_sigmoid,
    maximum,
    minimum,
    sigmoid_from_exp,
    spread,
    whole_power,
)
from chainer_lite.formulas.expressions import (
    Expr,
    add,
    as_expr,
    change_through,
    divide,
    in_order,
    multiply,
    negative,
    propagate,
    subtract,
)
from chainer_lite.formulas.rounding import ROUNDINGS

_ONE = as_expr(1)
_MAX_TERMS = 4

_EXPONENTIALS = {m.exp, m.exp2, m.expm1, m.sinh, m.cosh}
_BOUNDED = {
    m.tanh,
    m.arctan,
    known_sigmoid,
    m.precise_sigmoid,
    special.erf,
    special.erfc,
    special.ndtr,
}
_ROOTS = {m.sqrt, m.cbrt}
_POWERS = {m.power, m.constant_power}
# These take 0 in their first argument to 0, and infinity to infinity.
_PROPORTIONAL = {negative, divide, spread, whole_power, m.absolute, *_ROOTS, *ROUNDINGS.values()}
_NEVER_LEVEL_OFF = {
    *(add, subtract, multiply, m.where, maximum, minimum),
    *(m.log, m.log1p, m.log2, m.log10, *_PROPORTIONAL),
}


def _not(mask: Expr) -> Expr:
    return m.equal(mask, 0)


class _Change(NamedTuple):
    """It is `amount` times the factors where `gate` holds, and zero elsewhere. None always holds.

    A factor is the change of an exponential's argument. It waits until later steps have brought
    the amount down, since the product may overflow where the exponential does not.
    """

    amount: Expr
    gate: Expr | None = None
    factors: tuple[Expr, ...] = ()

    def product(self) -> Expr:
        return functools.reduce(multiply, self.factors, self.amount)

    def as_expr(self) -> Expr:
        return self.product() if self.gate is None else m.where(self.gate, self.product(), 0)

    def only_where(self, gate: Expr | None) -> _Change:
        if gate is None:
            return self
        return self._replace(gate=gate if self.gate is None else self.gate & gate)

    def plus(self, other: _Change) -> _Change:
        if self.gate is other.gate:
            return _Change(self.product() + other.product(), self.gate)
        if self.gate is not None and other.gate is _not(self.gate):
            return _Change(m.where(self.gate, self.product(), other.product()))
        gate = None if self.gate is None or other.gate is None else self.gate | other.gate
        return _Change(self.as_expr() + other.as_expr(), gate)

    def through(self, expr: Expr, index: int) -> _Change:
        """The change of `expr` that this change of one of its arguments causes."""
        if _is_exponential(expr):
            slope = change_through(expr, index, _ONE)
            is_times_one = slope.primitive is multiply and slope.arguments[0] is _ONE
            amount = slope.arguments[1] if is_times_one else slope
            return _Change(amount, self.gate, (self.amount, *self.factors))
        amount = change_through(expr, index, self.amount)
        if amount.primitive is m.where and amount is not self.amount:
            condition, taken, other = amount.arguments
            if other.value == 0:
                return self._replace(amount=taken).only_where(condition)
            if taken.value == 0:
                return self._replace(amount=other).only_where(_not(condition))
        return self._replace(amount=amount)


def _total(terms: list[_Change]) -> _Change:
    return functools.reduce(_Change.plus, terms)


def _is_exponential(expr: Expr) -> bool:
    is_power = expr.primitive is m.power and expr.arguments[0].primitive is None
    return is_power or expr.primitive in _EXPONENTIALS


def _is_bounded_in(expr: Expr, index: int) -> bool:
    return expr.primitive in _BOUNDED or (expr.primitive is divide and index == 1)


class _Walk:
    """One derivative. The change of each expression is a sum of a few terms."""

    def __init__(self, result: Expr, source: Expr, seed: Expr) -> None:
        self._exprs = in_order([result])
        self._changes = {source: [_Change(seed)]}
        self._may_overflow: set[Expr] = set()
        for expr in self._exprs:
            if _is_exponential(expr) or any(
                x in self._may_overflow and not _is_bounded_in(expr, index)
                for index, x in enumerate(expr.arguments)
            ):
                self._may_overflow.add(expr)
        self._fixed_zeros: dict[Expr, Expr | None] = {}
        propagate(self._exprs, self._changes, self._step)

    def change_of(self, expr: Expr) -> _Change | None:
        return _total(self._changes[expr]) if expr in self._changes else None

    def _step(self, expr: Expr, moving: list[int]) -> list[_Change]:
        if self._is_softplus(expr):
            (exponential,) = expr.arguments
            (term,) = self._changes[exponential]
            return [term._replace(amount=sigmoid_from_exp(exponential))]
        terms: list[_Change] = []
        for index in moving:
            given = self._changes[expr.arguments[index]]
            gates = self._is_not_level(expr, index), self._is_no_fixed_root(expr, index)
            for term in [_total(given)] if _is_exponential(expr) else given:
                terms.append(functools.reduce(_Change.only_where, gates, term.through(expr, index)))
        has_factors = any(term.factors for term in terms)
        waits = has_factors and expr in self._may_overflow and len(terms) <= _MAX_TERMS
        return terms if waits else [_total(terms)]

    def _is_softplus(self, expr: Expr) -> bool:
        """`log1p(exp(x))` is common, and its bounded slope spares later steps their gates."""
        if expr.primitive is not m.log1p or expr.arguments[0].primitive is not m.exp:
            return False
        return self._may_overflow.isdisjoint(expr.arguments[0].arguments)

    def _is_not_level(self, expr: Expr, index: int) -> Expr | None:
        x = expr.arguments[index]
        if x not in self._may_overflow or self._is_softplus(x):
            return None
        if _is_bounded_in(expr, index):
            return m.not_equal(m.absolute(x), math.inf)
        if expr.primitive in _NEVER_LEVEL_OFF:
            return None
        return _not(m.is_infinite(x) & (m.absolute(expr) < math.inf))

    def _is_no_fixed_root(self, expr: Expr, index: int) -> Expr | None:
        if index or expr.primitive not in _ROOTS | _POWERS:
            return None
        base = expr.arguments[0]
        while base not in self._fixed_zeros:
            earlier = self._exprs[len(self._fixed_zeros)]
            self._fixed_zeros[earlier] = self._is_fixed_zero(earlier)
        if (is_zero := self._fixed_zeros[base]) is None:
            return None
        return _not(is_zero if expr.primitive in _ROOTS else is_zero & (expr.arguments[1] < 1))

    def _is_fixed_zero(self, expr: Expr) -> Expr | None:
        """A mask of where `expr` is 0, and stays so as the source changes. None is nowhere."""
        if (change := self.change_of(expr)) is None:
            return m.equal(expr, 0) if expr.value in (None, 0) else None
        masks = [self._fixed_zeros[x] for x in expr.arguments]
        known = [mask for mask in masks if mask is not None]
        if expr.primitive is multiply:
            return functools.reduce(operator.or_, known) if known else None
        if expr.primitive in (add, subtract) and len(known) == 2:
            return known[0] & known[1]
        if expr.primitive in _PROPORTIONAL:
            return masks[0]
        return None if change.gate is None else m.equal(expr, 0) & _not(change.gate)


def gated_derivative(result: Expr, source: Expr, seed: Expr) -> Expr | None:
    """Return `seed * d result / d source`, or None if that is zero."""
    change = _Walk(result, source, seed).change_of(result)
    return None if change is None else change.as_expr()
