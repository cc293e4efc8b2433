"""Converting vectors between the types in which arrays are stored and those of arithmetic."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from chainer_lite.kernels.cpu.native.instructions import INT32
from chainer_lite.kernels.cpu.native.simd import bits

_SHORT, _HALF = ir.IntType(16), ir.HalfType()


class Narrow(types.Type):  # type: ignore[misc]
    """A 16-bit float, which Numba lacks. Only vectors can be loaded and stored in it."""


class _NarrowModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Narrow) -> None:
        super().__init__(manager, kind, _HALF if kind.name == "Float16" else _SHORT)


register_model(Narrow)(_NarrowModel)
BFLOAT16, FLOAT16 = Narrow("Bfloat16"), Narrow("Float16")


def working_type(stored: Any) -> Any:
    return types.float32 if isinstance(stored, Narrow) else stored


def working_element(stored: Any) -> Any:
    """`working_type`, for LLVM's types."""
    return ir.FloatType() if stored in (_SHORT, _HALF) else stored


def stored_bits(element: Any) -> int:
    if isinstance(element, ir.IntType):
        return int(element.width)
    return 16 if element == _HALF else bits(element)


def converted(builder: Any, x: Any, element: Any) -> Any:
    """Emit the conversion of each lane. Floats round to the nearest, and ties to even."""
    source, vector = x.type.element, ir.VectorType(element, x.type.count)
    if source == element:
        return x
    if source == _SHORT:
        words = ir.VectorType(INT32, vector.count)
        return builder.bitcast(builder.shl(builder.zext(x, words), words(16)), vector)
    if element == _SHORT:
        return builder.trunc(_bfloat16_bits(builder, x), vector)
    if isinstance(source, ir.IntType):
        return builder.sitofp(x, vector)
    if isinstance(element, ir.IntType):
        return builder.fptosi(x, vector)
    is_wider = stored_bits(element) > stored_bits(source)
    return (builder.fpext if is_wider else builder.fptrunc)(x, vector)


def _bfloat16_bits(builder: Any, x: Any) -> Any:
    words = ir.VectorType(INT32, x.type.count)
    whole = builder.bitcast(x, words)
    high = builder.lshr(whole, words(16))
    half = builder.add(builder.and_(high, words(1)), words(0x7FFF))
    rounded = builder.lshr(builder.add(whole, half), words(16))
    quiet_nan = builder.or_(high, words(0x40))
    return builder.select(builder.fcmp_unordered("uno", x, x), quiet_nan, rounded)
