"""Connectionist temporal classification and conditional random fields, by trying every path."""

import itertools

import numpy as np
from scipy import special

from tests.ops.table import Refusal, Sample, fixed, integers, uniform

CTC = "connectionist_temporal_classification"


def spelling_loss(logits, labels, blank):
    chances, total = special.softmax(logits, 1) if len(logits) else logits, 0.0
    for path in itertools.product(range(logits.shape[1]), repeat=len(logits)):
        if [symbol for symbol, _ in itertools.groupby(path) if symbol != blank] == list(labels):
            total += np.prod([chances[frame, symbol] for frame, symbol in enumerate(path)])
    return -np.log(total) if total else np.inf


def ctc(case, frames, t, blank, reduce="mean", unlike="", dtype=np.int32, **lengths):
    t = np.array(t, dtype)

    def call(F, t, *inputs):
        given = dict(zip(lengths, inputs[frames:], strict=True))
        return getattr(F, CTC)(list(inputs[:frames]), t, blank, reduce=reduce, **given)

    def reference(t, *inputs):
        x = np.stack(inputs[:frames], 1)
        durations = lengths.get("input_length", [frames] * len(t))
        counts = lengths.get("label_length", [t.shape[1]] * len(t))
        losses = [
            spelling_loss(x[i, : durations[i]], t[i, : counts[i]], blank) for i in range(len(t))
        ]
        return np.array(losses) if reduce == "no" else np.sum(losses) / max(len(t), 1)

    inputs = (
        fixed(t),
        *[uniform(len(t), 3, low=-2, high=2)] * frames,
        *(fixed(values, dtype) for values in lengths.values()),
    )
    return Sample(CTC, call, reference, inputs, case, unlike_chainer=unlike)


def path_scores(cost, xs, sequence):
    """The score of every path of one sequence, by its labels."""
    steps = [x[sequence] for x in xs if sequence < len(x)]
    return {
        path: sum(x[label] for x, label in zip(steps, path, strict=True))
        + sum(cost[pair] for pair in itertools.pairwise(path))
        for path in itertools.product(range(len(cost)), repeat=len(steps))
    }


def crf_losses(cost, xs, ys):
    losses = np.zeros(len(xs[0]))
    for sequence in range(len(losses)):
        scores = path_scores(cost, xs, sequence)
        labelled = scores[tuple(y[sequence] for y in ys if sequence < len(y))]
        losses[sequence] = special.logsumexp(list(scores.values())) - labelled
    return losses


def crf1d(case, sizes, reduce):
    steps = len(sizes)

    def call(F, cost, *inputs):
        return F.crf1d(cost, list(inputs[:steps]), list(inputs[steps:]), reduce)

    def reference(cost, *inputs):
        losses = crf_losses(cost, inputs[:steps], inputs[steps:])
        return losses if reduce == "no" else losses.sum() / max(len(losses), 1)

    xs, ys = [uniform(size, 3) for size in sizes], [integers(size, high=3) for size in sizes]
    return Sample("crf1d", call, reference, (uniform(3, 3), *xs, *ys), case)


def argmax_crf1d(case, sizes):
    def call(F, cost, *xs):
        scores, path = F.argmax_crf1d(cost, list(xs))
        return (scores, *(F.reshape(labels, labels.shape) for labels in path))

    def reference(cost, *xs):
        tables = [path_scores(cost, xs, sequence) for sequence in range(sizes[0])]
        paths = [max(table, key=table.get) for table in tables]
        steps = [np.array([path[t] for path in paths if t < len(path)]) for t in range(len(xs))]
        return (np.array([max(table.values()) for table in tables]), *steps)

    inputs = (uniform(3, 3, low=-2, high=2), *(uniform(size, 3) for size in sizes))
    return Sample("argmax_crf1d", call, reference, inputs, case)


