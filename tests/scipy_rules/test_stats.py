"""Every rule of `scipy.stats`, at edges and in far tails too, and the objects that carry them."""

import pickle

import numpy as np
import pytest
import scipy.special
import scipy.stats

import chainer_lite
import chainer_lite.numpy
from chainer_lite import Variable, grad, jvp, value_and_grad
from chainer_lite.scipy import stats
from chainer_lite.scipy.stats.rules import _FAMILIES

INF = np.inf
SHAPES = {
    **dict.fromkeys(["cauchy", "expon", "laplace", "logistic", "norm", "uniform"], ()),
    **dict.fromkeys(["chi2", "gamma", "invgamma", "lognorm", "t", "poisson"], (2.6,)),
    **dict.fromkeys(["gumbel_r", "halfcauchy", "halfnorm"], ()),
    "weibull_min": (1.4,),
    "beta": (1.7, 0.6),
    "bernoulli": (0.3,),
    "binom": (5, 0.3),
    "nbinom": (2.5, 0.3),
}


def gradient(f, *args):
    """By each float among the arguments."""
    at = [i for i, x in enumerate(args) if np.asarray(x).dtype.kind == "f"]
    return grad(lambda xs: f(*[xs[at.index(i)] if i in at else x for i, x in enumerate(args)]))(
        [args[i] for i in at]
    )


@pytest.mark.parametrize("name", SHAPES)
def test_each_method_has_scipys_values_and_their_slopes(name):
    for method in _FAMILIES[name].methods:
        ours, scipys = (getattr(getattr(x, name), method) for x in (stats, scipy.stats))
        args = [np.array([-INF, -1, 0.15, 0.5, 1.2, 4, INF]), *SHAPES[name], 0.1, 1.3]
        if method in ("ppf", "isf"):
            args[0] = np.array([0.01, 0.6])
        elif "pmf" in _FAMILIES[name].methods:
            args = [np.array([-1, 1, 2, 4, 9]), *SHAPES[name], 1]
        for at, x in enumerate(args):
            if np.asarray(x).dtype.kind != "f":
                continue

            def f(x, function=scipys, before=args[:at], after=args[at + 1 :]):
                return function(*before, x, *after)

            with np.errstate(invalid="ignore"):
                value, tangent = jvp(lambda x, g=ours: f(x, g), (x,), (np.ones_like(x),))
                np.testing.assert_array_equal(value, f(x))
                slope = np.nan_to_num((f(x + 1e-6) - f(x - 1e-6)) / 2e-6)
            known = ~np.isnan(value)
            np.testing.assert_allclose(tangent[known], slope[known], 1e-6, 1e-8, err_msg=method)


@pytest.mark.parametrize(
    ("call", "at", "expected"),
    [
        ("expon.logpdf(x)", 0, -1),
        ("expon.pdf(0, scale=x)", 2, -0.25),
        ("expon.cdf(x)", 0, 1),
        ("gamma.pdf(x, 1)", 0, -1),
        ("gamma.logpdf(x, 1)", 0, -1),
        ("gamma.pdf(x, 2)", 0, 1),
        ("gamma.pdf(0, x)", 2, 0),
        ("gamma.pdf(0, 1.5, scale=x)", 2, 0),
        ("chi2.cdf(0, 1, scale=x)", 2, 0),
        ("chi2.logsf(0, x, scale=x)", 1, 0),
        ("gamma.ppf(0, x, scale=x)", 2, 0),
        ("beta.pdf(x, 2, 2)", 1, -6),
        ("beta.logpdf(x, 3, 1)", 1, 2),
        ("lognorm.pdf(x, 1)", 0, 0),
        ("weibull_min.pdf(x, 1)", 0, -1),
        ("weibull_min.pdf(x, 2)", 0, 2),
        ("weibull_min.logsf(0, x, scale=x)", 0.5, 0),
        ("weibull_min.ppf(0, x)", 2, 0),
        ("halfnorm.cdf(x)", 0, np.sqrt(2 / np.pi)),
        ("t.cdf(x, 1)", 0, 1 / np.pi),
        ("t.logpdf(x, np.inf)", 2, -2),
        ("poisson.logpmf(0, x)", 0, -1),
        ("poisson.pmf(1, x)", 0, 1),
        ("poisson.pmf(2, x)", 0, 0),
        ("poisson.pmf(1.5, x)", 1, 0),
        ("poisson.logcdf(0, x)", 0, -1),
        ("binom.logpmf(0, 4, x)", 0, -4),
        ("binom.logpmf(4, 4, x)", 1, 4),
        ("binom.logpmf(7, 4, x)", 1, 0),
        ("binom.pmf(3, 4, x)", 1, -4),
        ("binom.sf(0, 4, x)", 0, 4),
        ("binom.pmf(0, 0, x)", 0.3, 0),
        ("dirichlet.pdf([x, 0.5], [2, 1, 1])", 0, 6),
        ("dirichlet.logpdf([x, 0.5], [1, 1, 2])", 0, -2),
        # Far tails, where SciPy's own value may be -inf
        ("norm.logcdf(x)", -1e4, 1e4 + 1e-4),
        ("lognorm.logsf(x, 1e-4)", np.e, -(1e8 + 1) / np.e),
        ("gamma.logsf(x, 2)", 2000, -2000 / 2001),
        ("expon.cdf(x)", 100, np.exp(-100)),
        ("gumbel_r.logsf(x)", 100, -1),
        ("gumbel_r.sf(x)", 100, -np.exp(-100)),
        ("weibull_min.logcdf(x, 3)", 1e-50, 3e50),
        ("weibull_min.logsf(x, 2)", 1e4, -2e4),
        ("halfcauchy.logsf(x)", 1e20, -1e-20),
        ("expon.logcdf(x)", 1e-200, 1e200),
        ("beta.logsf(0.999, 1, x)", 300, np.log(0.001)),
        ("t.logsf(x, 100)", 1e8, -1e-6),
        ("t.logcdf(x, 2)", -1e9, 2e-9),
        ("poisson.logcdf(1, x)", 2000, -2000 / 2001),
        ("binom.logsf(4999, 5000, x)", 0.5, 1e4),
    ],
)
def test_edges_and_far_tails(call, at, expected):
    def f(x):
        return eval(f"stats.{call}", {"stats": stats, "np": np, "x": x})

    assert grad(f)(float(at)) == pytest.approx(expected, rel=1e-10, abs=0 if expected else 1e-14)
    assert jvp(f, (float(at),), (1.0,))[1] == pytest.approx(expected, rel=1e-10, abs=1e-14)


