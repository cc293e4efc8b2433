"""Planning a GEMM of strided arrays: `c[batch, row, column] = sum over K of a * b`.

Each of the four indexes is a nest of loops with steps for a, b and c. With the right steps, an
image is a matrix of patches although nothing was copied (implicit GEMM). `native/gemm.py` runs it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.common.loops import Loop, as_table, merged, turns
from chainer_lite.kernels.cpu.native import gemm
from chainer_lite.kernels.cpu.native.gemm import MAX_PANELS, MAX_ROWS
from chainer_lite.kernels.cpu.native.microkernel import TILE_ROWS, TILE_VECTORS
from chainer_lite.kernels.cpu.native.simd import VECTOR_BYTES
from chainer_lite.kernels.cpu.threads import thread_count

_MULTIPLICATIONS_PER_TASK = 1 << 18


class Gemm(NamedTuple):
    """The loops of a product. Each has a fourth step, for a bias.

    b and the bias do not move with the rows. The columns of c are adjacent. So are those of a, if
    it moves with them as in a depthwise convolution. Then it is read in whole vectors, and needs
    `VECTOR_BYTES` of room at its end.
    """

    batch: Sequence[Loop]
    rows: Sequence[Loop]
    K: Sequence[Loop]
    columns: Loop
    is_packed: bool = False  # whether b came from `pack`


class Plan(NamedTuple):
    tasks: int
    arguments: tuple[Any, ...]

    def run(self, a: Array, b: Array, c: Array, bias: Array | None = None) -> None:
        """Overwrite c. Each array is only a starting place: the plan has the shapes and steps."""
        bias = None if bias is None else np.ascontiguousarray(bias)
        bias_id = 0 if bias is None else id(bias)
        gemm.multiply(c.dtype, self.tasks, *self.arguments, id(a), id(b), id(c), bias_id)


def pack(b: Array) -> Array:
    """A matrix as the microkernel reads it, with the axes panel, K and column in the panel."""
    (K, columns), width = b.shape, TILE_VECTORS * VECTOR_BYTES // b.itemsize
    whole, rest = divmod(columns, width)
    size = (whole + bool(rest)) * K * width
    room = np.empty(size + width, b.dtype)
    start = -room.ctypes.data % VECTOR_BYTES // b.itemsize
    panels = room[start : start + size].reshape(-1, K, width)
    panels[:whole] = b[:, : whole * width].reshape(K, whole, width).swapaxes(0, 1)
    panels[whole:] = 0
    panels[whole:, :, :rest] = b[:, whole * width :]
    return panels


def plan(product: Gemm, dtype: DType, parts: int = 1, part_step: int = 0) -> Plan:
    """Plan a product. Each of several `parts` sums a stretch of K, `part_step` further into c.

    The order of each sum follows from the sizes alone, whatever the number of threads.
    """
    nests = [*map(merged, product[:3]), [product.columns]]
    batch, rows, K, columns = map(turns, nests)
    tiles = -(-rows // TILE_ROWS)
    panels = -(-columns * dtype.itemsize // (TILE_VECTORS * VECTOR_BYTES))
    down, across = -(-tiles // (MAX_ROWS // TILE_ROWS)), -(-panels // MAX_PANELS)

    work = batch * rows * K * columns
    threads = max(1, min(thread_count(), work // _MULTIPLICATIONS_PER_TASK))
    while (tasks := batch * parts * down * across) % threads and tasks < 4 * threads:
        # Each block of rows copies b again, and each block of columns only reads a again.
        if across < panels and (down == tiles or 2 * columns // across >= rows // down):
            across += 1
        elif down < tiles:
            down += 1
        else:
            break

    tables = np.stack([as_table(nest, 4, max(map(len, nests))) for nest in nests])
    sizes = (rows, K, down, across, parts, part_step, product.is_packed)
    count = tasks if threads > 1 else 1
    return Plan(count, (tables, tasks // count, *sizes))
