"""Parameters, users' own distributions, and the table of divergences."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from chainer_lite.utils.type_check import InvalidType
from scipy import stats

import chainer_lite
from chainer_lite import distributions as D
from chainer_lite import kl_divergence
from tests.helpers import assert_close, f32

HALF = f32(0.5, 0.5)


@pytest.mark.parametrize(
    ("d", "support", "params"),
    [
        (D.Bernoulli(HALF), "{0, 1}", {"logit": 0}),
        (D.Beta(HALF, 2), "[0, 1]", {"a": 0.5, "b": 2}),
        (D.Cauchy(HALF, 2), "real", {"loc": 0.5, "scale": 2}),
        (D.Chisquare(HALF), "positive", {"k": 0.5}),
        (D.Dirichlet(HALF), "[0, 1]", {"alpha": 0.5}),
        (D.Exponential(HALF), "positive", {"lam": 0.5}),
        (D.Gamma(HALF, 2), "positive", {"k": 0.5, "theta": 2}),
        (D.Geometric(HALF), "positive integer", {"p": 0.5}),
        (D.Independent(D.Gumbel(HALF, 2)), "real", {"loc": 0.5, "scale": 2}),
        (D.LogNormal(HALF, 2), "positive", {"mu": 0.5, "sigma": 2}),
        (D.Normal(HALF, log_scale=0), "real", {"loc": 0.5, "scale": 1}),
        (D.Pareto(HALF, 2), "[scale, inf]", {"scale": 0.5, "alpha": 2}),
        (D.Poisson(HALF), "non negative integer", {"lam": 0.5}),
        (D.Uniform(loc=HALF, scale=2), "[low, high]", {"low": 0.5, "high": 2.5}),
    ],
)
def test_support_and_params(d, support, params):
    for twin in (d, copy.deepcopy(d), pickle.loads(pickle.dumps(d))):
        assert twin.support == support
        assert {name: x.array.flat[0] for name, x in twin.params.items()} == params


def test_either_form_of_a_parameter_gives_the_other():
    scale = chainer_lite.Variable(HALF)
    assert D.Normal(0, scale).scale is scale
    assert_close(D.Normal(0, scale).log_scale, np.log(HALF))
    assert_close(D.Uniform(low=scale, high=2).scale, 2 - HALF)
    assert_close(D.Categorical(logit=HALF).params["p"], HALF)


@pytest.mark.parametrize(
    "make",
    [
        lambda: D.Normal(HALF),
        lambda: D.Normal(HALF, HALF, log_scale=HALF),
        lambda: D.Bernoulli(),
        lambda: D.Categorical(HALF, logit=HALF),
        lambda: D.Uniform(low=HALF, scale=HALF),
    ],
)
def test_exactly_one_form_must_be_given(make):
    with pytest.raises(ValueError, match=" takes "):
        make()


def test_numbers_and_arrays_take_the_dtype_of_a_variable(xp):
    half = chainer_lite.Variable(xp.ones(2, "float16"))
    assert D.Normal(xp.zeros(2), half).log_prob(xp.zeros(2)).dtype == "float16"
    assert D.Normal(0, half).mean.shape == (2,)
    with chainer_lite.using_config("dtype", "float64"):
        assert D.Normal(0, 1).sample().dtype == "float64"
    with pytest.raises(InvalidType, match="dist1 is float16 but dist2 is float32"):
        kl_divergence(D.Normal(0, half), D.Normal(0, 1))


@pytest.mark.gpu
def test_devices_cannot_mix():
    on_gpu = D.Exponential(chainer_lite.cuda.to_gpu(HALF))
    for call in (lambda: on_gpu.cdf(HALF), lambda: kl_divergence(on_gpu, D.Exponential(HALF))):
        with pytest.raises(InvalidType, match="different devices"):
            call()


def test_nothing_goes_stale_when_a_parameter_is_trained():
    log_scale = chainer_lite.Parameter(f32(0))
    d = D.Normal(0, log_scale=log_scale)
    with chainer_lite.no_backprop_mode():
        assert_close(d.variance, [1])
    log_scale.array += 1
    d.variance.backward()
    assert_close(log_scale.grad, [2 * np.exp(2)])


def test_added_closed_forms():
    p, tril = f32(0.25, 0.75), f32([2, 0], [1, 3])
    assert_close(D.OneHotCategorical(p).entropy, stats.entropy(p))
    assert_close(D.MultivariateNormal(p, scale_tril=tril).variance, np.diag(tril @ tril.T))


class Point(chainer_lite.Distribution):
    batch_shape, event_shape = (2,), ()

    @property
    def params(self):
        return {"at": HALF}

    def sample_n(self, n):
        return chainer_lite.Variable(np.tile(HALF, (n, 1)))

    def log_prob(self, x):
        return chainer_lite.Variable(x)


def test_a_users_distribution():
    assert Point().sample((3, 4)).shape == (3, 4, 2)
    assert Point().xp is np
    assert_close(D.Independent(Point(), 1).log_prob(f32(1, 2)), 3)
    for d in (Point(), D.Poisson(HALF)):
        with pytest.raises(NotImplementedError, match=r"(Point|Poisson) does not define cdf"):
            d.cdf(HALF)


def test_registering_a_divergence():
    class Other(Point):
        pass

    with pytest.raises(KeyError, match="no rule for Other and Normal"):
        kl_divergence(Other(), D.Normal(0, 1))
    chainer_lite.register_kl(Other, D.Normal)(lambda point, normal: -normal.log_prob(HALF))
    assert_close(kl_divergence(Other(), D.Normal(0, 1)), -stats.norm.logpdf(HALF))
    with pytest.raises(KeyError):
        kl_divergence(D.Normal(0, 1), Other())


def test_a_subclass_has_its_bases_divergence_unless_its_density_differs():
    renamed = type("Renamed", (D.Normal,), {})
    truncated = type("Truncated", (D.Normal,), {"log_prob": lambda self, x: x})
    assert_close(kl_divergence(renamed(1, 1), D.Normal(0, 1)), 0.5)
    with pytest.raises(KeyError):
        kl_divergence(truncated(1, 1), D.Normal(0, 1))


def test_independent_nests_and_broadcasts():
    ones = np.ones((2, 3, 4), "float32")
    nested = D.Independent(D.Independent(D.Normal(ones, 1), 1), 1)
    assert (nested.batch_shape, nested.event_shape) == ((2,), (3, 4))
    assert_close(kl_divergence(nested, D.Independent(D.Normal(0, ones[0]), 2)), [6, 6])
    assert D.Independent(D.Normal(0, 1)).entropy.shape == ()
    with pytest.raises(InvalidType, match="event shapes differ"):
        kl_divergence(nested, nested.distribution)
    with pytest.raises(RuntimeError, match="no icdf"):
        nested.icdf(ones)


def test_distributions_load_on_first_use():
    code = """
import sys, chainer_lite
print("chainer_lite.distributions" in sys.modules)
from chainer_lite import Distribution
print(issubclass(chainer_lite.distributions.Gamma, Distribution), "scipy" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\nTrue False\n"
