"""Losses for regression, margins, covariance and variational autoencoders."""

import itertools

import numpy as np
from scipy import special, stats

from tests.ops.table import Refusal, Sample, array_of, elementwise, fixed, integers, uniform

EMPTY_MEAN = "The mean of a loss over no elements is 0"
ANY_SIZES = "takes any batch size and any number of channels"
FINITE = "has a finite gradient with `norm=2`"


def row(name, case, reference, inputs, *, marks=None, **options):
    def call(F, *xs):
        return getattr(F, name)(*xs, **options)

    return Sample(name, call, reference, inputs, case, **(marks or {}))


def batch_mean(losses, reduce):
    return losses if reduce == "no" else losses.sum() / max(len(losses), 1)


def errors(name, power):
    def each(x0, x1):
        return abs(x0 - x1) ** power

    def mean(x0, x1):
        return each(x0, x1).mean() if x0.size else 0.0

    empty = {"unlike_chainer": EMPTY_MEAN}
    return [
        *elementwise(name, each, uniform, uniform, broadcasts=False),
        row(f"mean_{name}", "plain", mean, (uniform(2, 3, 4),) * 2),
        row(f"mean_{name}", "scalar", mean, (uniform(),) * 2),
        row(f"mean_{name}", "empty", mean, (uniform(0, 3),) * 2, marks=empty),
    ]


def huber(case, shape, delta, **options):
    def reference(x, t):
        losses = special.huber(delta, x - t)
        return losses if options else losses.sum(1)

    return row("huber_loss", case, reference, (uniform(*shape),) * 2, delta=delta, **options)


def hinge(case, batch, norm="L1", reduce="mean", **marks):
    def reference(x, t):
        losses = np.zeros(x.shape)
        for n, k in np.ndindex(x.shape):
            margin = x[n, k] if k == t[n] else -x[n, k]
            losses[n, k] = max(0, 1 - margin) ** int(norm[1])
        return batch_mean(losses, reduce)

    inputs = (uniform(batch, 4, low=-2, high=2), integers(batch, high=4))
    return row("hinge", case, reference, inputs, norm=norm, reduce=reduce, marks=marks)


def contrastive(case, batch, marks=None, **options):
    def reference(x0, x1, y):
        distances = np.linalg.norm(x0 - x1, axis=1)
        gaps = np.maximum(options.get("margin", 1) - distances, 0)
        return batch_mean(np.where(y, distances, gaps) ** 2 / 2, options.get("reduce"))

    inputs = (uniform(batch, 2), uniform(batch, 2), integers(batch, high=2))
    return row("contrastive", case, reference, inputs, marks=marks, **options)


def triplet(case, shape, marks=None, **options):
    def reference(a, p, n):
        excess = ((a - p) ** 2).sum(1) - ((a - n) ** 2).sum(1) + options.get("margin", 0.2)
        return batch_mean(np.maximum(excess, 0), options.get("reduce"))

    return row("triplet", case, reference, (uniform(*shape),) * 3, marks=marks, **options)


def clustering(case, batch, channels, instances, marks=None, **options):
    settings = {"norm": 1, "alpha": 1, "beta": 1, "gamma": 0.001} | options
    delta_v, delta_d = 0.4, 0.6

    def length(vectors):
        return np.linalg.norm(vectors, settings["norm"], axis=0)

    def one_image(x, labels):
        pulls, centres = [np.zeros(0)] * instances, np.zeros((instances, channels))
        for index in range(instances):
            if (pixels := x[:, labels == index + 1]).size:
                centres[index] = pixels.mean(1)
                distances = length(pixels - centres[index, :, None])
                pulls[index] = np.maximum(distances - delta_v, 0) ** 2
        pairs = itertools.combinations(centres, 2)
        pushes = [max(2 * delta_d - length(a - b), 0) ** 2 for a, b in pairs]
        return pulls, np.mean(pushes or 0), length(centres.T).mean()

    def reference(x, labels):
        pulls, pushes, lengths = zip(*map(one_image, x, labels), strict=True)
        pooled = map(np.concatenate, zip(*pulls, strict=True))
        pull = np.mean([pixels.mean() if pixels.size else 0 for pixels in pooled])
        means = np.array([pull, np.mean(pushes), np.mean(lengths)])
        return tuple(means * [settings["alpha"], settings["beta"], settings["gamma"]])

    def call(F, x, labels):
        loss = F.discriminative_margin_based_clustering_loss
        return loss(x, array_of(labels), delta_v, delta_d, instances, **options)

    inputs = (uniform(batch, channels, 4, 5), integers(batch, 4, 5, low=-1, high=instances + 1))
    name = "discriminative_margin_based_clustering_loss"
    return Sample(name, call, reference, inputs, case, **(marks or {}))


