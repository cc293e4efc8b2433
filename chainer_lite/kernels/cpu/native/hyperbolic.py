"""The hyperbolic functions and their inverses, on SIMD vectors. `tanh` is in `vector_math`."""

from __future__ import annotations

import math
from typing import Any

from chainer_lite.kernels.cpu.native.simd import (
    absolute,
    copysign,
    is_float32,
    multiply_add,
    power_of_two,
    sqrt,
    where,
)
from chainer_lite.kernels.cpu.native.subroutines import inlined
from chainer_lite.kernels.cpu.native.vector_math import log1p, reduced, scaled

_HUGE = 2.0**60  # 1 vanishes beside it, and its square is still a float32


@inlined
def _growth(x: Any) -> tuple[Any, Any]:
    """`reduced(abs(x))`, up to a size at which half the exponential overflows."""
    limit = 90 if is_float32(x) else 711
    return reduced(where(limit < absolute(x), limit, absolute(x)))  # type: ignore[no-any-return]


@inlined
def sinh(x: Any) -> Any:
    n, q = _growth(x)
    scale = power_of_two(n)
    excess = multiply_add(q, scale, scale - 1)
    y = where(n < 30, (excess + excess / (excess + 1)) * 0.5, scaled(1 + q, n - 1))
    return copysign(y, x)


@inlined
def cosh(x: Any) -> Any:
    n, q = _growth(x)
    half = scaled(1 + q, n - 1)
    return half + 0.25 / half


@inlined
def arcsinh(x: Any) -> Any:
    size = absolute(x)
    excess, is_huge = size + x * x / (1 + sqrt(multiply_add(x, x, 1))), _HUGE < size  # noqa: SIM300
    return copysign(log1p(where(is_huge, size, excess)) + is_huge * math.log(2), x)


@inlined
def arccosh(x: Any) -> Any:
    excess, is_huge = x - 1 + sqrt((x - 1) * (x + 1)), _HUGE < x  # noqa: SIM300
    return where(x < 1, math.nan, log1p(where(is_huge, x, excess)) + is_huge * math.log(2))


@inlined
def arctanh(x: Any) -> Any:
    size = absolute(x)
    return copysign(log1p((size + size) / (1 - size)) * 0.5, x)
