"""Reshaping, indexing and concatenation."""

import numpy as np

from tests.ops.table import Refusal, Sample, integers, uniform


def like_numpy(name, case, shape, *arguments):
    return Sample(
        name,
        lambda F, x: getattr(F, name)(x, *arguments),
        lambda x: getattr(np, name)(x, *arguments),
        (uniform(*shape),),
        case,
    )


def indexed(case, index, **options):
    inputs = (uniform(4, 3, 2),)
    return Sample(
        "get_item", lambda F, x: F.get_item(x, index), lambda x: x[index], inputs, case, **options
    )


def concat(case, axis, *shapes):
    inputs = tuple(uniform(*shape) for shape in shapes)
    return Sample(
        "concat",
        lambda F, *xs: F.concat(xs, axis),
        lambda *xs: np.concatenate(xs, axis),
        inputs,
        case,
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
        lambda F, x, t: x[t.array],
        lambda x, t: x[t],
        (uniform(4, 2), integers(2, 5, high=4)),
        "array",
    ),
    concat("columns", 1, (2, 1), (2, 3), (2, 0)),
    concat("negative_axis", -2, (1, 3), (2, 3)),
    concat("alone", 0, (2,)),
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
    Refusal("out of bounds", lambda F, x: x[2], (uniform(2),), IndexError),
]
