"""The trigonometric functions and their inverses, on SIMD vectors."""

from __future__ import annotations

import decimal
import math
from typing import Any

from chainer_lite.kernels.cpu.native.libm import cos_by_lane, sin_by_lane, tan_by_lane
from chainer_lite.kernels.cpu.native.pairs import WIDE, exact_product, in_parts, parts_for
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
from chainer_lite.kernels.cpu.native.vector_math import polynomial, rounded_product

_PI = decimal.Decimal("3.14159265358979323846264338327950288419716939937510582097494")
_RIGHT_ANGLE = in_parts(WIDE.divide(_PI, 2))
_SIN_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9))
_COS_SERIES = tuple((-1) ** k / math.factorial(2 * k) for k in range(2, 10))
_ARCTAN_SERIES = tuple((-1) ** k / (2 * k + 1) for k in range(1, 25))


@inlined
def _is_huge(x: Any) -> Any:
    """Whether three parts of pi have too few digits to reduce x."""
    return (2.0**18 if is_float32(x) else 2.0**40) < absolute(x)


@inlined
def _in_right_angles(x: Any) -> tuple[Any, Any, Any]:
    """The nearest number of right angles, and the sine and the cosine of the rest."""
    first, second, third = parts_for(x, _RIGHT_ANGLE)
    n = rounded_product(x, 2 / math.pi)
    rough = fma(n, -first, x)  # which is exact
    step, step_low = exact_product(n, full_like(x, -second))
    r = rough + step
    taken = r - rough  # either term may be the larger
    r_low = (rough - (r - taken)) + (step - taken) + fma(n, -third, step_low)

    square, terms = r * r, 4 if is_float32(x) else 8
    parabola = fma(r * -0.5, r, 1)
    parabola_low = fma(r * -0.5, r, 1 - parabola) - r * r_low
    sine = r + fma(r * square, polynomial(square, _SIN_SERIES, terms), r_low * parabola)
    cosine = parabola + fma(square * square, polynomial(square, _COS_SERIES, terms), parabola_low)
    return n, sine, cosine


@inlined
def _turned(n: Any, sine: Any, cosine: Any) -> Any:
    """The sine of an angle that is n right angles larger."""
    y = where(floor(n * 0.5) == n * 0.5, sine, cosine)
    return where(n * 0.25 - floor(n * 0.25) < 0.5, y, negative(y))


@inlined
def sin(x: Any) -> Any:
    n, sine, cosine = _in_right_angles(x)
    y = where(x == 0, x, _turned(n, sine, cosine))
    return where(_is_huge(x), sin_by_lane(x), y) if any_lane(_is_huge(x)) else y


@inlined
def cos(x: Any) -> Any:
    n, sine, cosine = _in_right_angles(x)
    y = _turned(n + 1, sine, cosine)
    return where(_is_huge(x), cos_by_lane(x), y) if any_lane(_is_huge(x)) else y


@inlined
def tan(x: Any) -> Any:
    n, sine, cosine = _in_right_angles(x)
    is_even = floor(n * 0.5) == n * 0.5
    y = where(x == 0, x, where(is_even, sine, negative(cosine)) / where(is_even, cosine, sine))
    return where(_is_huge(x), tan_by_lane(x), y) if any_lane(_is_huge(x)) else y


@inlined
def arctan2(y: Any, x: Any) -> Any:
    """The angle from the nearest axis or diagonal has a tangent t of at most a half."""
    is_steep, is_left = absolute(x) < absolute(y), copysign(1, x) < 0
    small, large = absolute(where(is_steep, x, y)), absolute(where(is_steep, y, x))
    is_diagonal = (large < small + small) | (small == math.inf)
    scale = where(large < 1, 1, 0.5)  # so that the sum cannot overflow
    rise = where(is_diagonal, (small - large) * scale, small)
    t = rise / where(is_diagonal, fma(small, scale, large * scale), large)
    t = where(small == large, 0, t)  # also for two zeros or infinities
    angle = fma(t * (t * t), polynomial(t * t, _ARCTAN_SERIES, 10 if is_float32(x) else 24), t)

    n = where(is_steep, 1 - is_diagonal * 0.5, is_diagonal * 0.5)
    n, angle = where(is_left, 2 - n, n), where(is_steep == is_left, angle, negative(angle))
    first, second, _ = parts_for(x, _RIGHT_ANGLE)
    return copysign(fma(n, first, fma(n, second, angle)), y)


@inlined
def arctan(x: Any) -> Any:
    return arctan2(x, full_like(x, 1))


@inlined
def arcsin(x: Any) -> Any:
    return arctan2(x, sqrt(fma(negative(x), x, 1)))


@inlined
def arccos(x: Any) -> Any:
    return arctan2(sqrt(fma(negative(x), x, 1)), x)
