"""Threaded pooling on arrays of (images, positions, channels), vectorized over the channels.

A table gives, for each position of the result and each tap, the position to read or -1. Every
element of the result gathers its own value, so threads never write to the same place.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.kernels.common.windows import Window, channels_first, channels_last, interior
from chainer_lite.kernels.cpu.native.pool import threaded


@functools.lru_cache(maxsize=64)
def _sources(window: Window) -> Array:
    """For each output position and tap, the input position that it reads."""
    positions = np.full((1, *window.padded_size), -1, np.int32)
    numbered = np.arange(math.prod(window.in_size)).reshape(window.in_size)
    positions[interior(window.pad, window.in_size)] = numbered
    return np.stack([positions[where].ravel() for where in window.tap_slices()], axis=1)


@functools.lru_cache(maxsize=64)
def _readers(window: Window) -> tuple[Array, Array]:
    """For each input position, the output positions that read it, and by which taps."""
    sources = _sources(window)
    readers, taps = np.nonzero(sources >= 0)
    order = np.argsort(sources[readers, taps], kind="stable")
    readers, taps = readers[order], taps[order]
    read = sources[readers, taps]
    slot = np.arange(len(read)) - np.searchsorted(read, read)
    table = np.full((2, math.prod(window.in_size), slot.max(initial=0) + 1), -1, np.int32)
    table[:, read, slot] = readers, taps
    return table[0], table[1]


@threaded
def _max_loop(
    start: int, stop: int, zero: Any, x: Array, sources: Array, y: Array, taps: Array
) -> None:
    for row in range(start, stop):
        image, position = divmod(row, len(sources))
        for c in range(y.shape[2]):
            y[image, position, c] = -np.inf
            taps[image, position, c] = 0
        for tap in range(sources.shape[1]):
            source = sources[position, tap]
            if source >= 0:
                for c in range(y.shape[2]):
                    value, best = x[image, source, c], y[image, position, c]
                    wins = (not value <= best) & (best == best)
                    y[image, position, c] = value if wins else best
                    taps[image, position, c] = max(taps[image, position, c], np.int32(tap * wins))


@threaded
def _place_loop(
    start: int,
    stop: int,
    zero: Any,
    y: Array,
    taps: Array,
    readers: Array,
    reader_taps: Array,
    x: Array,
) -> None:
    for row in range(start, stop):
        image, position = divmod(row, len(readers))
        for c in range(x.shape[2]):
            x[image, position, c] = 0
        for slot in range(readers.shape[1]):
            reader, tap = readers[position, slot], reader_taps[position, slot]
            if reader >= 0:
                for c in range(x.shape[2]):
                    value = y[image, reader, c]
                    x[image, position, c] += value if taps[image, reader, c] == tap else zero


@threaded
def _sum_loop(
    start: int, stop: int, zero: Any, x: Array, table: Array, scale: float, y: Array
) -> None:
    for row in range(start, stop):
        image, position = divmod(row, len(table))
        for c in range(y.shape[2]):
            y[image, position, c] = 0
        for slot in range(table.shape[1]):
            source = table[position, slot]
            if source >= 0:
                for c in range(y.shape[2]):
                    y[image, position, c] += x[image, source, c]
        for c in range(y.shape[2]):
            y[image, position, c] *= scale


def _rows(array: Array) -> Array:
    return np.require(channels_last(array), requirements=["C", "W"]).reshape(
        len(array), -1, array.shape[1]
    )


def _empty(like: Array, size: Shape, dtype: type | None = None) -> Array:
    return channels_first(np.empty((len(like), *size, like.shape[1]), dtype or like.dtype))


def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    y, taps = _empty(x, window.out_size), _empty(x, window.out_size, np.int32)
    sources = _sources(window)
    _max_loop(x.dtype, len(x) * len(sources), _rows(x), sources, _rows(y), _rows(taps))
    return y, taps


def place(y: Array, taps: Array, window: Window) -> Array:
    x = _empty(y, window.in_size)
    count = x.size // x.shape[1]
    _place_loop(y.dtype, count, _rows(y), _rows(taps), *_readers(window), _rows(x))
    return x


def _sum_by_table(values: Array, table: Array, scale: float, size: Shape) -> Array:
    result = _empty(values, size)
    arguments = (_rows(values), table, values.dtype.type(scale), _rows(result))
    _sum_loop(values.dtype, len(values) * len(table), *arguments)
    return result


def sum_pool(x: Array, window: Window, scale: float) -> Array:
    return _sum_by_table(x, _sources(window), scale, window.out_size)


def spread(y: Array, window: Window, scale: float) -> Array:
    return _sum_by_table(y, _readers(window)[0], scale, window.in_size)
