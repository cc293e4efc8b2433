"""Values and gradients at ties, zeros, infinities and the limits of float16."""

import numpy as np
import pytest
from scipy import special

import chainer_lite
from chainer_lite import Variable
from chainer_lite import functions as F
from tests.helpers import assert_close, f32, gradient_of, host, i32

INF = np.inf


@pytest.mark.parametrize("extreme", [F.max, F.min])
def test_ties_share_one_gradient(extreme, device):
    assert_close(gradient_of(extreme, device.send(f32(2, 2, 2, 2))), [0.25] * 4)


def test_the_first_of_tied_pixels_wins(device):
    x = device.send(np.ones((1, 1, 2, 2), "f"))
    assert_close(gradient_of(lambda x: F.max_pooling_2d(x, 2), x), [[[[1, 0], [0, 0]]]])


def test_nan_passes_through_maxima(device):
    x = device.send(f32([[[1, np.nan], [3, 2]]]).reshape(1, 1, 2, 2))
    y, taps = F.max_pooling_2d(x, 2, return_indices=True)
    assert np.isnan([y.item(), F.max(x).item(), F.relu(x)[0, 0, 0, 1].item()]).all()
    assert taps.item() == 1


def test_an_unused_element_blocks_an_infinite_gradient(device):
    with np.errstate(divide="ignore"):
        assert_close(gradient_of(lambda x: F.sqrt(F.relu(x)), device.send(f32(-1, 4))), [0, 0.25])
        assert_close(gradient_of(lambda x: F.sqrt(F.max(x)), device.send(f32(-1, 0))), [0, INF])


def test_powers_are_smooth_at_zero(device):
    zero = device.send(f32(0, 0, 0))
    assert_close(gradient_of(lambda x: x**0 + x**1 + x**2, zero), [1, 1, 1])
    assert_close(gradient_of(lambda x: x ** device.send(f32(0, 1, 2)), zero), [0, 1, 0])
    assert_close(gradient_of(lambda x: zero**x + 0**x, device.send(f32(1, 2, 3))), [0, 0, 0])


def test_sigmoid_keeps_its_tails(device):
    x = f32(-1000, -80, -20, 20, 1000)
    assert_close(F.sigmoid(device.send(x)), special.expit(x.astype("d")))


def test_cross_entropy_of_large_equal_logits(device):
    x, t = device.send((f32([1e8, 1e8]), i32(0)))
    assert_close(F.softmax_cross_entropy(x, t), np.log(2))
    assert_close(gradient_of(lambda x: F.softmax_cross_entropy(x, t), x), [[-0.5, 0.5]])


@pytest.mark.parametrize("double", [False, True])
def test_ignored_rows_may_hold_anything(double, device):
    x = Variable(device.send(f32([INF, np.nan], [-INF, -INF], [0, -INF], [INF, 0])))
    loss = F.softmax_cross_entropy(x, device.send(i32(-1, -1, 0, 0)))
    loss.backward(enable_double_backprop=double)
    assert_close(loss, 0)
    assert_close(x.grad, np.zeros((4, 2)))


def test_all_labels_ignored(device):
    x, t = device.send((f32([1, 2]), i32(-1)))
    assert_close(gradient_of(lambda x: F.softmax_cross_entropy(x, t), x), [[0, 0]])


@pytest.mark.gpu
@pytest.mark.parametrize("label", [-2, 3, 2**30])
def test_a_bad_label_gives_nan_on_a_gpu(label):
    x, t = chainer_lite.cuda.to_gpu((np.ones((3, 3), "f"), i32(0, label, 1)))
    losses = F.softmax_cross_entropy(x, t, reduce="no", class_weight=x[0])
    assert np.isnan(host(losses)).tolist() == [False, True, False]
    assert np.isnan(host(F.embed_id(t, x))).all(1).tolist() == [False, True, False]
    assert_close(gradient_of(lambda W: F.embed_id(t, W), x)[:, 0], [1, 1, 0])


def test_float16_is_summed_in_float32(device):
    ones = device.send(np.ones((5000, 2), "e"))
    assert_close(F.sum(ones, 0), [5000, 5000])
    assert_close(F.mean(ones * 1000), 1000)
    assert_close(F.matmul(ones, ones, transa=True), np.full((2, 2), 5000))
    assert_close(gradient_of(lambda b: ones + b, ones[0]), [5000, 5000])
    assert_close(gradient_of(lambda W: W[[0] * 5000], ones[0]), [5000, 0])
    assert_close(
        F.average_pooling_2d(ones.reshape(1, 1, 100, 100)[..., :8, :8] * 60000, 8), [[[[60000]]]]
    )


def test_batch_statistics_survive_a_large_mean(device):
    x = (10000 + np.random.standard_normal((4000, 2))).astype("f")
    y = F.batch_normalization(*device.send((x, f32(1, 1), f32(0, 0))), eps=0)
    wide = x.astype("d")
    assert_close(y, (wide - wide.mean(0)) / wide.std(0), atol=2e-3)


def test_dropout(device):
    x = Variable(device.send(np.ones(4000, "f")))
    y, mask = F.dropout(x, 0.2, return_mask=True)
    F.sum(y).backward()
    assert set(host(y)) == {0, 1.25}
    assert_close(F.mean(y), 1, rtol=0.03)
    assert_close([host(mask), host(x.grad)], [host(y)] * 2)
    assert (host(F.dropout(x, 0.2)) != host(y)).any()
    with chainer_lite.using_config("train", False):
        assert F.dropout(x) is x


def test_weights_are_converted_to_the_dtype_of_the_input():
    W = Variable(f32([2]))
    y = F.linear(np.full((1, 1), 3.0), W)
    y.backward()
    assert (y.dtype, W.grad.dtype, W.grad.item()) == (np.float64, np.float32, 3)
    assert F.matmul(W, np.ones((1, 1))).dtype == np.float64


def test_an_embeddings_gradient_is_sparse_until_read(device):
    W = Variable(device.send(np.zeros((4, 1), "f")))
    ids = device.send(i32(1, 1, 3))
    (F.sum(F.embed_id(ids, W)) + F.sum(F.embed_id(ids[:1], W))).backward()
    ids[...] = 0  # the caller refills its buffer
    assert not hasattr(W._grad, "dtype")
    (F.sum(F.embed_id(ids[:1], W * 2)) + F.sum(W)).backward()
    assert_close(W.grad, [[3], [4], [1], [2]])
