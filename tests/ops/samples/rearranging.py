"""Image blocks, batches of sequences, strided views, transfers and recomputation."""

import itertools

import numpy as np

from tests.ops.table import Refusal, Sample, integers, uniform


def spread_out(x, r):
    channels = x.shape[1] // r**2
    y = np.empty((len(x), channels, x.shape[2] * r, x.shape[3] * r))
    for block, (row, column) in enumerate(itertools.product(range(r), repeat=2)):
        y[:, :, row::r, column::r] = x[:, block * channels : (block + 1) * channels]
    return y


def piled_up(x, r):
    corners = itertools.product(range(r), repeat=2)
    return np.concatenate([x[:, :, row::r, column::r] for row, column in corners], axis=1)


def blocks(name, reference, case, shape, r):
    def call(F, x):
        return getattr(F, name)(x, r)

    return Sample(name, call, lambda x: reference(x, r), (uniform(*shape),), case)


def pad_sequence(case, lengths, step_shape, length=None, padding=0):
    def reference(*xs):
        y = np.full((len(xs), length or max(lengths), *step_shape), float(padding))
        for row, x in zip(y, xs, strict=True):
            row[: len(x)] = x
        return y

    inputs = tuple(uniform(steps, *step_shape) for steps in lengths)
    return Sample(
        "pad_sequence", lambda F, *xs: F.pad_sequence(xs, length, padding), reference, inputs, case
    )


def transpose_sequence(case, lengths, step_shape):
    return Sample(
        "transpose_sequence",
        lambda F, *xs: F.transpose_sequence(xs),
        lambda *xs: [np.array([x[t] for x in xs if t < len(x)]) for t in range(lengths[0])],
        tuple(uniform(steps, *step_shape) for steps in lengths),
        case,
    )


def as_strided(case, shape, strides, offset=None, part=slice(None), **options):
    """The view is of a part of a new vector, because the result depends on how its input lies."""
    first = (part.start or 0) if offset is None else offset
    positions = [first + int(np.dot(index, strides)) for index in np.ndindex(*shape)]
    return Sample(
        "as_strided",
        lambda F, x: F.as_strided(F.concat([x], 0)[part], shape, strides, offset),
        lambda x: x[positions].reshape(shape),
        (uniform(8),),
        case,
        shared=(0,),
        **options,
    )


def forget(case, function, reference, *inputs):
    def call(F, *xs):
        return F.forget(lambda *xs: function(F, *xs), *xs)

    return Sample("forget", call, reference, inputs, case)


def refused(message, call, *shape, error=None):
    return Refusal(message, call, (uniform(*shape),), error)


DEGENERATE = "an empty or 0-dimensional view has a gradient"

ROWS = [
    blocks("depth2space", spread_out, "", (2, 8, 1, 3), 2),
    blocks("depth2space", spread_out, "empty", (0, 9, 1, 2), 3),
    blocks("space2depth", piled_up, "", (2, 2, 3, 6), 3),
    blocks("space2depth", piled_up, "empty", (0, 1, 2, 2), 2),
    pad_sequence("longest", (2, 3, 1), (2,)),
    pad_sequence("given", (2, 0, 1), (), length=4, padding=-1.5),
    pad_sequence("full", (2, 2), (2, 1)),
    transpose_sequence("vectors", (4, 2, 2, 1), (3,)),
    transpose_sequence("numbers", (2, 2, 0), ()),
    as_strided("windows", (3, 4), (2, 1)),
    as_strided("repeats", (2, 3), (0, 2), 1),
    as_strided("backwards", (2, 2), (-3, 1), 6),
    as_strided("own_offset", (3,), (2,), part=slice(2, None)),
    as_strided("given_offset", (2,), (2,), 4, part=slice(2, None, 2)),
    as_strided("scalar", (), (), 3, unlike_chainer_gradient=DEGENERATE),
    as_strided("empty", (0, 2), (1, 1), unlike_chainer_gradient=DEGENERATE),
    Sample("copy", lambda F, x: F.copy(x, x.device), lambda x: x, (uniform(2, 3),)),
    forget(
        "one",
        lambda F, a, b: F.tanh(a * b) * a,
        lambda a, b: np.tanh(a * b) * a,
        uniform(2, 3),
        uniform(2, 3),
    ),
    forget("several", lambda F, x: (x * x, F.exp(x)), lambda x: (x * x, np.exp(x)), uniform(3)),
    refused("must be a multiple of r", lambda F, x: F.depth2space(x, 2), 1, 6, 1, 1),
    refused("must be multiples of r", lambda F, x: F.space2depth(x, 2), 1, 1, 2, 3),
    refused("space2depth: r must be at least 1", lambda F, x: F.space2depth(x, 0), 1, 1, 2, 2),
    refused("depth2space: X must have shape", lambda F, x: F.depth2space(x, 2), 4, 1, 1),
    refused("length is 2, but a sequence has 3 steps", lambda F, x: F.pad_sequence([x], 2), 3),
    refused("pad_sequence: the shapes may differ", lambda F, x: F.pad_sequence([x, x.T]), 2, 3),
    refused("padding must be a number", lambda F, x: F.pad_sequence([x], padding=None), 2),
    Refusal(
        "pad_sequence: padding is 0.5, which int32 cannot hold",
        lambda F, x: F.pad_sequence([x], padding=0.5),
        (integers(2, high=2),),
    ),
    refused("must be sorted, longest first", lambda F, x: F.transpose_sequence([x[:1], x]), 2),
    refused("as_strided: there must be a stride", lambda F, x: F.as_strided(x, (2, 2), (1,)), 4),
    refused(
        "as_strided: the view needs positions 0 to 4, but the memory of x holds 4",
        lambda F, x: F.as_strided(x, (3,), (2,)),
        4,
        error=ValueError,
    ),
    refused(
        "needs positions -1 to", lambda F, x: F.as_strided(x, (2,), (-1,)), 4, error=ValueError
    ),
    refused("forget: func must be callable", lambda F, x: F.forget(x, x), 2, error=TypeError),
    refused(
        "forget: func must return a Variable",
        lambda F, x: F.forget(lambda x: (x, 1), x),
        2,
        error=RuntimeError,
    ),
]