def covariance(name, case, batch, marks=None, **options):
    def reference(*inputs):
        size = inputs[0].shape[1]
        joint = np.hstack(inputs)
        joint = np.cov(joint.T, bias=True) if batch else np.zeros((joint.shape[1],) * 2)
        matrix = joint - np.diag(np.diag(joint)) if name == "decov" else joint[:size, size:]
        return matrix if options else (matrix**2).sum() / 2

    inputs = (uniform(batch, 3), uniform(batch, 4))[: 1 if name == "decov" else 2]
    return row(name, case, reference, inputs, marks=marks, **options)


def likelihood(name, reference, *domains):
    def unreduced(F, *xs):
        return getattr(F, name)(*xs, reduce="no")

    inputs = tuple(domain(3, 4) for domain in domains)
    broadcast = (domains[0](3, 1), *(domain(4) for domain in domains[1:]))
    return [
        *elementwise(name, reference, *domains, call=unreduced),
        row(name, "sum", lambda *xs: reference(*xs).sum(), inputs),
        row(name, "mean", lambda *xs: reference(*xs).mean(), broadcast, reduce="mean"),
    ]


def probability(*shape):
    return uniform(*shape, low=0)


def bernoulli_nll(x, y):
    return -special.xlogy(x, special.expit(y)) - special.xlog1py(1 - x, -special.expit(y))


def gaussian_nll(x, mean, ln_var):
    return -stats.norm.logpdf(x, mean, np.exp(ln_var / 2))


def gaussian_kl_divergence(mean, ln_var):
    cross_entropy = (mean**2 + np.exp(ln_var) + np.log(2 * np.pi)) / 2
    return cross_entropy - stats.norm.entropy(0, np.exp(ln_var / 2))


def refusal(message, name, *inputs, error=None, only_on_cpu=False, **options):
    def call(F, *xs):
        return getattr(F, name)(*xs, **options)

    return Refusal(f"{name}: {message}", call, inputs, error, only_on_cpu)


def wrong_label(label, name, *inputs, **options):
    message = f"label {label} is out of range"
    return refusal(message, name, *inputs, error=ValueError, only_on_cpu=True, **options)


CLUSTERING = "discriminative_margin_based_clustering_loss"
DELTAS = {"delta_v": 1, "delta_d": 1, "max_embedding_dim": 2}
MATRIX, LABELS = uniform(2, 3), fixed([0, 1])

