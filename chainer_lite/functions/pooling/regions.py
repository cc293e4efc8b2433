"""Pooling regions of interest (RoIs) to a fixed size."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.batching.rules import all_batched, batch_size, folded, unfolded
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import as_integer, float_input, integer_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Op, Tangents, Wanted
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape, WindowSize
from chainer_lite.backends.dtypes import is_real_number, working_dtype
from chainer_lite.functions.connection.embed_id import ids_into_folded
from chainer_lite.functions.windows import OptionalSize, images_input, optional_per_axis, per_axis
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.interpolation import regions
from chainer_lite.kernels.interpolation.bins import (
    Bins,
    aligned_bins,
    checked_regions,
    pixel_bins,
    split_indexed_boxes,
)


def _for_all_regions(op: Op, inputs: Inputs, axes: BatchAxes) -> RuleResult:
    """The `batch` rule of an op on x and its bins: the examples' regions come one after another."""
    size, x = batch_size(inputs, axes), inputs[0]
    images, *others = all_batched(inputs, axes)[1:]
    if axes[0] == 0:
        x, images = folded(x), ids_into_folded(images, x.shape[1], -1)
    outputs = op.fresh().apply((x, *map(folded, (images, *others))))
    return [unfolded(y, (size, images.shape[1])) for y in outputs]


class _AtBins(LinearOp):
    """Its inputs after the first are the three arrays of `Bins`, and then any winners."""

    at_winners: bool

    makes_new_gradients = True

    def __post_init__(self) -> None:
        self._retained_inputs = (1, 2, 3, 4) if self.at_winners else (1, 2, 3)


class ROIGather(_AtBins):
    """The winning sample of each bin, or without winners the mean of its samples."""

    batch = _for_all_regions

    def compute(
        self, x: Array, images: Array, rows: Array, columns: Array, winners: Array | None = None
    ) -> Array:
        return regions.gather(x, (images, rows, columns), winners)

    def vjp(self, wanted: Wanted, gy: Operand, *bins: Operand) -> Gradients:
        return ROIScatter(self.at_winners, self.inputs[0].shape).of(gy, *bins), *[None] * len(bins)


class ROIScatter(_AtBins):
    """The adjoint of `ROIGather`, for images of `shape`."""

    shape: Shape

    def compute(
        self, y: Array, images: Array, rows: Array, columns: Array, winners: Array | None = None
    ) -> Array:
        return regions.scatter(y, (images, rows, columns), winners, self.shape)

    def vjp(self, wanted: Wanted, gx: Operand, *bins: Operand) -> Gradients:
        return ROIGather(self.at_winners).of(gx, *bins), *[None] * len(bins)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        (y, images, *others), (count, *image) = all_batched(inputs, axes), self.shape
        operands = map(folded, (y, ids_into_folded(images, count, -1), *others))
        (x,) = ROIScatter(self.at_winners, (len(y) * count, *image)).apply(operands)
        return unfolded(x, (len(y), count))


class ROIMaximum(Op):
    """The largest sample of each bin, or `empty` if it has none, and then the winners."""

    empty: float = -math.inf

    _retained_inputs = (1, 2, 3)
    _retained_outputs = (1,)
    makes_new_gradients = True
    batch = _for_all_regions

    def compute(self, x: Array, images: Array, rows: Array, columns: Array) -> tuple[Array, Array]:
        return regions.maximum(x, (images, rows, columns), self.empty)

    def vjp(self, wanted: Wanted, gy: Operand, _: None, *bins: Operand) -> Gradients:
        return ROIScatter(True, self.inputs[0].shape).of(gy, *bins), None, None, None

    def jvp(self, tangents: Tangents, *bins: Variable) -> RuleResult:
        return ROIGather(at_winners=True).of(tangents[0], *bins), None


def _pooled(node: Op, x: Variable, bins: Sequence[Operand]) -> Variable:
    return cast(node.apply((cast(x, working_dtype(x.dtype)), *bins))[0], x.dtype)


def _for_any_stack(
    make_bins: Callable[..., Bins], rois: Variable, *others: Variable
) -> Sequence[Operand]:
    """Call `make_bins` on arrays with one entry for each region, of all examples under `vmap`."""

    def stacked_bins(*arrays: Array) -> Sequence[Array]:
        leading = arrays[0].shape[:-1]
        flat = [basic.reshape(x, (math.prod(leading), *x.shape[len(leading) :])) for x in arrays]
        return [basic.reshape(x, leading + x.shape[1:]) for x in make_bins(*flat)]

    bins: Sequence[Operand] = without_gradient(stacked_bins, rois, *others, lift=stackwise)
    return bins


