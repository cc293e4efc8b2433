"""Pooling regions of interest (RoIs) to a fixed size."""

from __future__ import annotations

import math
from typing import Any

from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import as_integer, float_input, integer_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import is_real_number, working_dtype
from chainer_lite.functions.operands import apply_widely
from chainer_lite.functions.windows import images_input, optional_per_axis, per_axis
from chainer_lite.kernels.interpolation import regions
from chainer_lite.kernels.interpolation.bins import (
    Bins,
    aligned_bins,
    checked_regions,
    pixel_bins,
    split_indexed_boxes,
)


class ROIGather(Op):
    """The winning sample of each bin, or without `winners` the mean of its samples."""

    makes_new_gradients = True

    def __init__(self, bins: Bins, winners: Array = None) -> None:
        self.bins = bins
        self.winners = winners

    def compute(self, x: Array) -> Array:
        return regions.gather(x, self.bins, self.winners)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (ROIScatter(self.bins, self.winners, self.inputs[0].shape).of(gy),)


class ROIScatter(Op):
    makes_new_gradients = True

    def __init__(self, bins: Bins, winners: Array, shape: Shape) -> None:
        self.bins = bins
        self.winners = winners
        self.shape = shape

    def compute(self, y: Array) -> Array:
        return regions.scatter(y, self.bins, self.winners, self.shape)

    def vjp(self, wanted: Wanted, gx: Operand) -> Gradients:
        return (ROIGather(self.bins, self.winners).of(gx),)


class ROIMaximum(ROIGather):
    """Finds its own winners. A bin with no samples gives `empty`."""

    def __init__(self, bins: Bins, empty: float = -math.inf) -> None:
        super().__init__(bins)
        self.empty = empty

    def compute(self, x: Array) -> Array:
        y, self.winners = regions.maximum(x, self.bins, self.empty)
        return y


def _bins(
    op: str,
    x: Variable,
    rois: Operand,
    roi_indices: Operand,
    outsize: Any,
    scale: float,
    ratios: tuple[int | None, ...] | None = None,
) -> Bins:
    """Bins of whole pixels, or of interpolated samples if there are `ratios`."""
    rois, images = float_input(op, "rois", rois), integer_input(op, "roi_indices", roi_indices)
    if rois.shape[1:] != (4,) or images.shape != rois.shape[:1]:
        raise InvalidType(
            f"{op}: rois must have shape (regions, 4), and roi_indices (regions,) "
            f"(rois: {rois.shape}, roi_indices: {images.shape})."
        )
    outsize, scale = per_axis(op, "outsize", outsize, 2), _checked_scale(op, scale)
    with device_context(op, (x.array, rois.array, images.array)):
        boxes, owners = checked_regions(op, rois.array, images.array, len(x), scale)
        layout = (x.shape[2:], outsize, working_dtype(x.dtype))
        rows, columns = (
            pixel_bins(boxes, *layout, False)
            if ratios is None
            else aligned_bins(boxes, *layout, ratios)
        )
    return owners, rows, columns


def _checked_scale(op: str, scale: Any) -> float:
    if not (is_real_number(scale) and 0 < float(scale) < math.inf):
        raise InvalidType(f"{op}: spatial_scale must be a positive number, but is {scale!r}.")
    return float(scale)


def roi_max_pooling_2d(
    x: Operand, rois: Operand, roi_indices: Operand, outsize: Any, spatial_scale: float
) -> Variable:
    """Divide regions of x, (batch, channels, height, width), into bins, and take each maximum.

    A row of `rois` is (top, left, bottom, right), without the last two edges. It is multiplied by
    `spatial_scale` and rounded to pixels, and gets no gradient. `roi_indices` says which image each
    region is of. The result is (regions, channels, *outsize). A bin outside the image gives -inf.

    An index out of range, or a region that is not finite, raises, or gives NaN on a GPU.
    """
    op = "roi_max_pooling_2d"
    x = images_input(op, x)
    return apply_widely(ROIMaximum(_bins(op, x, rois, roi_indices, outsize, spatial_scale)), x)


def roi_average_pooling_2d(
    x: Operand, rois: Operand, roi_indices: Operand, outsize: Any, spatial_scale: float
) -> Variable:
    """Like `roi_max_pooling_2d`, with the mean of each bin's pixels, or 0 if it has none."""
    op = "roi_average_pooling_2d"
    x = images_input(op, x)
    return apply_widely(ROIGather(_bins(op, x, rois, roi_indices, outsize, spatial_scale)), x)


def roi_max_align_2d(
    x: Operand,
    rois: Operand,
    roi_indices: Operand,
    outsize: Any,
    spatial_scale: float,
    sampling_ratio: Any = None,
) -> Variable:
    """Like `roi_max_pooling_2d`, without rounding: a bin is a grid of bilinear samples.

    `sampling_ratio` is the number of samples along each side of a bin, by default its length in
    pixels, rounded up. A region is at least one pixel long. A sample beyond the outermost pixels
    takes their value, or is left out if it is more than one pixel away.
    """
    op = "roi_max_align_2d"
    x, ratios = images_input(op, x), optional_per_axis(op, "sampling_ratio", sampling_ratio, 2)
    bins = _bins(op, x, rois, roi_indices, outsize, spatial_scale, ratios)
    return apply_widely(ROIMaximum(bins), x)


def roi_average_align_2d(
    x: Operand,
    rois: Operand,
    roi_indices: Operand,
    outsize: Any,
    spatial_scale: float,
    sampling_ratio: Any = None,
) -> Variable:
    """Like `roi_max_align_2d`, with the mean of each bin. Samples left out count as zeros."""
    op = "roi_average_align_2d"
    x, ratios = images_input(op, x), optional_per_axis(op, "sampling_ratio", sampling_ratio, 2)
    bins = _bins(op, x, rois, roi_indices, outsize, spatial_scale, ratios)
    return apply_widely(ROIGather(bins), x)


def roi_pooling_2d(
    x: Operand, rois: Operand, outh: int, outw: int, spatial_scale: float
) -> Variable:
    """Fast R-CNN's form of `roi_max_pooling_2d`.

    A row of `rois` is (batch index, left, top, right, bottom), with all four edges included. A bin
    outside the image gives 0.
    """
    op = "roi_pooling_2d"
    x, rois = images_input(op, x), float_input(op, "rois", rois)
    if rois.shape[1:] != (5,):
        raise InvalidType(f"{op}: rois must have shape (regions, 5), but has shape {rois.shape}.")
    outsize = as_integer(op, "outh", outh, 1), as_integer(op, "outw", outw, 1)
    scale = _checked_scale(op, spatial_scale)
    with device_context(op, (x.array, rois.array)):
        boxes, images = split_indexed_boxes(rois.array)
        boxes, owners = checked_regions(op, boxes, images, len(x), scale)
        rows, columns = pixel_bins(boxes, x.shape[2:], outsize, working_dtype(x.dtype), True)
    return apply_widely(ROIMaximum((owners, rows, columns), empty=0), x)