ROWS = [
    *errors("absolute_error", 1),
    *errors("squared_error", 2),
    huber("plain", (3, 4), 0.5),
    huber("spatial", (2, 3, 2), 1),
    huber("unreduced", (7,), 0.75, reduce="no"),
    huber("scalar", (), 0.25, reduce="no"),
    huber("empty", (0, 3), 1),
    hinge("plain", 5),
    hinge("squared", 5, "L2"),
    hinge("unreduced", 3, reduce="no"),
    hinge("empty", 0, unlike_chainer=EMPTY_MEAN),
    contrastive("plain", 12),
    contrastive("unreduced", 8, margin=1.5, reduce="no"),
    contrastive("empty", 0, {"unlike_chainer": EMPTY_MEAN}),
    triplet("plain", (6, 3)),
    triplet("spatial", (3, 2, 4), margin=0.5),
    triplet("unreduced", (6, 3), margin=1, reduce="no"),
    triplet("empty", (0, 3), {"unlike_chainer": EMPTY_MEAN}),
    clustering("plain", 1, 3, 3),
    clustering("batch", 2, 2, 2, alpha=2, beta=0.5, gamma=0.25),
    clustering("unequal_counts", 3, 3, 3),
    clustering("euclidean", 1, 3, 3, {"unlike_chainer_gradient": FINITE}, norm=2, gamma=1),
    clustering("any_sizes", 2, 3, 4, {"unlike_chainer": ANY_SIZES}, norm=2),
    clustering("one_instance", 1, 2, 1, {"unlike_chainer": ANY_SIZES}),
    *(
        sample
        for name in ("cross_covariance", "decov")
        for sample in (
            covariance(name, "plain", 5),
            covariance(name, "unreduced", 5, reduce="no"),
            covariance(name, "empty", 0, {"unlike_chainer": EMPTY_MEAN}),
        )
    ),
    *likelihood("bernoulli_nll", bernoulli_nll, probability, uniform),
    *likelihood("gaussian_nll", gaussian_nll, uniform, uniform, uniform),
    *likelihood("gaussian_kl_divergence", gaussian_kl_divergence, uniform, uniform),
    Sample(
        "bernoulli_nll",
        lambda F, x, y: F.bernoulli_nll(array_of(x), y),
        lambda x, y: bernoulli_nll(x, y).sum(),
        (integers(5, high=2), uniform(5)),
        "integer_array",
    ),
    Sample(
        "gaussian_nll",
        lambda F, x, ln_var: F.gaussian_nll(x, 0.5, ln_var),
        lambda x, ln_var: gaussian_nll(x, 0.5, ln_var).sum(),
        (uniform(5), uniform(5)),
        "number",
    ),
    *(
        refusal(
            r"the inputs must have the same shape \(x0: \(2, 3\), x1: \(3,\)",
            name,
            MATRIX,
            uniform(3),
        )
        for name in ("absolute_error", "squared_error", "mean_absolute_error", "mean_squared_error")
    ),
    refusal("x1 is int64, but must be a float", "mean_squared_error", uniform(2), LABELS),
    refusal("delta must be at least 0", "huber_loss", MATRIX, MATRIX, delta=-1),
    refusal("delta must be a number", "huber_loss", MATRIX, MATRIX, MATRIX),
    refusal("x has shape .* no second axis", "huber_loss", uniform(2), uniform(2), delta=1),
    refusal("reduce must be", "huber_loss", MATRIX, MATRIX, delta=1, reduce="sum"),
    refusal("norm must be", "hinge", MATRIX, LABELS, error=NotImplementedError, norm="L3"),
    refusal("t must have one label for each of the 2", "hinge", MATRIX, fixed([0])),
    wrong_label(-1, "hinge", MATRIX, fixed([0, -1])),
    wrong_label(3, "hinge", MATRIX, fixed([0, 3])),
    wrong_label(-1, "contrastive", MATRIX, MATRIX, fixed([1, -1])),
    refusal("margin must be positive", "contrastive", MATRIX, MATRIX, LABELS, margin=0),
    refusal("margin must be positive", "triplet", MATRIX, MATRIX, MATRIX, margin=-1),
    refusal("anchor must have shape", "triplet", *[uniform(3)] * 3),
    wrong_label(3, CLUSTERING, uniform(1, 2, 1, 2), fixed([[[1, 3]]]), **DELTAS),
    refusal("embeddings must have shape", CLUSTERING, uniform(1, 2, 1, 2), LABELS, **DELTAS),
    refusal("norm must be 1 or 2", CLUSTERING, uniform(1, 2, 1), fixed([[1]]), norm=3, **DELTAS),
    refusal("the batch sizes differ", "cross_covariance", MATRIX, uniform(3, 3)),
    refusal("h must have shape", "decov", uniform(2, 3, 1)),
    refusal("reduce must be", "decov", MATRIX, reduce="sum"),
    refusal("the shapes do not broadcast", "gaussian_nll", MATRIX, MATRIX, uniform(2)),
    refusal("reduce must be", "gaussian_kl_divergence", MATRIX, MATRIX, reduce="max"),
    refusal("x is int64, but must be a float", "bernoulli_nll", LABELS, uniform(2)),
]
