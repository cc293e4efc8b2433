"""The kernels of Winograd's convolution, whose transforms are in `winograd_tiles`."""

from __future__ import annotations

from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.launching import native
from chainer_lite.kernels.cpu.native.memory import (
    address_of,
    at,
    floats_on_stack,
    integers_on_stack,
    lanes_of,
    load_whole,
    store_whole,
    zeros_for,
)
from chainer_lite.kernels.cpu.native.microkernel import (
    MOST_PANEL_WIDTH,
    TILE_ROWS,
    TILE_VECTORS,
    Panels,
    Prefetch,
    Rows,
    Sums,
    microkernel,
)
from chainer_lite.kernels.cpu.native.offsets import stretch
from chainer_lite.kernels.cpu.native.outer_loops import Operands
from chainer_lite.kernels.cpu.native.packing import pack_panels
from chainer_lite.kernels.cpu.native.simd import any_lane
from chainer_lite.kernels.cpu.native.winograd_infinities import (
    Filters,
    mend_outputs,
    mend_taps,
    not_finite,
)
from chainer_lite.kernels.cpu.native.winograd_tiles import (
    FILTER_CHANNELS,
    GRADIENT_TILES,
    MAX_BLOCK,
    MAX_CHANNELS,
    MAX_TILES,
    PLANES,
    SKEW,
    Grid,
    Image,
    apply_to_tiles,
    mixed_taps,
    store_four,
    transform_inputs,
    transform_outputs,
    write_outputs,
    write_taps,
)


