"""SIMD loads and stores. A place is a pointer, and an index from it.

Nothing here checks bounds. `count` is the number of elements that are left, and only so many lanes
are touched. `step` is the distance between the elements of neighbouring lanes. A load widens 16-bit
floats to float32, and a store converts to the type of its place.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from chainer_lite.kernels.cpu.native.instructions import INT32, INT64, call, instruction
from chainer_lite.kernels.cpu.native.simd import Vector, first_lanes, repeated, vector_of
from chainer_lite.kernels.cpu.native.storage import (
    converted,
    stored_bits,
    working_element,
    working_type,
)
from chainer_lite.kernels.cpu.native.target import has_masked_moves


@instruction(lambda address, kind: types.CPointer(kind.instance_type))
def pointer(builder: Any, address: Any, kind: Any) -> Any:
    """An address as a pointer to a type such as `np.float32`."""
    return address


@instruction(types.int64)
def address_of(builder: Any, place: Any) -> Any:
    return builder.ptrtoint(place, INT64)


@instruction(lambda place, index: place)
def at(builder: Any, place: Any, index: Any) -> Any:
    return builder.gep(place, [index])


def working_vector(place: Any) -> Any:
    return vector_of(working_element(place.type.pointee))


def _loaded(place: Any, *_: Any) -> Vector:
    return Vector(working_type(place.dtype))


@instruction(types.int64)
def lanes_of(builder: Any, place: Any) -> Any:
    return INT64(working_vector(place).count)


@instruction(_loaded)
def zeros_for(builder: Any, place: Any) -> Any:
    """A vector of zeros, like those that are loaded from a place."""
    return working_vector(place)(None)


def _whole(builder: Any, first: Any, lanes: int) -> Any:
    return builder.bitcast(first, ir.VectorType(first.type.pointee, lanes).as_pointer())


def emit_load(builder: Any, place: Any, index: Any) -> Any:
    vector = working_vector(place)
    x = builder.load(_whole(builder, builder.gep(place, [index]), vector.count), align=1)
    return converted(builder, x, vector.element)


def emit_store(builder: Any, place: Any, index: Any, x: Any) -> None:
    home = _whole(builder, builder.gep(place, [index]), x.type.count)
    builder.store(converted(builder, x, place.type.pointee), home, align=1)


load_whole = instruction(_loaded)(emit_load)
store_whole = instruction(types.void)(emit_store)


def _suffix(vector: Any) -> str:
    letter = "i" if isinstance(vector.element, ir.IntType) else "f"
    return f"v{vector.count}{letter}{stored_bits(vector.element)}"


def _apart(builder: Any, emit: Callable[..., Any], vector: Any, *arguments: Any) -> None:
    """Call `emit`'s code for a first place, a count, a step and room for the lanes.

    It is a function of its own, since a copy at each use would take long to compile.
    """
    name = f"{emit.__name__}.{_suffix(vector)}"
    if (function := builder.module.globals.get(name)) is None:
        signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        function = ir.Function(builder.module, signature, name)
        function.linkage = "internal"
        function.attributes.add("noinline")
        inner = ir.IRBuilder(function.append_basic_block())
        emit(inner, vector, *function.args)
        inner.ret_void()
    builder.call(function, arguments)


def _lane_places(builder: Any, first: Any, lanes: int, count: Any, step: Any) -> list[Any]:
    """The lanes from `count` on repeat the last element, which needs no branch."""
    last, places = builder.sub(count, INT64(1)), []
    for lane in map(INT64, range(lanes)):
        lane = builder.select(builder.icmp_signed("<", lane, count), lane, last)
        places.append(builder.gep(first, [builder.mul(lane, step)]))
    return places


def _gather(builder: Any, vector: Any, first: Any, count: Any, step: Any, room: Any) -> None:
    x = vector(ir.Undefined)
    for lane, one in enumerate(_lane_places(builder, first, vector.count, count, step)):
        x = builder.insert_element(x, builder.load(one), INT32(lane))
    builder.store(x, room)


def _scatter(builder: Any, vector: Any, first: Any, count: Any, step: Any, room: Any) -> None:
    x, places = builder.load(room), _lane_places(builder, first, vector.count, count, step)
    for lane in reversed(range(vector.count)):  # the last element's own lane wins
        builder.store(builder.extract_element(x, INT32(lane)), places[lane])


def _first_of(builder: Any, cases: list[tuple[Any, Callable[[], Any]]], rest: Any) -> Any:
    """Emit the first case whose condition holds, or else `rest`, and return its value if any."""
    done, values = builder.append_basic_block(), []
    for number, (condition, emit) in enumerate(cases):
        with builder.if_then(condition, likely=True if number == 0 else None):
            values.append((emit(), builder.block))
            builder.branch(done)
    values.append((rest(), builder.block))
    builder.branch(done)
    builder.position_at_end(done)
    if values[0][0] is None:
        return None
    result = builder.phi(values[0][0].type)
    for value, block in values:
        result.add_incoming(value, block)
    return result


def _is_whole(builder: Any, lanes: int, count: Any, step: Any) -> Any:
    is_long = builder.icmp_signed(">=", count, INT64(lanes))
    return builder.and_(is_long, builder.icmp_signed("==", step, INT64(1)))


def _load_some(builder: Any, like: Any, place: Any, index: Any, count: Any, step: Any) -> Any:
    lanes, first = like.count, builder.gep(place, [index])
    vector, home = ir.VectorType(place.type.pointee, lanes), _whole(builder, first, lanes)

    def masked() -> Any:
        last = builder.load(builder.gep(first, [builder.sub(count, INT64(1))]))
        mask, rest = first_lanes(builder, count, lanes), repeated(builder, last, lanes)
        name = f"llvm.masked.load.{_suffix(vector)}.p0"
        return call(builder, name, vector, home, INT32(1), mask, rest)

    def gathered() -> Any:
        room = cgutils.alloca_once(builder, vector)
        _apart(builder, _gather, vector, first, count, step, room)
        return builder.load(room)

    is_constant = builder.or_(
        cgutils.is_null(builder, step), builder.icmp_signed("==", count, INT64(1))
    )
    cases = [
        (_is_whole(builder, lanes, count, step), lambda: builder.load(home, align=1)),
        (is_constant, lambda: repeated(builder, builder.load(first), lanes)),
    ]
    if has_masked_moves(stored_bits(vector.element)):
        cases.append((builder.icmp_signed("==", step, INT64(1)), masked))
    return converted(builder, _first_of(builder, cases, gathered), like.element)


@instruction(_loaded)
def load(builder: Any, place: Any, index: Any, count: Any, step: Any) -> Any:
    """Lanes from `count` on hold the last element again."""
    return _load_some(builder, working_vector(place), place, index, count, step)


@instruction(lambda like, *_: like)
def load_as(builder: Any, like: Any, place: Any, index: Any, count: Any, step: Any) -> Any:
    """`load` from floats, integers or booleans, converted to the type of the vector `like`."""
    return _load_some(builder, like.type, place, index, count, step)


@instruction(lambda like, *_: like)
def load_whole_as(builder: Any, like: Any, place: Any, index: Any) -> Any:
    x = builder.load(_whole(builder, builder.gep(place, [index]), like.type.count), align=1)
    return converted(builder, x, like.type.element)


@instruction(types.void)
def store(builder: Any, place: Any, index: Any, count: Any, step: Any, x: Any) -> None:
    x, lanes = converted(builder, x, place.type.pointee), x.type.count
    first = builder.gep(place, [index])
    home = _whole(builder, first, lanes)

    def whole() -> None:
        builder.store(x, home, align=1)

    def single() -> None:
        builder.store(builder.extract_element(x, INT32(0)), first)

    def masked() -> None:
        name, mask = f"llvm.masked.store.{_suffix(x.type)}.p0", first_lanes(builder, count, lanes)
        call(builder, name, ir.VoidType(), x, home, INT32(1), mask)

    def scattered() -> None:
        _apart(builder, _scatter, x.type, first, count, step, cgutils.alloca_once_value(builder, x))

    cases = [
        (_is_whole(builder, lanes, count, step), whole),
        (builder.icmp_signed("==", count, INT64(1)), single),
    ]
    if has_masked_moves(stored_bits(x.type.element)):
        cases.append((builder.icmp_signed("==", step, INT64(1)), masked))
    _first_of(builder, cases, scattered)


@instruction(types.void)
def add_in_float64(builder: Any, sums: Any, index: Any, x: Any) -> None:
    """Add all lanes to as many float64 sums."""
    home = _whole(builder, builder.gep(sums, [index]), x.type.count)
    term = converted(builder, x, ir.DoubleType())
    builder.store(builder.fadd(builder.load(home, align=1), term), home, align=1)


def _room(builder: Any, element: Any, count: Any) -> Any:
    room = builder.alloca(element, count)
    room.align = 64
    return room


@instruction(lambda like, count: types.CPointer(working_type(like.dtype)))
def floats_on_stack(builder: Any, like: Any, count: Any) -> Any:
    """Room for a few numbers of a place's working type, until the caller returns."""
    return _room(builder, working_element(like.type.pointee), count)


@instruction(types.CPointer(types.int64))
def integers_on_stack(builder: Any, count: Any) -> Any:
    return _room(builder, INT64, count)


def emit_prefetch(builder: Any, address: Any, locality: int) -> None:
    """A locality of 3 is the L1 cache, and 2 is L2."""
    arguments = builder.inttoptr(address, cgutils.voidptr_t), INT32(0), INT32(locality), INT32(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), *arguments)


@instruction(types.void)
def prefetch(builder: Any, place: Any, index: Any) -> None:
    """Start to load a cache line. The place need not exist."""
    emit_prefetch(builder, builder.ptrtoint(builder.gep(place, [index]), INT64), 3)


@instruction(types.void)
def transpose_square(builder: Any, target: Any, target_pitch: Any, source: Any, pitch: Any) -> None:
    """Copy as many vectors as each has lanes, with rows and columns exchanged."""
    lanes = working_vector(source).count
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