def test_an_infinite_slope_at_the_edge_stays_out_of_the_other_gradients():
    assert gradient(lambda x, a, s: stats.gamma.cdf(x, a, 0, s), 0.0, 0.5, 2.0) == [INF, 0, 0]


def test_a_component_that_is_impossible_at_the_edge_adds_nothing_to_a_mixture():
    def mixture(a):
        return chainer_lite.scipy.special.logsumexp([stats.gamma.logpdf(0, a), -a])

    assert grad(mixture)(2.0) == -1


def test_the_mixed_derivative_of_students_cdf_at_zero():
    mixed = grad(lambda df: grad(stats.t.cdf)(0.0, df))(3.0)
    expected = (scipy.stats.t.pdf(0, 3 + 1e-5) - scipy.stats.t.pdf(0, 3 - 1e-5)) / 2e-5
    assert mixed == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    "f",
    [
        lambda p: stats.norm.logpdf(1, 0, p),
        lambda p: stats.gamma.cdf(-1, p),
        lambda p: stats.t.cdf(1, p),
        lambda p: stats.poisson.logpmf(1, p),
        lambda p: stats.binom.sf(1, 3, p),
    ],
)
def test_an_invalid_parameter_gives_nan_twice(f):
    assert np.isnan(value_and_grad(f)(-1.5)).all()


def test_the_multivariate_normal_reads_the_lower_triangle():
    x, cov = np.array([1.0, -2.0]), np.array([[2.0, 9.0], [0.5, 1.0]])
    precision = np.linalg.inv([[2, 0.5], [0.5, 1]])
    half = (np.outer(precision @ x, precision @ x) - precision) / 2
    actual = grad(lambda cov: stats.multivariate_normal.logpdf(x, cov=cov))(cov)
    np.testing.assert_allclose(actual, half * [[1, 0], [2, 1]], 1e-12)


@pytest.mark.parametrize(
    ("shape", "mean", "cov"),
    [
        ((), 0.5, 2),
        ((3,), None, 2),
        ((3, 1), [0.5], [[2]]),
        ((), [0, 1], 2),
        ((3, 1), [0, 1], [2, 3]),
        ((3, 1, 2), None, [[2, 1], [1, 3]]),
    ],
)
def test_the_multivariate_normal_takes_scipys_shapes(shape, mean, cov):
    x, f = np.full(shape, 0.7), scipy.stats.multivariate_normal(mean, cov).logpdf
    value, tangent = jvp(stats.multivariate_normal(mean, cov).logpdf, (x,), (np.ones(shape),))
    np.testing.assert_array_equal(value, f(x), strict=True)
    np.testing.assert_allclose(tangent, (f(x + 1) - f(x - 1)) / 2, 1e-12)


