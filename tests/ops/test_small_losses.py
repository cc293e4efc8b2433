"""The small losses at kinks, at extremes and in float16."""

import numpy as np
import pytest
from scipy import special

import chainer_lite
from chainer_lite import functions as F
from tests.helpers import assert_close, f32, gradient_of, host, i32

clustering_loss = F.discriminative_margin_based_clustering_loss


def test_float16_losses_overflow_only_if_their_result_does(xp):
    x, zeros = xp.zeros((100, 2), "e"), xp.zeros((100, 2), "e")
    x[0, 0] = 400  # its square is beyond float16
    similar = xp.ones(100, "i")
    assert_close(F.mean_squared_error(x, zeros), 800)
    assert_close(gradient_of(lambda x: F.mean_squared_error(x, zeros), x)[0], [4, 0])
    assert_close(F.contrastive(x, zeros, similar), 800)
    assert_close(F.triplet(x, zeros, x, 1), 1601, rtol=1e-3)
    assert_close(F.hinge(x, similar, "L2"), (401**2 + 199) / 100, rtol=1e-3)
    assert_close(F.gaussian_kl_divergence(x, zeros, "mean"), 400)
    assert_close(F.cross_covariance(x, x, "no"), [[1584, 0], [0, 0]])
    assert_close(F.mean_absolute_error(zeros + 1000, zeros), 1000)


def test_kinks_have_a_gradient_of_zero(xp):
    x, zeros = xp.asarray(f32([1, -1])), xp.zeros(1, "i")
    for loss in (
        lambda v: F.absolute_error(v, x),
        lambda v: F.hinge(v, zeros),
        lambda v: F.triplet(v, x, x + xp.asarray(f32([1, 0])), margin=1),
        lambda v: F.contrastive(v, x, zeros),
    ):
        assert_close(gradient_of(loss, x), [[0, 0]])


def test_contrastive_is_smooth_where_a_similar_pair_coincides(xp):
    x = chainer_lite.Variable(xp.ones((1, 2), "f"))
    loss = F.contrastive(x, x.array, xp.ones(1, "i"))
    (gx,) = chainer_lite.grad([loss], [x], enable_double_backprop=True)
    assert_close(chainer_lite.grad([gx], [x])[0], [[1, 1]])


@pytest.mark.parametrize("norm", [1, 2])
def test_clustering_gradient_where_each_pixel_is_its_centre(norm, xp):
    labels = xp.asarray(i32([[0, 1, 2]]))

    def loss(x):
        return sum(clustering_loss(x, labels, 0.5, 5, 2, norm, gamma=1))

    # (10 - (b - a)) ** 2 + (a + b) / 2, at a = 3 and b = 10
    assert_close(gradient_of(loss, xp.asarray(f32([[[1, 3, 10]]]))), [[[[0, 6.5, -5.5]]]])


def test_huber_loss_of_an_error_whose_square_overflows(xp):
    x, t = xp.asarray(f32(1e30, -np.inf)), xp.zeros(2, "f")
    assert_close(F.huber_loss(x, t, 2, "no"), [2e30, np.inf])
    assert_close(gradient_of(lambda x: F.huber_loss(x, t, 2, "no"), x), [2, -2])


def test_bernoulli_nll_of_extreme_logits(xp):
    x, y = xp.asarray(f32(1, 0, 1, 1, 0)), xp.asarray(f32(np.inf, -np.inf, -np.inf, 30, 1e30))
    tail = special.expit(-30)
    assert_close(F.bernoulli_nll(x, y, "no"), [0, 0, np.inf, tail, 1e30])
    assert_close(gradient_of(lambda y: F.bernoulli_nll(x, y, "no"), y), [0, 0, -1, -tail, 1])


def test_gaussian_kl_divergence_near_the_prior(xp):
    ln_var = xp.asarray(f32(1e-4))
    assert_close(F.gaussian_kl_divergence(0, ln_var), 1e-8 / 4, rtol=1e-2)
    assert_close(gradient_of(lambda v: F.gaussian_kl_divergence(0, v), ln_var), [5.00025e-5])


def test_plain_arrays_take_the_dtype_of_a_variable_in_a_likelihood(xp):
    mean = chainer_lite.Variable(xp.zeros(2, "f"))
    assert F.gaussian_nll(xp.zeros(2), mean, xp.zeros(2)).dtype == "f"
    with pytest.raises(TypeError, match="gaussian_nll: x is float16 but mean is float32"):
        F.gaussian_nll(chainer_lite.Variable(xp.zeros(2, "e")), mean, 0)


@pytest.mark.gpu
def test_a_wrong_label_gives_nan_on_a_gpu():
    x, t = chainer_lite.cuda.to_gpu([f32([1, 2], [3, 4]), i32(1, 3)])
    assert np.isnan(host(F.hinge(x, t, reduce="no"))).tolist() == [[False] * 2, [True] * 2]
    assert np.isnan(host(F.contrastive(x, 2 * x, t, reduce="no"))).tolist() == [False, True]
    assert np.isnan(list(map(host, clustering_loss(x[None], t[None], 1, 1, 2)))).all()
