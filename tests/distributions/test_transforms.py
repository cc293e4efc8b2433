"""Samples under vmap and jvp. The sample tables cover the statistics and the densities."""

import numpy as np
import pytest
from scipy import stats

import chainer_lite
from chainer_lite import distributions as D
from chainer_lite import functions as F
from chainer_lite import grad, jvp, vmap
from tests.distributions.test_sampling import (
    COUNT,
    LAWS,
    LEAST_P_VALUE,
    TRIL,
    assert_follows,
    gaussian,
)
from tests.helpers import assert_close, host

WITH_A_LAW = [name for name in LAWS if LAWS[name][2]]
REPARAMETERIZED = [name for name in LAWS if LAWS[name][3]]


@pytest.mark.parametrize("name", [name for name in WITH_A_LAW if name != "Independent"])
def test_each_example_follows_its_own_law(name, xp):
    constructor, arrays, law, _ = LAWS[name]
    draws = host(vmap(lambda *p: constructor(*p).sample(COUNT))(*map(xp.asarray, arrays)))
    for row, *parameters in zip(draws, *arrays, strict=True):
        assert_follows(row, law(*parameters))
    assert stats.spearmanr(*draws).pvalue > LEAST_P_VALUE


@pytest.mark.parametrize("name", WITH_A_LAW)
def test_examples_that_share_their_parameters_draw_independently(name):
    constructor, arrays, law, _ = LAWS[name]
    shared = constructor(*arrays)
    draws = host(vmap(vmap(lambda _: shared.sample()))(np.zeros((40, 50))))
    for column, *parameters in zip(draws.reshape(-1, 2).T, *arrays, strict=True):
        assert_follows(column, law(*parameters))


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.parametrize("levels", [(0,), (None,), (0, None), (None, 0)])
def test_a_seed_gives_the_draws_of_a_batch(name, levels):
    """A vmap over the parameters, or beside them, is one more axis in front of the samples'."""
    constructor, arrays, *_ = LAWS[name]

    def function(_, *parameters):
        return constructor(*parameters).sample(3)

    stacks = arrays
    for axis in levels:
        function = vmap(function, (0, *[axis] * len(arrays)))
        stacks = stacks if axis is None else [np.stack([x, x]) for x in stacks]
    np.random.seed(0)
    actual = host(function(np.zeros((2,) * len(levels)), *stacks))
    np.random.seed(0)
    expected = constructor(*arrays).sample((2,) * len(levels) + (3,)).array
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert_close(actual, expected)


@pytest.mark.parametrize("name", REPARAMETERIZED)
@pytest.mark.parametrize("is_mapped", [False, True])
def test_a_tangent_uses_the_same_draw(name, is_mapped):
    constructor, arrays, _, passed = LAWS[name]
    tangents = [np.random.rand(*x.shape) * (at in passed) for at, x in enumerate(arrays)]
    tangents = [np.tril(t) if x is TRIL else t for x, t in zip(arrays, tangents, strict=True)]

    def run(function):
        np.random.seed(0)
        return host(vmap(function)(np.zeros(4)) if is_mapped else function(None))

    def draw(*parameters):
        return constructor(*parameters).sample(3)

    def at(step):
        return run(lambda _: draw(*[x + step * t for x, t in zip(arrays, tangents, strict=True)]))

    actual = run(lambda _: jvp(draw, arrays, tangents)[1])
    assert_close(actual, (at(1e-6) - at(-1e-6)) / 2e-6, rtol=1e-6, atol=1e-7)


def test_each_examples_gradient_uses_its_own_draw(xp):
    def draw(scale):
        return D.Normal(0.0, scale).sample()

    def example(scale):
        y, pull_back = chainer_lite.vjp(draw, scale)
        return y, *pull_back(xp.ones(()))

    scales = xp.asarray([2.0, 2, 3])
    draws, gradients = map(host, vmap(example)(scales))
    assert_close(gradients * host(scales), draws)
    assert len(set(gradients)) == 3
    shared = host(vmap(lambda _: grad(draw)(scales[0]))(scales))
    assert len(set(shared)) == 3


def test_a_sample_is_a_variable_under_vmap():
    def example(lam):
        draws = D.Poisson(lam).sample_n(2)
        assert type(draws) is chainer_lite.Variable
        return draws

    assert vmap(example)(np.ones(3)).shape == (3, 2)


def test_a_mapped_array_takes_the_dtype_of_a_variable():
    scale = chainer_lite.Variable(np.ones((), "f"))
    y = vmap(lambda loc, x: D.Normal(loc, scale).log_prob(x))(np.zeros(2), np.arange(2.0))
    assert y.dtype == "float32"
    assert_close(y, stats.norm.logpdf([0, 1]))


def test_checks_hold_under_vmap():
    with pytest.raises(ValueError, match="lam must be finite and at least 0, but one is -1"):
        vmap(lambda lam: D.Poisson(lam).sample())(np.array([1.0, -1]))
    with pytest.raises(ValueError, match="labels must be whole numbers from 0 to 1, but one is 2"):
        vmap(D.Categorical(np.full(2, 0.5)).log_prob)(np.array([0, 2]))
    with pytest.raises(TypeError, match="scale_tril is not zero above its diagonal"):
        vmap(lambda tril: gaussian(np.zeros(2), tril).entropy)(np.stack([TRIL, TRIL.T]))


def test_a_point_beyond_the_support_has_a_tangent_of_zero():
    def example(x):
        return jvp(lambda lam: D.Exponential(lam).log_prob(F.identity(x)), (2.0,), (1.0,))

    y, t = vmap(example)(np.array([-1.0, 1]))
    assert_close([host(y), host(t)], [[-np.inf, np.log(2) - 2], [0, -0.5]])
