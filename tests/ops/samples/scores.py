"""Scores of predictions, other than `accuracy`."""

import numpy as np

from tests.ops.table import Refusal, Sample, distinct, fixed, integers, positive, uniform

_RETURNED = {
    "classification_summary": (0, 1, 2, 3),
    "precision": (0, 3),
    "recall": (1, 3),
    "f1_score": (2, 3),
}


def binary_accuracy(case, y, t):
    def reference(y, t):
        hits = (np.where(y < 0, 0, 1) == t)[t != -1]
        return hits.mean() if hits.size else 0.0

    def call(F, y, t):
        return F.binary_accuracy(y, t)

    return Sample("binary_accuracy", call, reference, (y, t), case, differentiable=False)


def summary(name, case, shape, t, **options):
    def call(F, y, t):
        *scores, support = getattr(F, name)(y, t, **options)
        return (*(F.cast(score, y.dtype) for score in scores), support)

    def reference(y, t):
        confusion = np.zeros((shape[1], shape[1]))
        for label, guess in zip(t.ravel(), y.argmax(1).ravel(), strict=True):
            if label != options.get("ignore_label", -1):
                confusion[label, guess] += 1
        hits, weight = confusion.diagonal(), options.get("beta", 1) ** 2
        precision, recall = hits / confusion.sum(0), hits / confusion.sum(1)
        f_score = (1 + weight) / (1 / precision + weight / recall)
        results = (precision, recall, f_score, confusion.sum(1))
        return [results[index] for index in _RETURNED[name]]

    waits = "label_num" not in options
    inputs = (distinct(*shape), t)
    return Sample(name, call, reference, inputs, case, differentiable=False, reads_data=waits)


def r2_score(case, shape, multioutput="uniform_average", weights=(), **options):
    def reference(pred, true, weights=None):
        variance = np.average((true - np.average(true, 0, weights)) ** 2, 0, weights)
        scores = 1 - np.average((pred - true) ** 2, 0, weights) / variance
        return scores if multioutput == "raw_values" else scores.mean()

    return Sample(
        "r2_score",
        lambda F, *inputs: F.r2_score(*inputs, multioutput=multioutput),
        reference,
        (uniform(*shape), uniform(*shape), *weights),
        case,
        differentiable=False,
        **options,
    )


ROWS = [
    binary_accuracy("plain", uniform(4, 5), integers(4, 5, low=-1, high=2)),
    binary_accuracy("zero_is_positive", fixed([0.0, 0.0, 0.0]), fixed([1, 1, 2], np.int32)),
    binary_accuracy("scalar", positive(), fixed(1, np.int32)),
    binary_accuracy("all_ignored", uniform(2), fixed([-1, -1], np.int32)),
    binary_accuracy("empty", uniform(0), integers(0, high=2)),
    *(summary(name, "", (80, 3), integers(80, low=-1, high=3)) for name in _RETURNED),
    *(
        summary(name, "options", (80, 3), integers(80, high=4), label_num=3, ignore_label=3)
        for name in _RETURNED
    ),
    summary("classification_summary", "beta", (8, 3, 9), integers(8, 9, high=3), beta=0.5),
    r2_score("vector", (6,)),
    r2_score("mean", (6, 3)),
    r2_score("each", (6, 3, 2), "raw_values"),
    r2_score("weighted", (6, 2), weights=[positive(6)], unlike_chainer="takes `sample_weight`"),
    Refusal(
        "binary_accuracy: the shapes must be equal",
        lambda F, y, t: F.binary_accuracy(y, t),
        (uniform(2, 1), integers(2, high=2)),
    ),
    Refusal(
        "recall: y must have shape",
        lambda F, y, t: F.recall(y, t),
        (uniform(2, 3), integers(3, high=2)),
    ),
    Refusal(
        "label_num must be at least 0",
        lambda F, y, t: F.classification_summary(y, t, -1),
        (uniform(2, 3), integers(2, high=2)),
    ),
    Refusal(
        "classification_summary: label 2 is out of range",
        lambda F, y, t: F.classification_summary(y, t, 2),
        (uniform(2, 3), fixed([0, 2], np.int32)),
        ValueError,
        only_on_cpu=True,
    ),
    Refusal("pred and true must have one shape", lambda F, x: F.r2_score(x, x.T), (uniform(2, 3),)),
    Refusal("sample_weight must have shape", lambda F, x: F.r2_score(x, x, x), (uniform(2, 3),)),
    Refusal("multioutput must be", lambda F, x: F.r2_score(x, x, None, "sum"), (uniform(2),)),
]
