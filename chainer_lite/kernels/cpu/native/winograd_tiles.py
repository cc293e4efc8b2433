"""Winograd's F(2x2, 3x3) on channels-last images (Lavin and Gray 2016).

A *tile* is 2x2 outputs, and the 4x4 inputs that they read. Inputs and filters are each transformed
to 16 *planes*, of which like ones are multiplied as matrices over the channels, and the 16 products
are transformed back. That takes 16 multiplications for each 36 of the definition.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.memory import (
    address_of,
    at,
    integers_on_stack,
    lanes_of,
    load,
    load_whole,
    store,
    store_whole,
    zeros_for,
)
from chainer_lite.kernels.cpu.native.microkernel import (
    TILE_VECTORS,
)
from chainer_lite.kernels.cpu.native.outer_loops import Operands, apply
from chainer_lite.kernels.cpu.native.subroutines import compiled, inlined

PLANES = 16
MAX_CHANNELS, MAX_TILES = 2048, 96
FILTER_CHANNELS = 16  # that one task of `transform_filters` takes
MAX_BLOCK, GRADIENT_TILES = 64, 48  # channels or filters, and tiles, that `correlate` takes at once
SKEW = 16  # between planes, so that they fall into different sets of the cache

Four = tuple[Any, Any, Any, Any]


class Image(NamedTuple):
    start: Pointer
    image_step: int
    line_step: int
    column_step: int
    height: int
    width: int
    channels: int
    top: int  # the padding, as is the next
    left: int


class Grid(NamedTuple):
    """The tiles are numbered through all images."""

    tiles: int
    down: int
    across: int


@inlined
def _mixed_inputs(d: Four) -> Four:
    return d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]


@inlined
def mixed_taps(g0: Any, g1: Any, g2: Any) -> Four:
    ends, middle = g0 * 0.5 + g2 * 0.5, g1 * 0.5
    return g0, ends + middle, ends - middle, g2


@inlined
def _outputs(m: Four) -> tuple[Any, Any]:
    return m[0] + m[1] + m[2], m[1] - m[2] - m[3]


@inlined
def _mixed_outputs(y0: Any, y1: Any) -> Four:
    """The adjoint of `_outputs`."""
    return y0, y0 + y1, y0 - y1, y1 * -1


@inlined
def _taps(u: Four) -> tuple[Any, Any, Any]:
    """The adjoint of `mixed_taps`."""
    middle = (u[1] + u[2]) * 0.5
    return u[0] + middle, (u[1] - u[2]) * 0.5, middle + u[3]


@inlined
def _load_four(place: Pointer, step: int) -> Four:
    x0, x1 = load_whole(place, 0), load_whole(place, step)
    return x0, x1, load_whole(place, 2 * step), load_whole(place, 3 * step)


@inlined
def store_four(place: Pointer, step: int, x: Four) -> None:
    store_whole(place, 0, x[0])
    store_whole(place, step, x[1])
    store_whole(place, 2 * step, x[2])
    store_whole(place, 3 * step, x[3])


@inlined
def _mixed_line(place: Pointer, starts: Pointer) -> Any:
    d0, d1 = load_whole(place, starts[0]), load_whole(place, starts[1])
    return _mixed_inputs((d0, d1, load_whole(place, starts[2]), load_whole(place, starts[3])))


@inlined
def corner_of(grid: Grid, tile: int) -> tuple[int, int, int]:
    """The image, line and column of a tile's first output."""
    rest, column = divmod(tile, grid.across)
    image, line = divmod(rest, grid.down)
    return image, 2 * line, 2 * column


@compiled
def transform_inputs(
    planes: Pointer, plane: int, x: Image, grid: Grid, tiles: range, channels: range, zeros: Pointer
) -> None:
    """Write each plane as (tiles, channels). There must be a vector of channels or more."""
    first, count, lanes = at(x.start, channels.start), len(channels), lanes_of(planes)
    starts = integers_on_stack(PLANES)
    padding = (address_of(zeros) - address_of(first)) // (
        address_of(at(first, 1)) - address_of(first)
    )
    for tile in tiles:
        image, top, left = corner_of(grid, tile)
        for line in range(top - x.top, top - x.top + 4):
            for column in range(left - x.left, left - x.left + 4):
                is_inside = (0 <= line) & (line < x.height) & (0 <= column) & (column < x.width)  # noqa: SIM300
                inside = image * x.image_step + line * x.line_step + column * x.column_step
                number = (line - top + x.top) * 4 + column - left + x.left
                starts[number] = inside if is_inside else padding
        for next_c in range(0, count, lanes):
            c = min(next_c, count - lanes)  # the last vector may overlap the one before
            source, target = at(first, c), at(planes, (tile - tiles.start) * count + c)
            d0, d1 = _mixed_line(source, starts), _mixed_line(source, at(starts, 4))
            d2, d3 = _mixed_line(source, at(starts, 8)), _mixed_line(source, at(starts, 12))
            store_four(target, 4 * plane, _mixed_inputs((d0[0], d1[0], d2[0], d3[0])))
            store_four(at(target, plane), 4 * plane, _mixed_inputs((d0[1], d1[1], d2[1], d3[1])))
            store_four(
                at(target, 2 * plane), 4 * plane, _mixed_inputs((d0[2], d1[2], d2[2], d3[2]))
            )
            store_four(
                at(target, 3 * plane), 4 * plane, _mixed_inputs((d0[3], d1[3], d2[3], d3[3]))
            )


