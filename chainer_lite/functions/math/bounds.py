"""Bounding each element from above or below. NaN passes through."""

from __future__ import annotations

import math

from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.operands import as_number


class Maximum(Elementwise):
    @staticmethod
    def value(x1: Expr, x2: Expr) -> Expr:
        return m.maximum(x1, x2)


def maximum(x1: Operand, x2: Operand) -> Variable:
    """The larger of each pair. The inputs broadcast, and at a tie x1 gets the gradient."""
    return Maximum().apply((x1, x2))[0]


class Minimum(Elementwise):
    @staticmethod
    def value(x1: Expr, x2: Expr) -> Expr:
        return m.minimum(x1, x2)


def minimum(x1: Operand, x2: Operand) -> Variable:
    """The smaller of each pair. The inputs broadcast, and at a tie x1 gets the gradient."""
    return Minimum().apply((x1, x2))[0]


class Clip(Elementwise):
    @staticmethod
    def value(x: Expr, *, x_min: Expr, x_max: Expr) -> Expr:
        return m.clip(x, x_min, x_max)

    @staticmethod
    def grad(gy: Expr, x: Expr, x_min: Expr, x_max: Expr) -> Expr:
        return m.where((x >= x_min) & (x <= x_max), gy, 0)


def clip(x: Operand, x_min: float | None, x_max: float | None) -> Variable:
    """Limit x to `[x_min, x_max]`. One bound may be None. The gradient at a bound is 1."""
    if x_min is None and x_max is None:
        raise InvalidType("clip: x_min and x_max are both None.")
    low = -math.inf if x_min is None else as_number("clip", "x_min", x_min)
    high = math.inf if x_max is None else as_number("clip", "x_max", x_max)
    if not low <= high:
        raise InvalidType(f"clip: x_min must be at most x_max (x_min: {x_min}, x_max: {x_max}).")
    return Clip(low, high).apply((x,))[0]
