"""Primitives for users' formulas that have a familiar value, and a derivative of their own."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

from chainer_lite.formulas import primitives as m
from chainer_lite.formulas.expressions import (
    Expr,
    Partial,
    Primitive,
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


@functools.lru_cache(maxsize=1024)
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
    if exponent < 0:
        return integer_power(1 / x, -exponent)
    if exponent in (0, 1):
        return x if exponent else spread(1.0, x)
    return whole_power(_product(x, exponent), x, exponent)


def _product(x: Expr, count: int) -> Expr:
    if count == 1:
        return x
    half = _product(x, count // 2)
    return half * half * x if count % 2 else half * half


# Its arguments are the power, the base and the exponent.
whole_power = _overriding(lambda t, y, _, x, n: t * (n * integer_power(x, n.value - 1)), None)


def sigmoid_from_exp(exponential: Expr) -> Expr:
    """The sigmoid of x, from an `exp(x)` that is needed anyway, and that may have overflowed."""
    capped = m.minimum(exponential, 1e30)
    return known_sigmoid(capped / (1 + capped), *exponential.arguments)


known_sigmoid = _overriding(lambda t, y, _, x: t * y * m.precise_sigmoid(-x))


def _sharing_ties(extreme: Primitive, beats: Callable[[Expr, Expr], Expr]) -> Primitive:
    """At a tie each argument gets half, which is the mean of the two sides, as 0 is for `abs`.

    So the kinks cancel in a smooth function such as `maximum(x, 0) + expm1(minimum(x, 0))`.
    """

    def share(t: Expr, own: Expr, other: Expr) -> Expr:
        return m.where(beats(other, own), 0, m.where(m.equal(own, other), t * 0.5, t))

    partials = lambda t, y, a, b: share(t, a, b), lambda t, y, a, b: share(t, b, a)
    return dataclasses.replace(extreme, partials=partials)


maximum = _sharing_ties(m.maximum, lambda a, b: a > b)
minimum = _sharing_ties(m.minimum, lambda a, b: a < b)
