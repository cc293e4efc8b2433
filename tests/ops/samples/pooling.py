"""Pooling."""

import numpy as np

from tests.ops.table import Refusal, Sample, array_of, distinct, fixed, integers, uniform
from tests.ops.windows import flat_windows, overlaid, per_axis


def max_pooling(case, shape, ksize, stride=None, pad=0, cover_all=True, name="max_pooling_2d"):
    def call(F, x):
        y, taps = getattr(F, name)(x, ksize, stride, pad, cover_all, return_indices=True)
        return y, F.identity(taps)

    def reference(x):
        seen = flat_windows(x, ksize, stride or ksize, pad, cover_all=cover_all, fill=-np.inf)
        return seen.max(-1), seen.argmax(-1)

    return Sample(name, call, reference, (distinct(*shape),), case)


def average_pooling(case, shape, ksize, stride=None, pad=0, name="average_pooling_2d", **options):
    def reference(x):
        fill = 0.0 if options.get("pad_value", 0) == 0 else np.nan
        return np.nanmean(flat_windows(x, ksize, stride or ksize, pad, fill=fill), -1)

    def call(F, x):
        return getattr(F, name)(x, ksize, stride, pad, **options)

    return Sample(name, call, reference, (uniform(*shape),), case)


def unpooling(name, case, shape, size, ksize, stride=None, pad=0, **options):
    def reference(x):
        patches = np.multiply.outer(x, np.ones(per_axis(ksize, len(size))))
        return overlaid(patches, size, stride or ksize, pad)

    def call(F, x):
        return getattr(F, name)(x, ksize, stride, pad, **options)

    return Sample(name, call, reference, (uniform(*shape),), case)


def as_indexes(F, indexes):
    """Chainer takes only an array here."""
    return array_of(indexes) if F.__name__ == "chainer.functions" else indexes


def upsampling(case, shape, size, ksize, stride=None, pad=0, **options):
    taps = ksize[0] * ksize[1]

    def reference(x, indexes):
        patches = (x[..., None] * np.eye(taps)[indexes]).reshape(*x.shape, *ksize)
        return overlaid(patches, size, stride or ksize, pad)

    def call(F, x, indexes):
        return F.upsampling_2d(x, as_indexes(F, indexes), ksize, stride, pad, **options)

    return Sample(
        "upsampling_2d", call, reference, (uniform(*shape), integers(*shape, high=taps)), case
    )


VOLUME = {"ksize": (2, 3, 2), "stride": (1, 2, 2), "pad": (0, 1, 1)}

ROWS = [
    Sample(
        "max_pooling_2d",
        lambda F, x: F.max_pooling_2d(x, 3, 2, 1),
        lambda x: flat_windows(x, 3, 2, 1, cover_all=True, fill=-np.inf).max(-1),
        (distinct(2, 2, 4, 5),),
        "without_indices",
    ),
    max_pooling("overhanging", (2, 3, 5, 4), 2),
    max_pooling("overlapping", (2, 2, 6, 5), (3, 2), stride=(2, 1), pad=1, cover_all=False),
    max_pooling("empty", (0, 2, 4, 4), 2),
    average_pooling("remainder", (2, 3, 5, 4), 2),
    average_pooling("overlapping", (2, 2, 6, 5), (3, 2), stride=(2, 1), pad=1),
    average_pooling("empty", (0, 2, 4, 4), 2),
    max_pooling("", (2, 2, 8), 3, stride=2, pad=1, name="max_pooling_1d"),
    max_pooling("", (1, 2, 3, 4, 3), **VOLUME, cover_all=False, name="max_pooling_3d"),
    max_pooling("", (1, 2, 2, 4, 4), **VOLUME, name="max_pooling_nd"),
    average_pooling("", (2, 2, 7), 3, stride=2, pad=1, name="average_pooling_1d"),
    average_pooling("unpadded", (2, 2, 7), 3, 2, 1, "average_pooling_1d", pad_value=None),
    average_pooling("", (1, 2, 3, 4, 3), **VOLUME, name="average_pooling_3d", pad_value=None),
    average_pooling("", (1, 2, 3, 4, 3), **VOLUME, name="average_pooling_nd"),
    average_pooling(
        "unpadded", (2, 2, 6, 5), (3, 2), (2, 1), 1, "average_pooling_nd", pad_value=None
    ),
    average_pooling("empty", (0, 2, 7), 3, 2, 1, "average_pooling_nd", pad_value=None),
    unpooling("unpooling_1d", "", (2, 2, 4), [8], 3, 2, 1, outsize=(8,), cover_all=False),
    unpooling("unpooling_2d", "plain", (2, 3, 3, 2), (5, 3), 2),
    unpooling("unpooling_2d", "doubled", (2, 3, 3, 2), (6, 4), 2, cover_all=False),
    unpooling(
        "unpooling_2d", "overlapping", (2, 2, 3, 4), (5, 3), (3, 2), (2, 1), 1, outsize=(5, None)
    ),
    unpooling("unpooling_2d", "empty", (0, 2, 2, 2), (3, 3), 2),
    unpooling("unpooling_3d", "", (1, 2, 2, 2, 3), (3, 2, 3), **VOLUME),
    unpooling(
        "unpooling_nd", "", (1, 2, 2, 2, 3), (3, 4, 5), **VOLUME, outsize=(3, 4, 5), cover_all=False
    ),
    upsampling("plain", (2, 3, 3, 2), (5, 3), (2, 2)),
    upsampling(
        "overlapping", (2, 2, 3, 4), (6, 3), (3, 2), (2, 1), 1, outsize=(6, 3), cover_all=False
    ),
    upsampling("empty", (0, 2, 2, 2), (3, 3), (2, 2)),
    Refusal(
        "max_pooling_1d: x must have shape",
        lambda F, x: F.max_pooling_1d(x, 1),
        (uniform(1, 1, 2, 2),),
    ),
    Refusal(
        "average_pooling_nd: pad_value must be 0 or None",
        lambda F, x: F.average_pooling_nd(x, 1, pad_value=1),
        (uniform(1, 1, 2),),
    ),
    Refusal(
        "unpooling_2d: outsize .* from 3 to 4",
        lambda F, x: F.unpooling_2d(x, 2, outsize=(4, 5)),
        (uniform(1, 1, 2, 2),),
    ),
    Refusal(
        "unpooling_1d: outsize .* from 4 to 5",
        lambda F, x: F.unpooling_1d(x, 2, outsize=3, cover_all=False),
        (uniform(1, 1, 2),),
    ),
    Refusal(
        "upsampling_2d: indexes must have the shape of x",
        lambda F, *xs: F.upsampling_2d(*xs, 2),
        (uniform(1, 1, 2, 2), integers(1, 1, 4, 1, high=4)),
    ),
    Refusal(
        "upsampling_2d: index 4 is out of range",
        lambda F, *xs: F.upsampling_2d(*xs, 2),
        (uniform(1, 1, 1, 2), fixed([[[[3, 4]]]])),
        ValueError,
        only_on_cpu=True,
    ),
    Refusal(
        "max_pooling_2d: x must have shape",
        lambda F, x: F.max_pooling_2d(x, 2),
        (uniform(2, 4, 4),),
    ),
    Refusal(
        "average_pooling_2d: the window is larger",
        lambda F, x: F.average_pooling_2d(x, 3),
        (uniform(1, 1, 2, 2),),
    ),
    Refusal(
        "pad must be 1 or 2 integers >= 0",
        lambda F, x: F.max_pooling_2d(x, 2, pad=-1),
        (uniform(1, 1, 4, 4),),
    ),
]
