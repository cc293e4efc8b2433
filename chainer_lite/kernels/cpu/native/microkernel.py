"""The GEMM microkernel: a loop over K for one tile of sums, which stays in SIMD registers.

The loops over the tiles are here too, since with a short K a call for each would take a third of
the time.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from chainer_lite.kernels.cpu.allocation import CACHE_LINE
from chainer_lite.kernels.cpu.native.instructions import (
    INT64,
    Pointer,
    call,
    instruction,
    never_unroll,
)
from chainer_lite.kernels.cpu.native.memory import (
    at,
    emit_load,
    emit_prefetch,
    emit_store,
    lanes_of,
)
from chainer_lite.kernels.cpu.native.simd import bits, repeated, vector_of
from chainer_lite.kernels.cpu.native.subroutines import compiled
from chainer_lite.kernels.cpu.native.target import VECTOR_BYTES

# Enough sums to hide the latency of a multiply-add, and few enough to leave registers over.
TILE_ROWS, TILE_VECTORS = 8 if VECTOR_BYTES == 64 else 6, 2
PANEL_BYTES = TILE_VECTORS * VECTOR_BYTES  # the width of a tile, and of a packed panel of b
MOST_PANEL_WIDTH = PANEL_BYTES // 4


class Rows(NamedTuple):
    """The operand a, whose element (r, k) is `first[rows[r] + ks[k]]`."""

    first: Pointer
    rows: Pointer
    ks: Pointer


class Panels(NamedTuple):
    """The operand b, whose row k of panel p starts at `first[p * pitch + k * step]`."""

    first: Pointer
    pitch: int
    step: int
    K: int


class Sums(NamedTuple):
    """The result c, whose element (r, j) is `first[rows[r] + j]`."""

    first: Pointer
    rows: Pointer
    start: Pointer  # what each row's sums are added to
    adds: bool  # to c's own numbers instead


class Prefetch(NamedTuple):
    ahead: int  # an address
    pace: int  # by how many bytes to advance that for each k of each whole tile
    below: int  # from a row of c to the same row of the next tile


def _emit_sums(builder: Any, sources: Any, ks: Any, b: Panels, vectors: int, stream: Any) -> Any:
    """The loop over K. Return a list of vectors for each of a's rows, which start at `sources`."""
    vector, (ahead, pace) = vector_of(b.first.type.pointee), stream
    lanes, fused = vector.count, f"llvm.fmuladd.v{vector.count}f{bits(vector.element)}"
    sums = [[cgutils.alloca_once(builder, vector) for _ in range(vectors)] for _ in sources]
    for register in itertools.chain(*sums):
        builder.store(vector(None), register)
    with cgutils.for_range(builder, b.K) as loop:
        line = builder.gep(b.first, [builder.mul(loop.index, b.step)])
        bs = [emit_load(builder, line, INT64(v * lanes)) for v in range(vectors)]
        step = builder.load(builder.gep(ks, [loop.index]))
        if vectors > 1:
            emit_prefetch(builder, builder.add(ahead, builder.mul(loop.index, pace)), 2)
        for source, registers in zip(sources, sums, strict=True):
            factor = repeated(builder, builder.load(builder.gep(source, [step])), lanes)
            for register, x in zip(registers, bs, strict=True):
                total = call(builder, fused, vector, factor, x, builder.load(register))
                builder.store(total, register)
        last_block = builder.block
    never_unroll(builder, last_block)  # which would spill registers
    return [list(map(builder.load, registers)) for registers in sums]


def _emit_stores(builder: Any, sums: Any, targets: Any, start: Any, adds: Any, below: Any) -> None:
    results = []  # all is read before anything is written, since the last row may come twice
    for target, row in zip(targets, sums, strict=True):
        base, later = builder.select(adds, target, start), builder.gep(target, [below])
        for end in range(len(row) * VECTOR_BYTES - 1, 0, -CACHE_LINE):
            emit_prefetch(builder, builder.add(builder.ptrtoint(later, INT64), INT64(end)), 3)
        for v, total in enumerate(row):
            place = INT64(v * total.type.count)
            results.append((target, place, builder.fadd(total, emit_load(builder, base, place))))
    for result in results:
        emit_store(builder, *result)


