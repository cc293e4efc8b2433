"""A SIMD vector of floats, as a type of Numba's. LLVM lowers it to AVX-512, AVX2 or NEON.

Operators work lane by lane and round as NumPy does. A comparison gives 1 or 0 in each lane. Beside
a vector, a number stands for a vector of that number.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from chainer_lite.kernels.cpu.native.instructions import INT32, INT64, call, instruction
from chainer_lite.kernels.cpu.native.target import VECTOR_BYTES


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


def bits(element: Any) -> int:
    return 32 if element == ir.FloatType() else 64


def vector_of(element: Any) -> Any:
    return ir.VectorType(element, VECTOR_BYTES * 8 // bits(element))


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, vector_of(manager.lookup(kind.dtype).get_value_type()))


register_model(Vector)(_VectorModel)


def the_vector(*kinds: Any) -> Vector | None:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def repeated(builder: Any, value: Any, count: int) -> Any:
    empty = ir.VectorType(value.type, count)(ir.Undefined)
    first = builder.insert_element(empty, value, INT32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(INT32, count)(None))


def _as_vectors(builder: Any, *values: Any) -> list[Any]:
    kind = next(value.type for value in values if isinstance(value.type, ir.VectorType))

    def converted(number: Any) -> Any:
        if isinstance(number.type, ir.IntType):
            return builder.sitofp(number, kind.element)
        return (builder.fptrunc if bits(kind.element) == 32 else builder.fpext)(
            number, kind.element
        )

    return [x if x.type == kind else repeated(builder, converted(x), kind.count) for x in values]


def _built_in(builder: Any, name: str, *values: Any) -> Any:
    vectors = _as_vectors(builder, *values)
    kind = vectors[0].type
    return call(builder, f"llvm.{name}.v{kind.count}f{bits(kind.element)}", kind, *vectors)


def _is_true(builder: Any, x: Any) -> Any:
    return builder.fcmp_unordered("!=", x, x.type(None))


def _overload(function: Callable[[Any, Any], Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b = _as_vectors(builder, *values)
        result = emit(builder, a, b)
        return result if result.type == a.type else builder.uitofp(result, a.type)

    type_callable(function)(lambda context: lambda a, b: the_vector(a, b))
    for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *pair)(generate)


for _function, _emit in {
    operator.add: lambda builder, a, b: builder.fadd(a, b),
    operator.iadd: lambda builder, a, b: builder.fadd(a, b),
    operator.sub: lambda builder, a, b: builder.fsub(a, b),
    operator.mul: lambda builder, a, b: builder.fmul(a, b),
    operator.truediv: lambda builder, a, b: builder.fdiv(a, b),
    operator.lt: lambda builder, a, b: builder.fcmp_ordered("<", a, b),
    operator.le: lambda builder, a, b: builder.fcmp_ordered("<=", a, b),
    operator.eq: lambda builder, a, b: builder.fcmp_ordered("==", a, b),
    operator.ne: lambda builder, a, b: builder.fcmp_unordered("!=", a, b),
    operator.and_: lambda builder, a, b: builder.and_(_is_true(builder, a), _is_true(builder, b)),
    operator.or_: lambda builder, a, b: builder.or_(_is_true(builder, a), _is_true(builder, b)),
}.items():
    _overload(_function, _emit)


@instruction(Vector)
def broadcast(builder: Any, number: Any) -> Any:
    return repeated(builder, number, vector_of(number.type).count)


@instruction(the_vector)
def full_like(builder: Any, x: Any, number: Any) -> Any:
    return _as_vectors(builder, x, number)[1]


@instruction(types.int64)
def lane_count(builder: Any, x: Any) -> Any:
    return INT64(x.type.count)


@instruction(types.boolean)
def is_float32(builder: Any, x: Any) -> Any:
    return ir.IntType(1)(bits(x.type.element) == 32)


@instruction(the_vector)
def where(builder: Any, condition: Any, a: Any, b: Any) -> Any:
    condition, a, b = _as_vectors(builder, condition, a, b)
    return builder.select(_is_true(builder, condition), a, b)


@instruction(types.boolean)
def any_lane(builder: Any, condition: Any) -> Any:
    name = f"llvm.vector.reduce.or.v{condition.type.count}i1"
    return call(builder, name, ir.IntType(1), _is_true(builder, condition))


def first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    """Emit the mask of the lanes before `count`."""
    numbers = ir.VectorType(INT32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, repeated(builder, builder.trunc(count, INT32), lanes))


@instruction(the_vector)
def filled_from(builder: Any, x: Any, count: Any, fill: Any) -> Any:
    """x, with `fill` in the lanes from `count` on."""
    return builder.select(first_lanes(builder, count, x.type.count), *_as_vectors(builder, x, fill))


@instruction(the_vector)
def negative(builder: Any, x: Any) -> Any:
    return builder.fneg(x)


@instruction(the_vector)
def absolute(builder: Any, x: Any) -> Any:
    return _built_in(builder, "fabs", x)


@instruction(the_vector)
def sqrt(builder: Any, x: Any) -> Any:
    return _built_in(builder, "sqrt", x)


@instruction(the_vector)
def copysign(builder: Any, x: Any, sign: Any) -> Any:
    return _built_in(builder, "copysign", x, sign)


@instruction(the_vector)
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, in one instruction where the processor has it."""
    return _built_in(builder, "fmuladd", a, b, c)


