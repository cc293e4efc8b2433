"""Planning a GEMM of strided arrays: `c[batch, row, column] = sum over K of a * b`.

Each of the four indexes is a nest of loops with steps for a, b and c. With the right steps, an
image is a matrix of patches although nothing was copied (implicit GEMM). `native/gemm.py` runs it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from chainer_lite.backends.dtypes import DType, working_dtype
from chainer_lite.kernels.common.loops import Loop, as_nest, turns
from chainer_lite.kernels.cpu.memrefs import MemRef
from chainer_lite.kernels.cpu.native import gemm, packing
from chainer_lite.kernels.cpu.native.gemm import MAX_K, MAX_PANELS, MAX_ROWS, Blocks, Nests
from chainer_lite.kernels.cpu.native.microkernel import PANEL_BYTES, TILE_ROWS, TILE_VECTORS
from chainer_lite.kernels.cpu.native.outer_loops import EPILOGUE_ELEMENTS
from chainer_lite.kernels.cpu.planned import planned
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.cpu.records import Workspace, absent
from chainer_lite.kernels.cpu.threads import thread_count

A, B, C, BIAS = range(4)
MULTIPLICATIONS_PER_ADDITION = 12  # in the same time, since a GEMM's operands are in registers

_MULTIPLICATIONS_PER_TASK = 1 << 15
# The K and the panels of a block of b, which stays in the L2 cache.
_USUAL_BLOCK = (384 if PANEL_BYTES == 64 else 256), 8
_WIDE_BLOCK = 256, min(1024 // PANEL_BYTES, MAX_PANELS)  # where each block packs a again
_FAR_BYTES = 512  # lines so far apart fall into few sets of the cache
_FEW_ROWS = 256  # up to so many, the time that it takes to fetch and pack b shows
_STREAMED_BYTES = 1 << 16  # of b, for one task
_SMALL_BYTES = 1 << 15  # a b that stays in the L1 cache as it lies
_SHARED_BYTES = range(1 << 15, 1 << 23)  # a b that is worth packing for all tasks at once


class Gemm(NamedTuple):
    """The loops of a product. Each has a fourth step, for a bias.

    b and the bias do not move with the rows. a does not move with the columns, and those of c are
    adjacent. Each of several `parts` sums a stretch of K, `part_step` further into c.
    """

    batch: Sequence[Loop]
    rows: Sequence[Loop]
    K: Sequence[Loop]
    columns: Loop
    parts: int = 1
    part_step: int = 0


def panel_width(dtype: DType) -> int:
    return PANEL_BYTES // working_dtype(dtype).itemsize


@planned
def pack(plan: Plan, b: MemRef, ks: tuple[int, ...], K: int, columns: int, step: int) -> MemRef:
    """A matrix as the microkernel reads it, with the axes panel, K and column in the panel."""
    count = -(-columns // (width := panel_width(b.dtype)))
    panels = plan.empty((count, K, width), working_dtype(b.dtype))
    tasks = -(-count // packing.PACKED_PANELS) * -(-K // packing.PACKED_K)
    plan.launch(packing.pack, tasks, panels.size, panels, b, list(ks), K, columns, step)
    return panels


def _shared_panels(plan: Plan, product: Gemm, b: MemRef) -> MemRef | None:
    """b packed beforehand, if it is a constant, or if several tasks or products would pack it."""
    K, (columns, steps) = turns(product.K), product.columns
    options = tuple(as_nest(product.K, B)), K, columns, steps[B]
    if turns(product.batch) > 1 or product.parts > 1:
        return None
    key = pack, b.buffer, b.offset, options
    is_shared = key in plan.memo or turns(product.rows) > 2 * MAX_ROWS
    plan.memo.setdefault(key)
    if b.is_constant or (is_shared and K * columns * b.dtype.itemsize in _SHARED_BYTES):
        plan.memo[key] = plan.memo[key] or pack.folded(plan, b, *options)
    panels: MemRef | None = plan.memo[key]
    return panels


def _packs_a(product: Gemm, dtype: DType) -> bool:
    """Whether a is transposed, as in a weight's gradient, and is read often enough to copy it."""
    rows, K, columns = map(turns, (product.rows, product.K, [product.columns]))
    is_transposed = as_nest(product.rows, A) == [rows, 1]
    is_far = as_nest(product.K, A)[1] * working_dtype(dtype).itemsize >= _FAR_BYTES
    return is_transposed and is_far and min(rows, K, columns) >= 4 * panel_width(dtype)


