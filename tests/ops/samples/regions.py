"""Pooling over regions of interest, and over a pyramid of bins."""

import numpy as np

from tests.ops.sampling import aligned_regions, pooled_regions
from tests.ops.table import Refusal, Sample, distinct, fixed, integers, uniform

SHAPE = (2, 2, 6, 7)
# At half scale: all of an image, a part, a speck, a box turned inside out, and one that overhangs.
BOXES = [
    [0, 0, 12, 14],
    [1, 3.25, 9, 12.5],
    [4.5, 6.25, 5, 7],
    [8.5, 9.5, 3, 2],
    [-2.5, 3, 13.5, 15.5],
]
OUTSIDE = [[-9.5, 2.25, 7, 30.5], [40, 40, 50, 50]]
BIN_EDGES = "rounding errors can add a row or column to a bin"
ODD_REGIONS = "a region that overhangs the image or has its corners swapped"
PYRAMID = "leave a bin empty"


def shuffled(boxes):
    """Another seed gives other data, as the test of replays needs."""
    return lambda rng: rng.permutation(np.reshape(boxes, (-1, 4)).astype(float))


def region_row(name, case, boxes, outsize, reference, *options, shape=SHAPE, **row):
    def call(F, x, rois, images):
        return getattr(F, name)(x, rois, images, outsize, 0.5, *options)

    return Sample(
        name,
        call,
        lambda x, rois, images: reference(x, rois / 2, images, np.broadcast_to(outsize, 2)),
        (distinct(*shape), shuffled(boxes), integers(len(boxes), high=shape[0])),
        case,
        constants=(1,),
        **row,
    )


def pooling(kind, case, boxes, outsize, **row):
    rule = (np.max, -np.inf) if kind == "max" else (np.mean, 0)
    name = f"roi_{kind}_pooling_2d"
    return region_row(name, case, boxes, outsize, lambda *xs: pooled_regions(*xs, *rule), **row)


def align(kind, case, boxes, outsize, ratio=None):
    ratios = ratio if isinstance(ratio, tuple) else (ratio, ratio)
    rule = (np.max, -np.inf) if kind == "max" else (np.mean, 0)

    def reference(*arguments):
        return aligned_regions(*arguments, ratios, *rule)

    name = f"roi_{kind}_align_2d"
    return region_row(name, case, boxes, outsize, reference, ratio, chainer_dtype="float32")


def indexed(case, boxes, **row):
    def rois(rng):
        corners = shuffled(boxes)(rng)[:, [1, 0, 3, 2]]
        return np.column_stack([rng.randint(2, size=len(boxes)), corners])

    def reference(x, rois):
        corners = rois[:, [2, 1, 4, 3]] / 2
        return pooled_regions(x, corners, rois[:, 0], (2, 3), np.max, 0, inclusive=True)

    def call(F, x, rois):
        return F.roi_pooling_2d(x, rois, 2, 3, 0.5)

    return Sample(
        "roi_pooling_2d", call, reference, (distinct(*SHAPE), rois), case, constants=(1,), **row
    )


def pyramid(case, shape, levels, pooling="max", **row):
    """Each level is a pair: the (start, stop) of its bins along the height and along the width."""

    def reference(x):
        parts = [
            x[:, channel, slice(*rows), slice(*columns)].max((1, 2))
            for down, across in levels
            for channel in range(x.shape[1])
            for rows in down
            for columns in across
        ]
        return np.stack(parts, axis=1)[..., None, None]

    def call(F, x):
        return F.spatial_pyramid_pooling_2d(x, len(levels), pooling)

    return Sample("spatial_pyramid_pooling_2d", call, reference, (distinct(*shape),), case, **row)


def refusal(message, rois=((0, 0, 1, 1),), images=(0,), options=(2, 1), **row):
    return Refusal(
        f"roi_max_align_2d: {message}",
        lambda F, *xs: F.roi_max_align_2d(*xs, *options),
        (uniform(2, 1, 3, 3), fixed(rois, float), fixed(images)),
        **row,
    )


