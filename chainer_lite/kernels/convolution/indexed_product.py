"""A threaded matrix product whose operands are addressed through tables of offsets.

With the right tables, an image is a matrix of patches although nothing was copied. The innermost
loop is written in LLVM's vector types, which it lowers to AVX-512, AVX2 or NEON registers.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.jit import compiled
from chainer_lite.kernels.threads import run_in_parallel

_VECTOR_BYTES = 64
# The rows whose sums stay in registers: enough to hide the latency of a multiply-add.
_TILE_ROWS = 8 if llvmlite.binding.get_host_cpu_features().get("avx512f") else 6
# The sums of a block of rows, and a panel of B this deep, fit the first-level cache together.
_BLOCK_ROWS = 192
_PANEL_DEPTH = 192


class Axis(NamedTuple):
    """Index `i` lies at offset `table[i % n] + (i // n) * period`, for a table of length n."""

    table: Array
    period: int = 0


class Matrix(NamedTuple):
    """Element (i, j) of group g is `data[g * group_step + rows(i) + j]`."""

    data: Array
    group_step: int
    rows: Axis


class Sizes(NamedTuple):
    groups: int
    rows: int
    depth: int
    columns: int


def multiply(
    a: Matrix, a_columns: Axis, b: Matrix, c: Matrix, sizes: Sizes, parts: int = 1
) -> None:
    """Set C to A @ B in each group. A's columns are addressed by `a_columns`.

    With several `parts`, each sums one stretch of the depth into its own equal share of `c.data`.
    """
    blocks = -(-sizes.rows // _BLOCK_ROWS)
    panels = -(-sizes.columns * c.data.itemsize // _VECTOR_BYTES)
    tasks = parts * blocks * sizes.groups * panels
    run_in_parallel(_run_tasks, tasks, a, a_columns, b, c, sizes, parts, blocks, panels)


class _Emitter:
    """Emits loads and stores of whole vectors."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.itemsize = signature.args[0].dtype.bitwidth // 8
        self.lanes = _VECTOR_BYTES // self.itemsize
        self.vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), self.lanes)
        # Arrays become pointers to their first elements.
        self.arguments = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else context.cast(builder, value, kind, types.int64)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def at(self, pointer: Any, offset: Any) -> Any:
        return self.builder.gep(
            pointer, [ir.IntType(64)(offset) if type(offset) is int else offset]
        )

    def load(self, pointer: Any) -> Any:
        vector_pointer = self.builder.bitcast(pointer, self.vector.as_pointer())
        return self.builder.load(vector_pointer, align=self.itemsize)

    def store(self, value: Any, pointer: Any) -> None:
        vector_pointer = self.builder.bitcast(pointer, self.vector.as_pointer())
        self.builder.store(value, vector_pointer, align=self.itemsize)

    def broadcast(self, pointer: Any) -> Any:
        index, undefined = ir.IntType(32), self.vector(ir.Undefined)
        first = self.builder.insert_element(undefined, self.builder.load(pointer), index(0))
        return self.builder.shuffle_vector(first, undefined, ir.VectorType(index, self.lanes)(None))


