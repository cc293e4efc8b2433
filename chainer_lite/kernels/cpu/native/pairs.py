"""Arithmetic with twice the digits. A pair is a rounded vector, and what the rounding left out."""

from __future__ import annotations

import decimal
from typing import Any

import numpy as np

from chainer_lite.kernels.cpu.native.simd import fma, is_float32, negative
from chainer_lite.kernels.cpu.native.subroutines import inlined

Constant = tuple[float, ...]

WIDE = decimal.Context(prec=60)


def in_parts(number: decimal.Decimal) -> Constant:
    """Three float32 whose sum is nearest to a number, and then three such float64."""
    parts = []
    for kind in (np.float32, np.float64):
        rest = number
        for _ in range(3):
            parts.append(float(kind(float(rest))))
            rest = WIDE.subtract(rest, decimal.Decimal.from_float(parts[-1]))
    return tuple(parts)


@inlined
def parts_for(x: Any, constant: Constant) -> tuple[float, float, float]:
    """The parts of a constant that have the dtype of x."""
    if is_float32(x):
        return constant[0], constant[1], constant[2]
    return constant[3], constant[4], constant[5]


@inlined
def exact_sum(large: Any, small: Any) -> tuple[Any, Any]:
    total = large + small
    return total, (large - total) + small


@inlined
def exact_product(a: Any, b: Any) -> tuple[Any, Any]:
    product = a * b
    return product, fma(a, b, negative(product))


@inlined
def times_constant(high: Any, low: Any, constant: Constant) -> tuple[Any, Any]:
    first, second, _ = parts_for(high, constant)
    product = high * first
    return product, fma(low, first, fma(high, second, fma(high, first, negative(product))))