def _reads_in_place(product: Gemm, b: MemRef) -> bool:
    """Whether b is so small that packing it would not pay, and has whole vectors in its rows."""
    (columns, steps), (K, k_step, *outer) = product.columns, as_nest(product.K, B)
    is_small = not outer and K * max(abs(k_step), columns) * b.dtype.itemsize <= _SMALL_BYTES
    has_vectors = steps[B] == 1 and columns % (panel_width(b.dtype) // TILE_VECTORS) == 0
    is_reread = turns(product.rows) > _FEW_ROWS  # then its vectors should not straddle cache lines
    return is_small and has_vectors and not is_reread and b.dtype == working_dtype(b.dtype)


def _multiplications(rows: int, K: int, columns: int, width: int) -> int:
    """How many would take as long. A narrow panel is no quicker, and each sum must be stored."""
    return rows * (K + MULTIPLICATIONS_PER_ADDITION) * max(columns, width)


def _for_threads(
    product: Gemm, width: int, is_packed: bool, down: int, across: int
) -> tuple[int, int]:
    """Enough blocks of rows and of columns for each thread to have as many."""
    batch, rows, K, columns = map(turns, (*product[:3], [product.columns]))
    tiles, panels = -(-rows // TILE_ROWS), -(-columns // width)
    work = _multiplications(batch * rows, K, columns, width)
    threads = max(1, min(thread_count(), work // _MULTIPLICATIONS_PER_TASK))
    if is_packed and down < threads <= tiles and rows * (K + columns) > 2 * K * columns:
        down = threads  # so that each keeps to the rows that it has had in the kernels before
    while (tasks := batch * product.parts * down * across) % threads and tasks < 8 * threads:
        # Each block of rows copies b again, and each block of columns only reads a again.
        is_wide = 2 * columns // across >= rows // down and not is_packed
        if across < panels and (down == tiles or (is_wide and panels % (across + 1) * 4 < panels)):
            across += 1
        elif down < tiles:
            down += 1
        else:
            break
    return down, across


def _blocks(product: Gemm, b: MemRef, is_packed: bool) -> Blocks:
    """The order of each sum follows from the sizes and layouts, whatever the number of threads."""
    batch, rows, K, columns = map(turns, (*product[:3], [product.columns]))
    b_step, width = product.columns.steps[B], panel_width(b.dtype)
    tiles, panels = -(-rows // TILE_ROWS), -(-columns // width)
    # Then b's next block follows in memory, and can be fetched while this one is multiplied.
    is_dense = as_nest(product.K, B) == [K, 1] and b_step == K
    has_long_rows = as_nest(product.K, A)[1] == 1 and rows <= _FEW_ROWS
    packs_a = _packs_a(product, b.dtype)
    usual_K, usual_panels = _WIDE_BLOCK if packs_a else _USUAL_BLOCK
    longest = MAX_K if is_dense and has_long_rows else usual_K
    is_streamed = rows <= _FEW_ROWS and batch == 1 and (is_dense or is_packed)
    most = usual_panels * usual_K // max(min(longest, K), usual_K)
    if is_streamed:
        most = min(most, _STREAMED_BYTES // (K * PANEL_BYTES) or 1)
    down, across = -(-tiles // (MAX_ROWS // TILE_ROWS)), -(-panels // most)
    down, across = _for_threads(product, width, is_packed, down, across)
    prefetches = is_streamed and across > 1 and K * columns * b.dtype.itemsize > _SMALL_BYTES
    row_bytes = PANEL_BYTES if is_packed else width * b.dtype.itemsize
    pace = min(-(-row_bytes // -(-tiles // down)), 64) if prefetches else 0
    steps = b_step, product.columns.steps[BIAS]
    strip_tiles = -(-EPILOGUE_ELEMENTS // (TILE_ROWS * width * -(-panels // across)))
    strip = packing.STRIP_ROWS if packs_a else strip_tiles * TILE_ROWS
    layout = (K * width, width) if is_packed else (width, as_nest(product.K, B)[1])
    sizes = rows, K, columns, down, across, *product[4:], min(longest, K)
    return Blocks(*sizes, *steps, pace, packs_a, strip, *layout)


def multiply(
    plan: Plan,
    product: Gemm,
    arrays: tuple[MemRef, MemRef, MemRef, MemRef | None],
    panels: MemRef | None = None,
) -> None:
    """Overwrite c, of the arrays a, b, c and the bias. All but b have the working dtype.

    Each is only a starting place: the loops have the shapes and steps. `panels` is b from `pack`.
    """
    a, b, c, bias = arrays
    panels = panels or _shared_panels(plan, product, b)
    blocks, nothing = _blocks(product, b, panels is not None), absent(c.dtype)
    nests = Nests(
        *[as_nest(product.batch, operand) for operand in (A, B, C, BIAS)],
        *[as_nest(product.rows, operand) for operand in (A, C)],
        *[as_nest(product.K, operand) for operand in (A, B)],
    )
    batch, size = turns(product.batch), blocks.rows * blocks.columns
    tasks = batch * blocks.parts * blocks.down * blocks.across
    rows = batch * max(blocks.rows, TILE_ROWS)
    cost = _multiplications(rows, blocks.K, blocks.columns, panel_width(c.dtype))
    ready = panels or (b if _reads_in_place(product, b) else None)
    operands = a, nothing if ready else b, c, bias or nothing
    arguments = operands, ready or nothing, Workspace(c.dtype), blocks, nests
    launch = gemm.multiply, tasks, cost // MULTIPLICATIONS_PER_ADDITION, *arguments
    is_all_of_c = size == c.size and nests.c_rows in ([blocks.rows, blocks.columns], [1, 0])
    plan.launch_with_epilogue(c if is_all_of_c else None, blocks.columns, *launch)
