"""Elementwise ops that NumPy has and `functions` does not offer."""

from __future__ import annotations

import math

from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.formulas import Expr, m

_arcsinh = m.function("np.arcsinh", "asinh", lambda t, y, x: t / m.hypot(x, 1))
_arccosh = m.function("np.arccosh", "acosh", lambda t, y, x: t * m.rsqrt(x - 1) * m.rsqrt(x + 1))
_cbrt = m.function("np.cbrt", "cbrt", lambda t, y, x: t / (3 * y * y))
_exp2 = m.function("np.exp2", "exp2", lambda t, y, x: t * y * math.log(2))
_copysign = m.function(
    "np.copysign", "copysign", lambda t, y, a, b: t * m.sign(a) * m.sign(y), None
)


class Arcsinh(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return _arcsinh(x)


class Arccosh(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return _arccosh(x)


class Cbrt(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return _cbrt(x)


class Exp2(Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return _exp2(x)


class Copysign(Elementwise):
    @staticmethod
    def value(x1: Expr, x2: Expr) -> Expr:
        return _copysign(x1, x2)


class Hypot(Elementwise):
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
        rest = m.fmod(x1, x2)
        return m.where(rest * m.sign(x2) < 0, rest + x2, rest)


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
