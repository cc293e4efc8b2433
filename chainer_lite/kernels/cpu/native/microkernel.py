"""The GEMM microkernel: a loop over K for one tile of sums, which stays in SIMD registers."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from numba import types
from numba.core import cgutils

from chainer_lite.kernels.cpu.native.instructions import INT64, call, instruction
from chainer_lite.kernels.cpu.native.memory import emit_load, emit_store
from chainer_lite.kernels.cpu.native.simd import VECTOR_BYTES, bits, repeated, vector_of

# Enough sums to hide the latency of a multiply-add, and few enough to leave registers over.
TILE_ROWS, TILE_VECTORS = 8 if VECTOR_BYTES == 64 else 6, 2


def _emit_tile(
    builder: Any, height: int, width: int, is_lanewise: int, operands: tuple[Any, ...]
) -> None:
    """`tile[r, j] = sum over k of a[a_rows[r] + a_ks[k] + (j if is_lanewise)] * panel[k, j]`"""
    tile, a, a_rows, a_ks, panel, K = operands
    vector = vector_of(a.type.pointee)
    lanes, fused = vector.count, f"llvm.fmuladd.v{vector.count}f{bits(vector.element)}"
    rows = [builder.load(builder.gep(a_rows, [INT64(r)])) for r in range(height)]
    starts = [builder.gep(a, [row]) for row in rows]
    sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in range(width)] for _ in rows]
    with cgutils.for_range(builder, K) as loop:
        line = builder.gep(panel, [builder.mul(loop.index, INT64(TILE_VECTORS * lanes))])
        bs = [emit_load(builder, line, INT64(v * lanes)) for v in range(width)]
        step = builder.load(builder.gep(a_ks, [loop.index]))
        for start, registers in zip(starts, sums, strict=True):
            place = builder.gep(start, [step])
            for v, (register, b) in enumerate(zip(registers, bs, strict=True)):
                if is_lanewise:
                    factor = emit_load(builder, place, INT64(v * lanes))
                else:
                    factor = repeated(builder, builder.load(place), lanes)
                total = call(builder, fused, vector, factor, b, builder.load(register))
                builder.store(total, register)
    for r, registers in enumerate(sums):
        for v, register in enumerate(registers):
            emit_store(builder, tile, INT64((r * TILE_VECTORS + v) * lanes), builder.load(register))


@instruction(types.void)
def microkernel(
    builder: Any,
    is_lanewise: Any,
    height: Any,
    width: Any,
    tile: Any,
    a: Any,
    a_rows: Any,
    a_ks: Any,
    panel: Any,
    K: Any,
) -> None:
    """Fill `width` vectors of `height` rows of the tile, or of one row more if that is odd."""
    done = builder.append_basic_block()
    kinds = itertools.product((0, 1), (TILE_VECTORS, 1), range(TILE_ROWS, 0, -2))
    for lanewise, vectors, rows in kinds:
        conditions = (
            builder.icmp_signed("==", is_lanewise, INT64(lanewise)),
            builder.icmp_signed("==", width, INT64(vectors)),
            builder.icmp_signed(">", height, INT64(rows - 2)),
        )
        with builder.if_then(functools.reduce(builder.and_, conditions)):
            _emit_tile(builder, rows, vectors, lanewise, (tile, a, a_rows, a_ks, panel, K))
            builder.branch(done)
    builder.branch(done)
    builder.position_at_end(done)
