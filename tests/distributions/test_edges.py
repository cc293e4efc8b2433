"""Tails, the ends of supports, certain outcomes and large parameters."""

import numpy as np
import pytest
from scipy import special, stats

import chainer_lite
from chainer_lite import distributions as D
from chainer_lite import functions as F
from chainer_lite import kl_divergence
from tests.helpers import assert_close, f32, gradient_of, host

INF = np.inf
POINTS = f32(-INF, -1, 0, 0.5, 1, 2, INF)
COUNTS = f32(-INF, -1, 0, 1, 2, INF)


def uniform(low, high):
    return D.Uniform(low=low, high=high)


# A constructor, its parameters, SciPy's law, and points.
SUPPORTS = [
    (D.Beta, (1, 1), stats.beta(1, 1), POINTS),
    (D.Beta, (2, 0.5), stats.beta(2, 0.5), POINTS),
    (D.Cauchy, (0, 2), stats.cauchy(0, 2), POINTS),
    (D.Chisquare, (2,), stats.chi2(2), POINTS),
    (D.Exponential, (2,), stats.expon(0, 0.5), POINTS),
    (D.Gamma, (1, 2), stats.gamma(1, 0, 2), POINTS),
    (D.Gamma, (3, 2), stats.gamma(3, 0, 2), POINTS),
    (D.Geometric, (1,), stats.geom(1), COUNTS),
    (D.Gumbel, (0, 2), stats.gumbel_r(0, 2), POINTS),
    (D.Laplace, (0, 2), stats.laplace(0, 2), POINTS),
    (D.LogNormal, (0, 2), stats.lognorm(2), POINTS),
    (D.Normal, (0, 2), stats.norm(0, 2), POINTS),
    (D.Pareto, (1, 2), stats.pareto(2), POINTS),
    (D.Poisson, (0,), stats.poisson(0), COUNTS),
    (uniform, (0, 1), stats.uniform(), POINTS),
]


def variables(xp, *values):
    return [chainer_lite.Variable(xp.asarray(value, "float32")) for value in values]


@pytest.mark.parametrize(("constructor", "parameters", "law", "x"), SUPPORTS)
def test_at_and_beyond_the_ends_of_the_support(constructor, parameters, law, x, xp):
    points, *parameters = variables(xp, x, *parameters)
    d = constructor(*parameters)
    with np.errstate(all="ignore"):
        expected = (getattr(law, "logpmf", None) or law.logpdf)(x)
    expected[np.isinf(x)] = -INF
    log_prob = d.log_prob(points)
    assert_close(log_prob, expected, atol=1e-6)
    assert np.isnan(host(d.log_prob(np.nan)))

    # Impossible points that a loss leaves out must not spoil the others' gradients.
    is_usable = np.isfinite(expected)
    usable = xp.asarray(x[is_usable])
    whole = chainer_lite.grad([F.sum(log_prob[xp.asarray(is_usable)])], parameters)
    alone = chainer_lite.grad([F.sum(d.log_prob(usable))], parameters)
    for got, want in zip(whole, alone, strict=True):
        assert_close(got, want)


WITH_CDF = [
    row for row in SUPPORTS if row[0] in (D.Cauchy, D.Exponential, D.Laplace, D.Normal, uniform)
]


@pytest.mark.parametrize(("constructor", "parameters", "law", "x"), WITH_CDF)
def test_cdf_and_icdf_at_the_ends(constructor, parameters, law, x, xp):
    parameters = variables(xp, *parameters)
    d = constructor(*parameters)
    assert_close(d.cdf(xp.asarray(x)), law.cdf(x))
    for gradient in chainer_lite.grad([F.sum(d.cdf(xp.asarray(f32(-INF, INF))))], parameters):
        assert host(gradient) == 0
    q = f32(-0.5, 0, 1e-30, 0.5, 1 - 2**-24, 1, 1.5)
    with np.errstate(divide="ignore"):
        actual = host(d.icdf(xp.asarray(q)))
    expected = law.ppf(q.astype(float))
    if constructor is D.Cauchy:  # SciPy 1.13 rounds the tail away; it is -scale / (pi * q)
        expected[2] = -host(d.scale) / (np.pi * 1e-30)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, equal_nan=True)


def test_far_tails(xp):
    zero, x = variables(xp, 0, -1e30)
    assert_close(D.Cauchy(zero, 1).log_prob(x), -np.log(np.pi * 1e60))
    assert_close(D.Cauchy(zero, 1).cdf(x), 1e-30 / np.pi)
    assert_close(D.Normal(zero, 1).log_cdf(-100), stats.norm.logcdf(-100))
    assert_close(D.Normal(zero, 1).survival_function(10), stats.norm.sf(10))
    assert_close(D.Exponential(zero + 1).cdf(1e-20), 1e-20)
    narrow = D.Normal(zero, log_scale=-200)
    assert_close(kl_divergence(narrow, D.Normal(zero, 1)), 199.5)


def test_large_parameters_keep_their_digits(xp):
    (n,) = variables(xp, 1e6)
    assert_close(D.Poisson(n).log_prob(n), stats.poisson.logpmf(1e6, 1e6))
    assert_close(D.Gamma(n, 1).entropy, np.log(2 * np.pi * np.e * 1e6) / 2)
    assert_close(D.Beta(n, n).log_prob(0.5), stats.beta.logpdf(0.5, 1e6, 1e6))


