"""Sorting, rolling, taking along an axis, and triangles."""

import numpy as np

from tests.ops.table import Refusal, Sample, distinct, fixed, integers, uniform


def row(name, case, inputs, *arguments, reference=None, **keywords):
    reference = reference or getattr(np, name)
    return Sample(
        name,
        lambda F, *xs: getattr(F, name)(*xs, *arguments, **keywords),
        lambda *xs: reference(*xs, *arguments, **keywords),
        inputs if isinstance(inputs, tuple) else (inputs,),
        case,
        differentiable="integers" not in case,
        unlike_chainer="is new",
    )


def _topk(x, k, axis=-1, largest=True):
    indices = np.argsort(-x if largest else x, axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def topk(case, x, k, **keywords):
    return row("topk", case, x, k, reference=_topk, **keywords)


def take(case, x, indices, axis):
    return row("take_along_axis", case, (x, indices), axis)


def refused(message, name, inputs, *arguments, **options):
    return Refusal(message, lambda F, *xs: getattr(F, name)(*xs, *arguments), inputs, **options)


MATRIX = (uniform(2, 3),)
TAKE = "take_along_axis"

ROWS = [
    row("sort", "last", distinct(3, 4)),
    row("sort", "first", distinct(3, 2, 2), axis=0),
    row("sort", "flattened", distinct(2, 3), axis=None),
    row("sort", "scalar", uniform(), axis=None),
    row("sort", "empty", uniform(2, 0)),
    row("sort", "integers", integers(2, 5, high=4)),
    topk("largest", distinct(3, 5), 2),
    topk("smallest", distinct(4, 2, 2), 3, axis=0, largest=False),
    topk("all", distinct(4), 4),
    topk("none", distinct(2, 3), 0),
    topk("empty", distinct(0, 3), 2),
    topk("tied_integers", integers(3, 6, high=3), 3),
    take("repeated", uniform(3, 4), integers(3, 6, low=-4, high=4), 1),
    take("middle", uniform(2, 3, 2), integers(2, 4, 2, high=3, dtype=np.uint8), -2),
    take("broadcast", uniform(3, 1, 2), integers(2, 4, 1, high=3, dtype=np.int64), 0),
    take("flattened", uniform(2, 3), integers(4, low=-6, high=6), None),
    take("no_indices", uniform(2, 3), integers(2, 0, high=3), 1),
    take("empty", uniform(2, 0), integers(2, 0, high=3), 1),
    take("integers", integers(2, 3, high=9), integers(2, 2, high=3), 1),
    row("roll", "flattened", uniform(3, 4), 5),
    row("roll", "axis", uniform(3, 4), -5, axis=-1),
    row("roll", "axes", uniform(3, 4), (1, 2, 1), axis=(0, 1, 0)),
    row("roll", "one_shift", uniform(3, 4), 1, axis=(0, 1)),
    row("roll", "shifts_add_up", uniform(3, 4), (1, 2)),
    row("roll", "scalar", uniform(), 1),
    row("roll", "empty", uniform(0, 3), 1, axis=0),
    *(
        row(name, case, x, **keywords)
        for name in ("tril", "triu")
        for case, x, keywords in [
            ("square", uniform(3, 3), {}),
            ("stack", uniform(2, 3, 4), {"k": 1}),
            ("tall", uniform(4, 2), {"k": -1}),
            ("beyond", uniform(2, 3), {"k": 2**32}),
            ("vector", uniform(3), {}),
            ("empty", uniform(0, 3), {}),
            ("integers", integers(3, 3, low=1, high=9), {}),
        ]
    ),
    refused("sort: axis 2 is out of range", "sort", MATRIX, 2),
    refused("topk: k must be from 0 to 3, but is 4", "topk", MATRIX, 4),
    refused("topk: k must be from 0 to 3, but is -1", "topk", MATRIX, -1),
    refused("topk: k must be an integer", "topk", MATRIX, 1.5),
    refused("take_along_axis: indices is float32", TAKE, MATRIX * 2),
    refused("indices must be 2-dimensional", TAKE, (*MATRIX, fixed([0]))),
    refused("the other axes do not broadcast", TAKE, (*MATRIX, fixed([[0]] * 3))),
    refused("nothing to take from", TAKE, (uniform(0), fixed([0])), error=IndexError),
    *(
        refused(
            f"take_along_axis: index {index} is out of range for an axis of length 3",
            TAKE,
            (*MATRIX, fixed([[0, index]])),
            error=IndexError,
            only_on_cpu=True,
        )
        for index in (3, -4)
    ),
    refused("roll: shift must be an integer", "roll", MATRIX, 0.5),
    refused("roll: shift .* have different lengths", "roll", MATRIX, (1, 2, 3), (0, 1)),
    refused("roll: axis 2 is out of range", "roll", MATRIX, 1, 2),
    refused("tril: x must have shape", "tril", (uniform(),)),
    refused("triu: k must be an integer", "triu", MATRIX, 0.5),
]
