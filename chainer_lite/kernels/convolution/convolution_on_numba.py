"""Direct convolution on channels-last memory: each map is an implicit GEMM."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.common.loops import Loop, dense_steps, turns
from chainer_lite.kernels.common.windows import Window, channels_first
from chainer_lite.kernels.convolution.padding_on_numba import zero_padded
from chainer_lite.kernels.cpu.gemm_plan import Gemm, Plan, plan

# The weight gradient is summed in parts of about this K, within this many elements in all.
_PART_K = 2048
_PARTS_ELEMENTS = 1 << 20


class _Layer(NamedTuple):
    window: Window
    batch: int
    groups: int
    channels: int  # of one group, as are the filters
    filters: int
    dtype: DType

    @classmethod
    def of(cls, window: Window, image: Array, groups: int, W_shape: Shape) -> _Layer:
        return cls(window, len(image), groups, W_shape[1], W_shape[0] // groups, image.dtype)

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.channels == self.filters == 1

    def x_steps(self, size: Shape) -> Shape:
        return dense_steps((self.batch, *size, self.groups * self.channels))

    def y_steps(self, size: Shape) -> Shape:
        return dense_steps((self.batch, *size, self.groups * self.filters))

    def planned(
        self, group: Loop, rows: list[Loop], K: list[Loop], columns: Loop, *parts: int
    ) -> Plan:
        if self.is_depthwise:  # the groups fill the vectors
            return plan(Gemm([], rows, K, group), self.dtype, *parts)
        return plan(Gemm([group], rows, K, columns), self.dtype, *parts)


def _loops(lengths: Sequence[int], a: Shape = (), b: Shape = (), c: Shape = ()) -> list[Loop]:
    """Loops from each operand's steps. An operand without steps does not move."""
    steps = [own or (0,) * len(lengths) for own in (a, b, c, ())]
    return list(map(Loop, lengths, zip(*steps, strict=True)))


def _scaled(steps: Shape, factors: Sequence[int]) -> Shape:
    return tuple([step * factor for step, factor in zip(steps, factors, strict=True)])


@functools.lru_cache(maxsize=512)
def _convolution(layer: _Layer) -> Plan:
    window, batch, groups, channels, filters, _ = layer
    x, y = layer.x_steps(window.padded_size), layer.y_steps(window.out_size)
    size = channels * window.taps
    weights = (channels, *window.ksize)
    return layer.planned(
        Loop(groups, (channels, filters * size, filters, filters)),
        _loops((batch, *window.out_size), a=_scaled(x[:-1], (1, *window.stride)), c=y[:-1]),
        _loops(weights, a=(1, *_scaled(x[1:-1], window.dilate)), b=dense_steps(weights)),
        Loop(filters, (0, size, 1, 1)),
    )


def convolve(x: Array, W: Array, b: Array | None, window: Window, groups: int) -> Array:
    layer = _Layer.of(window, x, groups, W.shape)
    y = np.empty((len(x), *window.out_size, len(W)), x.dtype)
    source = zero_padded(x, window.pad, window.padded_size, layer.is_depthwise)
    _convolution(layer).run(source, np.ascontiguousarray(W), y, b)
    return channels_first(y)


