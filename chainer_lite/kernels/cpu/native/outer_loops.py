"""The outer loops that all formulas share, so that each compiles only its loop over one tile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.cpu.native.caching import cached_c_function
from chainer_lite.kernels.cpu.native.instructions import instruction
from chainer_lite.kernels.cpu.native.memory import on_stack
from chainer_lite.kernels.cpu.native.offsets import offset
from chainer_lite.kernels.cpu.native.pool import threaded

_INTEGERS = types.CPointer(types.int64)


def compile_tile_loop(loop: Callable[..., None]) -> Any:
    """For `loop(starts, inner, arrays_id, numbers_id, rows, columns, patch_height)`.

    `walk` takes the `address` of the result, which the caller must keep.
    """
    return cached_c_function(loop, types.void(_INTEGERS, _INTEGERS, *[types.int64] * 5))


@instruction(types.void)
def _call(builder: Any, address: Any, starts: Any, inner: Any, integers: Any) -> None:
    arguments = [starts, inner, *cgutils.unpack_tuple(builder, integers)]
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(address, signature.as_pointer()), arguments)


@threaded
def walk(
    first_task: int,
    last_task: int,
    _: float,
    tile_loop: int,
    arrays_id: int,
    numbers_id: int,
    inner: Array,
    tiles: Array,
    tasks: int,
    count: int,
    height: int,
    width: int,
    patch_height: int,
    room: int,
) -> None:
    """Run a tile loop on each tile. The arguments from `inner` on are those of a `Tiling`."""
    operands = inner.shape[1] - 1  # the arrays, and then one for all results
    starts = on_stack(0, operands)
    for task in range(first_task, last_task):
        for tile in range(count * task // tasks, count * (task + 1) // tasks):
            columns = min(width, inner[0, -1] - offset(tiles, -3, tile))
            rows = min(height, inner[1, -1] - offset(tiles, -2, tile))
            for operand in range(operands):
                starts[operand] = offset(tiles, operand, tile)
            starts[operands - 1] += task * room
            _call(tile_loop, starts, inner, (arrays_id, numbers_id, rows, columns, patch_height))