@instruction(the_vector)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with one rounding, also on a processor where that is slow."""
    return _built_in(builder, "fma", a, b, c)


@instruction(the_vector)
def floor(builder: Any, x: Any) -> Any:
    return _built_in(builder, "floor", x)


@instruction(the_vector)
def ceil(builder: Any, x: Any) -> Any:
    return _built_in(builder, "ceil", x)


@instruction(the_vector)
def trunc(builder: Any, x: Any) -> Any:
    return _built_in(builder, "trunc", x)


@instruction(the_vector)
def rint(builder: Any, x: Any) -> Any:
    return _built_in(builder, "rint", x)


def _format(x: Any) -> tuple[int, int]:
    """The number of bits of the fraction, and the bias of the exponent."""
    return (23, 127) if bits(x.type.element) == 32 else (52, 1023)


def _as_integers(builder: Any, x: Any) -> Any:
    return builder.bitcast(x, ir.VectorType(ir.IntType(bits(x.type.element)), x.type.count))


@instruction(the_vector)
def power_of_two(builder: Any, n: Any) -> Any:
    """`2 ** n`, where n rounds to an exponent of a normal number."""
    digits, bias = _format(n)
    # The sum holds the biased exponent in its last bits.
    moved = _as_integers(builder, builder.fadd(n, n.type(float(2**digits + bias))))
    return builder.bitcast(builder.shl(moved, moved.type(digits)), n.type)


@instruction(lambda x: types.UniTuple(x, 2))
def split_exponent(builder: Any, x: Any) -> Any:
    """f from 1 up to 2, and n, such that a positive normal x is `f * 2 ** n`."""
    kind, (digits, bias), integers = x.type, _format(x), _as_integers(builder, x)
    fraction = builder.and_(integers, integers.type(2**digits - 1))
    exponent = builder.lshr(integers, integers.type(digits))
    f, moved = [
        builder.bitcast(builder.or_(part, integers.type(bias + shift << digits)), kind)
        for part, shift in ((fraction, 0), (exponent, digits))
    ]
    return cgutils.pack_array(builder, [f, builder.fsub(moved, kind(float(2**digits + bias)))])


@instruction(lambda x: x.dtype)
def lane_sum(builder: Any, x: Any) -> Any:
    count = x.type.count
    while count := count // 2:
        order = [(lane + count) % x.type.count for lane in range(x.type.count)]
        x = builder.fadd(x, builder.shuffle_vector(x, x, ir.VectorType(INT32, len(order))(order)))
    return builder.extract_element(x, INT32(0))


@instruction(lambda x: x.dtype)
def lane_max(builder: Any, x: Any) -> Any:
    """The largest lane that is not NaN."""
    kind = x.type
    return call(
        builder, f"llvm.vector.reduce.fmax.v{kind.count}f{bits(kind.element)}", kind.element, x
    )