@functools.lru_cache(maxsize=512)
def _weight_gradient(layer: _Layer) -> tuple[int, Plan]:
    """The result is (parts, taps, channels, groups, filters)."""
    window, batch, groups, channels, filters, _ = layer
    x, y = layer.x_steps(window.padded_size), layer.y_steps(window.out_size)
    weights = (*window.ksize, channels)
    size = math.prod(weights) * groups * filters
    sums = dense_steps((*weights, groups * filters))
    K = _loops((batch, *window.out_size), a=_scaled(x[:-1], (1, *window.stride)), b=y[:-1])
    parts = max(1, min(turns(K) // _PART_K, _PARTS_ELEMENTS // size))
    return parts, layer.planned(
        Loop(groups, (channels, filters, filters, 0)),
        _loops(weights, a=(*_scaled(x[1:-1], window.dilate), 1), c=sums[:-1]),
        K,
        Loop(filters, (0, 1, 1, 0)),
        parts,
        size,
    )


def weight_gradient(x: Array, y: Array, window: Window, groups: int) -> Array:
    filters, channels = y.shape[1], x.shape[1] // groups
    layer = _Layer.of(window, x, groups, (filters, channels))
    parts, gemm = _weight_gradient(layer)
    sums = np.empty((parts, window.taps, channels, filters), x.dtype)
    source = zero_padded(x, window.pad, window.padded_size, layer.is_depthwise)
    gemm.run(source, zero_padded(y, (0,) * len(window.pad), window.out_size), sums)
    W = np.empty((filters, channels, window.taps), x.dtype)
    basic.copy_into(W, (sums[0] if parts == 1 else np.add.reduce(sums)).T)
    return W.reshape(filters, channels, *window.ksize)


class _Phase(NamedTuple):
    """Along one axis, the input positions with one remainder by the stride, and who reads them."""

    positions: range
    taps: range
    first_output: int  # where the first tap reads the first position, in the padded y
    output_per_tap: int


def _phases(k: int, s: int, p: int, d: int, n: int, margin: int) -> list[_Phase]:
    period, phases = s // math.gcd(s, d), []
    for remainder in range(min(s, n)):
        if taps := [tap for tap in range(k) if (remainder + p - tap * d) % s == 0]:
            first = margin + (remainder + p - taps[0] * d) // s
            positions = range(remainder, n, s)
            phases.append(_Phase(positions, range(taps[0], k, period), first, -period * d // s))
    return phases


@functools.lru_cache(maxsize=512)
def _deconvolution(layer: _Layer) -> tuple[Shape, Shape, list[tuple[Plan, Shape]]]:
    """The padding before y, its padded size, and each phase's plan and starts in y, W and x."""
    window, batch, groups, channels, filters, _ = layer
    before, size, by_axis = [], [], []
    for k, s, p, d, n, o in zip(*window, strict=True):
        before.append(margin := max(0, ((k - 1) * d - p) // s))
        size.append(margin + max(o, (n - 1 + p) // s + 1))
        by_axis.append(_phases(k, s, p, d, n, margin))

    y, x = layer.y_steps(tuple(size)), layer.x_steps(window.in_size)
    W, filter_size = dense_steps(window.ksize), channels * window.taps
    plans: list[tuple[Plan, Shape]] = []
    for phases in itertools.product(*by_axis):
        positions, taps, first_outputs, outputs_per_tap = zip(*phases, strict=True)
        steps = layer.planned(
            Loop(groups, (filters, filters * filter_size, channels, channels)),
            _loops((batch, *map(len, positions)), a=y[:-1], c=_scaled(x[:-1], (1, *window.stride))),
            _loops(
                (filters, *map(len, taps)),
                a=(1, *_scaled(y[1:-1], outputs_per_tap)),
                b=(filter_size, *_scaled(W, [own.step for own in taps])),
            ),
            Loop(channels, (0, window.taps, 1, 1)),
        )
        starts = (
            sum(_scaled(y[1:-1], first_outputs)),
            sum(_scaled(W, [own.start for own in taps])),
            sum(_scaled(x[1:-1], [own.start for own in positions])),
        )
        plans.append((steps, starts))
    return tuple(before), tuple(size), plans


def deconvolve(y: Array, W: Array, b: Array | None, window: Window, groups: int) -> Array:
    layer = _Layer.of(window, y, groups, W.shape)
    before, size, plans = _deconvolution(layer)
    x = np.empty((len(y), *window.in_size, W.shape[1] * groups), y.dtype)
    if len(plans) < math.prod(window.stride):  # some positions are read by no tap
        x[...] = 0 if b is None else b
    operands = [array.ravel() for array in (zero_padded(y, before, size, layer.is_depthwise), W, x)]
    for steps, starts in plans:
        source, weights, target = [a[start:] for a, start in zip(operands, starts, strict=True)]
        steps.run(source, weights, target, b)
    return channels_first(x)
