"""Division with a remainder on SIMD vectors, with NumPy's results to the last bit."""

from __future__ import annotations

from typing import Any

from chainer_lite.kernels.cpu.native.libm import fmod_by_lane
from chainer_lite.kernels.cpu.native.simd import (
    absolute,
    any_lane,
    ceil,
    copysign,
    floor,
    fma,
    is_float32,
    negative,
    where,
)
from chainer_lite.kernels.cpu.native.subroutines import inlined


@inlined
def fmod(a: Any, b: Any) -> Any:
    size, step = absolute(a), absolute(b)
    count = floor(size / step)
    if any_lane((2.0**23 if is_float32(a) else 2.0**52) < count):  # it may have lost digits
        return fmod_by_lane(a, b)
    rest = fma(negative(count), step, size)  # negative if the quotient was rounded up
    return where(size < step, a, copysign(where(rest < 0, rest + step, rest), a))


@inlined
def remainder(a: Any, b: Any) -> Any:
    rest = fmod(a, b)
    return copysign(where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest), b)


@inlined
def floor_divide(a: Any, b: Any) -> Any:
    rest = fmod(a, b)
    quotient = (a - rest) / b - ((rest != 0) & ((rest < 0) != (b < 0)))
    whole = where(quotient - floor(quotient) <= 0.5, floor(quotient), ceil(quotient))
    return where(b == 0, a / b, copysign(whole, a / b))