@compiled
def write_outputs(
    y: Image, planes: Pointer, plane: int, grid: Grid, tiles: range, filters: range, bias: Pointer
) -> Any:
    """Transform one panel of the products, whose planes are (tiles, width). Return their sum."""
    lanes, total = lanes_of(planes), zeros_for(planes)
    for tile in tiles:
        image, line, column = corner_of(grid, tile)
        row = at(y.start, image * y.image_step + line * y.line_step + column * y.column_step)
        for j in range(filters.start, filters.stop, lanes):
            m = at(planes, (tile - tiles.start) * TILE_VECTORS * lanes + j - filters.start)
            m0, m1 = _outputs(_load_four(m, plane)), _outputs(_load_four(at(m, 4 * plane), plane))
            m2 = _outputs(_load_four(at(m, 8 * plane), plane))
            m3 = _outputs(_load_four(at(m, 12 * plane), plane))
            left, b = filters.stop - j, zeros_for(planes)
            if address_of(bias):
                b = load(bias, j, left, 1)
            y0 = _outputs((m0[0], m1[0], m2[0], m3[0]))
            y1 = _outputs((m0[1], m1[1], m2[1], m3[1]))
            total += (y0[0] + y0[1]) + (y1[0] + y1[1])
            store(row, j, left, 1, y0[0] + b)
            if line + 1 < y.height:
                store(row, j + y.line_step, left, 1, y0[1] + b)
            if column + 1 < y.width:
                store(row, j + y.column_step, left, 1, y1[0] + b)
                if line + 1 < y.height:
                    store(row, j + y.column_step + y.line_step, left, 1, y1[1] + b)
    return total


@compiled
def apply_to_tiles(epilogue: Operands, y: Image, grid: Grid, tiles: range, filters: range) -> None:
    tile = tiles.start
    while tile < tiles.stop:
        image, top, column = corner_of(grid, tile)
        count = min(grid.across - column // 2, tiles.stop - tile)
        for line in range(top, min(top + 2, y.height)):
            position = (image * y.height + line) * y.width + column
            apply(epilogue, position, filters.start, min(2 * count, y.width - column), len(filters))
        tile += count


@compiled
def transform_outputs(
    planes: Pointer, plane: int, y: Image, grid: Grid, tiles: range, filters: range
) -> None:
    """The adjoint of `write_outputs`. Each plane is (panels, `GRADIENT_TILES`, width)."""
    lanes = lanes_of(planes)
    width = TILE_VECTORS * lanes
    for tile in tiles:
        image, line, column = corner_of(grid, tile)
        row = at(y.start, image * y.image_step + line * y.line_step + column * y.column_step)
        for j in range(0, len(filters), lanes):
            source, left = at(row, filters.start + j), len(filters) - j
            y00, y01 = load(source, 0, left, 1), zeros_for(planes)
            y10 = y11 = y01
            if line + 1 < y.height:
                y10 = load(source, y.line_step, left, 1)
            if column + 1 < y.width:
                y01 = load(source, y.column_step, left, 1)
                if line + 1 < y.height:
                    y11 = load(source, y.column_step + y.line_step, left, 1)
            m0, m1 = _mixed_outputs(y00, y01), _mixed_outputs(y10, y11)
            target = at(
                planes, (j // width * GRADIENT_TILES + tile - tiles.start) * width + j % width
            )
            store_four(target, 4 * plane, _mixed_outputs(m0[0], m1[0]))
            store_four(at(target, plane), 4 * plane, _mixed_outputs(m0[1], m1[1]))
            store_four(at(target, 2 * plane), 4 * plane, _mixed_outputs(m0[2], m1[2]))
            store_four(at(target, 3 * plane), 4 * plane, _mixed_outputs(m0[3], m1[3]))


@compiled
def write_taps(
    target: Pointer, pitch: int, planes: Pointer, plane: int, channels: int, filters: int
) -> Any:
    """The adjoint of `transform_filters`, into (channels, taps, `pitch`). Return the taps' sum."""
    total = zeros_for(planes)
    for c in range(channels):
        for j in range(0, filters, lanes_of(planes)):
            u = at(planes, c * MAX_BLOCK + j)
            u0, u1 = _taps(_load_four(u, plane)), _taps(_load_four(at(u, 4 * plane), plane))
            u2 = _taps(_load_four(at(u, 8 * plane), plane))
            u3 = _taps(_load_four(at(u, 12 * plane), plane))
            for column in range(3):
                taps = _taps((u0[column], u1[column], u2[column], u3[column]))
                total += taps[0] + taps[1] + taps[2]
                for line in range(3):
                    place = (9 * c + 3 * line + column) * pitch + j
                    store(target, place, filters - j, 1, taps[line])
    return total
