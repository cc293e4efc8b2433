"""Negative sampling and BlackOut."""

import numpy as np
from scipy import special

from tests.ops.table import Refusal, Sample, fixed, integers, uniform

WORDS = 7


def scored(batch, size=3, low=0):
    return uniform(batch, size), integers(batch, low=low, high=WORDS), uniform(WORDS, size)


def counting(xp, shape):
    """A sampler with no chance in it."""
    return (xp.arange(shape[0] * shape[1], dtype=np.int32) * 3 % WORDS).reshape(shape)


def negative_sampling(case, inputs, sample_size=3, **options):
    def reference(x, t, W):
        samples = counting(np, (len(x), sample_size + 1))
        samples[:, 0] = t
        losses = np.zeros(len(x))
        for n in np.flatnonzero(t != -1):
            positive, *negatives = special.expit(W[samples[n]] @ x[n])
            losses[n] = -np.log(positive * np.prod(1 - np.array(negatives)))
        loss = losses if options.get("reduce") == "no" else losses.sum()
        return (loss, samples) if options.get("return_samples") else loss

    def call(F, x, t, W):
        result = F.negative_sampling(
            x, t, W, lambda shape: counting(x.xp, shape), sample_size, **options
        )
        if options.get("return_samples"):
            return result[0], F.reshape(result[1], result[1].shape)
        return result

    return Sample("negative_sampling", call, reference, inputs, case)


def black_out(case, batch, negatives=3, low=0, reduce="mean", **marks):
    def reference(x, t, W, samples):
        losses = np.zeros(len(x))
        for n in np.flatnonzero(t != -1):
            p = special.softmax(W[[t[n], *samples[n]]] @ x[n])
            losses[n] = -np.log(p[0] * np.prod(1 - p[1:]))
        return losses if reduce == "no" else losses.sum() / max(len(x), 1)

    inputs = (*scored(batch, low=low), integers(batch, negatives, high=WORDS))
    return Sample(
        "black_out", lambda F, *xs: F.black_out(*xs, reduce), reference, inputs, case, **marks
    )


def sampling_refusal(message, sampler=None, labels=(0, 1), size=2, reduce="sum", **marks):
    def call(F, x, t, W):
        draw = sampler or counting
        return F.negative_sampling(x, t, W, lambda shape: draw(x.xp, shape), size, reduce)

    inputs = (uniform(2, 3), fixed(labels), uniform(WORDS, 3))
    return Refusal(f"negative_sampling: {message}", call, inputs, **marks)


def black_out_refusal(message, labels=(0, 1), samples=((2,), (3,)), size=3, reduce="no", **marks):
    inputs = (uniform(2, 3), fixed(labels), uniform(WORDS, size), fixed(samples))
    return Refusal(
        f"black_out: {message}", lambda F, *xs: F.black_out(*xs, reduce), inputs, **marks
    )


OUT_OF_RANGE = {"error": ValueError, "only_on_cpu": True}

ROWS = [
    negative_sampling("plain", scored(4)),
    negative_sampling("ignored", (uniform(3, 3), fixed([2, -1, 2], "i"), uniform(WORDS, 3))),
    negative_sampling("unreduced", scored(9, low=-1), reduce="no", return_samples=True),
    negative_sampling("wider_than_a_warp", scored(2, size=37), sample_size=1),
    negative_sampling("no_negatives", scored(3), sample_size=0),
    negative_sampling("empty", scored(0)),
    black_out("plain", 4),
    black_out("unreduced", 3, negatives=1, reduce="no"),
    black_out("no_negatives", 2, negatives=0),
    black_out("ignored", 20, low=-1, unlike_chainer="gives the label -1 a loss of 0"),
    black_out("empty", 0),
    sampling_refusal("label -2 is out of range", labels=(0, -2), **OUT_OF_RANGE),
    sampling_refusal("label 7 is out of range", labels=(0, 7), **OUT_OF_RANGE),
    sampling_refusal("sample -1 is out", lambda xp, shape: xp.full(shape, -1), **OUT_OF_RANGE),
    sampling_refusal("the sampler must return", lambda xp, shape: xp.ones(shape), error=ValueError),
    sampling_refusal("t must have one label for each", labels=(0,)),
    sampling_refusal("sample_size must be at least 0", size=-1),
    sampling_refusal("reduce must be 'sum' or 'no'", reduce="mean"),
    black_out_refusal("label 7 is out of range", labels=(7, 0), **OUT_OF_RANGE),
    black_out_refusal("sample 9 is out of range", samples=((2,), (9,)), **OUT_OF_RANGE),
    black_out_refusal("samples must have shape", samples=(2, 3)),
    black_out_refusal("x has 3 features per example, but W expects 4", size=4),
    black_out_refusal("reduce must be 'mean' or 'no'", reduce="sum"),
]
