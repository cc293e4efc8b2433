"""The normalization links."""

import numpy as np

from tests.links.table import Case
from tests.ops.samples.normalization import group_normalized, projected, whitening_statistics
from tests.ops.table import uniform

X = uniform(5, 4, 3)
GIVEN = {"eps": 0.1, "initial_gamma": 2, "initial_beta": np.arange(4.0)}
AVERAGES = {"decay": 0.5, "initial_avg_mean": 0.5, "initial_avg_var": 2}
BARE = {"use_gamma": False, "use_beta": False}


def batch(name, case, *arguments, call=Case.call, unlike_chainer="", **options):
    axes, eps = options.get("axis", (0, 2)), options.get("eps", 2e-5)
    rmax, dmax = options.get("rmax", 1), options.get("dmax", 0)

    def kept(state, key, default=None):
        return np.expand_dims(state[key], axes) if key in state else default

    def by_averages(state, x):
        return (x - kept(state, "avg_mean")) / np.sqrt(kept(state, "avg_var") + eps)

    def by_batch(state, x):
        mean, std = x.mean(axes, keepdims=True), np.sqrt(x.var(axes, keepdims=True) + eps)
        r = np.clip(std / np.sqrt(kept(state, "avg_var") + eps), 1 / rmax, rmax)
        return (x - mean) / std * r + np.clip(by_averages(state, mean), -dmax, dmax)

    def scaled(standardize):
        return lambda s, x: standardize(s, x) * kept(s, "gamma", 1) + kept(s, "beta", 0)

    return Case(
        name,
        lambda L: getattr(L, name)(*arguments, **options),
        scaled(by_batch),
        (X,),
        case,
        call,
        inference=scaled(by_averages),
        stops_gradients=rmax > 1,
        unlike_chainer=unlike_chainer,
    )


def decorrelated(case, chainer_dtype, call=Case.call, **options):
    return Case(
        "DecorrelatedBatchNormalization",
        lambda L: L.DecorrelatedBatchNormalization(4, 2, **options),
        lambda state, x: projected(x, *whitening_statistics(x, 2, options.get("eps", 2e-5))),
        (X,),
        case,
        call,
        inference=lambda state, x: projected(x, state["avg_mean"], state["avg_projection"]),
        own_dtype=True,
        chainer_dtype=chainer_dtype,
    )


def by_example(name, case, x, groups, eps, /, *arguments, **options):
    return Case(
        name,
        lambda L: getattr(L, name)(*arguments, **options),
        lambda state, x: group_normalized(x, groups, state["gamma"], state["beta"], eps),
        (x,),
        case,
    )


def finetune(link, x):
    return link(x, finetune=True)


ROWS = [
    batch("BatchNormalization", "", 4),
    batch("BatchNormalization", "given", 4, **GIVEN, **AVERAGES),
    batch("BatchNormalization", "lazy", axis=(0, 1)),
    batch("BatchNormalization", "bare-finetuning", 4, call=finetune, **BARE),
    batch("BatchRenormalization", "", 4),
    batch("BatchRenormalization", "corrected", 4, rmax=3, dmax=0.25, decay=0.5, **GIVEN),
    batch(
        "BatchRenormalization",
        "averages",
        4,
        unlike_chainer="uses `initial_avg_mean` and `initial_avg_var`",
        **AVERAGES,
    ),
    batch("BatchRenormalization", "bare-finetuning", 4, call=finetune, rmax=2, dmax=1, **BARE),
    decorrelated("", "float32"),
    decorrelated("given", "float64", decay=0.5, eps=0.1, dtype=np.float64),
    decorrelated("finetuning", "float64", finetune, dtype=np.float64),
    by_example("LayerNormalization", "", uniform(3, 4), 1, 0.1, 4, 0.1, 2, 3),
    by_example("LayerNormalization", "lazy", uniform(3, 4), 1, 1e-6),
    by_example("GroupNormalization", "", X, 2, 0.1, 2, 4, **GIVEN),
    by_example("GroupNormalization", "lazy", X, 2, 1e-5, 2),
]
