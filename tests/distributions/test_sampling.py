"""Samples have the right law, shapes, dtypes and gradients."""

import numpy as np
import pytest
from scipy import stats

import chainer_lite
from chainer_lite import distributions as D
from chainer_lite import functions as F
from chainer_lite import gradient_check
from tests.helpers import assert_close, host
from tests.tape import recording

COUNT = 2000
LEAST_P_VALUE = 1e-4
A, B, P = np.array([0.75, 2.5]), np.array([1.5, 3.0]), np.array([0.25, 0.625])
CLASSES = np.array([[0.25, 0, 0.5, 0.125, 0.125, 0], [0, 0.5, 0, 0, 0.25, 0.25]])
TRIL = np.array([[1.0, 0], [-1.5, 0.5]])


def gaussian(loc, tril):
    return D.MultivariateNormal(loc, scale_tril=tril)


def choice(p):
    return stats.rv_discrete(values=(range(len(p)), p))()


# The constructor, its arguments, the law of one distribution, and which arguments get gradients.
LAWS = {
    "Bernoulli": (D.Bernoulli, [P], stats.bernoulli, ()),
    "Beta": (D.Beta, [A, B], stats.beta, ()),
    "Categorical": (D.Categorical, [CLASSES], choice, ()),
    "Cauchy": (D.Cauchy, [A, B], stats.cauchy, (0, 1)),
    "Chisquare": (D.Chisquare, [A], stats.chi2, ()),
    "Dirichlet": (D.Dirichlet, [np.stack([A, B])], None, ()),
    "Exponential": (D.Exponential, [A], lambda lam: stats.expon(0, 1 / lam), (0,)),
    "Gamma": (D.Gamma, [A, B], lambda k, theta: stats.gamma(k, 0, theta), (1,)),
    "Geometric": (D.Geometric, [P], stats.geom, ()),
    "Gumbel": (D.Gumbel, [A, B], stats.gumbel_r, (0, 1)),
    "Independent": (lambda *p: D.Independent(D.Normal(*p), 1), [A, B], stats.norm, (0, 1)),
    "Laplace": (D.Laplace, [A, B], stats.laplace, (0, 1)),
    "LogNormal": (D.LogNormal, [A, P], lambda m, s: stats.lognorm(s, 0, np.exp(m)), (0, 1)),
    "MultivariateNormal": (gaussian, [np.stack([A, B, P]), TRIL], None, (0, 1)),
    "Normal": (D.Normal, [A, B], stats.norm, (0, 1)),
    "OneHotCategorical": (D.OneHotCategorical, [CLASSES], None, ()),
    "Pareto": (D.Pareto, [A, B], lambda scale, alpha: stats.pareto(alpha, 0, scale), (0, 1)),
    "Poisson": (D.Poisson, [A], stats.poisson, ()),
    "Uniform": (
        lambda low, high: D.Uniform(low=low, high=high),
        [A, B],
        lambda low, high: stats.uniform(low, high - low),
        (0, 1),
    ),
}


def make(name, xp, dtype="float32"):
    constructor, arrays, *_ = LAWS[name]
    return constructor(*(chainer_lite.Variable(xp.asarray(x, dtype)) for x in arrays))


def assert_follows(draws, law):
    if isinstance(law.dist, stats.rv_discrete):  # spreading each atom makes the ranks uniform
        assert (law.pmf(draws) > 0).all()
        ranks = law.cdf(draws) - np.random.RandomState(1).rand(len(draws)) * law.pmf(draws)
    else:
        ranks = law.cdf(draws)
    assert stats.kstest(ranks, "uniform").pvalue > LEAST_P_VALUE


def test_every_distribution_is_covered():
    assert set(LAWS) == set(D.__all__)


@pytest.mark.parametrize("name", [name for name in LAWS if LAWS[name][2]])
def test_law(name, xp):
    _, arrays, law, _ = LAWS[name]
    draws = host(make(name, xp).sample(COUNT))
    for column, *parameters in zip(draws.T, *arrays, strict=True):
        assert_follows(column, law(*parameters))
    assert stats.spearmanr(*draws.T).pvalue > LEAST_P_VALUE


def test_law_of_one_hot_vectors(xp):
    draws = host(make("OneHotCategorical", xp).sample(COUNT))
    np.testing.assert_array_equal(draws, np.eye(6)[draws.argmax(-1)])
    for column, p in zip(draws.argmax(-1).T, CLASSES, strict=True):
        assert_follows(column, choice(p))


def test_law_of_logits(xp):
    logit = xp.asarray([0, -np.inf, np.log(3)], "float32")
    assert_follows(host(D.Categorical(logit=logit).sample(COUNT)), choice([0.25, 0, 0.75]))
    assert_follows(host(D.Bernoulli(logit=logit[2]).sample(COUNT)), stats.bernoulli(0.75))


def test_law_of_dirichlet(xp):
    alpha = np.array([0.25, 1, 3], "float32")
    draws = host(D.Dirichlet(xp.asarray(alpha)).sample(COUNT))
    for column, a in zip(draws.T, alpha, strict=True):
        assert_follows(column, stats.beta(a, alpha.sum() - a))
    sparse = D.Dirichlet(xp.full(3, 1e-5, "float32")).sample(100)
    assert_close(F.sum(sparse, 1), np.ones(100))


