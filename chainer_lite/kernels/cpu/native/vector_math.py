"""Vector math: exp, log and their kin on SIMD vectors, to within a few units in the last place."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from chainer_lite.kernels.cpu.native.simd import (
    absolute,
    copysign,
    is_float32,
    multiply_add,
    negative,
    power_of_two,
    split_exponent,
    where,
)
from chainer_lite.kernels.cpu.native.subroutines import inlined

# The first part has so few digits that its product with an exponent is exact.
LN2_HIGH, LN2_LOW = 0.693145751953125, 1.4286068203094173e-06
EXP_SERIES = tuple(1 / math.factorial(power) for power in range(2, 14))
_ATANH_SERIES = tuple(1 / (2 * power + 1) for power in range(1, 17))
_TAIL_CENTER = 5.0


def _tail_series(terms: int) -> tuple[float, ...]:
    """Fit `ndtr(-x) * exp(x * x / 2) * (1 + x)`, which is nearly constant, as `ndtr` uses it."""
    t = np.cos(np.linspace(np.pi, 0.7, 200))  # from 0 to where `erfc` would underflow
    # Few digits keep the squares exact.
    halves = (_TAIL_CENTER * (1 + t) / (1 - t) / math.sqrt(2)).astype(np.float32).astype(float)
    x = halves * math.sqrt(2)
    values = np.array([math.erfc(h) * math.exp(h * h) for h in halves]) / 2 * (1 + x)
    powers = np.vander((x - _TAIL_CENTER) / (x + _TAIL_CENTER), terms, increasing=True)
    series = np.zeros(terms)
    for _ in range(2):  # the second fit corrects the rounding errors of the first
        series += np.linalg.lstsq(powers, values - powers @ series)[0]
    return tuple(series.tolist())


_SHORT_TAIL_SERIES, _LONG_TAIL_SERIES = _tail_series(10), _tail_series(24)


@inlined
def maximum(a: Any, b: Any) -> Any:
    return where(a != a, a, where(b < a, a, b))  # the inner choice is one instruction


@inlined
def minimum(a: Any, b: Any) -> Any:
    return where(a != a, a, where(a < b, a, b))


@inlined
def sign(x: Any) -> Any:
    return where(x != x, x, (0 < x) - (x < 0))  # noqa: SIM300 - vectors have only < and <=


@inlined
def polynomial(x: Any, coefficients: tuple[float, ...], terms: int) -> Any:
    """Takes an even number of terms in pairs, which halves the chain of dependent steps."""
    total = multiply_add(x, coefficients[terms - 1], coefficients[terms - 2])
    for power in range(terms - 4, -1, -2):
        pair = multiply_add(x, coefficients[power + 1], coefficients[power])
        total = multiply_add(total, x * x, pair)
    return total


@inlined
def rounded_product(x: Any, factor: Any) -> Any:
    shift = 1.5 * 2.0**23 if is_float32(x) else 1.5 * 2.0**52
    return multiply_add(x, factor, shift) - shift


@inlined
def _small_expm1(r: Any) -> Any:
    return multiply_add(polynomial(r, EXP_SERIES, 6 if is_float32(r) else 12), r * r, r)


@inlined
def reduced(x: Any) -> tuple[Any, Any]:
    """n and q such that `exp(x) = 2 ** n * (1 + q)`."""
    n = rounded_product(x, 1 / math.log(2))
    return n, _small_expm1(multiply_add(n, -LN2_LOW, multiply_add(n, -LN2_HIGH, x)))


@inlined
def scaled(x: Any, n: Any) -> Any:
    """`x * 2 ** n`, where `2 ** n` itself may be out of range."""
    half = rounded_product(n, 0.5)
    return x * power_of_two(half) * power_of_two(n - half)


@inlined
def exp(x: Any) -> Any:
    limit = 104 if is_float32(x) else 746
    is_zero = x < -limit  # and arithmetic that underflows is slow
    n, q = reduced(where(is_zero, 0, where(limit < x, limit, x)))
    half = rounded_product(n, 0.5)  # 2 ** n itself may be out of range
    scale = power_of_two(half)
    return where(is_zero, 0, multiply_add(q, scale, scale) * power_of_two(n - half))


@inlined
def _scaled_down(n: Any, q: Any) -> Any:
    """`2 ** n * (1 + q)` for n up to 0, where the result may be subnormal."""
    scale = power_of_two(n + 64)
    return multiply_add(q, scale, scale) * 2.0**-64


@inlined
def _decay(x: Any) -> Any:
    """`exp(-abs(x))`, in fewer steps."""
    is_zero = (104 if is_float32(x) else 746) < absolute(x)
    n, q = reduced(where(is_zero, 0, negative(absolute(x))))
    return where(is_zero, 0, _scaled_down(n, q))


@inlined
def expm1(x: Any) -> Any:
    limit = 40  # beyond which one of the two terms vanishes beside the other
    n, q = reduced(where(x < -limit, -limit, x))
    scale = power_of_two(n)
    return where(limit < x, exp(x), where(x == 0, x, multiply_add(q, scale, scale - 1)))


@inlined
def tanh(x: Any) -> Any:
    size = absolute(x)
    n, q = reduced(where(20 < size, 40, size + size))  # noqa: SIM300
    scale = power_of_two(n)
    growth = multiply_add(q, scale, scale - 1)
    return copysign(growth / (growth + 2), x)


@inlined
def sigmoid(x: Any) -> Any:
    small = _decay(x)
    return where(x < 0, small, 1) / (1 + small)


@inlined
def _log_of_ratio(t: Any) -> Any:
    """`log((1 + t) / (1 - t))`, for t up to a third."""
    rest = t * t * polynomial(t * t, _ATANH_SERIES, 8 if is_float32(t) else 16)
    return multiply_add(t + t, rest, t + t)


@inlined
def softplus(x: Any) -> Any:
    small = _decay(x)
    near_zero = where(small < 1e-20, small, _log_of_ratio(small / (2 + small)))
    return where(x < 0, 0, x) + near_zero


@inlined
def near_one(x: Any) -> tuple[Any, Any]:
    """f within a factor of `sqrt(2)` of 1, and n, such that a positive x is `f * 2 ** n`."""
    is_tiny = x < 2.0**-100
    f, n = split_exponent(where(is_tiny, x * 2.0**64, x))
    is_high = math.sqrt(2) < f
    return where(is_high, f * 0.5, f), n + is_high - is_tiny * 64


@inlined
def log(x: Any) -> Any:
    f, n = near_one(x)
    y = multiply_add(n, LN2_HIGH, multiply_add(n, LN2_LOW, _log_of_ratio((f - 1) / (f + 1))))
    return where(x <= 0, where(x == 0, -math.inf, math.nan), where(x < math.inf, y, x))


@inlined
def log1p(x: Any) -> Any:
    rounded = 1 + x
    correction = (x - (rounded - 1)) / rounded
    return where(x == 0, x, log(rounded) + where(correction == correction, correction, 0))


@inlined
def _size_in_bell(x: Any) -> tuple[Any, Any]:
    """Whether `bell` is 0 here, and `abs(x)` where it is not."""
    is_zero = (14.5 if is_float32(x) else 38.7) < absolute(x)
    return is_zero, where(is_zero, 0, absolute(x))


@inlined
def bell(x: Any) -> Any:
    """`exp(-x * x / 2)`, in which the square is never rounded."""
    is_zero, size = _size_in_bell(x)
    n = rounded_product(size, size * (-0.5 / math.log(2)))
    r = multiply_add(n, -LN2_LOW, multiply_add(size, size * -0.5, n * -LN2_HIGH))
    return where(is_zero, 0, _scaled_down(n, _small_expm1(r)))


@inlined
def tail_over_bell(size: Any) -> Any:
    """`ndtr(-size) / bell(size)`, from 0 to where those underflow."""
    t = (size - _TAIL_CENTER) / (size + _TAIL_CENTER)
    if is_float32(size):
        series = polynomial(t, _SHORT_TAIL_SERIES, len(_SHORT_TAIL_SERIES))
    else:
        series = polynomial(t, _LONG_TAIL_SERIES, len(_LONG_TAIL_SERIES))
    return series / (1 + size)


@inlined
def ndtr(x: Any) -> Any:
    """The normal distribution function."""
    _, size = _size_in_bell(x)
    tail = bell(x) * tail_over_bell(size)
    return where(x < 0, tail, 1 - tail)
