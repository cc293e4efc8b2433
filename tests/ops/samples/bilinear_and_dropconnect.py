"""Layers whose outputs are sums of products of three factors."""

import numpy as np

from tests.ops.table import Refusal, Sample, uniform


def inputs(*shapes):
    return tuple(uniform(*shape) for shape in shapes)


def bilinear(case, e1, e2, W, has_linear_terms=True):
    left, right, outputs = W

    def reference(e1, e2, W, *linear):
        e1, e2 = e1.reshape(-1, left), e2.reshape(-1, right)
        y = np.einsum("ij,ik,jkl->il", e1, e2, W)
        return y + e1 @ linear[0] + e2 @ linear[1] + linear[2] if linear else y

    linear = [(left, outputs), (right, outputs), (outputs,)] * has_linear_terms
    return Sample(
        "bilinear",
        lambda F, *xs: F.bilinear(*xs),
        reference,
        inputs(e1, e2, W, *linear),
        case,
        chainer_dtype="float32",
    )


def bad_bilinear(message, *shapes):
    return Refusal(f"bilinear: {message}", lambda F, *xs: F.bilinear(*xs), inputs(*shapes))


def coin_flips(*shape):
    return lambda rng: rng.uniform(size=shape) < 0.6


def dropconnect(case, x, mask, bias=True, unlike_chainer="", **options):
    def call(F, mask, *xs):
        return F.simplified_dropconnect(*xs, ratio=0.2, mask=mask, **options)

    def reference(mask, x, W, b=0):
        scale = 1.25 if options.get("train", True) else 1
        return (x.reshape(-1, 1, 4) * (W * mask)).sum(2) * scale + b

    arrays = (mask, *inputs(x, (3, 4), (3,))[: 2 + bias])
    return Sample(
        "simplified_dropconnect", call, reference, arrays, case, (0,), unlike_chainer=unlike_chainer
    )


def bad_dropconnect(message, *shapes, **options):
    return Refusal(
        f"simplified_dropconnect: {message}",
        lambda F, x, W, mask=None: F.simplified_dropconnect(x, W, mask=mask, **options),
        inputs(*shapes),
    )


ROWS = [
    bilinear("many_outputs", (2, 3), (2, 2), (3, 2, 5)),
    bilinear("wide_left", (3, 5), (3, 2), (5, 2, 2), has_linear_terms=False),
    bilinear("flattened", (2, 3, 1), (2, 2, 2), (3, 4, 1)),
    bilinear("empty", (0, 3), (0, 2), (3, 2, 2)),
    bad_bilinear("e1 and e2 must have one batch size", (2, 3), (1, 2), (3, 2, 2)),
    bad_bilinear("e1 and e2 .* 3 and 2 features", (2, 2), (2, 3), (3, 2, 2)),
    bad_bilinear(r"e2 must have shape \(batch, ...\)", (2, 3), (2,), (3, 1, 2)),
    bad_bilinear("give all of V1, V2 and b or none", (2, 3), (2, 2), (3, 2, 4), (3, 4)),
    bad_bilinear(r"b must have shape \(4,\)", (2, 3), (2, 2), (3, 2, 4), (3, 4), (2, 4), (1,)),
    dropconnect("by_example", (2, 4), coin_flips(2, 3, 4)),
    dropconnect("flattened", (5, 2, 2), coin_flips(5, 3, 4), bias=False),
    dropconnect("shared", (2, 4), coin_flips(3, 4), use_batchwise_mask=False),
    dropconnect("weighted", (2, 4), uniform(2, 3, 4)),
    dropconnect("unscaled", (2, 4), coin_flips(2, 3, 4), train=False),
    dropconnect("either_shape", (2, 4), coin_flips(3, 4), unlike_chainer="a mask of either shape"),
    dropconnect("empty", (0, 4), coin_flips(0, 3, 4)),
    Sample(
        "simplified_dropconnect",
        lambda F, *xs: F.simplified_dropconnect(*xs, train=False),
        lambda x, W, b: x @ W.T + b,
        inputs((2, 4), (3, 4), (3,)),
        "inference",
    ),
    bad_dropconnect("ratio must be at least 0 and below 1", (2, 4), (3, 4), ratio=1),
    bad_dropconnect("x has 5 features per example, but W expects 4", (2, 5), (3, 4)),
    bad_dropconnect(r"mask must have shape \(3, 4\) or \(2, 3, 4\)", (2, 4), (3, 4), (1, 3, 4)),
]
