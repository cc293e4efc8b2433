"""Images in zeros, channels last, as the compiled convolutions read them."""

from __future__ import annotations

import functools
import math

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.common.windows import channels_last, interior
from chainer_lite.kernels.cpu.native.memory import at, elements
from chainer_lite.kernels.cpu.native.pool import threaded
from chainer_lite.kernels.cpu.native.simd import VECTOR_BYTES

_SMALL_IMAGE = 1 << 16


@functools.lru_cache(maxsize=512)
def _source_lines(inner: Shape, before: Shape, size: Shape) -> Array:
    """For each line of a padded image, its number in the image, or -1."""
    lines = np.full((1, *size), -1, np.int64)
    lines[interior(before, inner)] = np.arange(math.prod(inner)).reshape(inner)
    return lines.ravel()


@threaded
def _pad_lines(
    start: int,
    stop: int,
    zero: float,
    target_id: int,
    source_id: int,
    lines: Array,
    image_length: int,
    margin: int,
    length: int,
    padded_length: int,
) -> None:
    for line in range(start, stop):
        image, number = line // len(lines), lines[line % len(lines)]
        target = at(elements(target_id, zero), line * padded_length)
        source = at(elements(source_id, zero), image * image_length + number * length)
        copied = length if number >= 0 else 0
        for index in range(margin):
            target[index] = zero
        for index in range(copied):
            target[margin + index] = source[index]
        for index in range(margin + copied, padded_length):
            target[index] = zero


def zero_padded(x: Array, before: Shape, size: Shape, needs_room: bool = False) -> Array:
    """Channels-last memory of spatial size `size`: zeros, with `x` placed at `before`.

    With `needs_room`, a whole vector may be read from its last element.
    """
    x = channels_last(x)
    if x.shape[1:-1] == size and x.flags.c_contiguous and not needs_room:
        return x
    channels = x.shape[-1]
    shape = (len(x), *size, channels)
    is_small = x.size <= _SMALL_IMAGE  # then two passes over it cost less than more calls
    memory = (np.zeros if is_small else np.empty)(math.prod(shape) + VECTOR_BYTES, x.dtype)
    result, inside = memory[:-VECTOR_BYTES].reshape(shape), interior(before, x.shape[1:-1])
    if is_small:
        result[inside] = x
        return result
    memory[-VECTOR_BYTES:] = 0
    if x.flags.c_contiguous:
        lines = _source_lines(x.shape[1:-2], before[:-1], size[:-1])
        lengths = [channels * n for n in (before[-1], x.shape[-2], size[-1])]
        _pad_lines(x.dtype, len(x) * len(lines), id(result), id(x), lines, x[0].size, *lengths)
        return result
    basic.copy_into(result[inside], x)
    for axis, kept in enumerate(inside[1:], 1):
        result.swapaxes(0, axis)[: kept.start] = 0
        result.swapaxes(0, axis)[kept.stop :] = 0
    return result