def test_float16_has_no_overflow_on_the_way(xp):
    zero = xp.zeros((), "float16")
    assert_close(D.Normal(zero, 1).log_prob(300), stats.norm.logpdf(300), rtol=1e-3)
    assert_close(D.Laplace(zero, 1000).stddev, 1000 * 2**0.5, rtol=1e-3)
    many = D.Categorical(logit=xp.zeros(70000, "float16"))
    assert_close(many.entropy, np.log(70000), rtol=1e-3)
    assert_close(many.log_prob(69999), -np.log(70000), rtol=1e-3)


def test_certain_outcomes(xp):
    p, logit, x = variables(xp, [0, 1], [-INF, INF], [[0, 1], [1, 0]])
    fair = D.Bernoulli(xp.asarray(f32(0.5)))
    for d in (D.Bernoulli(p), D.Bernoulli(logit=logit)):
        assert_close(d.log_prob(x), [[0, 0], [-INF, -INF]])
        assert_close(d.entropy, [0, 0])
        assert_close(kl_divergence(d, fair), np.log([2, 2]))
        assert_close(kl_divergence(fair, d), [INF, INF])
        assert_close(kl_divergence(d, d), [0, 0])
        assert_close(F.stack([d.p, d.logit]), [[0, 1], [-INF, INF]])
    assert_close(gradient_of(lambda p: D.Bernoulli(p).log_prob(x.array[0]), p.array), [-1, 1])
    assert_close(gradient_of(lambda z: D.Bernoulli(logit=z).entropy, logit.array), [0, 0])


def test_bernoulli_with_large_logits_soft_targets_and_the_binary_check(xp):
    logit, x = variables(xp, [-80, 80, 1], [1, 1, 0.25])
    soft = 0.25 * special.log_expit(1) + 0.75 * special.log_expit(-1)
    assert_close(D.Bernoulli(logit=logit).log_prob(x), [-80, -np.exp(-80), soft])
    assert_close(D.Bernoulli(logit=logit[:2]).variance, np.exp([-80, -80]))
    checked = D.Bernoulli(logit=logit, binary_check=True)
    assert_close(checked.log_prob(x), [-80, -np.exp(-80), -INF])
    assert_close(checked.prob(x), [np.exp(-80), 1, 0])


def test_masked_classes(xp):
    logit, kept = variables(xp, [1, -INF, 2], [1, 2])
    for statistic in (
        lambda z: D.Categorical(logit=z).entropy,
        lambda z: D.Categorical(F.softmax(z, 0)).entropy,
        lambda z: kl_divergence(D.Categorical(logit=z), D.Categorical(logit=2 * z)),
        lambda z: D.OneHotCategorical(F.softmax(z, 0)).log_prob(z.array == 1),
    ):
        assert_close(statistic(logit), statistic(kept))
        first, last = host(gradient_of(statistic, kept.array))
        assert_close(gradient_of(statistic, logit.array), [first, 0, last])
    assert_close(D.Categorical(logit=logit).log_prob(1), -INF)


def test_one_hot_points_get_a_gradient_where_they_are_zero(xp):
    p, x = variables(xp, [0.25, 0.75], [1, 0])
    assert_close(gradient_of(D.OneHotCategorical(p).log_prob, x.array), np.log([0.25, 0.75]))


@pytest.mark.gpu
def test_a_label_out_of_range_is_nan_on_a_gpu():
    xp = chainer_lite.cuda.cupy
    log_prob = D.Categorical(xp.asarray(f32(0.5, 0.5))).log_prob(xp.asarray([0, -1, 2, 2**40]))
    assert np.isnan(host(log_prob)).tolist() == [False, True, True, True]


def test_infinite_moments_and_divergences(xp):
    one, alpha = variables(xp, 1, [0.5, 1, 2, 3])
    pareto = D.Pareto(one, alpha)
    assert_close(pareto.mean, [INF, INF, 2, 1.5])
    assert_close(pareto.variance, [INF, INF, INF, 0.75])
    assert_close(kl_divergence(D.Pareto(one, 2), D.Pareto(one * 2, 2)), INF)
    assert_close(kl_divergence(uniform(0, one), uniform(0, alpha)), [INF, 0, *np.log([2, 3])])
    with pytest.warns(RuntimeWarning, match="no mean or variance"):
        moments = D.Cauchy(alpha, 1).mean, D.Cauchy(alpha, 1).variance
    assert np.isnan(host(F.stack(moments))).tolist() == [[True] * 4] * 2


def test_laplace_is_smooth_where_only_its_formulas_have_a_kink(xp):
    loc, other = variables(xp, 0, 0)
    assert_close(gradient_of(D.Laplace(loc, 2).cdf, loc.array), 0.25)
    assert_close(gradient_of(D.Laplace(loc, 2).icdf, (loc + 0.5).array), 4)
    divergence = kl_divergence(D.Laplace(loc, 2), D.Laplace(other, 4))
    (slope,) = chainer_lite.grad([divergence], [loc], enable_double_backprop=True)
    assert_close(F.stack([slope, *chainer_lite.grad([slope], [loc])]), [0, 1 / 8])