@native
def transform_filters(
    first: int,
    last: int,
    U: Pointer,
    W: Pointer,
    steps: tuple[int, int, int],
    sizes: tuple[int, int],
) -> None:
    """Write U as (panels, planes, channels, width). The steps are W's, as are filters and channels.

    W's nine taps are adjacent, and are taken in reverse if their step is negative.
    """
    (filter_step, channel_step, tap_step), (filters, channels) = steps, sizes
    lanes, starts = lanes_of(U), integers_on_stack(9 * FILTER_CHANNELS)
    width, taps = TILE_VECTORS * lanes, floats_on_stack(U, 9 * FILTER_CHANNELS * MOST_PANEL_WIDTH)
    plane, step = channels * width, tap_step * width
    for k in range(9 * FILTER_CHANNELS):
        starts[k] = k // 9 * channel_step + k % 9
    for task in range(first, last):
        panel, block = divmod(task, (channels + FILTER_CHANNELS - 1) // FILTER_CHANNELS)
        top, columns = block * FILTER_CHANNELS, min(width, filters - panel * width)
        count = min(FILTER_CHANNELS, channels - top)
        corner = at(W, panel * width * filter_step + top * channel_step)
        pack_panels(taps, 9 * count, corner, starts, 9 * count, columns, filter_step)
        for c in range(count):
            for j in range(0, columns, lanes):
                g = at(taps, (9 * c + 4) * width + j - 4 * step)
                g0 = mixed_taps(load_whole(g, 0), load_whole(g, step), load_whole(g, 2 * step))
                g = at(g, 3 * step)
                g1 = mixed_taps(load_whole(g, 0), load_whole(g, step), load_whole(g, 2 * step))
                g = at(g, 3 * step)
                g2 = mixed_taps(load_whole(g, 0), load_whole(g, step), load_whole(g, 2 * step))
                target = at(U, panel * PLANES * plane + (top + c) * width + j)
                store_four(target, 4 * plane, mixed_taps(g0[0], g1[0], g2[0]))
                store_four(at(target, plane), 4 * plane, mixed_taps(g0[1], g1[1], g2[1]))
                store_four(at(target, 2 * plane), 4 * plane, mixed_taps(g0[2], g1[2], g2[2]))
                store_four(at(target, 3 * plane), 4 * plane, mixed_taps(g0[3], g1[3], g2[3]))


@native
def convolve(
    first: int,
    last: int,
    x: Image,
    y: Image,
    U: Pointer,
    W: Filters,
    bias: Pointer,
    grid: Grid,
    blocks: tuple[int, int],
    room: Pointer,
    epilogue: Operands,
) -> None:
    """A task is one of some blocks of tiles, and one of some blocks of filters."""
    lanes, channels = lanes_of(room), x.channels
    width, zeros = TILE_VECTORS * lanes, room
    for j in range(0, channels + width, lanes):
        store_whole(zeros, j, zeros_for(room))
    products, product_plane = at(room, MAX_CHANNELS + 2 * width), MAX_TILES * width + SKEW
    inputs = at(products, PLANES * product_plane)
    ks, input_rows = integers_on_stack(channels), integers_on_stack(MAX_TILES)
    product_rows = integers_on_stack(MAX_TILES)
    for k in range(channels):
        ks[k] = k
    for r in range(MAX_TILES):
        input_rows[r], product_rows[r] = r * channels, r * width
    for task in range(first, last):
        top, count = stretch(grid.tiles, TILE_ROWS, task // blocks[1], blocks[0])
        start, filters = stretch(y.channels, width, task % blocks[1], blocks[1])
        tiles, plane = range(top, top + count), (count * channels // SKEW + 1 | 1) * SKEW
        if task == first or task % blocks[1] == 0:
            transform_inputs(inputs, plane, x, grid, tiles, range(channels), zeros)
        pace = (address_of(at(U, width)) - address_of(U)) // ((count + TILE_ROWS - 1) // TILE_ROWS)
        for column in range(start, start + filters, width):
            columns = min(width, y.channels - column)
            for number in range(PLANES):
                panel = at(U, (column * PLANES + number * width) * channels)
                ahead = address_of(at(panel, width * channels))
                a = Rows(at(inputs, number * plane), input_rows, ks)
                c = Sums(at(products, number * product_plane), product_rows, zeros, False)
                b, vectors = Panels(panel, 0, width, channels), (columns + lanes - 1) // lanes
                microkernel(count, vectors, a, b, c, Prefetch(ahead, pace, 0))
            span = range(column, column + columns)
            total = write_outputs(y, products, product_plane, grid, tiles, span, bias)
            if any_lane(not_finite(total)):
                mend_outputs(x, y, W, bias, grid, tiles, span)
        apply_to_tiles(epilogue, y, grid, tiles, range(start, start + filters))


@native
def correlate(
    first: int,
    last: int,
    sums: Pointer,
    x: Image,
    y: Image,
    grid: Grid,
    blocks: tuple[int, int, int],
    room: Pointer,
) -> None:
    """Write the weights' gradient as (parts, channels, taps, filters).

    A task is one of some parts of the tiles, a block of channels, and a block of filters.
    """
    lanes, zeros = lanes_of(room), room
    width = TILE_VECTORS * lanes
    for j in range(0, MAX_BLOCK, lanes):
        store_whole(zeros, j, zeros_for(room))
    plane, total_plane = GRADIENT_TILES * MAX_BLOCK + SKEW, MAX_BLOCK * MAX_BLOCK + SKEW
    inputs = at(room, MAX_BLOCK)
    outputs = at(inputs, PLANES * plane)
    totals = at(outputs, PLANES * plane)
    ks, input_rows = integers_on_stack(GRADIENT_TILES), integers_on_stack(MAX_BLOCK)
    total_rows = integers_on_stack(MAX_BLOCK)
    for r in range(MAX_BLOCK):
        input_rows[r], total_rows[r] = r, r * MAX_BLOCK
    for task in range(first, last):
        rest, filter_block = divmod(task, blocks[2])
        part, channel_block = divmod(rest, blocks[1])
        start, count = stretch(grid.tiles, 1, part, blocks[0])
        top, channels = stretch(x.channels, lanes, channel_block, blocks[1])
        left, filters = stretch(y.channels, width, filter_block, blocks[2])
        for k in range(GRADIENT_TILES):
            ks[k] = k * channels
        chunks = (count + GRADIENT_TILES - 1) // GRADIENT_TILES
        for chunk in range(chunks):
            tile, K = stretch(count, 1, chunk, chunks)
            tiles = range(start + tile, start + tile + K)
            transform_inputs(inputs, plane, x, grid, tiles, range(top, top + channels), zeros)
            transform_outputs(outputs, plane, y, grid, tiles, range(left, left + filters))
            for number in range(PLANES):
                a = Rows(at(inputs, number * plane), input_rows, ks)
                b = Panels(at(outputs, number * plane), width * GRADIENT_TILES, width, K)
                c = Sums(at(totals, number * total_plane), total_rows, zeros, chunk > 0)
                vectors, fetch = (filters + lanes - 1) // lanes, Prefetch(address_of(zeros), 0, 0)
                microkernel(channels, vectors, a, b, c, fetch)
        own = at(sums, part * x.channels * 9 * y.channels)
        target = at(own, top * 9 * y.channels + left)
        total = write_taps(target, y.channels, totals, total_plane, channels, filters)
        if any_lane(not_finite(total)):
            tiles = range(start, start + count)
            mend_taps(
                own, x, y, grid, tiles, range(top, top + channels), range(left, left + filters)
            )