def refused_ctc(message, t=((1, 2),), blank=0, sizes=(1, 1), reduce="mean", **lengths):
    def call(F, t, *inputs):
        given = dict(zip(lengths, inputs[len(sizes) :], strict=True))
        return getattr(F, CTC)(inputs[: len(sizes)], t, blank, reduce=reduce, **given)

    inputs = (fixed(t), *(uniform(size, 3) for size in sizes), *map(fixed, lengths.values()))
    reads_values = "out of range" in message or "holds" in message
    error = ValueError if reads_values else None
    return Refusal(f"{CTC}: {message}", call, inputs, error, only_on_cpu=reads_values)


def refused_crf(message, sizes=(2, 1), ys=((0, 1), (2,)), cost=(3, 3), reduce="mean", **options):
    def call(F, cost, *inputs):
        return F.crf1d(cost, inputs[: len(sizes)], inputs[len(sizes) :], reduce)

    inputs = (uniform(*cost), *(uniform(size, 3) for size in sizes), *map(fixed, ys))
    return Refusal(f"crf1d: {message}", call, inputs, **options)


ROWS = [
    ctc("plain", 4, [[0, 1], [1, 1], [1, 0]], 2),
    ctc("tight", 4, [[1, 2, 2], [1, 2, 1]], 0, "no"),
    ctc("input_length", 4, [[0, 2], [2, 2], [2, 0]], 1, input_length=[2, 4, 3]),
    ctc("label_length", 3, [[1, 2], [2, 0], [0, 0]], 0, "no", label_length=[2, 1, 0]),
    ctc("both_lengths", 4, [[1, 1], [2, 1]], 0, input_length=[3, 1], label_length=[2, 1]),
    ctc(
        "any_padding",
        3,
        [[1, 99], [-7, -7]],
        0,
        "no",
        "Padding beyond the lengths may hold anything",
        input_length=[2, 0],
        label_length=[1, 0],
    ),
    ctc(
        "unsigned",
        2,
        [[1], [2]],
        0,
        unlike="Labels may have any integer dtype",
        dtype=np.uint8,
        input_length=[1, 2],
    ),
    ctc("no_labels", 2, [[], []], 0),
    ctc("one_frame", 1, [[1]], 0),
    ctc("empty", 2, np.zeros((0, 2)), 0, "no"),
    crf1d("plain", (2, 2, 2), "mean"),
    crf1d("ragged", (4, 3, 3, 1), "no"),
    crf1d("one_step", (2,), "mean"),
    crf1d("empty", (0, 0), "no"),
    argmax_crf1d("ragged", (4, 3, 3, 1)),
    argmax_crf1d("one_step", (2,)),
    argmax_crf1d("empty", (0, 0)),
    refused_ctc("label 3 is out of range", t=[[1, 3]]),
    refused_ctc("t holds the blank symbol 0 as a label", t=[[1, 0]]),
    refused_ctc("input_length 3 is out of range. It must be from 0 to 2", input_length=[3]),
    refused_ctc("label_length -1 is out of range", label_length=[-1]),
    refused_ctc(r"label_length must have shape \(1,\)", label_length=[1, 1]),
    refused_ctc("input_length is float32", input_length=[1.0]),
    refused_ctc(r"t must have shape \(1, labels\)", t=[1]),
    refused_ctc("blank_symbol must be an integer from 0 to 2, but is 3", blank=3),
    refused_ctc("blank_symbol must be an integer, but is 1.0", blank=1.0),
    refused_ctc("all frames of x must have one batch size", sizes=(2, 1)),
    refused_ctc("reduce must be", reduce="sum"),
    refused_crf("label -1 is out of range", ys=((0, -1), (2,)), error=ValueError, only_on_cpu=True),
    refused_crf("ys must have the steps and batch sizes of xs", ys=((0, 1),)),
    refused_crf("ys is float32", ys=((0.0, 1.0), (2.0,))),
    refused_crf("the batch sizes of xs may not grow", sizes=(1, 2)),
    refused_crf(r"cost must be \(labels, labels\)", cost=(3, 2)),
    refused_crf("reduce must be", reduce="sum"),
    Refusal(
        "argmax_crf1d: xs is float64 but cost is float32",
        lambda F, cost, x: F.argmax_crf1d(cost, [F.cast(x, "d")]),
        (uniform(3, 3), uniform(2, 3)),
    ),
]
