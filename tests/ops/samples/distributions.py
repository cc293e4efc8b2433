"""The distributions' statistics, functions of points and divergences, against scipy.stats."""

import dataclasses
import importlib
from collections.abc import Callable

import numpy as np
from scipy import linalg, special, stats

from tests.ops.table import (
    Refusal,
    Sample,
    array_of,
    fixed,
    holds_floats,
    integers,
    positive,
    uniform,
)


def framework(F):
    return importlib.import_module(F.__name__.partition(".")[0])


def D(F):
    return importlib.import_module(f"{framework(F).__name__}.distributions")


def as_points(x):
    """Chainer takes integers only as plain arrays."""
    return x if holds_floats(x) else array_of(x)


def between(low, high):
    return lambda *shape: uniform(*shape, low=low, high=high)


def counts(low, high):
    return lambda *shape: integers(*shape, low=low, high=high)


def flips(*shape):
    return lambda rng: rng.randint(0, 2, shape) * 1.0


def simplex(*shape):
    return lambda rng: rng.dirichlet(np.full(shape[-1], 5), shape[:-1])


def triangles(*shape):
    return lambda rng: np.tril(rng.uniform(-0.5, 0.5, shape)) + 1.5 * np.eye(shape[-1])


chance = between(0.2, 0.8)
STATISTICS = {"entropy": "entropy", "mean": "mean", "stddev": "std", "variance": "var"}
OF_POINTS = {
    "cdf": "cdf",
    "log_cdf": "logcdf",
    "log_prob": "logpdf",
    "log_survival_function": "logsf",
    "prob": "pdf",
    "survival_function": "sf",
}
NEW = "more methods than in Chainer"
LOWER = "only the lower triangle of `scale_tril`"
BROADCASTS = "parameters broadcast together"


@dataclasses.dataclass
class Scalar:
    """A distribution of numbers. `parameters` maps each keyword to its domain."""

    name: str
    scipy: Callable
    parameters: dict
    points: Callable
    members: str  # those that Chainer has too, in addition to log_prob
    new_members: str = ""
    kl_parameters: tuple = None  # the second distribution's domains; () if there is no KL

    @property
    def id(self):
        return f"{self.name}({','.join(self.parameters)})"

    def ours(self, F, parameters):
        return getattr(D(F), self.name)(**dict(zip(self.parameters, parameters, strict=True)))

    def row(self, case, members, shapes, **options):
        """The last two inputs are points, and probabilities for icdf."""

        def call(F, *inputs):
            *parameters, x, q = inputs
            d = self.ours(F, parameters)
            arguments = {**dict.fromkeys(OF_POINTS, as_points(x)), "icdf": q}
            results = [
                getattr(d, m)(arguments[m]) if m in arguments else getattr(d, m) for m in members
            ]
            return [y * 1 for y in results]  # Chainer's grad counts a repeated output only once

        def reference(*inputs):
            *parameters, x, q = inputs
            d = self.scipy(*np.broadcast_arrays(*parameters))
            return [scipy_member(d, member, x, q) for member in members]

        domains = [*self.parameters.values(), self.points, chance]
        shapes = [*shapes[: len(self.parameters)], shapes[-1], shapes[-1]]
        inputs = tuple(domain(*shape) for domain, shape in zip(domains, shapes, strict=True))
        constants = (len(self.parameters),) if self.points is flips else ()
        return Sample(self.id, call, reference, inputs, case, constants, **options)

    def kl_row(self):
        count = len(self.parameters)

        def call(F, *inputs):
            return framework(F).kl_divergence(
                self.ours(F, inputs[:count]), self.ours(F, inputs[count:])
            )

        def reference(*inputs):
            return kl_by_summing(self.scipy(*inputs[:count]), self.scipy(*inputs[count:]))

        own = list(self.parameters.values())
        domains = [*own, *(self.kl_parameters or own)]
        return Sample(self.id, call, reference, tuple(domain(3) for domain in domains), "kl")

    def rows(self):
        members, new = ["log_prob", *self.members.split()], self.new_members.split()
        yield self.row("", members, [(3,), (3,), (2, 3)])
        yield self.row("scalar", members, [(), (), ()])
        yield self.row("empty", members, [(0,), (0,), (2, 0)])
        if new:
            yield self.row("new", new, [(3,), (3,), (2, 3)], unlike_chainer=NEW)
        if self.kl_parameters != ():
            yield self.kl_row()


