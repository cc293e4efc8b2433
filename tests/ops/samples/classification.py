"""The cross-entropies, logsumexp, accuracy and dropout."""

import numpy as np
from scipy import special

from tests.ops.table import Refusal, Sample, array_of, distinct, fixed, integers, positive, uniform


def cross_entropy(case, shape, low=0, weighted=False, **options):
    def reference(x, t, class_weight=None):
        losses, counted = np.zeros(t.shape), t != options.get("ignore_label", -1)
        for at in zip(*np.nonzero(counted), strict=True):
            logits = x[(at[0], slice(None), *at[1:])]
            weight = 1 if class_weight is None else class_weight[t[at]]
            losses[at] = weight * (special.logsumexp(logits) - logits[t[at]])
        if options.get("reduce") == "no":
            return losses
        return losses.sum() / max(counted.sum() if options.get("normalize", True) else len(x), 1)

    def call(F, x, t, class_weight=None):
        class_weight = None if class_weight is None else array_of(class_weight)
        return F.softmax_cross_entropy(x, t, class_weight=class_weight, **options)

    labels = integers(shape[0], *shape[2:], low=low, high=shape[1])
    inputs = (uniform(*shape, low=-3, high=3), labels, positive(shape[1]))[: 2 + weighted]
    return Sample("softmax_cross_entropy", call, reference, inputs, case, constants=(2,))


def soft_targets(case, soft_target_loss, reduce):
    def reference(x, t):
        entropy = special.entr(t) * (soft_target_loss == "kl-divergence")
        losses = (-t * special.log_softmax(x, 1) - entropy).sum(1)
        return losses if reduce == "no" else losses.mean()

    def call(F, x, t):
        return F.softmax_cross_entropy(x, t, reduce=reduce, soft_target_loss=soft_target_loss)

    inputs = (uniform(2, 4, 3), lambda rng: special.softmax(rng.uniform(size=(2, 4, 3)), 1))
    difference = {
        "cross-entropy": {"unlike_chainer_gradient": "Soft targets get a gradient"},
        "kl-divergence": {"unlike_chainer": "adds no epsilon to the targets"},
    }[soft_target_loss]
    return Sample("softmax_cross_entropy", call, reference, inputs, case, **difference)


def binary_cross_entropy(case, shape, low=-1, dtype=np.int32, unlike_chainer="", **options):
    def reference(x, t):
        p = special.expit(x)
        losses = np.where(t == -1, 0, -np.log(np.where(t == 1, p, 1 - p)))
        if options.get("reduce") == "no":
            return losses
        return losses.sum() / max((t >= 0).sum() if options.get("normalize", True) else len(x), 1)

    return Sample(
        "sigmoid_cross_entropy",
        lambda F, x, t: F.sigmoid_cross_entropy(x, t, **options),
        reference,
        (uniform(*shape, low=-4, high=4), integers(*shape, low=low, high=2, dtype=dtype)),
        case,
        unlike_chainer=unlike_chainer,
    )


def logsumexp(case, shape, axis):
    return Sample(
        "logsumexp",
        lambda F, x: F.logsumexp(x, axis),
        lambda x: np.log(np.exp(x).sum(axis)),
        (uniform(*shape, low=-3, high=3),),
        case,
    )


def accuracy(case, shape, t, ignore_label=None):
    def reference(y, t):
        hits = (y.argmax(1).reshape(t.shape) == t)[t != ignore_label]
        return hits.mean() if hits.size else 0.0

    inputs = (distinct(*shape), t)
    return Sample(
        "accuracy",
        lambda F, y, t: F.accuracy(y, t, ignore_label),
        reference,
        inputs,
        case,
        differentiable=False,
    )


def wrong_label(label):
    return Refusal(
        f"softmax_cross_entropy: label {label} is out of range. It must be from 0 to 2",
        lambda F, x, t: F.softmax_cross_entropy(x, t),
        (uniform(2, 3), fixed([-1, label])),
        ValueError,
        only_on_cpu=True,
    )


