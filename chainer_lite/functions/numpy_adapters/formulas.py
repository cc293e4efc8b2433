"""Elementwise ops that NumPy has and `functions` does not offer."""

from __future__ import annotations

import math

from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.lengths import Length
from chainer_lite.formulas import Expr, m


class Arcsinh(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.arcsinh(x)


class Arccosh(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.arccosh(x)


class Cbrt(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.cbrt(x)


class Exp2(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.exp2(x)


class Copysign(Elementwise):
    """`np.copysign` of a magnitude, which leaves the kink at 0 to `abs`."""

    @staticmethod
    def value(x1: Expr, x2: Expr) -> Expr:
        return m.copysign(x1, x2)

    @staticmethod
    def grad(gy: Expr, x2: Expr) -> tuple[Expr, None]:
        return gy * m.copysign(1, x2), None


class Hypot(Length, Elementwise):
    @staticmethod
    def value(x1: Expr, x2: Expr) -> Expr:
        return m.hypot(x1, x2)

    @staticmethod
    def grad(gy: Expr, x1: Expr, x2: Expr, y: Expr) -> tuple[Expr, Expr]:
        length = m.where(m.equal(y, 0), 1, y)  # as for `abs`, the gradient at 0 is 0
        return gy * (x1 / length), gy * (x2 / length)


def _gap(x1: Expr, x2: Expr) -> Expr:
    """`x1 - x2`, which is 0 for equal infinities."""
    both_infinite = m.equal(x1, x2) & m.is_infinite(x1)
    return m.where(both_infinite, 0, x1) - m.where(both_infinite, 0, x2)


class Logaddexp(Elementwise):
    @staticmethod
    def value(x1: Expr, x2: Expr) -> Expr:
        return m.maximum(x1, x2) + m.log1p(m.exp(-m.absolute(_gap(x1, x2))))

    @staticmethod
    def grad(gy: Expr, x1: Expr, x2: Expr) -> tuple[Expr, Expr]:
        gap = _gap(x1, x2)
        return gy * m.precise_sigmoid(gap), gy * m.precise_sigmoid(-gap)


class Remainder(Elementwise):
    @staticmethod
    def value(x1: Expr, x2: Expr) -> Expr:
        return m.remainder(x1, x2)


class Sinc(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        # Near 0 the derivatives of the quotient cancel badly, and the series is exact.
        is_small = m.absolute(x) < 0.1
        near, far = m.where(is_small, x, 0) * math.pi, m.where(is_small, 1, x) * math.pi
        series = near * near / -210 + 1
        for n in (12, 10, 8, 6, 4, 2):
            series = 1 - near * near / (n * (n + 1)) * series
        return m.where(is_small, series, m.sin(far) / far)
