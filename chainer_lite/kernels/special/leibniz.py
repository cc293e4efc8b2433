"""Mixed derivatives of `exp(f)` and `log(f)`, from those of f.

A derivative is named by its *orders*: how often it is taken by each argument.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from chainer_lite.backends.arrays import Array

Orders = tuple[int, ...]


def up_to(orders: Orders) -> Iterator[Orders]:
    """All orders that are nowhere higher, each after those that are lower than it."""
    return itertools.product(*[range(n + 1) for n in orders])


def _splits(orders: Orders) -> Iterator[tuple[int, Orders, Orders]]:
    """The terms of Leibniz's rule for `f' * g`, whose derivative has these orders in all."""
    first = next(at for at, n in enumerate(orders) if n)
    rest = tuple([n - (at == first) for at, n in enumerate(orders)])
    for of_g in up_to(rest):
        of_f = tuple([n - k for n, k in zip(orders, of_g, strict=True)])
        yield math.prod(map(math.comb, rest, of_g)), of_f, of_g


def of_exp(orders: Orders, of_f: Callable[[Orders], Array | float]) -> dict[Orders, Array]:
    """Each derivative of `exp(f)` up to these orders, divided by `exp(f)`."""
    none, *others = up_to(orders)
    given = {each: of_f(each) for each in others}
    ratios: dict[Orders, Any] = {none: 1.0}
    for each in others:
        ratios[each] = sum(count * given[f] * ratios[g] for count, f, g in _splits(each))
    return ratios


def of_log(orders: Orders, ratios: dict[Orders, Array]) -> Array:
    """A derivative of `log(f)`, given each derivative of f up to it, divided by f."""
    found: dict[Orders, Array] = {}
    for each in list(up_to(orders))[1:]:
        known = sum(count * found[f] * ratios[g] for count, f, g in _splits(each) if any(g))
        found[each] = ratios[each] - known
    return found[orders]