def is_discrete(d):
    return isinstance(d.dist, stats.rv_discrete)


def scipy_member(d, member, x, q):
    if member == "icdf":
        return d.ppf(q)
    if member in OF_POINTS:
        name = OF_POINTS[member]
        return getattr(d, name.replace("pdf", "pmf") if is_discrete(d) else name)(x)
    if member == "entropy" and d.dist.name == "geom":  # old SciPy's sum stops too early
        return special.entr(d.pmf(np.arange(1, 400)[:, None])).sum(0)
    if np.size(x) == 0:
        return np.zeros(x.shape[1:])
    return d.median() if member == "mode" else getattr(d, STATISTICS[member])()


def kl_by_summing(p, q):
    """The mean of the log-ratio: a sum over outcomes, or an integral over p's quantiles."""
    if is_discrete(p):
        outcomes = np.arange(400)[:, None]
        masses = p.pmf(outcomes)
        with np.errstate(invalid="ignore"):
            return np.where(masses > 0, masses * (p.logpmf(outcomes) - q.logpmf(outcomes)), 0).sum(
                0
            )
    # Split at both medians, where a Laplace density has its kink.
    splits = np.sort([0 * p.median(), p.cdf(p.median()), p.cdf(q.median()), 0 * p.median() + 1], 0)
    t, step = np.linspace(-3, 3, 193, retstep=True)  # the tanh-sinh rule copes with the ends
    nodes = special.expit(np.pi * np.sinh(t))[:, None, None]
    weights = (
        (step * np.pi * np.cosh(t))[:, None, None] * nodes * nodes[::-1] * np.diff(splits, axis=0)
    )
    below = splits[:-1] + nodes * np.diff(splits, axis=0)
    x = p.ppf(np.clip(below, 1e-300, 1 - 1e-16))
    return (weights * (p.logpdf(x) - q.logpdf(x))).sum((0, 1))


REAL = {"loc": uniform, "scale": positive}
MOMENTS = "entropy mean variance"
NORMAL = f"{MOMENTS} stddev cdf icdf log_cdf prob survival_function log_survival_function"
BERNOULLI = f"{MOMENTS} stddev prob"
SCALARS = [
    Scalar("Bernoulli", stats.bernoulli, {"p": chance}, flips, BERNOULLI),
    Scalar(
        "Bernoulli",
        lambda logit: stats.bernoulli(special.expit(logit)),
        {"logit": uniform},
        flips,
        BERNOULLI,
    ),
    Scalar(
        "Beta", stats.beta, {"a": positive, "b": between(1.5, 3)}, chance, MOMENTS, "prob stddev"
    ),
    Scalar("Cauchy", stats.cauchy, REAL, uniform, "entropy cdf icdf", kl_parameters=()),
    Scalar("Chisquare", stats.chi2, {"k": positive}, positive, MOMENTS, kl_parameters=()),
    Scalar(
        "Exponential",
        lambda lam: stats.expon(scale=1 / lam),
        {"lam": positive},
        positive,
        f"{MOMENTS} cdf icdf",
    ),
    Scalar(
        "Gamma",
        lambda k, theta: stats.gamma(k, scale=theta),
        {"k": positive, "theta": positive},
        positive,
        MOMENTS,
    ),
    Scalar("Geometric", stats.geom, {"p": chance}, counts(1, 5), "mean variance", "entropy prob"),
    Scalar("Gumbel", stats.gumbel_r, REAL, uniform, MOMENTS),
    Scalar("Laplace", stats.laplace, REAL, uniform, f"{MOMENTS} mode stddev prob cdf icdf"),
    Scalar(
        "LogNormal",
        lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
        {"mu": uniform, "sigma": between(0.5, 1)},
        positive,
        MOMENTS,
    ),
    Scalar("Normal", stats.norm, REAL, uniform, NORMAL),
    Scalar(
        "Normal",
        lambda loc, log_scale: stats.norm(loc, np.exp(log_scale)),
        {"loc": uniform, "log_scale": uniform},
        uniform,
        NORMAL,
    ),
    Scalar(
        "Pareto",
        lambda scale, alpha: stats.pareto(alpha, scale=scale),
        {"scale": between(1, 2), "alpha": between(3, 4)},
        between(2.5, 4),
        MOMENTS,
        "stddev",
        (between(0.4, 0.9), positive),
    ),
    Scalar("Poisson", stats.poisson, {"lam": positive}, counts(0, 5), "mean variance"),
    Scalar(
        "Uniform",
        lambda low, high: stats.uniform(low, high - low),
        {"low": between(-2, -1.1), "high": between(1.1, 2)},
        uniform,
        f"{MOMENTS} stddev cdf icdf",
        kl_parameters=(between(-4, -3), between(3, 4)),
    ),
    Scalar(
        "Uniform",
        stats.uniform,
        {"loc": between(-2, -1.1), "scale": between(3.1, 4)},
        uniform,
        f"{MOMENTS} stddev cdf icdf",
        kl_parameters=(between(-4, -3), between(8, 9)),
    ),
]
NORMALS = [scalar for scalar in SCALARS if scalar.name == "Normal"]


