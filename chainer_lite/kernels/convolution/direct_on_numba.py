"""Direct convolution: each of the three maps is an implicit GEMM, with a channels-last result."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from chainer_lite.backends.arrays import Shape
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.kernels.arrays import basic_on_numba as arrays
from chainer_lite.kernels.common.loops import Loop, turns
from chainer_lite.kernels.common.windows import Window, interior
from chainer_lite.kernels.convolution.depthwise_on_numba import by_channel
from chainer_lite.kernels.cpu.allocation import CACHE_LINE
from chainer_lite.kernels.cpu.gemm_plan import Gemm, multiply
from chainer_lite.kernels.cpu.memrefs import MemRef
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.cpu.stencil_plan import channels_last_order, new_image

# The weight gradient is summed in parts of about this K, within this many elements in all.
_PART_K = 2048
_PARTS_ELEMENTS = 1 << 20
_CONFLICTING_BYTES = 512
_FEW_CHANNELS = 4  # so many planes are read as quickly as one image with its channels last


def zero_padded(plan: Plan, x: MemRef, before: Shape, size: Shape) -> MemRef:
    """An image of spatial size `size` in the working dtype: zeros, with x placed at `before`."""
    has_few = x.shape[1] <= _FEW_CHANNELS
    if x.shape[2:] == size:
        return arrays.upcast(plan, x) if has_few else by_channel(plan, x)
    order = x.order if has_few else channels_last_order(x.ndim)
    (batch, channels), dtype = x.shape[:2], working_dtype(x.dtype)
    # Otherwise the positions that a tile reads would compete for a few sets of the L1 cache.
    gap = CACHE_LINE // dtype.itemsize * (channels * dtype.itemsize % _CONFLICTING_BYTES == 0)
    y = plan.empty((batch, channels + gap, *size), dtype, order)[:, :channels]
    inside = slice(None), *interior(before, x.shape[2:])
    arrays.fill_around(plan, y, inside)
    arrays.copy_into(plan, y[inside], x)
    return y


def _loops(lengths: Sequence[int], a: Shape = (), b: Shape = (), c: Shape = ()) -> list[Loop]:
    """Loops from each operand's steps. An operand without steps does not move."""
    steps = [own or (0,) * len(lengths) for own in (a, b, c, ())]
    return list(map(Loop, lengths, zip(*steps, strict=True)))


def _scaled(steps: Shape, factors: Sequence[int]) -> Shape:
    return tuple([step * factor for step, factor in zip(steps, factors, strict=True)])


def _positions(x: MemRef, stride: Shape | None = None) -> Shape:
    """The steps over an image's batch and spatial axes."""
    return x.steps[0], *(_scaled(x.steps[2:], stride) if stride else x.steps[2:])


def _taps(x: MemRef, window: Window) -> Shape:
    """The steps over an image's channels and a window's taps."""
    return x.steps[1], *_scaled(x.steps[2:], window.dilate)


def convolve(
    plan: Plan, x: MemRef, W: MemRef, b: MemRef | None, window: Window, groups: int
) -> MemRef:
    x, bias = zero_padded(plan, x, window.pad, window.padded_size), b and arrays.dense(plan, b)
    y = new_image(plan, (x.shape[0], W.shape[0]), window.out_size, x.dtype)
    filters, channels = W.shape[0] // groups, W.shape[1]
    product = Gemm(
        [Loop(groups, (channels * x.steps[1], filters * W.steps[0], filters, filters))],
        _loops((x.shape[0], *window.out_size), a=_positions(x, window.stride), c=_positions(y)),
        _loops(W.shape[1:], a=_taps(x, window), b=W.steps[1:]),
        Loop(filters, (0, W.steps[0], 1, 1)),
    )
    multiply(plan, product, (x, W, y, bias))
    return y


def weight_sums(plan: Plan, x: MemRef, y: MemRef, window: Window, groups: int) -> MemRef:
    """The weights' gradient in parts, as (parts, channels of a group, *ksize, filters)."""
    x, y = zero_padded(plan, x, window.pad, window.padded_size), by_channel(plan, y)
    filters, channels = y.shape[1] // groups, x.shape[1] // groups
    K = _loops((y.shape[0], *window.out_size), a=_positions(x, window.stride), b=_positions(y))
    size = channels * window.taps * y.shape[1]
    parts = max(1, min(turns(K) // _PART_K, _PARTS_ELEMENTS // size))
    sums = plan.empty((parts, channels, *window.ksize, y.shape[1]), x.dtype)
    rows = _loops(sums.shape[1:-1], a=_taps(x, window), c=sums.steps[1:-1])
    group = Loop(groups, (channels * x.steps[1], filters, filters, 0))
    # A tile's rows should be adjacent in x.
    rows = [*rows[1:], rows[0]] if x.steps[1] == 1 else rows
    product = Gemm([group], rows, K, Loop(filters, (0, 1, 1, 0)), parts, size)
    multiply(plan, product, (x, y, sums, None))
    return sums


class _Phase(NamedTuple):
    """Along one axis, the input positions with one remainder by the stride, and who reads them."""

    positions: slice
    taps: slice
    first_output: int  # where the first tap reads the first position, in the padded y
    output_per_tap: int


def _phases(k: int, s: int, p: int, d: int, n: int, margin: int) -> list[_Phase]:
    period, phases = s // math.gcd(s, d), []
    for remainder in range(min(s, n)):
        if taps := [tap for tap in range(k) if (remainder + p - tap * d) % s == 0]:
            first = margin + (remainder + p - taps[0] * d) // s
            positions = slice(remainder, n, s)
            phases.append(_Phase(positions, slice(taps[0], k, period), first, -period * d // s))
    return phases


def deconvolve(
    plan: Plan, y: MemRef, W: MemRef, b: MemRef | None, window: Window, groups: int
) -> MemRef:
    """One product for each combination of the axes' phases."""
    before, size, by_axis = [], [], []
    for k, s, p, d, n, o in zip(*window, strict=True):
        before.append(margin := max(0, ((k - 1) * d - p) // s))
        size.append(margin + max(o, (n - 1 + p) // s + 1))
        by_axis.append(_phases(k, s, p, d, n, margin))
    y, bias = zero_padded(plan, y, tuple(before), tuple(size)), b and arrays.dense(plan, b)
    filters, channels = W.shape[0] // groups, W.shape[1]
    x = new_image(plan, (y.shape[0], channels * groups), window.in_size, y.dtype)
    if math.prod(map(len, by_axis)) < math.prod(window.stride):  # some positions meet no tap
        if bias:
            arrays.copy_into(plan, x.transpose(*channels_last_order(x.ndim)), bias)
        else:
            arrays.fill(plan, x)
    for phases in itertools.product(*by_axis):
        positions, taps, first_outputs, outputs_per_tap = zip(*phases, strict=True)
        target, weights = x[(..., *positions)], W[(..., *taps)]
        product = Gemm(
            [Loop(groups, (filters * y.steps[1], filters * W.steps[0], channels, channels))],
            _loops((x.shape[0], *target.shape[2:]), a=_positions(y), c=_positions(target)),
            _loops(
                (filters, *weights.shape[2:]),
                a=(y.steps[1], *_scaled(y.steps[2:], outputs_per_tap)),
                b=(W.steps[0], *weights.steps[2:]),
            ),
            Loop(channels, (0, W.steps[1], 1, 1)),
        )
        multiply(plan, product, (y[(..., *first_outputs)], weights, target, bias))
    return x
