"""Direct convolution on channels-last memory: each map is an indexed matrix product."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.kernels.convolution.indexed_product import Axis, Matrix, Sizes, multiply
from chainer_lite.kernels.threads import run_in_parallel
from chainer_lite.kernels.windows import Window, channels_first, channels_last, interior

# The weight gradient is summed in parts of about this depth, within this many elements in all.
_PART_DEPTH = 2048
_PARTS_ELEMENTS = 1 << 20


def _offsets(coordinates: Sequence[Iterable[int]], shape: Shape) -> Array:
    """The flat offsets in an array of `shape` of every combination of leading coordinates."""
    offsets = np.zeros((), np.int64)
    for axis, values in enumerate(coordinates):
        offsets = np.add.outer(
            offsets, np.fromiter(values, np.int64) * math.prod(shape[axis + 1 :])
        )
    return offsets.ravel()


def _every(step: int) -> Axis:
    return Axis(np.zeros(1, np.int64), step)


def _flat_padded(x: Array, before: Shape, size: Shape) -> Array:
    """Channels-last memory of spatial size `size`: zeros, with `x` placed at `before`."""
    x = channels_last(x)
    if x.shape[1:-1] == size and x.flags.c_contiguous and x.flags.writeable:
        return x.reshape(-1)
    result = np.empty((len(x), *size, x.shape[-1]), x.dtype)
    inside = interior(before, x.shape[1:-1])

    def fill(start: int, stop: int) -> None:
        images = result[start:stop]
        for axis, kept in enumerate(inside[1:], 1):
            images.swapaxes(0, axis)[: kept.start] = 0
            images.swapaxes(0, axis)[kept.stop :] = 0
        images[inside] = x[start:stop]

    run_in_parallel(fill, len(x))
    return result.reshape(-1)


@functools.lru_cache(maxsize=256)
def _patch_axes(window: Window, channels: int, groups: int) -> tuple[Axis, Axis]:
    """The padded input as a matrix: (image, position) by (tap, channel of a group)."""
    shape = (*window.padded_size, channels)
    corners = [range(0, o * s, s) for o, s in zip(window.out_size, window.stride, strict=True)]
    taps = [range(0, k * d, d) for k, d in zip(window.ksize, window.dilate, strict=True)]
    positions = Axis(_offsets(corners, shape), math.prod(shape))
    return positions, Axis(_offsets([*taps, range(channels // groups)], shape))


def convolve(x: Array, W: Array, window: Window, groups: int) -> Array:
    filters, channels = len(W) // groups, W.shape[1]
    positions, taps = _patch_axes(window, x.shape[1], groups)
    weights = W.reshape(groups, filters, channels, -1).transpose(0, 3, 2, 1).flatten()
    y = np.empty((len(x), *window.out_size, len(W)), x.dtype)
    multiply(
        Matrix(_flat_padded(x, window.pad, window.padded_size), channels, positions),
        taps,
        Matrix(weights, W.size // groups, _every(filters)),
        Matrix(y.reshape(-1), filters, _every(len(W))),
        Sizes(groups, y.size // len(W), window.taps * channels, filters),
    )
    return channels_first(y)


def correlate(x: Array, y: Array, window: Window, groups: int) -> Array:
    filters, channels = y.shape[1] // groups, x.shape[1] // groups
    positions, taps = _patch_axes(window, x.shape[1], groups)
    sizes = Sizes(groups, window.taps * channels, y.size // y.shape[1], filters)
    parts = max(1, min(sizes.depth // _PART_DEPTH, _PARTS_ELEMENTS // (sizes.rows * y.shape[1])))
    sums = np.empty((parts, groups, window.taps, channels, filters), x.dtype)
    no_padding = (0,) * len(window.pad)
    multiply(
        Matrix(_flat_padded(x, window.pad, window.padded_size), channels, taps),
        positions,
        Matrix(_flat_padded(y, no_padding, window.out_size), filters, _every(y.shape[1])),
        Matrix(sums.reshape(-1), sizes.rows * filters, _every(filters)),
        sizes,
        parts,
    )
    W = sums.sum(axis=0).transpose(0, 3, 2, 1)
    return np.ascontiguousarray(W).reshape(y.shape[1], channels, *window.ksize)


class _Phase(NamedTuple):
    """The input positions with one remainder by the stride. The same taps read all of them."""

    y_positions: Axis
    y_taps: Axis
    weight_taps: Axis
    x_positions: Axis


@functools.lru_cache(maxsize=256)
def _phases(
    window: Window, channels: int, filters: int, groups: int
) -> tuple[Shape, Shape, list[_Phase]]:
    """The padding before y, its padded size, and the phases that some tap reaches."""
    before, size, by_axis = [], [], []
    for k, s, p, d, n, o in zip(*window, strict=True):
        margin = max(0, ((k - 1) * d - p) // s)
        before.append(margin)
        size.append(margin + max(o, (n - 1 + p) // s + 1))
        choices = []
        for remainder in range(min(s, n)):
            taps = [tap for tap in range(k) if (remainder + p - tap * d) % s == 0]
            shifts = [margin + (remainder + p - tap * d) // s for tap in taps]
            if taps:
                choices.append((range(remainder, n, s), taps, shifts))
        by_axis.append(choices)

    y_shape, x_shape = (*size, filters * groups), (*window.in_size, channels * groups)
    phases = []
    for choice in itertools.product(*by_axis):
        targets, tap_lists, shift_lists = zip(*choice, strict=True)
        phases.append(
            _Phase(
                Axis(_offsets([range(len(t)) for t in targets], y_shape), math.prod(y_shape)),
                Axis(_offsets([*shift_lists, range(filters)], y_shape)),
                Axis(_offsets([*tap_lists, range(filters)], (*window.ksize, filters, channels))),
                Axis(_offsets(targets, x_shape), math.prod(x_shape)),
            )
        )
    return tuple(before), tuple(size), phases


def deconvolve(y: Array, W: Array, window: Window, groups: int) -> Array:
    filters, channels = len(W) // groups, W.shape[1]
    before, size, phases = _phases(window, channels, filters, groups)
    source = _flat_padded(y, before, size)
    weights = W.reshape(groups, filters, channels, -1).transpose(0, 3, 1, 2).flatten()
    allocate = np.empty if len(phases) == math.prod(window.stride) else np.zeros
    x = allocate((len(y), *window.in_size, channels * groups), y.dtype)
    for phase in phases:
        multiply(
            Matrix(source, filters, phase.y_positions),
            phase.y_taps,
            Matrix(weights, W.size // groups, phase.weight_taps),
            Matrix(x.reshape(-1), channels, phase.x_positions),
            Sizes(groups, len(y) * len(phase.x_positions.table), len(phase.y_taps.table), channels),
        )
    return channels_first(x)