def test_law_of_multivariate_normal(xp):
    loc, tril = np.stack([A, B]), np.stack([TRIL, np.eye(2) * 3])
    junk = np.triu(np.full((2, 2), 7), 1)
    learned = chainer_lite.Variable(xp.asarray(tril + junk))
    draws = host(gaussian(xp.asarray(loc), learned).sample(COUNT))
    white = np.linalg.solve(tril, (draws - loc)[..., None]).reshape(COUNT, 4)
    for column in white.T:
        assert_follows(column, stats.norm())
    assert_follows((white**2).sum(1), stats.chi2(4))


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_shapes_and_dtypes(name, dtype, xp, host_gpu):
    d = make(name, xp, dtype)
    for given, shape in [((), ()), (3, (3,)), ((2, 1), (2, 1)), ([0], (0,))]:
        draws = d.sample(given)
        assert draws.shape == shape + d.batch_shape + d.event_shape
        assert draws.dtype == ("int64" if name in ("Bernoulli", "Categorical") else dtype)
        assert draws.xp is d.xp is xp
        assert d.log_prob(draws).shape == shape + d.batch_shape
    assert not host_gpu or (host_gpu.copies_to_host, host_gpu.synchronizations) == (0, 0)


@pytest.mark.parametrize("name", LAWS)
def test_reparameterized_gradients(name, xp):
    constructor, arrays, _, passed = LAWS[name]
    arrays = [xp.asarray(x) for x in arrays]

    def draw(*parameters):
        xp.random.seed(0)
        return constructor(*parameters).sample(3)

    variables = list(map(chainer_lite.Variable, arrays))
    y = draw(*variables)
    if not passed:
        assert not y.requires_grad
        return
    gy = xp.asarray(np.random.RandomState(0).rand(*y.shape))
    found = chainer_lite.grad([y], variables, [chainer_lite.Variable(gy)])
    assert tuple(i for i, gx in enumerate(found) if gx is not None) == passed
    no_grads = [i not in passed for i in range(len(arrays))]
    gradient_check.check_backward(draw, arrays, gy, no_grads=no_grads)
    if xp is np:
        gradient_check.check_double_backward(draw, arrays, gy, arrays, no_grads=no_grads)


@pytest.mark.parametrize("name", LAWS)
def test_a_replay_draws_afresh_from_new_parameters(name):
    constructor, arrays, *_ = LAWS[name]
    others = [x[::-1].copy() if x is not TRIL else 2 * x for x in arrays]
    with recording(arrays) as tape:
        recorded = constructor(*arrays).sample(20).array
    np.random.seed(1)
    (replayed,) = tape.replay(others, [recorded])
    np.random.seed(1)
    np.testing.assert_array_equal(replayed, constructor(*others).sample(20).array, strict=True)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Beta", [0.10558245, 0.6205486]),
        ("Cauchy", [7.1125975, 3.8102875]),
        ("Chisquare", [0.18143837, 4.4186296]),
        ("Gamma", [0.45600283, 11.85069]),
        ("Gumbel", [0.84247065, 1.8163692]),
        ("Laplace", [0.654091, 4.1883507]),
        ("Normal", [3.1460786, 3.7004716]),
        ("Pareto", [0.8499615, 3.7997463]),
        ("Uniform", [1.0488136, 2.8575947]),
    ],
)
def test_a_seed_gives_what_it_gave_in_chainer(name, expected):
    constructor, arrays, *_ = LAWS[name]
    parameters = np.array([[0.5, 2.5], [1.5, 3]], "float32")[: len(arrays)]
    assert_close(constructor(*parameters).sample(), np.array(expected))


@pytest.mark.parametrize(
    ("constructor", "value", "message"),
    [
        (lambda k: D.Gamma(k, 1), np.nan, "k must be positive and finite, but one is nan"),
        (D.Chisquare, -3, "Chisquare.sample: k must be positive and finite, but one is -3"),
        (D.Dirichlet, 0, "Dirichlet.sample: alpha must be positive"),
        (lambda b: D.Beta(1, b), -1, "Beta.sample: a and b must be positive"),
        (D.Poisson, np.inf, "Poisson.sample: lam must be finite"),
        (D.Geometric, 0, "Geometric.sample: p must be above 0"),
        (D.Bernoulli, 1.5, "Bernoulli.sample: p must be from 0 to 1, but one is 1.5"),
        (D.Categorical, -1, "Categorical.sample: p must be finite and at least 0"),
        (D.Categorical, 0, "p, summed over the classes, must be positive"),
    ],
)
def test_impossible_parameters(constructor, value, message, xp):
    d = constructor(xp.full(2, value, "float64"))
    with chainer_lite.using_config("debug", xp is not np), pytest.raises(ValueError, match=message):
        d.sample()
    if xp is not np:
        draws = host(d.sample(4))
        assert np.isnan(draws).all() if draws.dtype.kind == "f" else set(draws.flat) <= {0, 1}