def indexed_refusal(message, roi, **row):
    return Refusal(
        f"roi_pooling_2d: {message}",
        lambda F, *xs: F.roi_pooling_2d(*xs, 1, 1, 1),
        (uniform(2, 1, 3, 3), fixed([roi], float)),
        **row,
    )


WHOLE = ([(0, None)], [(0, None)])
ON_DATA = {"error": ValueError, "only_on_cpu": True}

ROWS = [
    pooling("max", "plain", BOXES, (2, 3)),
    pooling("max", "empty", [], 2),
    pooling("average", "plain", BOXES, (2, 3)),
    pooling("average", "outside", OUTSIDE, 3),
    pooling(
        "average",
        "sevenths",
        [[0, 0, 2, 58]],
        (1, 7),
        shape=(1, 1, 1, 31),
        unlike_chainer=BIN_EDGES,
    ),
    pooling("average", "empty", [], 2),
    align("max", "adaptive", BOXES, (2, 3)),
    align("max", "ratio", BOXES, 2, (3, 2)),
    align("max", "empty", [], 2),
    align("average", "adaptive", BOXES + OUTSIDE, (2, 3)),
    align("average", "ratio", BOXES + OUTSIDE, 2, 2),
    align("average", "half_adaptive", BOXES, (3, 1), (1, None)),
    align("average", "empty", [], 2),
    indexed("plain", [[0, 0, 10, 12], [-3, -5.5, 6, 4], *BOXES[1:3]]),
    indexed("overhanging", BOXES + OUTSIDE, unlike_chainer_gradient=ODD_REGIONS),
    indexed("empty", []),
    pyramid(
        "padded",
        (2, 2, 7, 6),
        [
            WHOLE,
            ([(0, 4), (4, 7)], [(0, 3), (3, 6)]),
            ([(0, 2), (2, 4), (4, 6), (6, 7)], [(0, 1), (1, 3), (3, 5), (5, 6)]),
        ],
    ),
    pyramid(
        "small",
        (2, 2, 5, 2),
        [
            WHOLE,
            ([(0, 3), (3, 5)], [(0, 1), (1, 2)]),
            ([(0, 2), (1, 3), (2, 4), (3, 5)], [(0, 1), (0, 1), (1, 2), (1, 2)]),
        ],
        unlike_chainer=PYRAMID,
    ),
    pyramid(
        "default", (2, 2, 3, 2), [WHOLE], None, unlike_chainer="takes its default `pooling=None` as"
    ),
    pyramid("empty", (0, 2, 1, 2), [WHOLE, ([(0, 1), (0, 1)], [(0, 1), (1, 2)])]),
    refusal(r"rois must have shape \(regions, 4\)", rois=[[0, 0, 0, 1, 1]]),
    refusal(r"rois .* roi_indices: \(2,\)", images=[0, 1]),
    refusal("roi_indices is float32", images=[0.0]),
    refusal("outsize must be 1 or 2 integers >= 1", options=((2, 0), 1)),
    refusal("spatial_scale must be a positive number", options=(2, 0)),
    refusal("sampling_ratio must be at least 1", options=(2, 1, (1, 0))),
    refusal("batch index -1 is out of range", images=[-1], **ON_DATA),
    refusal("batch index 2 is out of range", images=[2], **ON_DATA),
    refusal("RoI 0 holds NaN or an infinity", rois=[[0, 0, np.inf, 1]], **ON_DATA),
    indexed_refusal(r"rois must have shape \(regions, 5\)", [0, 0, 1, 1]),
    indexed_refusal("batch index 2 is out of range", [2, 0, 0, 1, 1], **ON_DATA),
    indexed_refusal("RoI 0 holds NaN", [np.nan, 0, 0, 1, 1], **ON_DATA),
    Refusal(
        "spatial_pyramid_pooling_2d: pooling must be 'max'",
        lambda F, x: F.spatial_pyramid_pooling_2d(x, 1, "average"),
        (uniform(1, 1, 2, 2),),
    ),
    Refusal(
        "spatial_pyramid_pooling_2d: pyramid_height must be at least 1",
        lambda F, x: F.spatial_pyramid_pooling_2d(x, 0, "max"),
        (uniform(1, 1, 2, 2),),
    ),
]
