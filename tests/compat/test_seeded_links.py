"""A seed gives a link the initial values that it has in Chainer."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import links as L
from tests.compat import random_links
from tests.helpers import assert_close


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize(
    ("link", "sizes", "shape"),
    [
        (L.Linear, (2,), (1, 3)),
        (L.SimplifiedDropconnect, (2,), (1, 3)),
        (L.Convolution2D, (2, 1), (1, 3, 1, 1)),
        (L.Deconvolution1D, (2, 1), (1, 3, 1)),
    ],
)
def test_a_weight_is_drawn_before_its_bias_unless_it_waits_for_an_input(
    link, sizes, shape, is_lazy
):
    uniform = chainer_lite.initializers.Uniform(1.0)
    np.random.seed(0)
    layer = link(None if is_lazy else 3, *sizes, initialW=uniform, initial_bias=uniform)
    layer(np.ones(shape, "float32"))
    in_order = (layer.b, layer.W) if is_lazy else (layer.W, layer.b)
    drawn = np.concatenate([param.array.ravel() for param in in_order])
    assert_close(drawn, np.random.RandomState(0).uniform(-1, 1, 8))


@pytest.mark.chainer
@pytest.mark.filterwarnings("ignore:invalid value")  # a random running variance can be negative
def test_every_link_draws_as_in_chainer(from_chainer):
    ours, theirs = random_links.results(chainer_lite), from_chainer("-m", random_links.__name__)
    assert ours.keys() == theirs.keys()
    assert len(ours) > 500
    for key, expected in theirs.items():
        np.testing.assert_allclose(ours[key], expected, 1e-5, 1e-5, False, key)
