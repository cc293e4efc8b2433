"""Pooling on channels-last images, vectorized over the channels.

Every element of a result gathers its own value, so threads never write to the same place.
"""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.kernels.arrays import basic_on_numba as arrays
from chainer_lite.kernels.common.windows import Window
from chainer_lite.kernels.convolution.depthwise_on_numba import by_channel, weigh
from chainer_lite.kernels.cpu.memrefs import MemRef, Unplannable
from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.launching import native
from chainer_lite.kernels.cpu.native.memory import lanes_of, load, load_as, store, zeros_for
from chainer_lite.kernels.cpu.native.simd import full_like, where
from chainer_lite.kernels.cpu.native.stencils import Stencil, next_window, seek
from chainer_lite.kernels.cpu.planned import planned
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.cpu.stencil_plan import CURSOR, new_image, stencil_of
from chainer_lite.kernels.elementwise import formula_on_numba as formulas
from chainer_lite.kernels.elementwise.common import scaled

_TAP = np.dtype(np.int32)


@native
def _maxima(
    first: int, last: int, y: Pointer, taps: Pointer, x: Pointer, stencil: Stencil, cursor: Pointer
) -> None:
    channels = stencil.channels
    seek(stencil, cursor, first)
    for position in range(first, last):
        start, terms, count = next_window(stencil, cursor)
        for c in range(0, channels, lanes_of(x)):
            tap, left = zeros_for(x), channels - c
            best = full_like(tap, -math.inf)
            for term in range(0, 2 * count, 2):
                value = load(x, start + terms[term] + c, left, 1)
                stays = (value <= best) | (best != best)
                best, tap = where(stays, best, value), where(stays, tap, terms[term + 1])
            store(y, position * channels + c, left, 1, best)
            store(taps, position * channels + c, left, 1, tap)


@native
def _place(
    first: int, last: int, x: Pointer, y: Pointer, taps: Pointer, stencil: Stencil, cursor: Pointer
) -> None:
    channels = stencil.channels
    seek(stencil, cursor, first)
    for position in range(first, last):
        start, terms, count = next_window(stencil, cursor)
        for c in range(0, channels, lanes_of(x)):
            total, left = zeros_for(x), channels - c
            for term in range(0, 2 * count, 2):
                source = start + terms[term] + c
                is_chosen = load_as(total, taps, source, left, 1) == terms[term + 1]
                total += where(is_chosen, load(y, source, left, 1), 0)
            store(x, position * channels + c, left, 1, total)


def _image(plan: Plan, x: MemRef, is_dense: bool = False) -> MemRef:
    if x.dtype.kind not in "fV":
        raise Unplannable
    return by_channel(plan, x, is_dense)


@planned
def max_pool(plan: Plan, x: MemRef, window: Window) -> tuple[MemRef, MemRef]:
    wide = _image(plan, x)
    y, taps = [new_image(plan, x.shape[:2], window.out_size, t) for t in (wide.dtype, _TAP)]
    arguments = y, taps, wide, stencil_of(window, wide, False), CURSOR
    plan.launch(_maxima, y.size // y.shape[1], 2 * y.size * window.taps, *arguments)
    return arrays.cast(plan, y, x.dtype), taps


@planned
def place(plan: Plan, y: MemRef, taps: MemRef, window: Window) -> MemRef:
    wide, taps = _image(plan, y, is_dense=True), by_channel(plan, taps, is_dense=True)
    x = new_image(plan, y.shape[:2], window.in_size, wide.dtype)
    arguments = x, wide, taps, stencil_of(window, wide, True), CURSOR
    plan.launch(_place, x.size // x.shape[1], x.size + y.size * window.taps, *arguments)
    return arrays.cast(plan, x, y.dtype)


def _sums(plan: Plan, x: MemRef, window: Window, scale: float, is_adjoint: bool) -> MemRef:
    wide = _image(plan, x)
    ones = MemRef.constant(np.ones(x.shape[1], wide.dtype)).broadcast_to((window.taps, x.shape[1]))
    (y,) = formulas.evaluate(plan, scaled, [weigh(plan, wide, ones, window, is_adjoint)], [scale])
    return arrays.cast(plan, y, x.dtype)


@planned
def sum_pool(plan: Plan, x: MemRef, window: Window, scale: float) -> MemRef:
    return _sums(plan, x, window, scale, is_adjoint=False)


@planned
def spread(plan: Plan, y: MemRef, window: Window, scale: float) -> MemRef:
    return _sums(plan, y, window, scale, is_adjoint=True)
