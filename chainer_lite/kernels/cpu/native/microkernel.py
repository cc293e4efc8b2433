"""The GEMM microkernel: a loop over K for one tile of sums, which stays in SIMD registers."""

from __future__ import annotations

import itertools
from typing import Any

from numba import types
from numba.core import cgutils

from chainer_lite.kernels.cpu.native.instructions import (
    INT64,
    Pointer,
    call,
    instruction,
    never_unroll,
)
from chainer_lite.kernels.cpu.native.memory import emit_load, emit_prefetch, emit_store
from chainer_lite.kernels.cpu.native.simd import bits, repeated, vector_of
from chainer_lite.kernels.cpu.native.subroutines import compiled
from chainer_lite.kernels.cpu.native.target import VECTOR_BYTES

# Enough sums to hide the latency of a multiply-add, and few enough to leave registers over.
TILE_ROWS, TILE_VECTORS = 8 if VECTOR_BYTES == 64 else 6, 2
PANEL_BYTES = TILE_VECTORS * VECTOR_BYTES  # the width of a tile, and of a packed panel of b
MOST_PANEL_WIDTH = PANEL_BYTES // 4


def _emit_tile(builder: Any, rows: int, vectors: int, height: Any, *operands: Any) -> None:
    (a, a_rows, a_ks), (panel, K), (c, c_rows, start, adds), (ahead, pace) = [
        cgutils.unpack_tuple(builder, group) for group in operands
    ]
    vector = vector_of(a.type.pointee)
    lanes, fused = vector.count, f"llvm.fmuladd.v{vector.count}f{bits(vector.element)}"
    numbers = [*map(INT64, range(rows - 1)), builder.sub(height, INT64(1))]

    def rows_of(first: Any, offsets: Any) -> list[Any]:
        return [builder.gep(first, [builder.load(builder.gep(offsets, [r]))]) for r in numbers]

    sources, places = rows_of(a, a_rows), [INT64(v * lanes) for v in range(vectors)]
    sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in places] for _ in sources]
    with cgutils.for_range(builder, K) as loop:
        line = builder.gep(panel, [builder.mul(loop.index, INT64(TILE_VECTORS * lanes))])
        bs = [emit_load(builder, line, place) for place in places]
        step = builder.load(builder.gep(a_ks, [loop.index]))
        if vectors > 1:
            emit_prefetch(builder, builder.add(ahead, builder.mul(loop.index, pace)), 2)
        for source, registers in zip(sources, sums, strict=True):
            factor = repeated(builder, builder.load(builder.gep(source, [step])), lanes)
            for register, b in zip(registers, bs, strict=True):
                total = call(builder, fused, vector, factor, b, builder.load(register))
                builder.store(total, register)
        last_block = builder.block
    never_unroll(builder, last_block)  # which would spill registers
    results = []  # all is read before anything is written, since the last row may come twice
    for target, registers in zip(rows_of(c, c_rows), sums, strict=True):
        base = builder.select(adds, target, start)
        for place, register in zip(places, registers, strict=True):
            total = builder.fadd(builder.load(register), emit_load(builder, base, place))
            results.append((target, place, total))
    for result in results:
        emit_store(builder, *result)


@instruction(types.void)
def _tile(builder: Any, height: Any, width: Any, a: Any, b: Any, c: Any, stream: Any) -> None:
    done = builder.append_basic_block()
    for vectors, rows in itertools.product((TILE_VECTORS, 1), range(TILE_ROWS, 0, -2)):
        is_as_wide = builder.icmp_signed("==", width, INT64(vectors))
        is_as_high = builder.icmp_signed(">", height, INT64(rows - 2))
        with builder.if_then(builder.and_(is_as_wide, is_as_high)):
            _emit_tile(builder, rows, vectors, height, a, b, c, stream)
            builder.branch(done)
    builder.branch(done)
    builder.position_at_end(done)


@compiled
def microkernel(
    height: int,
    vectors: int,
    a: tuple[Pointer, Pointer, Pointer],
    b: tuple[Pointer, int],
    c: tuple[Pointer, Pointer, Pointer, bool],
    stream: tuple[int, int],
) -> None:
    """`c[c_rows[r] + j] = start[j] + sum over k < K of a[a_rows[r] + a_ks[k]] * panel[k, j]`

    The tuples are (a, a_rows, a_ks), (panel, K) and (c, c_rows, start, adds). With `adds`, c's own
    numbers take the place of `start`. `stream` is an address to prefetch from, and by how many
    bytes to advance that with each k.
    """
    _tile(height, vectors, a, b, c, stream)
