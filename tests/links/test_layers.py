import numpy as np
import pytest
from chainer_lite.utils.type_check import InvalidType

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.helpers import assert_close, f32, i32
from tests.ops import windows


@pytest.mark.parametrize("arguments", [(6, 2), (None, 2), (2,)])
def test_linear(arguments):
    link, x = L.Linear(*arguments, initial_bias=1), np.random.rand(4, 2, 3).astype("f")
    assert_close(link(x), x.reshape(4, 6) @ link.W.array.T + 1)


def test_a_bad_first_input_leaves_the_size_open():
    link = L.Linear(2)
    with pytest.raises(InvalidType, match="batch axis"):
        link(f32(1, 2, 3))
    assert link(f32([1, 2, 3])).shape == (1, 2)


def test_first_backward_needs_no_cleargrads():
    link = L.Linear(1, 1)
    link(f32([2])).backward()
    assert_close(link.W.grad, [[2]])


def test_an_override_of_initialize_params_is_used():
    class Doubling(L.Linear):
        def _initialize_params(self, in_size):
            super()._initialize_params(in_size)
            self.W.array[...] = 2

    assert_close(Doubling(1)(f32([1, 2])), [[6]])


@pytest.mark.parametrize("arguments", [(4, 6, (3, 2)), (None, 6, (3, 2)), (6, (3, 2))])
def test_convolution(arguments):
    options = {"stride": 2, "pad": (1, 0), "dilate": (1, 2), "groups": 2}
    link, x = (
        L.Convolution2D(*arguments, initial_bias=1, **options),
        np.random.rand(2, 4, 5, 6).astype("f"),
    )
    y = link(x)
    assert_close(y, windows.convolution(x, link.W.array, link.b.array, **options), atol=1e-6)
    assert_close(L.Convolution2D.from_params(link.W, link.b.array, **options)(x), y, rtol=0)


def test_from_params(xp):
    W = xp.array([[1.0, 2.0], [3.0, 4.0]])
    assert_close(L.Linear.from_params(W)(xp.ones((1, 2))), [[3, 7]])
    assert L.Linear.from_params(W, nobias=True).b is None
    assert_close(L.EmbedID.from_params(W, ignore_label=0)(xp.asarray(i32(1, 0))), [[3, 4], [0, 0]])
    with pytest.raises(InvalidType, match="b must have shape"):
        L.Linear.from_params(W, xp.ones(3))


@pytest.mark.parametrize("options", [{"size": 3}, {"axis": (0, 2)}])
def test_batch_normalization_keeps_running_statistics(options, device):
    link, x = (
        L.BatchNormalization(**options, decay=0.75, initial_gamma=2).to_device(device),
        np.random.rand(4, 3, 5).astype("f"),
    )
    link(device.send(x))
    link(device.send(x[:0]))
    mean, var = x.mean((0, 2)) / 4, 0.75 + x.var((0, 2), ddof=1) / 4
    assert_close(link.avg_mean, mean)
    assert_close(link.avg_var, var)
    with chainer_lite.using_config("train", False):
        expected = 2 * (x - mean[:, None]) / np.sqrt(var[:, None] + 2e-5)
        assert_close(link(device.send(x)), expected, atol=1e-6)


def test_finetuning_averages_batches_equally():
    link, batches = (
        L.BatchNormalization(2, use_gamma=False, use_beta=False),
        np.random.rand(4, 5, 2).astype("f"),
    )
    link(batches[0], finetune=True)
    link.start_finetuning()
    for x in batches[1:]:
        link(x, finetune=True)
    with chainer_lite.using_config("in_recomputing", True):
        link(batches[0], finetune=True)
    assert_close(link.avg_mean, batches[1:].mean((0, 1)))
    assert (link.N, list(link.params())) == (3, [])


def test_batch_normalization_warns_of_a_batch_of_one():
    with pytest.warns(UserWarning, match="over one value"):
        assert_close(L.BatchNormalization(2, initial_beta=3)(f32([1, 2])), [[3, 3]])


def test_mixed16_keeps_statistics_in_float32(device):
    with chainer_lite.using_config("dtype", chainer_lite.mixed16):
        model = chainer_lite.Sequential(L.Linear(2, 3), L.BatchNormalization(3)).to_device(device)
    y = model(device.send(np.random.rand(4, 2).astype("e")))
    F.sum(y * y).backward()
    assert (y.dtype, model[0].W.grad.dtype, model[1].gamma.grad.dtype, model[1].avg_var.dtype) == (
        "e",
        "e",
        "f",
        "f",
    )


def test_training_does_not_change_an_earlier_inference_graph(xp):
    link = L.BatchNormalization(1, eps=0).to_device(-1 if xp is np else 0)
    x = chainer_lite.Variable(xp.ones((1, 1), "f"))
    with chainer_lite.using_config("train", False):
        y = link(x)
    link(xp.array([[0], [50]], "f"))
    y.backward()
    assert x.grad.item() == 1
