"""Planning 3x3 convolutions of float32 images by Winograd's method, where that is faster."""

from __future__ import annotations

import math

from chainer_lite.backends.arrays import Shape
from chainer_lite.backends.dtypes import FLOAT32, working_dtype
from chainer_lite.kernels.arrays import basic_on_numba as arrays
from chainer_lite.kernels.common.windows import Window
from chainer_lite.kernels.convolution.depthwise_on_numba import by_channel
from chainer_lite.kernels.cpu.gemm_plan import MULTIPLICATIONS_PER_ADDITION, panel_width
from chainer_lite.kernels.cpu.memrefs import MemRef
from chainer_lite.kernels.cpu.native import winograd
from chainer_lite.kernels.cpu.native.microkernel import TILE_ROWS
from chainer_lite.kernels.cpu.native.winograd_tiles import (
    FILTER_CHANNELS,
    MAX_BLOCK,
    MAX_CHANNELS,
    MAX_TILES,
    PLANES,
    Grid,
    Image,
)
from chainer_lite.kernels.cpu.planned import planned
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.cpu.records import Workspace, absent
from chainer_lite.kernels.cpu.stencil_plan import new_image
from chainer_lite.kernels.cpu.threads import thread_count

_WIDTH = panel_width(FLOAT32)
_LEAST_TILES = 32  # with fewer, transforming the filters takes longer than it saves
_LEAST_CONSTANT_TILES = 12  # with fewer, reading the larger transformed filters does
_INPUT_ELEMENTS, _LEAST_BLOCK = 3072, 24  # of a plane, which should stay in cache, and its tiles
# The gradient is summed in parts, whose number must not depend on that of the threads.
_LEAST_PART_TILES, _PART_TILES, _PARTS_ELEMENTS, _ENOUGH_TASKS = 96, 512, 1 << 20, 16


def _grid(batch: int, size: Shape) -> Grid:
    down, across = [-(-length // 2) for length in size]
    return Grid(batch * down * across, down, across)


def suits(x: MemRef, filters: int, window: Window, groups: int, is_constant: bool = False) -> bool:
    """Whether to use it for an image of this batch, channels and dtype."""
    if window[:4] != ((3, 3), (1, 1), window.pad, (1, 1)) or groups > 1:
        return False
    tiles, counts = _grid(x.shape[0], window.out_size).tiles, (x.shape[1], filters)
    return (
        working_dtype(x.dtype) == FLOAT32
        and min(counts) >= _WIDTH
        and max(counts) <= MAX_CHANNELS
        and tiles >= (_LEAST_CONSTANT_TILES if is_constant else _LEAST_TILES)
        and 6 * tiles <= x.shape[0] * math.prod(window.out_size) * 9 // 4  # few hang over the edge
    )


def _image(x: MemRef, pad: Shape = (0, 0)) -> Image:
    return Image._make((x, x.steps[0], *x.steps[2:], *x.shape[2:], x.shape[1], *pad))


def _steps(W: MemRef, is_adjoint: bool) -> Shape:
    """Those over the results' channels, the inputs' channels and the taps."""
    return (W.steps[1], W.steps[0], -1) if is_adjoint else (W.steps[0], W.steps[1], 1)


@planned
def _transformed(plan: Plan, W: MemRef, is_adjoint: bool) -> MemRef:
    filters, channels, steps = W.shape[is_adjoint], W.shape[not is_adjoint], _steps(W, is_adjoint)
    U = plan.empty((-(-filters // _WIDTH), PLANES, channels, _WIDTH), FLOAT32)
    tasks = U.shape[0] * -(-channels // FILTER_CHANNELS)
    plan.launch(winograd.transform_filters, tasks, 2 * U.size, U, W, steps, (filters, channels))
    return U


def convolve(
    plan: Plan, x: MemRef, W: MemRef, b: MemRef | None, window: Window, is_adjoint: bool
) -> MemRef:
    """The adjoint is the convolution with flipped filters, and with the rest of the padding."""
    x, (batch, channels), filters = by_channel(plan, x), x.shape[:2], W.shape[is_adjoint]
    pad = tuple([2 - p for p in window.pad]) if is_adjoint else window.pad
    y = new_image(
        plan, (batch, filters), window.in_size if is_adjoint else window.out_size, FLOAT32
    )
    W = arrays.dense(plan, W)
    U, bias = _transformed.folded(plan, W, is_adjoint), arrays.dense(plan, b) if b else None
    grid, threads = _grid(batch, y.shape[2:]), thread_count()

    most = min(max(_INPUT_ELEMENTS // channels, _LEAST_BLOCK), MAX_TILES)
    most = min(most, _LEAST_BLOCK * MAX_CHANNELS // channels * 2 // 3)
    down = -(-grid.tiles // (most // TILE_ROWS * TILE_ROWS))
    # Tasks that follow each other share their inputs, so each thread reads a part of large filters.
    across = U.shape[0] if down < 4 * threads else 1
    cost = grid.tiles * U.size // MULTIPLICATIONS_PER_ADDITION
    operands = _image(x, pad), _image(y), U, (W, _steps(W, is_adjoint))
    arguments = *operands, bias or absent(FLOAT32), grid, (down, across), Workspace(FLOAT32)
    plan.launch_with_epilogue(y, filters, winograd.convolve, down * across, cost, *arguments)
    return y


def weight_sums(plan: Plan, x: MemRef, y: MemRef, window: Window) -> MemRef:
    """The weights' gradient in parts, as (parts, channels, taps, filters)."""
    x, y = by_channel(plan, x), by_channel(plan, y)
    grid, channels, filters = _grid(y.shape[0], y.shape[2:]), x.shape[1], y.shape[1]
    size, blocks = channels * 9 * filters, [-(-count // MAX_BLOCK) for count in (channels, filters)]
    for_threads = min(grid.tiles // _LEAST_PART_TILES, _ENOUGH_TASKS // math.prod(blocks))
    parts = max(1, min(max(grid.tiles // _PART_TILES, for_threads), _PARTS_ELEMENTS // size))
    parts = 1 << parts.bit_length() - 1  # which threads share evenly
    sums = plan.empty((parts, channels, 9, filters), FLOAT32)
    cost = grid.tiles * PLANES * channels * filters // MULTIPLICATIONS_PER_ADDITION
    arguments = sums, _image(x, window.pad), _image(y), grid, (parts, *blocks), Workspace(FLOAT32)
    plan.launch(winograd.correlate, parts * math.prod(blocks), cost, *arguments)
    return sums