ROWS = [
    cross_entropy("plain", (5, 4)),
    cross_entropy("ignored", (9, 3), low=-1, cache_score=False),
    cross_entropy("ignored_class", (9, 3), ignore_label=1, normalize=False, weighted=True),
    cross_entropy("spatial", (2, 3, 4, 2), low=-1, weighted=True),
    cross_entropy("unreduced", (2, 3, 4), low=-1, reduce="no", weighted=True),
    cross_entropy("nothing_ignored", (4, 3), ignore_label=None),
    cross_entropy("by_batch", (2, 3, 4), low=-1, normalize=False, enable_double_backprop=True),
    cross_entropy("one_class", (3, 1), low=-1),
    cross_entropy("empty", (0, 3)),
    cross_entropy("empty_weighted", (0, 3, 2), reduce="no", weighted=True),
    cross_entropy("no_positions", (2, 3, 0), normalize=False),
    soft_targets("soft", "cross-entropy", "mean"),
    soft_targets("divergence", "kl-divergence", "no"),
    binary_cross_entropy("plain", (5, 4)),
    binary_cross_entropy("by_batch", (3, 2, 4), dtype=np.int8, normalize=False),
    binary_cross_entropy("unreduced", (5, 4), reduce="no"),
    binary_cross_entropy("unsigned", (6,), 0, np.uint8, "Labels may have any integer dtype"),
    binary_cross_entropy("scalar", (), low=0),
    binary_cross_entropy("empty", (0, 3), normalize=False),
    logsumexp("all", (3, 4), None),
    logsumexp("axis", (2, 3, 4), -2),
    logsumexp("axes", (2, 3, 4), (2, 0)),
    logsumexp("no_axes", (3,), ()),
    logsumexp("scalar", (), None),
    logsumexp("empty", (0, 3), 1),
    accuracy("plain", (20, 3), integers(20, high=3)),
    accuracy("spatial", (4, 3, 5), integers(4, 5, low=-1, high=3), ignore_label=-1),
    accuracy("trailing_ones", (8, 3, 1, 1), integers(8, high=3)),
    accuracy("all_ignored", (2, 3), fixed([1, 1]), ignore_label=1),
    Sample(
        "dropout",
        lambda F, x, mask: F.dropout(x, mask=array_of(mask)),
        np.multiply,
        (uniform(3, 4), lambda rng: 2.0 * rng.randint(2, size=(3, 4))),
        "given_mask",
        constants=(1,),
    ),
    Sample("dropout", lambda F, x: F.dropout(x, 0), lambda x: x, (uniform(),), "scalar"),
    Sample("dropout", lambda F, x: F.dropout(x), lambda x: x, (uniform(0, 3),), "empty"),
    wrong_label(-2),
    wrong_label(3),
    Refusal(
        r"t the same without the classes \(x: \(2, 3\), t: \(2, 1\)\)",
        lambda F, x, t: F.softmax_cross_entropy(x, t),
        (uniform(2, 3), integers(2, 1, high=3)),
    ),
    Refusal(
        "t is float32, but must be an integer",
        lambda F, x, t: F.softmax_cross_entropy(x, t),
        (uniform(2, 3), uniform(2)),
    ),
    Refusal(
        "reduce must be 'mean' or 'no'",
        lambda F, x: F.softmax_cross_entropy(x, x, reduce="sum"),
        (uniform(2, 3),),
    ),
    Refusal(
        "class_weight needs one entry",
        lambda F, x, t, w: F.softmax_cross_entropy(x, t, class_weight=w.array),
        (uniform(2, 3), integers(2, high=3), uniform(2)),
    ),
    Refusal(
        "class_weight gets no gradient",
        lambda F, x, t, w: F.softmax_cross_entropy(x, t, class_weight=w),
        (uniform(2, 3), integers(2, high=3), uniform(3)),
    ),
    Refusal(
        "sigmoid_cross_entropy: label 2 is out of range. It must be from 0 to 1, or -1",
        lambda F, x, t: F.sigmoid_cross_entropy(x, t),
        (uniform(3), fixed([-1, 2, 0])),
        ValueError,
        only_on_cpu=True,
    ),
    Refusal(
        r"sigmoid_cross_entropy: t must have the shape of x \(x: \(3, 1\), t: \(3,\)\)",
        lambda F, x, t: F.sigmoid_cross_entropy(x, t),
        (uniform(3, 1), integers(3, high=2)),
    ),
    Refusal(
        "sigmoid_cross_entropy: t is float32, but must be an integer",
        lambda F, x: F.sigmoid_cross_entropy(x, x),
        (uniform(3),),
    ),
    Refusal(
        "sigmoid_cross_entropy: reduce must be 'mean' or 'no'",
        lambda F, x, t: F.sigmoid_cross_entropy(x, t, reduce="sum"),
        (uniform(3), integers(3, high=2)),
    ),
    Refusal("logsumexp: axis 2 is out of range", lambda F, x: F.logsumexp(x, 2), (uniform(2, 3),)),
    Refusal(
        "accuracy: y must have shape",
        lambda F, y, t: F.accuracy(y, t),
        (uniform(2, 3), integers(3, high=3)),
    ),
    Refusal("dropout: ratio must be", lambda F, x: F.dropout(x, 1), (uniform(2),)),
]