def _bins(
    op: str,
    x: Variable,
    rois: Operand,
    roi_indices: Operand,
    outsize: WindowSize,
    scale: float,
    ratios: tuple[int | None, ...] | None = None,
) -> Sequence[Operand]:
    """Bins of whole pixels, or of interpolated samples if there are `ratios`."""
    rois, images = float_input(op, "rois", rois), integer_input(op, "roi_indices", roi_indices)
    if rois.shape[1:] != (4,) or images.shape != rois.shape[:1]:
        raise InvalidType(
            f"{op}: rois must have shape (regions, 4), and roi_indices (regions,) "
            f"(rois: {rois.shape}, roi_indices: {images.shape})."
        )
    outsize, scale = per_axis(op, "outsize", outsize, 2), _checked_scale(op, scale)
    layout = (x.shape[2:], outsize, working_dtype(x.dtype))

    def make_bins(rois: Array, images: Array) -> Bins:
        boxes, owners = checked_regions(op, rois, images, len(x), scale)
        rows, columns = (
            pixel_bins(boxes, *layout, False)
            if ratios is None
            else aligned_bins(boxes, *layout, ratios)
        )
        return owners, rows, columns

    with device_context(op, (x, rois, images)):
        return _for_any_stack(make_bins, rois, images)


def _checked_scale(op: str, scale: Any) -> float:
    if not (is_real_number(scale) and 0 < float(scale) < math.inf):
        raise InvalidType(f"{op}: spatial_scale must be a positive number, but is {scale!r}.")
    return float(scale)


def roi_max_pooling_2d(
    x: Operand, rois: Operand, roi_indices: Operand, outsize: WindowSize, spatial_scale: float
) -> Variable:
    """Divide regions of x, (batch, channels, height, width), into bins, and take each maximum.

    A row of `rois` is (top, left, bottom, right), without the last two edges. It is multiplied by
    `spatial_scale` and rounded to pixels, and gets no gradient. `roi_indices` says which image each
    region is of. The result is (regions, channels, *outsize). A bin outside the image gives -inf.

    An index out of range, or a region that is not finite, raises, or gives NaN on a GPU.
    """
    op = "roi_max_pooling_2d"
    x = images_input(op, x)
    return _pooled(ROIMaximum(), x, _bins(op, x, rois, roi_indices, outsize, spatial_scale))


def roi_average_pooling_2d(
    x: Operand, rois: Operand, roi_indices: Operand, outsize: WindowSize, spatial_scale: float
) -> Variable:
    """Like `roi_max_pooling_2d`, with the mean of each bin's pixels, or 0 if it has none."""
    op = "roi_average_pooling_2d"
    x = images_input(op, x)
    bins = _bins(op, x, rois, roi_indices, outsize, spatial_scale)
    return _pooled(ROIGather(at_winners=False), x, bins)


def roi_max_align_2d(
    x: Operand,
    rois: Operand,
    roi_indices: Operand,
    outsize: WindowSize,
    spatial_scale: float,
    sampling_ratio: OptionalSize = None,
) -> Variable:
    """Like `roi_max_pooling_2d`, without rounding: a bin is a grid of bilinear samples.

    `sampling_ratio` is the number of samples along each side of a bin, by default its length in
    pixels, rounded up. A region is at least one pixel long. A sample beyond the outermost pixels
    takes their value, or is left out if it is more than one pixel away.
    """
    op = "roi_max_align_2d"
    x, ratios = images_input(op, x), optional_per_axis(op, "sampling_ratio", sampling_ratio, 2)
    bins = _bins(op, x, rois, roi_indices, outsize, spatial_scale, ratios)
    return _pooled(ROIMaximum(), x, bins)


def roi_average_align_2d(
    x: Operand,
    rois: Operand,
    roi_indices: Operand,
    outsize: WindowSize,
    spatial_scale: float,
    sampling_ratio: OptionalSize = None,
) -> Variable:
    """Like `roi_max_align_2d`, with the mean of each bin. Samples left out count as zeros."""
    op = "roi_average_align_2d"
    x, ratios = images_input(op, x), optional_per_axis(op, "sampling_ratio", sampling_ratio, 2)
    bins = _bins(op, x, rois, roi_indices, outsize, spatial_scale, ratios)
    return _pooled(ROIGather(at_winners=False), x, bins)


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

    def make_bins(rois: Array) -> Bins:
        boxes, owners = checked_regions(op, *split_indexed_boxes(rois), len(x), scale)
        rows, columns = pixel_bins(boxes, x.shape[2:], outsize, working_dtype(x.dtype), True)
        return owners, rows, columns

    with device_context(op, (x, rois)):
        return _pooled(ROIMaximum(empty=0), x, _for_any_stack(make_bins, rois))
