"""Functions of logits that are very large, infinite, ignored or float16."""

import numpy as np
import pytest
from scipy import special

import chainer_lite
from chainer_lite import Variable
from chainer_lite import functions as F
from tests.helpers import assert_close, f32, gradient_of, host, i32

INF = np.inf


def test_logsumexp_of_extreme_rows(device):
    x = Variable(device.send(f32([-INF, -INF], [INF, 0], [-INF, 2], [1e30, 1e30], [3e38, -3e38])))
    assert_close(F.logsumexp(x, 1), [-INF, INF, 2, 1e30, 3e38])
    shares = [[0.5, 0.5], [1, 0], [0, 1], [0.5, 0.5], [1, 0]]
    assert_close(chainer_lite.grad([F.logsumexp(x, 1)], [x])[0], shares)


def test_logsumexp_passes_nan_on(device):
    y = F.logsumexp(device.send(f32([np.nan, INF], [0, 0])), 1)
    assert np.isnan(host(y)).tolist() == [True, False]


def test_logsumexp_of_nothing(device):
    x = device.send(np.zeros((2, 0), "f"))
    assert_close(F.logsumexp(x, 1), [-INF, -INF])
    assert_close(F.logsumexp(x), -INF)
    assert gradient_of(F.logsumexp, x).shape == (2, 0)


def test_float16_logits_are_summed_in_float32(device):
    x = device.send(np.zeros((1, 70000), "e"))
    assert_close(F.logsumexp(x), np.log(70000), rtol=1e-3)
    labels = device.send(np.ones(x.shape, "i"))
    assert_close(F.sigmoid_cross_entropy(x - 2, labels), -special.log_expit(-2), rtol=1e-3)


def test_log_softmax_sums_its_float16_gradient_in_float32(device):
    x = Variable(device.send(np.zeros((1, 2), "e")))
    (gx,) = chainer_lite.grad([F.log_softmax(x)], [x], [device.send(np.float16([[60000, 40000]]))])
    assert_close(gx, [[10000, -10000]], rtol=2e-3)


@pytest.mark.parametrize("double", [False, True])
def test_sigmoid_cross_entropy_of_extreme_logits(double, device):
    x = Variable(device.send(f32(INF, -INF, INF, 1e30, 40, -40, 0, np.nan, INF)))
    t = device.send(i32(1, 0, 0, 0, 1, 0, 1, -1, -1))
    losses = F.sigmoid_cross_entropy(x, t, reduce="no")
    F.sum(losses).backward(enable_double_backprop=double)
    tail = special.expit(-40)
    assert_close(losses, [0, 0, INF, 1e30, tail, tail, np.log(2), 0, 0])
    assert_close(x.grad, [0, 0, 1, 1, -tail, tail, -0.5, 0, 0])
    if double:
        (curvature,) = chainer_lite.grad([x.grad_var], [x])
        assert_close(curvature, [0, 0, 0, 0, tail, tail, 0.25, 0, 0])


def test_sigmoid_cross_entropy_with_all_labels_ignored(device):
    x, t = device.send((f32(1, 2), i32(-1, -1)))
    assert_close(F.sigmoid_cross_entropy(x, t), 0)
    assert_close(gradient_of(lambda x: F.sigmoid_cross_entropy(x, t), x), [0, 0])


@pytest.mark.gpu
def test_a_bad_binary_label_gives_nan_on_a_gpu():
    x, t = chainer_lite.cuda.to_gpu((f32(1, 1, 1, 1), i32(-2, -1, 1, 2)))
    losses = F.sigmoid_cross_entropy(x, t, reduce="no")
    assert np.isnan(host(losses)).tolist() == [True, False, False, True]
