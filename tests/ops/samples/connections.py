"""Layers with weights."""

import numpy as np

from tests.ops import windows
from tests.ops.table import Refusal, Sample, fixed, integers, uniform


def linear(case, x, W, bias=True, n_batch_axes=1):
    def reference(x, W, b=0):
        return np.einsum("...i,oi->...o", x.reshape(*x.shape[:n_batch_axes], W.shape[1]), W) + b

    inputs = (uniform(*x), uniform(*W), uniform(W[0]))[: 2 + bias]
    return Sample(
        "linear", lambda F, *xs: F.linear(*xs, n_batch_axes=n_batch_axes), reference, inputs, case
    )


def convolution(case, x, W, bias=True, unlike_chainer="", **options):
    return Sample(
        "convolution_2d",
        lambda F, *xs: F.convolution_2d(*xs, **options),
        lambda *xs: windows.convolution(*xs, **options),
        (uniform(*x), uniform(*W), uniform(W[0]))[: 2 + bias],
        case,
        unlike_chainer=unlike_chainer,
    )


def embed_id(case, ids, ignore_label=None):
    return Sample(
        "embed_id",
        lambda F, x, W: F.embed_id(x, W, ignore_label),
        lambda x, W: (x[..., None] == np.arange(len(W))) * (x != ignore_label)[..., None] @ W,
        (ids, uniform(4, 3)),
        case,
    )


ROWS = [
    linear("plain", (3, 4), (2, 4)),
    linear("flattened", (3, 2, 2), (5, 4), bias=False),
    linear("batch_axes", (2, 3, 2, 2), (5, 4), n_batch_axes=2),
    linear("empty", (0, 4), (2, 4)),
    convolution("plain", (2, 3, 5, 4), (4, 3, 3, 2)),
    convolution("strided", (2, 2, 7, 6), (3, 2, 3, 3), stride=2, pad=1, bias=False),
    convolution("cover_all", (1, 2, 6, 6), (2, 2, 3, 2), stride=(2, 3), pad=(0, 2), cover_all=True),
    convolution("dilated", (2, 1, 7, 8), (2, 1, 3, 3), stride=(1, 2), dilate=2, pad=1),
    convolution("grouped", (2, 4, 4, 4), (6, 2, 3, 3), pad=1, groups=2),
    convolution("pointwise", (2, 17, 3, 4), (19, 17, 1, 1), stride=2),
    convolution("empty", (0, 2, 4, 4), (3, 2, 3, 3)),
    embed_id("repeats", integers(3, 4, high=4)),
    embed_id("ignored", integers(9, low=-1, high=4, dtype=np.int64), ignore_label=-1),
    embed_id("ignored_row", integers(9, high=4), ignore_label=2),
    embed_id("empty", integers(0, high=4)),
    Refusal(
        r"linear: x has 784 features per example, but W expects 100 \(x: \(32, 784\), W:",
        lambda F, x, W: F.linear(x, W),
        (uniform(32, 784), uniform(10, 100)),
    ),
    Refusal(
        r"linear: x is float64 but W is float32. Convert the input with x.astype\('float32'\)",
        lambda F, x, W, b: F.linear(F.cast(x, "d"), W, b),
        (uniform(1, 2), uniform(3, 2), uniform(3)),
    ),
    Refusal(
        r"linear: b must have shape \(3,\)",
        lambda F, *xs: F.linear(*xs),
        (uniform(1, 2), uniform(3, 2), uniform(1)),
    ),
    Refusal("at least one batch axis", lambda F, *xs: F.linear(*xs), (uniform(2), uniform(3, 2))),
    Refusal(
        "x has 2 channels, but W expects 3",
        lambda F, *xs: F.convolution_2d(*xs),
        (uniform(1, 2, 3, 3), uniform(1, 3, 1, 1)),
    ),
    Refusal(
        r"x must have shape \(batch, channels, height, width\)",
        lambda F, *xs: F.convolution_2d(*xs),
        (uniform(1, 3, 3), uniform(1, 1, 1, 1)),
    ),
    Refusal(
        "window is larger than the padded input",
        lambda F, *xs: F.convolution_2d(*xs),
        (uniform(1, 1, 2, 2), uniform(1, 1, 3, 3)),
    ),
    Refusal(
        "stride must be 1 or 2 integers >= 1",
        lambda F, x: F.convolution_2d(x, x, stride=0),
        (uniform(1, 1, 2, 2),),
    ),
    Refusal(
        "3 filters cannot be divided into 2 groups",
        lambda F, *xs: F.convolution_2d(*xs, groups=2),
        (uniform(1, 2, 2, 2), uniform(3, 1, 1, 1)),
    ),
    Refusal(
        "embed_id: id -1 is out of range",
        lambda F, *xs: F.embed_id(*xs),
        (fixed([-1]), uniform(3, 2)),
        ValueError,
        only_on_cpu=True,
    ),
    Refusal(
        "embed_id: id 3 is out of range",
        lambda F, *xs: F.embed_id(*xs, -1),
        (fixed([-1, 3]), uniform(3, 2)),
        ValueError,
        only_on_cpu=True,
    ),
    Refusal("embed_id: x is float32", lambda F, x: F.embed_id(x, x), (uniform(3, 2),)),
]
