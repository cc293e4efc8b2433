"""Joining arrays and cutting them apart."""

import numpy as np

from tests.ops.table import Refusal, Sample, integers, uniform


def joined(name, case, shapes, *axis, **options):
    return Sample(
        name,
        lambda F, *xs: getattr(F, name)(xs, *axis),
        lambda *xs: getattr(np, "concatenate" if name == "concat" else name)(xs, *axis),
        tuple(uniform(*shape) for shape in shapes),
        case,
        **options,
    )


def split(case, shape, where, axis, used=slice(None), **options):
    return Sample(
        "split_axis",
        lambda F, x: F.split_axis(x, where, axis)[used],
        lambda x: np.split(x, where, axis)[used],
        (uniform(*shape),),
        case,
        **options,
    )


def separate(case, shape, axis, used=slice(None)):
    return Sample(
        "separate",
        lambda F, x: F.separate(x, axis)[used],
        lambda x: list(np.moveaxis(x, axis, 0))[used],
        (uniform(*shape),),
        case,
    )


MIXED_RANKS = "join inputs with different numbers of axes"

ROWS = [
    joined("concat", "columns", [(2, 1), (2, 3), (2, 0)], 1),
    joined("concat", "negative_axis", [(1, 3), (2, 3)], -2),
    joined("concat", "alone", [(2,)], 0),
    joined("stack", "front", [(2, 3)] * 3),
    joined("stack", "back", [(2, 3)] * 2, -1),
    joined("stack", "scalars", [()] * 2),
    joined("stack", "empty", [(0, 2)], 1),
    joined("vstack", "matrices", [(1, 3), (2, 3)]),
    joined("vstack", "vectors", [(3,), (3,)]),
    joined("vstack", "scalars", [(), ()]),
    joined("vstack", "mixed", [(3,), (2, 3)], unlike_chainer=MIXED_RANKS),
    joined("hstack", "blocks", [(2, 1, 2), (2, 3, 2)]),
    joined("hstack", "vectors", [(2,), (3,)]),
    joined("hstack", "mixed", [(), (3,)], unlike_chainer=MIXED_RANKS),
    joined("dstack", "blocks", [(2, 3, 1, 2), (2, 3, 2, 2)]),
    joined("dstack", "matrices", [(2, 3), (2, 3)]),
    joined("dstack", "vectors", [(3,), (3,)]),
    joined("dstack", "scalars", [(), ()]),
    split("sections", (2, 6), 3, -1),
    split("indices", (5, 2), [1, 1, -2, 5], 0),
    split("array", (5, 2), np.array([2, 3]), 0),
    split("no_indices", (3,), [], 0),
    split("some_unused", (2, 6), 3, 1, used=slice(1, 2)),
    split("empty", (0, 2), 2, 0),
    split("overlapping", (5,), [3, 1], 0, unlike_chainer_gradient="pieces that overlap"),
    Sample(
        "split_axis",
        lambda F, x: F.split_axis(x, 1, 0, force_tuple=False) * 2,
        lambda x: x * 2,
        (uniform(3),),
        "bare",
    ),
    separate("rows", (3, 2), 0),
    separate("last", (2, 2, 3), -1),
    separate("scalars", (3,), 0),
    separate("some_unused", (2, 3), 1, used=slice(1, 2)),
    Refusal(
        "may differ only along axis 1",
        lambda F, a, b: F.concat([a, b]),
        (uniform(2, 3), uniform(3, 3)),
    ),
    Refusal(
        r"concat: xs\[1\] is int32",
        lambda F, a, b: F.concat([a, b], 0),
        (uniform(2), integers(2, high=2)),
    ),
    Refusal("concat: there are no inputs", lambda F: F.concat([]), ()),
    Refusal("stack: the shapes must be equal", lambda F, x: F.stack([x, x.T]), (uniform(2, 3),)),
    Refusal("stack: axis 2 is out of range", lambda F, x: F.stack([x], 2), (uniform(2),)),
    Refusal("vstack: the shapes may differ", lambda F, x: F.vstack([x, x.T]), (uniform(2, 3),)),
    Refusal("separate: axis 0 is out of range", lambda F, x: F.separate(x), (uniform(),)),
    Refusal("length 5 has no 2 equal sections", lambda F, x: F.split_axis(x, 2, 0), (uniform(5),)),
    Refusal("has no 0 equal sections", lambda F, x: F.split_axis(x, 0, 0), (uniform(5),)),
    Refusal("do not fit an axis of length 5", lambda F, x: F.split_axis(x, [6], 0), (uniform(5),)),
    Refusal("sections must be integers", lambda F, x: F.split_axis(x, [1.5], 0), (uniform(5),)),
]