def members_of(make, *members):
    """A call whose last input is the points for log_prob."""

    def call(F, *inputs):
        d = make(D(F), *inputs[:-1])
        return [d.log_prob(as_points(inputs[-1])), *(getattr(d, member) for member in members)]

    return call


def divergence(make, function="kl_divergence"):
    def call(F, *inputs):
        half = len(inputs) // 2
        return getattr(framework(F), function)(
            make(D(F), *inputs[:half]), make(D(F), *inputs[half:])
        )

    return call


def categorical(p, x):
    return np.log(p[np.arange(len(p)), x]), special.entr(p).sum(-1), p, np.log(p)


def dirichlet(alpha, x):
    # Rounded points miss the simplex, which SciPy refuses: go by the density at its center.
    ds, center = list(map(stats.dirichlet, alpha)), np.full(alpha.shape[1], 1 / alpha.shape[1])
    log_prob = [d.logpdf(center) for d in ds] + ((alpha - 1) * np.log(x / center)).sum(-1)
    moments = [np.array([getattr(d, name)() for d in ds]) for name in ("entropy", "mean", "var")]
    return log_prob, *moments, alpha.sum(-1)


def dirichlet_kl(alpha, other):
    """Breaking a stick makes independent beta variables, whose divergences add up."""

    def pieces(a):
        return [stats.beta(a[:, i], a[:, i + 1 :].sum(1)) for i in range(a.shape[1] - 1)]

    return sum(map(kl_by_summing, pieces(alpha), pieces(other)))


def gaussian(D, loc, tril):
    return D.MultivariateNormal(loc, scale_tril=tril)


def masked_gaussian(D, loc, tril):
    """With no gradient for the upper triangle in Chainer either."""
    return gaussian(D, loc, tril * tril.device.send(np.tri(tril.shape[-1])))


def gaussians(loc, tril):
    trils = np.broadcast_to(tril, loc.shape + loc.shape[-1:])
    return [stats.multivariate_normal(m, t @ t.T) for m, t in zip(loc, trils, strict=True)]


def gaussian_members(loc, tril, x):
    ds = gaussians(loc, tril)
    log_prob = np.stack([d.logpdf(x[..., i, :]) for i, d in enumerate(ds)], -1)
    return log_prob, np.array([d.entropy() for d in ds]), loc


def gaussian_kl(loc, tril, other_loc, other_tril):
    """The log-ratio is quadratic, so its mean over these points is exact."""
    size = loc.shape[1]
    offsets = np.sqrt(size) * np.concatenate([np.eye(size), -np.eye(size)])
    triples = zip(tril, gaussians(loc, tril), gaussians(other_loc, other_tril), strict=True)
    return np.array(
        [
            (p.logpdf(x) - q.logpdf(x)).mean()
            for t, p, q in triples
            for x in [p.mean + offsets @ t.T]
        ]
    )


def independent(D, loc, scale):
    return D.Independent(D.Normal(loc, scale))


def independent_members(F, loc, scale, x):
    d = independent(D(F), loc, scale)
    return [*(getattr(d, name)(x) for name in OF_POINTS), *(getattr(d, s) for s in STATISTICS)]


