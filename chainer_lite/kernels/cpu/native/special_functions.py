"""The error functions and the logarithm of the gamma function, on SIMD vectors."""

from __future__ import annotations

import math
from typing import Any

from chainer_lite.kernels.cpu.native.libm import lgamma_by_lane
from chainer_lite.kernels.cpu.native.pairs import exact_product
from chainer_lite.kernels.cpu.native.powers import exp_of_pair
from chainer_lite.kernels.cpu.native.simd import (
    absolute,
    copysign,
    fma,
    is_float32,
    negative,
    where,
)
from chainer_lite.kernels.cpu.native.subroutines import inlined
from chainer_lite.kernels.cpu.native.vector_math import polynomial, tail_over_bell

# Of `erf(x) / x - 1`, in powers of the square.
_ERF_SERIES = (
    0.12837916709551257,  # 2 / sqrt(pi) - 1
    *[2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(1, 18)],
)


@inlined
def _small_erf(x: Any) -> Any:
    """For x up to 1."""
    return fma(x, polynomial(x * x, _ERF_SERIES, 10 if is_float32(x) else 18), x)


@inlined
def _tail(x: Any, limit: float) -> Any:
    """`erfc(abs(x))`, which stays constant from `limit` on."""
    size = where(limit < absolute(x), limit, absolute(x))
    high, low = exact_product(size, negative(size))
    return exp_of_pair(high, low) * (2 * tail_over_bell(size * math.sqrt(2)))


@inlined
def erf(x: Any) -> Any:
    return where(absolute(x) < 1, _small_erf(x), copysign(1 - _tail(x, 6.0), x))


@inlined
def erfc(x: Any) -> Any:
    tail = _tail(x, 28.0)
    return where(absolute(x) < 0.75, 1 - _small_erf(x), where(x < 0, 2 - tail, tail))


@inlined
def gammaln(x: Any) -> Any:
    return where(x == -math.inf, x, lgamma_by_lane(x))  # SciPy and C differ there
