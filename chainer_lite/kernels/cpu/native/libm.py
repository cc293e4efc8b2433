"""The C library's functions on SIMD vectors: a call for each lane, in float64."""

from __future__ import annotations

import sys
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from chainer_lite.kernels.cpu.native.instructions import INT32, call, instruction
from chainer_lite.kernels.cpu.native.simd import the_vector

_DOUBLE = ir.DoubleType()


def _each_lane(builder: Any, name: str, vectors: list[Any], *shared: Any) -> Any:
    kind = vectors[0].type
    result = cgutils.alloca_once_value(builder, vectors[0])
    with cgutils.for_range(builder, INT32(kind.count)) as loop:
        numbers = [builder.fpext(builder.extract_element(x, loop.index), _DOUBLE) for x in vectors]
        y = builder.fptrunc(call(builder, name, _DOUBLE, *numbers, *shared), kind.element)
        builder.store(builder.insert_element(builder.load(result), y, loop.index), result)
    return builder.load(result)


@instruction(the_vector)
def sin_by_lane(builder: Any, x: Any) -> Any:
    return _each_lane(builder, "sin", [x])


@instruction(the_vector)
def cos_by_lane(builder: Any, x: Any) -> Any:
    return _each_lane(builder, "cos", [x])


@instruction(the_vector)
def tan_by_lane(builder: Any, x: Any) -> Any:
    return _each_lane(builder, "tan", [x])


@instruction(the_vector)
def fmod_by_lane(builder: Any, a: Any, b: Any) -> Any:
    return _each_lane(builder, "fmod", [a, b])


@instruction(the_vector)
def lgamma_by_lane(builder: Any, x: Any) -> Any:
    if sys.platform == "win32":
        return _each_lane(builder, "lgamma", [x])
    # POSIX's `lgamma` writes the sign to a global, which all threads would contend for.
    return _each_lane(builder, "lgamma_r", [x], cgutils.alloca_once(builder, INT32))
