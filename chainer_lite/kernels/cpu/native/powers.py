"""Powers, roots and logarithms to other bases, on SIMD vectors.

They work on pairs and round once, so a result that a float can hold is exact: `log10(1000)` is 3.
"""

from __future__ import annotations

import math
from typing import Any

from chainer_lite.kernels.cpu.native.pairs import (
    WIDE,
    exact_product,
    exact_sum,
    in_parts,
    times_constant,
)
from chainer_lite.kernels.cpu.native.simd import (
    absolute,
    any_lane,
    copysign,
    floor,
    fma,
    full_like,
    is_float32,
    negative,
    sqrt,
    where,
)
from chainer_lite.kernels.cpu.native.subroutines import inlined
from chainer_lite.kernels.cpu.native.vector_math import (
    EXP_SERIES,
    LN2_HIGH,
    LN2_LOW,
    near_one,
    polynomial,
    rounded_product,
    scaled,
)

_THIRD, _LN2 = in_parts(WIDE.divide(1, 3)), in_parts(WIDE.ln(2))
_LOG2_E, _LOG10_E = (in_parts(WIDE.divide(1, WIDE.ln(base))) for base in (2, 10))
_ATANH_TAIL = tuple(1 / power for power in range(5, 29, 2))


@inlined
def _log_as_pair(x: Any) -> tuple[Any, Any]:
    """`log(f)` is `2 * (t + t ** 3 / 3 + ...)`, of which two terms need more digits."""
    f, n = near_one(x)
    above = f + 1
    inverse = 1 / above
    t = (f - 1) * inverse
    t_low = (fma(negative(t), above, f - 1) - t * (f - (above - 1))) * inverse
    square, square_low = exact_product(t, t)
    cube, cube_low = exact_product(square, t)
    third, third_low = times_constant(cube, fma(square_low, t, cube_low), _THIRD)
    half, half_low = exact_sum(t, third)
    half_low += fma(t_low, fma(square, square, square), t_low) + third_low
    tail = polynomial(square, _ATANH_TAIL, 6 if is_float32(x) else 12)
    high, low = exact_sum(n * LN2_HIGH, half + half)
    high, low = exact_sum(high, fma(fma(cube * square, tail, half_low), 2, fma(n, LN2_LOW, low)))
    return where(x <= 0, where(x == 0, -math.inf, math.nan), where(x < math.inf, high, x)), low


@inlined
def exp_of_pair(high: Any, low: Any) -> Any:
    is_beyond = (104 if is_float32(high) else 746) < absolute(high)
    x = where(is_beyond, 0, high)  # arithmetic that underflows is slow
    n = rounded_product(x, 1 / math.log(2))
    r, r_low = exact_sum(fma(n, -LN2_HIGH, x), fma(n, -LN2_LOW, low))
    line, line_low = exact_sum(full_like(r, 1), r)
    series = polynomial(r, EXP_SERIES, 8 if is_float32(r) else 12)
    y = scaled(line + fma(r * r, series, fma(r_low, line, line_low)), n)
    return where(is_beyond, where(high < 0, 0, math.inf), y)


@inlined
def _log_times(x: Any, constant: tuple[float, ...]) -> Any:
    high, low = _log_as_pair(x)
    high, low = times_constant(high, low, constant)
    return where(low == low, high + low, high)


@inlined
def log2(x: Any) -> Any:
    return _log_times(x, _LOG2_E)


@inlined
def log10(x: Any) -> Any:
    return _log_times(x, _LOG10_E)


@inlined
def exp2(x: Any) -> Any:
    high, low = times_constant(x, full_like(x, 0), _LN2)
    return exp_of_pair(high, low)


@inlined
def cbrt(x: Any) -> Any:
    high, low = _log_as_pair(absolute(x))
    high, low = times_constant(high, low, _THIRD)
    return copysign(exp_of_pair(high, low), x)


@inlined
def power(base: Any, exponent: Any) -> Any:
    log_high, log_low = _log_as_pair(absolute(base))
    high, low = exact_product(log_high, exponent)
    y = exp_of_pair(high, fma(log_low, exponent, low))
    y = where((log_high == 0) | (exponent == 0), 1, y)  # even if the other is infinite or NaN
    is_whole = floor(exponent) == exponent
    signed = where(floor(exponent * 0.5) == exponent * 0.5, y, copysign(y, base))
    return where(is_whole, signed, where((base < 0) & (-math.inf < base), math.nan, y))


@inlined
def easy_power(base: Any, exponent: Any) -> Any:
    """`power`, if all lanes have the same exponent, which is -1, 0, 0.5, 1 or 2."""
    if any_lane(exponent == 1):
        return base
    if any_lane(exponent == 2):
        return base * base
    if any_lane(exponent == 0):
        return full_like(base, 1)
    return 1 / base if any_lane(exponent == -1) else sqrt(base)


@inlined
def constant_power(base: Any, exponent: Any) -> Any:
    """`power`, with the shortcuts that NumPy takes for an exponent that is a number."""
    for easy in (1.0, 2.0, 0.0, -1.0, 0.5):
        if not any_lane(exponent != easy):
            return easy_power(base, exponent)
    return power(base, exponent)


@inlined
def hypot(a: Any, b: Any) -> Any:
    a, b = absolute(a), absolute(b)
    large, small = where(a < b, b, a), where(a < b, a, b)
    # A power of two keeps the squares in range, and changes no digit.
    limit, factor = (2.0**50, 2.0**90) if is_float32(a) else (2.0**400, 2.0**700)
    is_huge, is_tiny = limit < large, large < 1 / limit
    scale = where(is_huge, 1 / factor, where(is_tiny, factor, 1))
    large, small = large * scale, small * scale
    first, first_low = exact_product(large, large)
    second, second_low = exact_product(small, small)
    total, total_low = exact_sum(first, second)
    y = sqrt(total)
    excess = fma(negative(y), y, total) + (total_low + first_low + second_low)
    y = where(y == 0, y, y + excess / (y + y))
    y = y * where(is_huge, factor, where(is_tiny, 1 / factor, 1))
    return where((a == math.inf) | (b == math.inf), math.inf, y)