def independent_reference(loc, scale, x):
    d = stats.norm(loc, scale)
    joined = [
        (np.sum if name.startswith("log") else np.prod)(getattr(d, name)(x), (-2, -1))
        for name in OF_POINTS.values()
    ]
    return [*joined, d.entropy().sum((1, 2)), d.mean(), d.std(), d.var()]


def softmax(logit):
    return special.softmax(logit, -1)


def one_hots(*shape):
    return lambda rng: np.eye(shape[-1], dtype=np.int32)[rng.randint(shape[-1], size=shape[:-1])]


GAUSSIAN = (uniform(2, 3), triangles(2, 3, 3))
CATEGORICAL = ("entropy", "p", "log_p")
ROWS = [
    *(row for scalar in SCALARS for row in scalar.rows()),
    NORMALS[0].row("broadcast", NORMAL.split(), [(3,), (2, 1), (3,)], unlike_chainer=BROADCASTS),
    Sample(
        "Bernoulli",
        members_of(lambda D, logit: D.Bernoulli(logit=logit)),
        lambda logit, x: x * special.log_expit(logit) + (1 - x) * special.log_expit(-logit),
        (uniform(3), chance(2, 3)),
        "soft",
        unlike_chainer_gradient="`Bernoulli.log_prob` has a gradient for its points",
    ),
    Sample(
        "Categorical",
        members_of(lambda D, p: D.Categorical(p), *CATEGORICAL),
        categorical,
        (simplex(2, 3), integers(4, 2, high=3)),
    ),
    Sample(
        "Categorical",
        members_of(lambda D, logit: D.Categorical(logit=logit), *CATEGORICAL),
        lambda logit, x: categorical(softmax(logit), x),
        (uniform(2, 3), integers(2, high=3)),
        "logit",
    ),
    Sample(
        "Categorical",
        members_of(lambda D, p: D.Categorical(p)),
        lambda p, x: np.log(p[x]),
        (simplex(3), integers(high=3)),
        "scalar",
    ),
    Sample(
        "Categorical",
        members_of(lambda D, p: D.Categorical(p), *CATEGORICAL),
        categorical,
        (uniform(0, 3), integers(0, high=3)),
        "empty",
    ),
    Sample(
        "Categorical",
        divergence(lambda D, logit: D.Categorical(logit=logit)),
        lambda a, b: stats.entropy(softmax(a), softmax(b), axis=-1),
        (uniform(2, 3), uniform(2, 3)),
        "kl",
    ),
    Sample(
        "Categorical",
        divergence(lambda D, p: D.Categorical(p), "cross_entropy"),
        lambda p, q: -(p * np.log(q)).sum(-1),
        (simplex(2, 3), simplex(2, 3)),
        "cross_entropy",
        unlike_chainer="`cross_entropy` of two distributions works",
    ),
    Sample(
        "OneHotCategorical",
        members_of(lambda D, p: D.OneHotCategorical(p), "mean", "variance", "log_p"),
        lambda p, x: (categorical(p, x.argmax(-1))[0], p, stats.bernoulli(p).var(), np.log(p)),
        (simplex(2, 3), one_hots(4, 2, 3)),
    ),
    Sample(
        "OneHotCategorical",
        divergence(lambda D, p: D.OneHotCategorical(p)),
        lambda p, q: special.rel_entr(p, q).sum(-1),
        (simplex(2, 3), simplex(2, 3)),
        "kl",
    ),
    Sample(
        "Dirichlet",
        members_of(lambda D, alpha: D.Dirichlet(alpha), *MOMENTS.split(), "alpha0"),
        dirichlet,
        (positive(2, 3), simplex(4, 2, 3)),
    ),
    Sample(
        "Dirichlet",
        divergence(lambda D, alpha: D.Dirichlet(alpha)),
        dirichlet_kl,
        (between(1.5, 3)(2, 3), positive(2, 3)),
        "kl",
    ),
    Sample(
        "MultivariateNormal",
        members_of(gaussian, "entropy", "mean"),
        gaussian_members,
        (*GAUSSIAN, uniform(2, 2, 2, 3)),
        chainer_dtype="float32",
    ),
    Sample(
        "MultivariateNormal",
        members_of(gaussian, "entropy", "mean"),
        gaussian_members,
        (uniform(2, 3), triangles(3, 3), uniform(2, 3)),
        "broadcast",
        chainer_dtype="float32",
        unlike_chainer=BROADCASTS,
    ),
    Sample(
        "MultivariateNormal",
        lambda F, loc, tril: gaussian(D(F), loc, tril).covariance,
        lambda loc, tril: np.array([d.cov for d in gaussians(loc, tril)]),
        GAUSSIAN,
        "covariance",
        unlike_chainer_gradient=LOWER,
    ),
    Sample(
        "MultivariateNormal",
        divergence(masked_gaussian),
        gaussian_kl,
        GAUSSIAN * 2,
        "kl",
        chainer_dtype="float32",
    ),
    Sample(
        "Independent",
        independent_members,
        independent_reference,
        (uniform(2, 2, 2), positive(2, 2, 2), uniform(3, 2, 2, 2)),
    ),
    Sample(
        "Independent",
        lambda F, loc, tril: D(F).Independent(gaussian(D(F), loc, tril), 1).covariance,
        lambda loc, tril: linalg.block_diag(*(d.cov for d in gaussians(loc, tril))),
        GAUSSIAN,
        "covariance",
        unlike_chainer_gradient=LOWER,
    ),
    Sample(
        "Independent",
        divergence(independent),
        lambda *inputs: sum(
            kl_by_summing(stats.norm(m1, s1), stats.norm(m2, s2))
            for m1, s1, m2, s2 in zip(*(x.T for x in inputs), strict=True)
        ),
        (uniform(2, 3), positive(2, 3)) * 2,
        "kl",
    ),
    Refusal(
        r"Normal: the batch axes do not broadcast together \(loc: \(2,\), scale: \(3,\)\)",
        lambda F, a, b: D(F).Normal(a, b),
        (uniform(2), positive(3)),
    ),
    Refusal(
        "Gamma: k is int32, but must be a float", lambda F, k: D(F).Gamma(k, 1), (fixed(1, "i"),)
    ),
    Refusal("Beta: b is a list", lambda F, a: D(F).Beta(a, [1.0]), (positive(1),)),
    Refusal(
        "Laplace.cdf: x is float64 but the distribution is float32",
        lambda F, x: D(F).Laplace(x, 1).cdf(F.cast(x, "float64")),
        (uniform(2),),
    ),
    Refusal(
        r"Poisson.log_prob: the batch axes .*x: \(3,\), batch_shape: \(2,\)",
        lambda F, lam, x: D(F).Poisson(lam).log_prob(x),
        (positive(2), positive(3)),
    ),
    Refusal(
        r"Dirichlet.log_prob: the shape of x, \(2, 1\), must end with \(3,\)",
        lambda F, alpha, x: D(F).Dirichlet(alpha).log_prob(x),
        (positive(2, 3), positive(2, 1)),
    ),
    Refusal(
        r"Categorical: p must have shape \(..., n\)", lambda F, p: D(F).Categorical(p), (chance(),)
    ),
    Refusal(
        r"scale_tril \(..., d, d\) \(loc: \(2,\), scale_tril: \(3, 3\)\)",
        lambda F, loc, tril: gaussian(D(F), loc, tril),
        (uniform(2), triangles(3, 3)),
    ),
    Refusal(
        r"reinterpreted_batch_ndims is 2, but batch_shape is \(3,\)",
        lambda F, lam: D(F).Independent(D(F).Poisson(lam), 2),
        (positive(3),),
    ),
    Refusal(
        "dist1 has 3 classes, but dist2 has 1",
        divergence(lambda D, p: D.Categorical(p)),
        (simplex(3), fixed([1.0])),
    ),
    Refusal(
        r"the event shapes differ: \(3,\) and \(1,\)",
        divergence(lambda D, alpha: D.Dirichlet(alpha)),
        (positive(3), positive(1)),
    ),
    Refusal(
        "sample_shape cannot be negative", lambda F, p: D(F).Poisson(p).sample(-1), (chance(),)
    ),
    *(
        Refusal(
            f"labels must be whole numbers from 0 to 2, but one is {label}",
            lambda F, p, x: D(F).Categorical(p).log_prob(x),
            (simplex(3), fixed([0, label])),
            ValueError,
            only_on_cpu=True,
        )
        for label in (-1, 3, 0.5)
    ),
]
