"""SIMD loads and stores. A place is a pointer or an array, and an index from it.

Nothing here checks bounds. `count` is the number of elements that are left, and only so many lanes
are touched. `step` is the distance between the elements of neighbouring lanes.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from chainer_lite.kernels.cpu.native.instructions import INT32, INT64, call, instruction
from chainer_lite.kernels.cpu.native.simd import Vector, bits, repeated, vector_of


def _field(builder: Any, object_id: Any, base: type, kind: Any) -> Any:
    """Emit a load of what a Python object holds after the fields of its base."""
    address = builder.add(object_id, INT64(base.__basicsize__))
    return builder.load(builder.inttoptr(address, kind.as_pointer()))


@instruction(lambda array_id, like: types.CPointer(like))
def elements(builder: Any, array_id: Any, like: Any) -> Any:
    """The first element of the NumPy array with this `id`, whose dtype is that of `like`.

    This is `PyArray_DATA`. Passing the array itself would cost more than a small kernel does, and
    would compile the kernel again for each number of axes and each layout.
    """
    return _field(builder, array_id, object, like.type.as_pointer())


@instruction(types.int64)
def item_id(builder: Any, tuple_id: Any, index: Any) -> Any:
    """`PyTuple_GET_ITEM`. Through a tuple's id, one signature serves any number of operands."""
    return _field(builder, builder.add(tuple_id, builder.mul(index, INT64(8))), tuple, INT64)


@instruction(types.float64)
def float_of(builder: Any, float_id: Any) -> Any:
    """`PyFloat_AS_DOUBLE`."""
    return _field(builder, float_id, object, ir.DoubleType())


@instruction(lambda place, index: types.CPointer(place.dtype))
def at(builder: Any, place: Any, index: Any) -> Any:
    return builder.gep(place, [index])


@instruction(types.int64)
def lanes_of(builder: Any, place: Any) -> Any:
    return INT64(vector_of(place.type.pointee).count)


def emit_load(builder: Any, place: Any, index: Any) -> Any:
    vector = vector_of(place.type.pointee)
    return builder.load(builder.bitcast(builder.gep(place, [index]), vector.as_pointer()), align=1)


def emit_store(builder: Any, place: Any, index: Any, x: Any) -> None:
    builder.store(x, builder.bitcast(builder.gep(place, [index]), x.type.as_pointer()), align=1)


def _loaded(place: Any, *_: Any) -> Vector:
    return Vector(place.dtype)


load_whole = instruction(_loaded)(emit_load)
store_whole = instruction(types.void)(emit_store)


def _is_whole(builder: Any, vector: Any, count: Any, step: Any) -> Any:
    is_long = builder.icmp_signed(">=", count, INT64(vector.count))
    return builder.and_(is_long, builder.icmp_signed("==", step, INT64(1)))


def _lane_places(builder: Any, first: Any, lanes: int, count: Any, step: Any) -> list[Any]:
    """The lanes from `count` on repeat the last element, which needs no branch."""
    last, places = builder.sub(count, INT64(1)), []
    for lane in map(INT64, range(lanes)):
        lane = builder.select(builder.icmp_signed("<", lane, count), lane, last)
        places.append(builder.gep(first, [builder.mul(lane, step)]))
    return places


@instruction(_loaded)
def load(builder: Any, place: Any, index: Any, count: Any, step: Any) -> Any:
    """Lanes from `count` on hold the last element again."""
    vector, first = vector_of(place.type.pointee), builder.gep(place, [index])
    result = cgutils.alloca_once(builder, vector)
    with builder.if_else(_is_whole(builder, vector, count, step), likely=True) as (whole, other):
        with whole:
            builder.store(emit_load(builder, place, index), result)
        with other, builder.if_else(cgutils.is_null(builder, step)) as (constant, scattered):
            with constant:
                builder.store(repeated(builder, builder.load(first), vector.count), result)
            with scattered:
                x = vector(ir.Undefined)
                for lane, one in enumerate(_lane_places(builder, first, vector.count, count, step)):
                    x = builder.insert_element(x, builder.load(one), INT32(lane))
                builder.store(x, result)
    return builder.load(result)


@instruction(types.void)
def store(builder: Any, place: Any, index: Any, count: Any, step: Any, x: Any) -> None:
    first = builder.gep(place, [index])
    with builder.if_else(_is_whole(builder, x.type, count, step), likely=True) as (whole, other):
        with whole:
            emit_store(builder, place, index, x)
        with other:
            places = _lane_places(builder, first, x.type.count, count, step)
            for lane in reversed(range(x.type.count)):  # the last element's own lane wins
                builder.store(builder.extract_element(x, INT32(lane)), places[lane])


@instruction(types.void)
def add_in_float64(builder: Any, sums: Any, index: Any, x: Any) -> None:
    """Add all lanes to as many float64 sums."""
    wide = ir.VectorType(ir.DoubleType(), x.type.count)
    home = builder.bitcast(builder.gep(sums, [index]), wide.as_pointer())
    term = builder.fpext(x, wide) if bits(x.type.element) == 32 else x
    builder.store(builder.fadd(builder.load(home, align=1), term), home, align=1)


@instruction(lambda like, count: types.CPointer(like))
def on_stack(builder: Any, like: Any, count: Any) -> Any:
    """Room for a few elements, aligned to a cache line, until the caller returns."""
    room = builder.alloca(like.type, count)
    room.align = 64
    return room


@instruction(lambda place: types.CPointer(place.dtype))
def aligned(builder: Any, place: Any) -> Any:
    """The first cache line that starts at or after a place."""
    address = builder.add(builder.ptrtoint(place, INT64), INT64(63))
    return builder.inttoptr(builder.and_(address, INT64(-64)), place.type)


@instruction(types.void)
def prefetch(builder: Any, place: Any, index: Any) -> None:
    """Start to load a cache line. The place need not exist."""
    address = builder.bitcast(builder.gep(place, [index]), cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(3), INT32(1))


@instruction(types.void)
def transpose_square(builder: Any, target: Any, target_pitch: Any, source: Any, pitch: Any) -> None:
    """Copy as many vectors as each has lanes, with rows and columns exchanged."""
    lanes = vector_of(source.type.pointee).count
    rows = [emit_load(builder, source, builder.mul(pitch, INT64(r))) for r in range(lanes)]
    size = lanes
    while size := size // 2:  # exchange the blocks of this size that lie off the diagonal
        left = [lanes + j - size if j & size else j for j in range(lanes)]
        masks = [ir.VectorType(INT32, lanes)([j + shift for j in left]) for shift in (0, size)]
        rows = [
            builder.shuffle_vector(rows[r & ~size], rows[r | size], masks[bool(r & size)])
            for r in range(lanes)
        ]
    for r, row in enumerate(rows):
        emit_store(builder, target, builder.mul(target_pitch, INT64(r)), row)
