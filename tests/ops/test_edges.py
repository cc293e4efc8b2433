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


@pytest.mark.parametrize("dtype", [np.int8, np.uint64])
def test_an_embedding_learns_from_ids_of_any_integer_dtype(dtype, device):
    embed = chainer_lite.links.EmbedID(3, 1, initialW=0).to_device(device)
    ids = device.send(np.array([2, 0, 2], dtype))
    chainer_lite.optimizers.SGD(1).setup(embed).update(lambda: F.sum(embed(ids)))
    assert_close(embed.W, [[-1], [0], [-2]])


def test_add_sums_float16_in_float32(xp):
    y = F.add(xp.full(1, 2048, "e"), *[Variable(xp.ones(1, "e"))] * 8)
    assert (y.dtype, y.item()) == ("e", 2056)


@pytest.mark.parametrize("builds_graph", [False, True])
@pytest.mark.parametrize("is_leaf", [False, True])
def test_gradients_of_many_uses_are_summed_in_float32(is_leaf, builds_graph, xp):
    x = Variable(xp.ones(1, "e"))
    h = x if is_leaf else F.identity(x)
    factors = [1] * 8 + [2048] + [1] * 8  # in float16, 2048 + 1 is 2048
    F.sum(F.concat([h * factor for factor in factors], 0)).backward(
        enable_double_backprop=builds_graph
    )
    assert (x.grad.dtype, x.grad.item()) == ("e", 2064)


def test_a_float16_gradient_of_many_uses_has_a_gradient(xp):
    x = Variable(xp.full(1, 3, "e"))
    (gx,) = chainer_lite.grad([x * x * x * x], [x], enable_double_backprop=True)
    gx.backward()
    assert (gx.item(), x.grad.item()) == (4 * 3**3, 12 * 3**2)


def test_sparse_and_dense_float16_gradients_add_up(xp):
    W, ids = Variable(xp.ones((2, 1), "e")), xp.array([1])
    F.sum(F.concat([F.embed_id(ids, W), W * 2, F.embed_id(ids, W), W * 4], 0)).backward()
    assert_close(W.grad, [[6], [8]])


def test_floor_division_needs_no_gradient():
    x = Variable(f32(5))
    assert [(y.item(), y.requires_grad) for y in (x // 2, 11 // x)] == [(2, False)] * 2


def test_power_has_finite_gradients_at_zero(xp):
    x, y = Variable(xp.zeros(2)), Variable(xp.array([1.0, 2.0]))
    F.sum(x**y).backward()
    assert_close([host(x.grad), host(y.grad)], [[1, 0], [0, 0]])


def test_a_ratio_that_is_not_used_may_be_1():
    x = f32([1, 2])
    with chainer_lite.using_config("train", False):
        assert_close(F.dropout(x, 1.0), x)
    assert_close(F.simplified_dropconnect(x, x, ratio=1.0, train=False), [[5]])


def test_ignore_label_may_be_a_whole_float():
    assert F.accuracy(f32([0, 1], [0, 1]), i32(1, 0), ignore_label=0.0).item() == 1


def test_pad_sequence_takes_a_0_dimensional_padding(xp):
    y = F.pad_sequence([xp.ones(2), xp.ones(1)], padding=xp.array(7.0))
    assert_close(y, [[1, 1], [1, 7]])


def test_a_list_of_numpy_integers_indexes_one_axis():
    assert_close(Variable(f32([1, 2], [3, 4]))[list(i32(1, 0))], [[3, 4], [1, 2]])


def test_clustering_loss_pools_an_instance_over_the_batch(xp):
    x = xp.array([[[[0.0, 2, 5]], [[0, 0, 0]]], [[[0, 0, 9]], [[0, 0, 0]]]])
    labels = xp.array([[[1, 1, 0]], [[0, 0, 0]]])
    pull, _, _ = F.discriminative_margin_based_clustering_loss(x, labels, 0, 1.5, 2)
    assert pull.item() == 0.5
