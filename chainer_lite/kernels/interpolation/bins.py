"""Dividing regions of interest into bins, each of which is a regular grid of samples.

A box is a row of (top, left, bottom, right).

Bins are three arrays: the image of each region, and a table for its rows and one for its columns.
A table is (regions, bins along that axis, 4). Its entries are the position of the first sample,
the step to the next, the number of samples, and what a mean divides by along that axis. Samples
outside the image are left out, so a huge region costs no more than the image does.
"""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.backends.devices import Device
from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.common.checks import check_ids, may_read
from chainer_lite.kernels.registry import PURE, kernel

Bins = tuple[Array, Array, Array]

_FARTHEST = 2.0**40  # beyond any image, and near enough for exact arithmetic


@kernel(PURE, "numpy cupy", view="maybe")
def split_indexed_boxes(rois: Array) -> tuple[Array, Array]:
    """Split rows of (image, left, top, right, bottom) into the boxes and their images."""
    swapped = array_module(rois).concatenate([rois[:, 2:0:-1], rois[:, 4:2:-1]], axis=1)
    return swapped, rois[:, 0]


@kernel(PURE, "numpy cupy")
def whole_images(shape: Shape, device: Device) -> tuple[Array, Array]:
    """A box around each image of an array of `shape`, and the images."""
    count, _, height, width = shape
    with device.create_context():
        boxes = device.xp.zeros((count, 4), np.float32)
        boxes[:, 2], boxes[:, 3] = height, width
        return boxes, device.xp.arange(count, dtype=np.int32)


@kernel(PURE, "numpy cupy", may_raise=True)
def checked_regions(
    op: str, boxes: Array, images: Array, batch: int, scale: float
) -> tuple[Array, Array]:
    """The scaled boxes in float64, and the image of each.

    On a GPU, a region that would raise on the CPU gets the image -1.
    """
    xp = array_module(boxes)
    boxes = boxes.astype(np.float64) * scale
    is_finite = xp.isfinite(boxes).all(axis=1) & xp.isfinite(images)
    if may_read(boxes) and not is_finite.all():
        raise ValueError(f"{op}: RoI {int(is_finite.argmin())} holds NaN or an infinity.")
    check_ids(op, "batch index", images, batch, None)
    is_usable = is_finite & (images >= 0) & (images < batch)
    boxes = xp.where(is_usable[:, None], boxes, 0).clip(-_FARTHEST, _FARTHEST)
    return boxes, xp.where(is_usable, images.astype(np.float64), -1).astype(np.int64)


def _table(dtype: DType, first: Array, *others: Array | float) -> Array:
    table = array_module(first).empty((*first.shape, 4), dtype)
    for field, values in enumerate((first, *others)):
        table[..., field] = values
    return table


@kernel(PURE, "numpy cupy")
def pixel_bins(
    boxes: Array, size: Shape, outsize: Shape, dtype: DType, inclusive: bool
) -> tuple[Array, ...]:
    """The two tables for bins of whole pixels. An `inclusive` box holds its far edges too."""
    xp = array_module(boxes)
    tables = []
    for axis, (length, parts) in enumerate(zip(size, outsize, strict=True)):
        low, high = xp.rint(boxes[:, axis, None]), xp.rint(boxes[:, axis + 2, None])
        extent = xp.maximum(high - low + int(inclusive), 1)
        # Dividing last makes a whole edge exact.
        edges = (low + xp.arange(parts + 1, dtype=np.float64) * extent / parts).clip(0, length)
        first = xp.floor(edges[:, :-1])
        count = xp.ceil(edges[:, 1:]) - first
        tables.append(_table(dtype, first, 1, count, xp.maximum(count, 1)))
    return tuple(tables)


@kernel(PURE, "numpy cupy")
def aligned_bins(
    boxes: Array, size: Shape, outsize: Shape, dtype: DType, ratios: tuple[int | None, ...]
) -> tuple[Array, ...]:
    """The two tables for bins of `ratios` evenly spread samples, or at least one per pixel.

    A sample counts as inside the image from -1 to its length.
    """
    xp = array_module(boxes)
    tables = []
    for axis, (length, parts, ratio) in enumerate(zip(size, outsize, ratios, strict=True)):
        low = boxes[:, axis, None]
        extent = xp.maximum(boxes[:, axis + 2, None] - low, 1)
        per_bin = xp.ceil(extent / parts) if ratio is None else ratio
        # Number the region's samples from 0 to `total`, and find those that are inside.
        total = per_bin * parts
        enters = xp.ceil((-1 - low) * total / extent - 0.5)
        leaves = xp.floor((length - low) * total / extent + 0.5)
        edges = xp.minimum(
            xp.maximum(xp.arange(parts + 1, dtype=np.float64) * per_bin, enters), leaves
        )
        step = extent / total
        first = low + (edges[:, :-1] + 0.5) * step
        tables.append(_table(dtype, first, step, edges[:, 1:] - edges[:, :-1], per_bin))
    return tuple(tables)
