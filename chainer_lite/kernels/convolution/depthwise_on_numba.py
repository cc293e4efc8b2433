"""Depthwise convolution, in which each channel has one filter. The channels fill the vectors."""

from __future__ import annotations

from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.kernels.arrays import basic_on_numba as arrays
from chainer_lite.kernels.common.windows import Window
from chainer_lite.kernels.cpu.memrefs import MemRef
from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.launching import native
from chainer_lite.kernels.cpu.native.memory import (
    at,
    lanes_of,
    load,
    load_whole,
    store,
    store_whole,
    zeros_for,
)
from chainer_lite.kernels.cpu.native.outer_loops import EPILOGUE_ELEMENTS, Operands, apply
from chainer_lite.kernels.cpu.native.simd import multiply_add
from chainer_lite.kernels.cpu.native.stencils import Stencil, next_window, seek
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.cpu.stencil_plan import CURSOR, channels_last_order, new_image, stencil_of
from chainer_lite.kernels.elementwise import formula_on_numba as formulas
from chainer_lite.kernels.elementwise.common import plus
from chainer_lite.kernels.reductions.reduction_on_numba import wide_sum

_PART_POSITIONS, _MOST_PARTS, _PARTS_ELEMENTS = 256, 256, 1 << 20


@native
def _weigh(
    first: int,
    last: int,
    y: Pointer,
    x: Pointer,
    weights: Pointer,
    pitch: int,
    stencil: Stencil,
    cursor: Pointer,
    epilogue: Operands,
) -> None:
    """A task is a position of y. The weights are (taps, channels), with a row's `pitch`."""
    channels, lanes, finished = stencil.channels, lanes_of(x), first
    seek(stencil, cursor, first)
    for position in range(first, last):
        start, terms, count = next_window(stencil, cursor)
        row, c = at(y, position * channels), 0
        while c + 4 * lanes <= channels:
            sum0 = sum1 = sum2 = sum3 = zeros_for(x)
            for term in range(0, 2 * count, 2):
                a, b = at(x, start + terms[term] + c), at(weights, terms[term + 1] * pitch + c)
                sum0 = multiply_add(load_whole(a, 0), load_whole(b, 0), sum0)
                sum1 = multiply_add(load_whole(a, lanes), load_whole(b, lanes), sum1)
                sum2 = multiply_add(load_whole(a, 2 * lanes), load_whole(b, 2 * lanes), sum2)
                sum3 = multiply_add(load_whole(a, 3 * lanes), load_whole(b, 3 * lanes), sum3)
            store_whole(row, c, sum0)
            store_whole(row, c + lanes, sum1)
            store_whole(row, c + 2 * lanes, sum2)
            store_whole(row, c + 3 * lanes, sum3)
            c += 4 * lanes
        if c + 2 * lanes <= channels:
            sum0 = sum1 = zeros_for(x)
            for term in range(0, 2 * count, 2):
                a, b = at(x, start + terms[term] + c), at(weights, terms[term + 1] * pitch + c)
                sum0 = multiply_add(load_whole(a, 0), load_whole(b, 0), sum0)
                sum1 = multiply_add(load_whole(a, lanes), load_whole(b, lanes), sum1)
            store_whole(row, c, sum0)
            store_whole(row, c + lanes, sum1)
            c += 2 * lanes
        for j in range(c, channels, lanes):
            sum0, left = zeros_for(x), channels - j
            for term in range(0, 2 * count, 2):
                weight = load(weights, terms[term + 1] * pitch + j, left, 1)
                sum0 = multiply_add(load(x, start + terms[term] + j, left, 1), weight, sum0)
            store(row, j, left, 1, sum0)
        done = position + 1
        if done == last or (done - finished) * channels >= EPILOGUE_ELEMENTS:
            apply(epilogue, finished, 0, done - finished, channels)
            finished = done


@native
def _correlate(
    first: int,
    last: int,
    sums: Pointer,
    x: Pointer,
    y: Pointer,
    positions: int,
    parts: int,
    stencil: Stencil,
    cursor: Pointer,
) -> None:
    """A task sums `x * y` for each tap and channel, over one part of y's positions."""
    channels, lanes = stencil.channels, lanes_of(x)
    whole = channels // lanes * lanes
    for part in range(first, last):
        own = at(sums, part * stencil.taps * channels)
        for index in range(stencil.taps * channels):
            own[index] = 0
        seek(stencil, cursor, positions * part // parts)
        for position in range(positions * part // parts, positions * (part + 1) // parts):
            start, terms, count = next_window(stencil, cursor)
            row, left = at(y, position * channels), channels - whole
            for term in range(0, 2 * count, 2):
                a, total = at(x, start + terms[term]), at(own, terms[term + 1] * channels)
                for c in range(0, whole, lanes):
                    new = multiply_add(load_whole(a, c), load_whole(row, c), load_whole(total, c))
                    store_whole(total, c, new)
                if left:
                    rest = load(a, whole, left, 1) * load(row, whole, left, 1)
                    store(total, whole, left, 1, rest + load(total, whole, left, 1))


def by_channel(plan: Plan, x: MemRef, is_dense: bool = False) -> MemRef:
    """An image in its working dtype, with adjacent channels."""
    order, dtype = channels_last_order(x.ndim), working_dtype(x.dtype)
    is_ready = x.transpose(*order).is_contiguous if is_dense else x.steps[1] == 1 or x.shape[1] == 1
    return x if is_ready and x.dtype == dtype else arrays.copy(plan, x, dtype, order)


def with_bias(plan: Plan, y: MemRef, b: MemRef | None) -> MemRef:
    by_position = (slice(None), *[None] * (y.ndim - 2))
    return formulas.evaluate(plan, plus, (y, b[by_position]))[0] if b else y


def weigh(plan: Plan, x: MemRef, weights: MemRef, window: Window, is_adjoint: bool) -> MemRef:
    """Sum each window's terms times `weights`, which are (taps, channels) with dense rows."""
    x = by_channel(plan, x)
    y = new_image(plan, x.shape[:2], window.in_size if is_adjoint else window.out_size, x.dtype)
    arguments = y, x, weights, weights.steps[0], stencil_of(window, x, is_adjoint), CURSOR
    channels, cost = x.shape[1], min(x.size, y.size) * window.taps // 2 + y.size
    plan.launch_with_epilogue(y, channels, _weigh, y.size // channels, cost, *arguments)
    return y


def convolve(
    plan: Plan, x: MemRef, W: MemRef, b: MemRef | None, window: Window, is_adjoint: bool
) -> MemRef:
    by_tap = arrays.reshape(plan, W, (W.shape[0], window.taps)).swapped()
    return with_bias(plan, weigh(plan, x, arrays.dense(plan, by_tap), window, is_adjoint), b)


def weight_gradient(plan: Plan, x: MemRef, y: MemRef, window: Window) -> MemRef:
    """The result is (channels, taps), in any layout."""
    x, y, channels = by_channel(plan, x), by_channel(plan, y, is_dense=True), x.shape[1]
    positions, size = y.size // channels, window.taps * channels
    parts = max(1, min(-(-positions // _PART_POSITIONS), _MOST_PARTS, _PARTS_ELEMENTS // size))
    sums = plan.empty((parts, window.taps, channels), x.dtype)
    arguments = sums, x, y, positions, parts, stencil_of(window, x, False), CURSOR
    plan.launch(_correlate, parts, y.size * window.taps, *arguments)
    return wide_sum(plan, sums, (0,))[0].swapped()
