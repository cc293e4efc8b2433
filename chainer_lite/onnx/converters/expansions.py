"""The functions of floats that ONNX has no node for, as formulas of those that it has.

Each keeps the digits that the function exists for, and is right at zeros and infinities. ONNX
Runtime's Where may drop the sign of a zero, so a sign is always put on by multiplying.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import scipy.special
from numpy.polynomial import chebyshev

from chainer_lite.formulas import m
from chainer_lite.formulas.expressions import Expr, as_expr

EXPANSIONS: dict[str, Callable[..., Expr]] = {
    "deg2rad": lambda x: x * (math.pi / 180),
    "exp2": lambda x: m.power(2, x),
    "fabs": m.absolute,
    "fmax": lambda a, b: m.where(m.not_equal(a, a) | (a < b), b, a),
    "fmin": lambda a, b: m.where(m.not_equal(a, a) | (a > b), b, a),
    "rad2deg": lambda x: x * (180 / math.pi),
    "rsqrt": lambda x: 1 / m.sqrt(x),
    "square": lambda x: x * x,
}

_ERFCX_DEGREE = 22  # which reaches the precision of float64
_ERFCX_SCALE = 4


def _expansion(function: Callable[..., Expr]) -> Callable[..., Expr]:
    EXPANSIONS[function.__name__] = function
    return function


@_expansion
def isfinite(x: Expr) -> Expr:
    return m.absolute(x) < math.inf


@_expansion
def signbit(x: Expr) -> Expr:
    return (x < 0) | (1 / x < 0)


@_expansion
def copysign(a: Expr, b: Expr) -> Expr:
    return m.absolute(a) * m.where(signbit(b), -1, 1)


@_expansion
def trunc(x: Expr) -> Expr:
    return copysign(m.floor(m.absolute(x)), x)


def _truncation_is_too_high(a: Expr, b: Expr) -> Expr:
    return m.sign(m.fmod(a, b)) * m.sign(b) < 0


@_expansion
def remainder(a: Expr, b: Expr) -> Expr:
    return copysign(m.fmod(a, b) + m.where(_truncation_is_too_high(a, b), b, 0), b)


@_expansion
def floor_divide(a: Expr, b: Expr) -> Expr:
    """`floor(a / b)` is too large where the quotient rounds up."""
    whole = m.rint((a - m.fmod(a, b)) / b - _truncation_is_too_high(a, b))
    return copysign(m.where(m.equal(b, 0), a / b, whole), a / b)


@_expansion
def cbrt(x: Expr) -> Expr:
    """A step of Newton's method removes the error that comes from rounding 1 / 3."""
    root = copysign(m.power(m.absolute(x), 1 / 3), x)
    return root - m.where(isfinite(x / root), (root - x / root / root) / 3, 0)


@_expansion
def hypot(a: Expr, b: Expr) -> Expr:
    a, b = m.absolute(a), m.absolute(b)
    larger = m.maximum(a, b)
    ratio = m.minimum(a, b) / m.where(m.equal(larger, 0), 1, larger)
    is_infinite = m.equal(a, math.inf) | m.equal(b, math.inf)
    return m.where(is_infinite, math.inf, larger * m.sqrt(1 + ratio * ratio))


@_expansion
def arctan2(a: Expr, b: Expr) -> Expr:
    rise, run = m.absolute(a), m.absolute(b)
    angle = m.arctan(m.where(m.equal(rise, run), m.sign(rise), rise / run))
    return copysign(m.where(signbit(b), math.pi - angle, angle), a)


@_expansion
def expm1(x: Expr) -> Expr:
    return m.tanh(x / 2) * (m.exp(x) + 1)


@_expansion
def log1p(x: Expr) -> Expr:
    """The rounding error of 1 + x cancels in the quotient."""
    total = 1 + x
    return x * m.where(m.equal(total, 1) | m.equal(x, math.inf), 1, m.log(total) / (total - 1))


def _logarithm(x: Expr, base: float) -> Expr:
    """It is whole at the powers of the base, since models round it to choose a bucket."""
    y = m.log(x) / math.log(base)
    return m.where(m.equal(m.power(base, m.rint(y)), x), m.rint(y), y)


EXPANSIONS.update(log2=lambda x: _logarithm(x, 2), log10=lambda x: _logarithm(x, 10))


@_expansion
def logaddexp(a: Expr, b: Expr) -> Expr:
    return m.maximum(a, b) + log1p(m.exp(m.where(m.equal(a, b), 0, -m.absolute(a - b))))


@_expansion
def precise_sigmoid(x: Expr) -> Expr:
    """ONNX Runtime's Sigmoid has an absolute error of 1e-7, which swamps its lower tail."""
    return m.exp(m.minimum(x, 0)) / (1 + m.exp(-m.absolute(x)))


def _erfcx_of_magnitude(x: Expr) -> Expr:
    """`erfcx(|x|) / u` is smooth in `u = 1 / (1 + |x| / scale)`, so a polynomial fits it."""
    ts = chebyshev.chebpts1(_ERFCX_DEGREE + 1)
    us = (ts + 1) / 2
    series = chebyshev.chebfit(
        ts, scipy.special.erfcx(_ERFCX_SCALE / us - _ERFCX_SCALE) / us, _ERFCX_DEGREE
    )
    highest, *others = chebyshev.cheb2poly(series)[::-1].tolist()
    u = _ERFCX_SCALE / (m.absolute(x) + _ERFCX_SCALE)
    total = highest
    for coefficient in others:
        total = total * (2 * u - 1) + coefficient
    return u * as_expr(total)


@_expansion
def erfcx(x: Expr) -> Expr:
    tail = _erfcx_of_magnitude(x)
    return m.where(x < 0, 2 * m.exp(x * x) - tail, tail)


@_expansion
def erfc(x: Expr) -> Expr:
    tail = _erfcx_of_magnitude(x) * m.exp(-x * x)
    return m.where(x < 0, 2 - tail, tail)


@_expansion
def ndtr(x: Expr) -> Expr:
    tail = _erfcx_of_magnitude(x * math.sqrt(0.5)) / 2 * m.exp(-0.5 * x * x)
    return m.where(x < 0, tail, 1 - tail)


@_expansion
def log_ndtr(x: Expr) -> Expr:
    scaled, exponent = _erfcx_of_magnitude(x * math.sqrt(0.5)) / 2, -0.5 * x * x
    return m.where(x < 0, m.log(scaled) + exponent, log1p(-scaled * m.exp(exponent)))
