"""Reshaping, reordering, repeating and indexing."""

import numpy as np

from tests.ops.table import Refusal, Sample, array_of, integers, uniform


def like_numpy(name, case, shape, *arguments, **options):
    return Sample(
        name,
        lambda F, x: getattr(F, name)(x, *arguments),
        lambda x: getattr(np, name)(x, *arguments),
        (uniform(*shape),),
        case,
        **options,
    )


def indexed(case, index, **options):
    inputs = (uniform(4, 3, 2),)
    return Sample(
        "get_item", lambda F, x: F.get_item(x, index), lambda x: x[index], inputs, case, **options
    )


ROWS = [
    like_numpy("reshape", "inferred", (2, 6), (3, -1)),
    like_numpy("reshape", "scalar", (1, 1), ()),
    like_numpy("reshape", "empty", (0, 6), (0, 2, 3)),
    like_numpy("transpose", "reversed", (2, 3, 4)),
    like_numpy("transpose", "cycled", (2, 3, 4), (-1, 0, 1)),
    like_numpy("swapaxes", "", (2, 3, 4), 0, -1),
    like_numpy("expand_dims", "last", (2, 3), -1),
    like_numpy("expand_dims", "scalar", (), 0),
    like_numpy("squeeze", "all", (1, 3, 1)),
    like_numpy("squeeze", "one", (1, 3, 1), -1),
    like_numpy("broadcast_to", "axes", (3, 1), (2, 3, 4)),
    like_numpy("broadcast_to", "scalar", (), (2,)),
    like_numpy("broadcast_to", "empty", (1, 2), (0, 2)),
    like_numpy("moveaxis", "one", (2, 3, 4), 0, -1),
    like_numpy("moveaxis", "several", (2, 3, 4, 1), (0, -1), (2, 0)),
    like_numpy("rollaxis", "to_front", (2, 3, 4), -1),
    like_numpy("rollaxis", "to_back", (2, 3, 4), 0, 3),
    like_numpy("rollaxis", "negative_start", (2, 3, 4), 0, -1),
    like_numpy("flip", "one", (2, 3, 4), -2),
    like_numpy("flip", "empty", (0, 3), 0),
    like_numpy("flip", "several", (2, 3, 4), (0, 2), unlike_chainer="`flip` takes several axes"),
    like_numpy("flip", "scalar", (), None),
    like_numpy("fliplr", "", (2, 3, 2)),
    like_numpy("flipud", "", (3, 2)),
    like_numpy("diagonal", "main", (3, 4)),
    like_numpy("diagonal", "above", (3, 2, 4), 2, 0, -1),
    like_numpy("diagonal", "below_swapped", (3, 4, 2), -1, 1, 0),
    like_numpy("diagonal", "outside", (3, 2), 2),
    like_numpy("diagonal", "empty", (3, 0)),
    like_numpy("tile", "last", (2, 3), 2),
    like_numpy("tile", "more_axes", (2, 3), (2, 1, 3)),
    like_numpy("tile", "scalar", (), (2, 2)),
    like_numpy("tile", "never", (2, 3), (0, 2)),
    like_numpy("repeat", "flat", (2, 3), 2),
    like_numpy("repeat", "axis", (2, 3), (3,), 0),
    like_numpy("repeat", "each", (2, 3), (2, 0, 3), -1),
    like_numpy("repeat", "scalar", (), 3),
    like_numpy("repeat", "empty", (0, 2), 3, 1),
    Sample(
        "broadcast",
        lambda F, *xs: F.broadcast(*xs),
        np.broadcast_arrays,
        (uniform(2, 1), uniform(3), uniform(), uniform(2, 3)),
    ),
    Sample("broadcast", lambda F, x: F.broadcast(x) * 2, lambda x: x * 2, (uniform(2),), "alone"),
    Sample("flatten", lambda F, x: F.flatten(x), np.ravel, (uniform(2, 3),)),
    Sample(
        "sum_to",
        lambda F, x: F.sum_to(x, (3, 1)),
        lambda x: x.sum((0, 2))[:, None],
        (uniform(2, 3, 4),),
    ),
    Sample(
        "identity", lambda F, a, b: F.identity(a, b), lambda a, b: (a, b), (uniform(2), uniform())
    ),
    Sample(
        "cast", lambda F, x: F.cast(F.cast(x, "d"), x.dtype), lambda x: x, (uniform(3),), "floats"
    ),
    Sample(
        "cast",
        lambda F, x: F.cast(x, "i"),
        np.trunc,
        (uniform(5, low=-9, high=9),),
        "to_integers",
        differentiable=False,
    ),
    indexed("element", (1, -1, 0)),
    indexed("slices", (slice(None, None, -2), None, ..., 1)),
    indexed("nothing", slice(2, 2)),
    indexed("repeats", ([0, 3, 0], slice(None), [1, 1, 1])),
    indexed("empty_list", []),
    indexed("mask", np.array([True, False, True, True]), reads_data=True),
    Sample(
        "get_item",
        lambda F, x, t: x[array_of(t)],
        lambda x, t: x[t],
        (uniform(4, 2), integers(2, 5, high=4)),
        "array",
    ),
    Refusal(
        r"reshape: x has shape \(2, 3\), which cannot become \(4, -1\)",
        lambda F, x: F.reshape(x, (4, -1)),
        (uniform(2, 3),),
    ),
    Refusal("cannot become", lambda F, x: F.reshape(x, (-2, -3)), (uniform(2, 3),)),
    Refusal("must name every axis", lambda F, x: F.transpose(x, (0,)), (uniform(2, 3),)),
    Refusal(
        "broadcast_to: shape .* does not broadcast",
        lambda F, x: F.broadcast_to(x, (3, 3)),
        (uniform(2, 3),),
    ),
    Refusal(
        "sum_to: shape .* does not broadcast", lambda F, x: F.sum_to(x, (2,)), (uniform(2, 3),)
    ),
    Refusal("does not have length 1", lambda F, x: F.squeeze(x, 0), (uniform(2, 1),)),
    Refusal("out of bounds", lambda F, x: x[2], (uniform(2),), IndexError),
    Refusal("index 2 is out of bounds", lambda F, x: x[[2]], (uniform(2),), IndexError, True),
    Refusal("must name as many axes", lambda F, x: F.moveaxis(x, (0, 1), 0), (uniform(2, 3),)),
    Refusal("rollaxis: axis 3 is out of range", lambda F, x: F.rollaxis(x, 0, 3), (uniform(2, 3),)),
    Refusal("fliplr: axis 1 is out of range", lambda F, x: F.fliplr(x), (uniform(2),)),
    Refusal("diagonal: .* an axis twice", lambda F, x: F.diagonal(x, 0, 1, -1), (uniform(2, 3),)),
    Refusal("diagonal: offset must be", lambda F, x: F.diagonal(x, 0.5), (uniform(2, 3),)),
    Refusal("tile: reps must not be negative", lambda F, x: F.tile(x, -1), (uniform(2),)),
    Refusal(
        "3 repeats for an axis of length 2", lambda F, x: F.repeat(x, (1, 2, 3)), (uniform(2),)
    ),
    Refusal(
        r"broadcast: the shapes \(2,\), \(3,\) do not",
        lambda F, a, b: F.broadcast(a, b),
        (uniform(2), uniform(3)),
    ),
    Refusal("broadcast: there are no inputs", lambda F: F.broadcast(), ()),
]
