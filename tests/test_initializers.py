import numpy as np
import pytest

from chainer_lite import initializers
from chainer_lite.initializers import generate_array
from tests.helpers import assert_close, host

FAN_IN, FAN_OUT = 20 * 6, 50 * 6


@pytest.mark.parametrize(
    ("initializer", "variance", "is_uniform"),
    [
        (initializers.Normal(), 0.05**2, False),
        (initializers.LeCunNormal(2), 4 / FAN_IN, False),
        (initializers.GlorotNormal(), 2 / (FAN_IN + FAN_OUT), False),
        (initializers.HeNormal(), 2 / FAN_IN, False),
        (initializers.HeNormal(fan_option="fan_out"), 2 / FAN_OUT, False),
        (initializers.Uniform(), 0.05**2 / 3, True),
        (initializers.LeCunUniform(), 1 / FAN_IN, True),
        (initializers.GlorotUniform(), 2 / (FAN_IN + FAN_OUT), True),
        (initializers.HeUniform(), 2 / FAN_IN, True),
    ],
)
def test_random_initializers_have_the_published_variance(initializer, variance, is_uniform, xp):
    values = host(generate_array(initializer, (50, 20, 2, 3), xp))
    assert values.dtype == np.float32
    assert_close((values**2).mean(), variance, rtol=0.08)
    assert (abs(values).max() <= np.sqrt(3 * variance)) == is_uniform


def test_numpys_seed_or_a_given_generator_decides():
    expected = np.random.RandomState(0).normal(0, 0.05, 4)
    assert_close(generate_array(initializers.Normal(), (4,), np), expected)
    assert_close(
        generate_array(initializers.Normal(rng=np.random.RandomState(0)), (4,), np), expected
    )


@pytest.mark.parametrize("shape", [(3, 2, 4), (5, 2), (4, 4)])
def test_orthogonal(shape, xp):
    matrix = host(generate_array(initializers.Orthogonal(2), shape, xp)).reshape(shape[0], -1)
    assert_close(np.linalg.svd(matrix, compute_uv=False), [2] * min(matrix.shape))


def test_fixed_initializers(xp):
    assert_close(generate_array(initializers.Constant(np.arange(2)), (2, 2), xp), [[0, 1], [0, 1]])
    assert_close(generate_array(initializers.Identity(3), (2, 2), xp), 3 * np.eye(2))
    assert generate_array(initializers.One("d"), (), xp, dtype="e").dtype == np.float64


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: initializers.Zero("d")(np.empty(1, "f")), "made for float64"),
        (lambda: initializers.Identity()(np.empty((2, 3))), "square"),
        (lambda: initializers.HeNormal()(np.empty(3)), "at least 2 axes"),
        (lambda: initializers.HeNormal(fan_option="in"), "fan_option"),
        (lambda: initializers.Orthogonal(mode="projection")(np.empty((3, 2))), "3 rows"),
        (lambda: initializers.Constant([1]), "number or an array"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
