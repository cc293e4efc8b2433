"""The cross-entropy with smoothed labels."""

import numpy as np
from scipy import special

from tests.ops.table import Refusal, Sample, array_of, fixed, integers, uniform

NAME = "softmax_cross_entropy"


def smoothed(case, shape, *class_weight, label_smoothing=0.25, **options):
    def reference(x, t, class_weight=1):
        one_hot = np.eye(shape[1])[t]
        targets = (1 - label_smoothing) * one_hot + label_smoothing / shape[1]
        log_p = np.moveaxis(x - np.log(np.exp(x).sum(1, keepdims=True)), 1, -1)
        losses = -(targets * class_weight * log_p).sum(-1) * (t != -1)
        if options.get("reduce") == "no":
            return losses
        return losses.sum() / max((t != -1).sum() if options.get("normalize", True) else len(x), 1)

    def call(F, x, t, class_weight=None):
        weight = None if class_weight is None else array_of(class_weight)
        return F.softmax_cross_entropy(
            x, t, class_weight=weight, label_smoothing=label_smoothing, **options
        )

    labels = integers(shape[0], *shape[2:], low=-1, high=shape[1])
    inputs = (uniform(*shape, low=-3, high=3), labels, *class_weight)
    return Sample(NAME, call, reference, inputs, f"smoothed-{case}", (2,), unlike_chainer="is new")


ROWS = [
    smoothed("plain", (9, 4)),
    smoothed("weighted", (9, 3), fixed([2.0, 0, 0.5]), normalize=False, cache_score=False),
    smoothed("unreduced", (2, 3, 4), reduce="no"),
    smoothed("wholly", (9, 4), label_smoothing=1),
    smoothed("empty", (0, 3)),
    Sample(
        NAME,
        lambda F, x, t: F.softmax_cross_entropy(x, t, label_smoothing=0.2),
        lambda x, t: -((0.8 * t + 0.05) * special.log_softmax(x, 1)).sum(1).mean(),
        (uniform(3, 4), lambda rng: rng.dirichlet(np.ones(4), 3)),
        "smoothed-soft",
        unlike_chainer="is new",
    ),
    Refusal(
        f"{NAME}: label_smoothing must be from 0 to 1, but is 1.5",
        lambda F, x, t: F.softmax_cross_entropy(x, t, label_smoothing=1.5),
        (uniform(2, 3), integers(2, high=3)),
    ),
]