def _emit_tiles(builder: Any, rows: int, vectors: int, *operands: Any) -> None:
    (height, down, across), *groups = [cgutils.unpack_tuple(builder, x) for x in operands]
    a, b, c, fetch = Rows(*groups[0]), Panels(*groups[1]), Sums(*groups[2]), Prefetch(*groups[3])
    width = INT64(TILE_VECTORS * vector_of(a.first.type.pointee).count)
    numbers = [*map(INT64, range(rows - 1)), builder.sub(height, INT64(1))]

    def rows_of(first: Any, table: Any, top: Any) -> list[Any]:
        offsets = [builder.load(builder.gep(table, [builder.add(top, r)])) for r in numbers]
        return [builder.gep(first, [offset]) for offset in offsets]

    with cgutils.for_range(builder, down) as row:
        top = builder.mul(row.index, height)
        sources = rows_of(a.first, a.rows, top)
        with cgutils.for_range(builder, across) as column:
            panel = b._replace(first=builder.gep(b.first, [builder.mul(column.index, b.pitch)]))
            tile = builder.add(builder.mul(row.index, across), column.index)
            ahead = builder.add(fetch.ahead, builder.mul(tile, builder.mul(b.K, fetch.pace)))
            sums = _emit_sums(builder, sources, a.ks, panel, vectors, (ahead, fetch.pace))
            left = [builder.mul(column.index, width)]
            targets = rows_of(builder.gep(c.first, left), c.rows, top)
            _emit_stores(builder, sums, targets, builder.gep(c.start, left), c.adds, fetch.below)


@instruction(types.void)
def _tiles(builder: Any, vectors: Any, counts: Any, a: Any, b: Any, c: Any, fetch: Any) -> None:
    """The counts are the height of a tile, and how many tiles there are down and across."""
    done, height = builder.append_basic_block(), builder.extract_value(counts, 0)
    for width, rows in itertools.product((TILE_VECTORS, 1), range(TILE_ROWS, 0, -2)):
        is_as_wide = builder.icmp_signed("==", vectors, INT64(width))
        is_as_high = builder.icmp_signed(">", height, INT64(rows - 2))
        with builder.if_then(builder.and_(is_as_wide, is_as_high)):
            _emit_tiles(builder, rows, width, counts, a, b, c, fetch)
            builder.branch(done)
    builder.branch(done)
    builder.position_at_end(done)


@compiled
def microkernel(rows: int, vectors: int, a: Rows, b: Panels, c: Sums, fetch: Prefetch) -> int:
    """`c[r, j] = start[j] + sum over k < K of a[r, k] * b[k, j]`, for so many vectors of columns.

    Return the address from which to go on prefetching.
    """
    top, ahead, width = 0, fetch.ahead, TILE_VECTORS * lanes_of(b.first)
    while top < rows:
        left = rows - top
        height, down = TILE_ROWS, left // TILE_ROWS
        if left % TILE_ROWS in (1, 2):  # so few sums would wait for each other, so borrow two rows
            down -= 1
        if down <= 0:
            height, down = left if left < TILE_ROWS else TILE_ROWS - 2, 1
        own, done = Rows(a.first, at(a.rows, top), a.ks), 0
        while done < vectors:
            size = min(vectors - done, TILE_VECTORS)
            across, panel = (vectors - done) // TILE_VECTORS or 1, done // TILE_VECTORS
            panels, column = (
                Panels(at(b.first, panel * b.pitch), b.pitch, b.step, b.K),
                panel * width,
            )
            sums = Sums(at(c.first, column), at(c.rows, top), at(c.start, column), c.adds)
            stream = Prefetch(ahead, fetch.pace, fetch.below)
            _tiles(size, (height, down, across), own, panels, sums, stream)
            ahead += down * across * b.K * fetch.pace
            done += across * size
        top += down * height
    return ahead