def _type_copy_vector(typing: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
    def emit(*context: Any) -> None:
        code = _Emitter(*context)
        target, to, source, start = code.arguments
        code.store(code.load(code.at(source, start)), code.at(target, to))

    return types.void(target, to, source, start), emit


def _type_accumulate_tile(
    typing: Any, sums: Any, row: Any, a: Any, a_rows: Any, a_columns: Any, panel: Any, depth: Any
) -> Any:
    """For a tile of rows r from `row`: sums[r] += a[a_rows[r] + a_columns[k]] * panel[k]."""

    def emit(*context: Any) -> None:
        code = _Emitter(*context)
        builder = code.builder
        sums, row, a, a_rows, a_columns, panel, depth = code.arguments
        sums, a_rows = code.at(sums, builder.mul(row, row.type(code.lanes))), code.at(a_rows, row)
        homes = [code.at(sums, r * code.lanes) for r in range(_TILE_ROWS)]
        starts = [code.at(a, builder.load(code.at(a_rows, r))) for r in range(_TILE_ROWS)]
        registers = [cgutils.alloca_once(builder, code.vector) for _ in homes]
        for register, home in zip(registers, homes, strict=True):
            builder.store(code.load(home), register)
        with cgutils.for_range(builder, depth) as loop:
            b = code.load(code.at(panel, builder.mul(loop.index, depth.type(code.lanes))))
            column = builder.load(code.at(a_columns, loop.index))
            for register, start in zip(registers, starts, strict=True):
                term = builder.fmul(code.broadcast(code.at(start, column)), b, flags=["contract"])
                total = builder.fadd(builder.load(register), term, flags=["contract"])
                builder.store(total, register)
        for register, home in zip(registers, homes, strict=True):
            code.store(builder.load(register), home)

    return types.void(sums, row, a, a_rows, a_columns, panel, depth), emit


_copy_vector = intrinsic(_type_copy_vector)
_accumulate_tile = intrinsic(_type_accumulate_tile)


@compiled
def _look_up(offsets: Array, axis: Axis, first: int, count: int, base: int) -> None:
    """Fill in the offsets of `count` indexes from `first`."""
    table = axis.table
    base += first // len(table) * axis.period
    place = first % len(table)
    for i in range(count):
        offsets[i] = base + table[place]
        place += 1
        if place == len(table):
            place = 0
            base += axis.period


@compiled
def _run_tasks(
    first_task: int,
    last_task: int,
    a: Matrix,
    a_columns: Axis,
    b: Matrix,
    c: Matrix,
    sizes: Sizes,
    parts: int,
    blocks: int,
    panels: int,
) -> None:
    """A task is one block of rows times one panel of columns, a vector wide."""
    a_data, b_data, c_data = a.data, b.data, c.data
    lanes = _VECTOR_BYTES // c_data.itemsize
    sums = np.empty(_BLOCK_ROWS * lanes, c_data.dtype)
    panel = np.zeros(_PANEL_DEPTH * lanes, c_data.dtype)
    row_offsets = np.empty(_BLOCK_ROWS, np.int64)
    depth_offsets = np.empty(_PANEL_DEPTH, np.int64)
    tiles = (sizes.rows + _TILE_ROWS - 1) // _TILE_ROWS

    for task in range(first_task, last_task):
        rest, column = divmod(task, panels)
        rest, group = divmod(rest, sizes.groups)
        part, block = divmod(rest, blocks)
        column *= lanes
        width = min(lanes, sizes.columns - column)
        first_row = tiles * block // blocks * _TILE_ROWS
        rows = min(tiles * (block + 1) // blocks * _TILE_ROWS, sizes.rows) - first_row

        row_offsets[:] = 0  # rows past the end of the last tile compute something harmless
        _look_up(row_offsets, a.rows, first_row, rows, group * a.group_step)
        sums[:] = 0
        stop = sizes.depth * (part + 1) // parts
        for start in range(sizes.depth * part // parts, stop, _PANEL_DEPTH):
            depth = min(_PANEL_DEPTH, stop - start)
            _look_up(depth_offsets, b.rows, start, depth, group * b.group_step + column)
            for k in range(depth):
                if width == lanes:
                    _copy_vector(panel, k * lanes, b_data, depth_offsets[k])
                else:
                    for j in range(width):
                        panel[k * lanes + j] = b_data[depth_offsets[k] + j]
            _look_up(depth_offsets, a_columns, start, depth, 0)
            for row in range(0, rows, _TILE_ROWS):
                _accumulate_tile(sums, row, a_data, row_offsets, depth_offsets, panel, depth)

        base = part * (len(c_data) // parts) + group * c.group_step + column
        _look_up(row_offsets, c.rows, first_row, rows, base)
        for row in range(rows):
            if width == lanes:
                _copy_vector(c_data, row_offsets[row], sums, row * lanes)
            else:
                for j in range(width):
                    c_data[row_offsets[row] + j] = sums[row * lanes + j]
