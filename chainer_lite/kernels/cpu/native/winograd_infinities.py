"""Computing by the definition those results of Winograd's method that are not finite.

Its transforms subtract inputs from each other, which would turn an infinite result into NaN. A sum
here stops as soon as it is NaN, so an array that is full of NaN costs little.
"""

from __future__ import annotations

from typing import Any

from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.memory import address_of, at, lanes_of, load, store, zeros_for
from chainer_lite.kernels.cpu.native.simd import any_lane, where
from chainer_lite.kernels.cpu.native.subroutines import compiled, inlined
from chainer_lite.kernels.cpu.native.winograd_tiles import Grid, Image, corner_of

Filters = tuple[Pointer, tuple[int, int, int]]  # W, and the steps that `transform_filters` takes


@inlined
def not_finite(x: Any) -> Any:
    return x - x != 0


@inlined
def _output(y: Image, grid: Grid, number: int) -> tuple[bool, int, int, int, Pointer]:
    """Whether an output of a tile exists; its image, line and column; and where it lies."""
    image, top, left = corner_of(grid, number // 4)
    line, column = top + number % 4 // 2, left + number % 2
    place = at(y.start, image * y.image_step + line * y.line_step + column * y.column_step)
    return line < y.height and column < y.width, image, line, column, place


@inlined
def _input(x: Image, image: int, line: int, column: int, k: int) -> Any:
    """What an output reads for the channel `k // 9` and the tap `k % 9`."""
    line, column = line - x.top + k % 9 // 3, column - x.left + k % 3
    if 0 <= line < x.height and 0 <= column < x.width:
        return x.start[image * x.image_step + line * x.line_step + column * x.column_step + k // 9]
    return 0.0


@compiled
def mend_outputs(
    x: Image, y: Image, W: Filters, bias: Pointer, grid: Grid, tiles: range, filters: range
) -> None:
    weights, (filter_step, channel_step, tap_step) = W
    for number in range(4 * tiles.start, 4 * tiles.stop):
        exists, image, line, column, row = _output(y, grid, number)
        for j in range(filters.start, filters.stop if exists else 0, lanes_of(row)):
            left, k = filters.stop - j, 0
            old = load(row, j, left, 1)
            total = load(bias, j, left, 1) if address_of(bias) else zeros_for(row)
            while k < 9 * x.channels and any_lane(not_finite(old) & (total == total)):
                place = j * filter_step + k // 9 * channel_step + 4 + (k % 9 - 4) * tap_step
                total += load(weights, place, left, filter_step) * _input(x, image, line, column, k)
                k += 1
            store(row, j, left, 1, where(not_finite(old), total, old))


@compiled
def mend_taps(
    sums: Pointer, x: Image, y: Image, grid: Grid, tiles: range, channels: range, filters: range
) -> None:
    """`sums` is (channels, taps, filters), over these tiles."""
    for k in range(9 * channels.start, 9 * channels.stop):
        for j in range(filters.start, filters.stop, lanes_of(sums)):
            left, number = filters.stop - j, 4 * tiles.start
            old, total = load(sums, k * y.channels + j, left, 1), zeros_for(sums)
            while number < 4 * tiles.stop and any_lane(not_finite(old) & (total == total)):
                exists, image, line, column, row = _output(y, grid, number)
                if exists:
                    total += load(row, j, left, 1) * _input(x, image, line, column, k)
                number += 1
            store(sums, k * y.channels + j, left, 1, where(not_finite(old), total, old))