def test_a_frozen_normal_copies_what_scipy_would():
    def f(cov):
        mean = [0, 0]
        frozen = stats.multivariate_normal(mean, cov)
        mean[0] = 5
        cov *= 100
        return frozen.logpdf([0, 0])

    np.testing.assert_allclose(grad(f)(np.array([1.0, 2.0])), [-0.5, -0.25])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("norm.rvs(x)", "scipy.stats.norm.rvs does not"),
        ("norm(x).mean()", "scipy.stats.norm.mean does not"),
        ("norm(0, 1).moment(x)", "scipy.stats.norm.moment does not"),
        ("rice.pdf(x, 1)", "scipy.stats.rice.pdf does not"),
        ("rice(x).pdf(1)", "scipy.stats.rice.pdf does not"),
        ("rice(1).pdf(x)", "scipy.stats.rice.pdf does not"),
        ("multivariate_normal.cdf([x, x], [0, 0])", "multivariate_normal.cdf does not"),
        ("multivariate_normal([x, x]).cdf([0, 0])", "multivariate_normal.cdf does not"),
        ("multivariate_normal.pdf([x, x], None, np.ones((2, 2)), True)", "singular `cov`"),
        ("poisson.pmf(x, 2)", "by `k`"),
        ("binom.cdf(1, x, 0.5)", "by `n`"),
        ("gamma.pdf(x)", "scipy.stats.gamma.pdf: missing .* 'a'"),
        ("norm.pdf(x * 1j)", "complex"),
    ],
)
def test_what_has_no_rule_is_named(call, message):
    with pytest.raises((TypeError, np.linalg.LinAlgError), match=message):
        grad(lambda x: eval(f"stats.{call}", {"stats": stats, "np": np, "x": x}))(2.0)


def test_plain_values_reach_scipy():
    data = stats.gamma(2, scale=3).rvs(20, random_state=0)
    np.testing.assert_array_equal(data, scipy.stats.gamma.rvs(2, 0, 3, 20, random_state=0))
    assert stats.norm.fit(data) == scipy.stats.norm.fit(data)
    assert stats.norm.freeze(1, 2).std() == 2
    assert stats.multivariate_normal([1, 2]).mean.tolist() == [1, 2]
    assert isinstance(stats.norm, stats.rv_continuous)
    assert stats.kstest(data, stats.norm(6, 4).cdf) == scipy.stats.kstest(data, "norm", (6, 4))
    np.testing.assert_array_equal(
        stats.probplot(data, dist=stats.norm)[0], scipy.stats.probplot(data)[0]
    )


def test_constants_inside_a_transform_reach_scipy():
    def f(x):
        frozen = stats.norm(chainer_lite.numpy.ones(2), 3)
        return x * (frozen.mean() + stats.rice.pdf(chainer_lite.numpy.zeros(2), 1)).sum()

    assert grad(f)(1.0) == 2


def test_pickles_keep_their_rules():
    for pdf in (stats.norm.pdf, stats.norm().pdf):
        assert grad(pickle.loads(pickle.dumps(pdf)))(1.0) == pytest.approx(-scipy.stats.norm.pdf(1))
    assert pickle.loads(pickle.dumps(stats.norm)) is stats.norm


def test_variables_give_variables():
    scale = Variable(np.array(2, np.float32))
    stats.norm(0, scale).logpdf([0, 4]).sum().backward()
    assert (scale.grad, scale.grad.dtype) == (1, np.float32)


def test_a_replay_follows_another_frozen_distribution():
    priors = [stats.norm(0, 1)]
    compiled = chainer_lite.compile(grad(lambda x: priors[0].logpdf(x)))
    assert [compiled(np.array(3.0)) for _ in range(4)] == [-3] * 4
    priors[0] = stats.norm(1, 1)
    assert compiled(np.array(3.0)) == -2


@pytest.mark.filterwarnings("ignore:compile. ")
@pytest.mark.parametrize(
    "f",
    [
        lambda x, data: stats.norm.logpdf(data, x).sum(),
        lambda x, data: stats.norm(data).logpdf(x).sum(),
        lambda x, data: stats.multivariate_normal([0, 0], data).logpdf([x, x]),
        lambda x, data: x * stats.norm.pdf(data).sum(),
    ],
)
def test_a_replay_follows_writes_to_plain_data(f):
    data, x = np.array([1.0, 2.0]), np.array(3.0)
    eager = grad(lambda x: f(x, data))
    compiled = chainer_lite.compile(eager)
    for _ in range(4):
        compiled(x)
    data *= 2
    assert compiled(x) == pytest.approx(eager(x), rel=1e-12)


def test_vmap_over_counts():
    score = chainer_lite.vmap(grad(lambda mu, k: stats.poisson.logpmf(k, mu)), (None, 0))
    np.testing.assert_allclose(score(2.0, np.arange(4)), np.arange(4) / 2 - 1)
