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


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint64])
def test_labels_of_a_dtype_that_cannot_hold_every_class(dtype, device):
    x = np.random.standard_normal((2, 300)).astype("f")
    t, weights = np.array([127, 0], dtype), np.arange(1.0, 301)
    logits, labels, class_weight = device.send((x, t, weights))

    def losses(x):
        return F.softmax_cross_entropy(x, labels, class_weight=class_weight, reduce="no")

    assert_close(losses(logits), -special.log_softmax(x, 1)[[0, 1], t] * weights[t])
    expected = (special.softmax(x, 1) - np.eye(300)[t]) * weights[t, None]
    assert_close(gradient_of(losses, logits), expected)


def test_softmax_cross_entropy_of_extreme_logits(device):
    x = Variable(device.send(f32([INF, 0], [INF, 0], [INF, INF], [0, -INF], [3e38, -3e38])))
    losses = F.softmax_cross_entropy(x, device.send(i32(0, 1, 1, 1, 0)), reduce="no")
    assert_close(losses, [0, INF, np.log(2), INF, 0])
    expected = [[0, 0], [1, -1], [0.5, -0.5], [1, -1], [0, 0]]
    assert_close(chainer_lite.grad([losses], [x])[0], expected)


def test_float16_cross_entropy_of_many_classes_and_positions(device):
    x, t = device.send((np.zeros((1, 70000), "e"), np.zeros((1, 70000), "i")))
    assert_close(F.softmax_cross_entropy(x, t[:, 0]), np.log(70000), rtol=1e-3)
    pairs = F.broadcast_to(x[:, None], (1, 2, 70000))
    assert_close(F.softmax_cross_entropy(pairs, t), np.log(2), rtol=1e-3)


@pytest.mark.parametrize("dtypes", ["fd", "df"])
def test_soft_targets_of_another_dtype(dtypes):
    x, t = Variable(np.array([[0, 0, -INF]], dtypes[0])), np.array([[0.25, 0.75, 0]], dtypes[1])
    loss = F.softmax_cross_entropy(x, t)
    loss.backward()
    assert (loss.dtype, x.grad.dtype) == (np.float64, x.dtype)
    assert_close(loss, np.log(2))
    assert_close(x.grad, [[0.25, -0.25, 0]])
