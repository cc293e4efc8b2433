"""Pooling."""

import numpy as np

from tests.ops.table import Refusal, Sample, distinct, uniform
from tests.ops.windows import flat_windows


def max_pooling(case, shape, ksize, stride=None, pad=0, cover_all=True):
    def call(F, x):
        y, taps = F.max_pooling_2d(x, ksize, stride, pad, cover_all, return_indices=True)
        return y, F.identity(taps)

    def reference(x):
        seen = flat_windows(x, ksize, stride or ksize, pad, cover_all=cover_all, fill=-np.inf)
        return seen.max(-1), seen.argmax(-1)

    return Sample("max_pooling_2d", call, reference, (distinct(*shape),), case)


def average_pooling(case, shape, ksize, stride=None, pad=0):
    return Sample(
        "average_pooling_2d",
        lambda F, x: F.average_pooling_2d(x, ksize, stride, pad),
        lambda x: flat_windows(x, ksize, stride or ksize, pad).mean(-1),
        (uniform(*shape),),
        case,
    )


ROWS = [
    max_pooling("overhanging", (2, 3, 5, 4), 2),
    max_pooling("overlapping", (2, 2, 6, 5), (3, 2), stride=(2, 1), pad=1, cover_all=False),
    max_pooling("empty", (0, 2, 4, 4), 2),
    average_pooling("remainder", (2, 3, 5, 4), 2),
    average_pooling("overlapping", (2, 2, 6, 5), (3, 2), stride=(2, 1), pad=1),
    average_pooling("empty", (0, 2, 4, 4), 2),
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
