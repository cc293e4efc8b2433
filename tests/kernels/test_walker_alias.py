import numpy as np
import pytest
from scipy import stats

import chainer_lite
from chainer_lite.utils import WalkerAlias
from tests.helpers import host

RNG = np.random.RandomState(0)
WEIGHTS = [
    [7],
    [1, 1, 1],
    [0.1] * 7,
    [0, 3, 0, 1],
    [1e308, 1e308, 1],
    1 / np.arange(1, 100_000),
    *(np.append(RNG.randint(4, size=size), 2) for size in range(1, 40)),
]


@pytest.mark.parametrize("weights", WEIGHTS)
def test_the_table_holds_each_probability(weights):
    sampler, expected = WalkerAlias(weights), np.divide(weights, max(weights))
    own = sampler._thresholds.clip(0, 1)
    mass = own + np.bincount(sampler._aliases, 1 - own, len(own))
    np.testing.assert_allclose(mass / len(mass), expected / expected.sum(), rtol=1e-7, atol=0)


def test_draws_follow_the_probabilities_and_the_seed(xp):
    weights = np.array([5, 0, 3, 4, 1, 2])
    sampler = WalkerAlias(xp.asarray(weights)).to_device(-1 if xp is np else 0)
    xp.random.seed(1)
    draws = sampler.sample((100, 150))
    assert (type(draws), draws.dtype, draws.shape) == (xp.ndarray, "int32", (100, 150))
    assert sampler.use_gpu == (xp is not np)
    counts = np.bincount(host(draws).ravel())
    assert counts[1] == 0
    assert stats.chisquare(counts[weights > 0], 1000 * weights[weights > 0]).pvalue > 1e-3

    assert (sampler.sample((100, 150)) != draws).any()
    xp.random.seed(1)
    assert (sampler.sample_xp(xp, (100, 150)) == draws).all()
    assert [sampler.sample(shape).shape for shape in [(), 3, (0, 2)]] == [(), (3,), (0, 2)]


@pytest.mark.gpu
def test_a_sampler_draws_only_on_its_own_device():
    sampler = WalkerAlias([0, 1])
    with pytest.raises(ValueError, match="the sampler is on @numpy"):
        sampler.sample_gpu(2)
    assert chainer_lite.cuda.to_cpu(sampler.to_gpu().sample_gpu(2)).tolist() == [1, 1]
    assert type(sampler.to_cpu().sample(2)) is np.ndarray


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([], "must be a list or vector"),
        ({0: 1}, "is a dict"),
        ([[1, 2]], r"of shape \(1, 2\)"),
        ([1, -1], r"probs\[1\] is -1"),
        ([np.nan, 1], r"probs\[0\] is nan"),
        ([0, 0], "all zero"),
    ],
)
def test_bad_probabilities_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        WalkerAlias(weights)
