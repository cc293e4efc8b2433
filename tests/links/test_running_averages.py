"""The links that normalize across a batch."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.helpers import assert_close
from tests.ops.samples.normalization import whitening_statistics

LINKS = {
    "plain": lambda: L.BatchNormalization(4),
    "renormalized": lambda: L.BatchRenormalization(4, rmax=10, dmax=10, decay=0.5),
    "decorrelated": lambda: L.DecorrelatedBatchNormalization(4, 2),
}
each_link = pytest.mark.parametrize("make", LINKS.values(), ids=LINKS)


def batches(count):
    return np.random.rand(count, 6, 4).astype("f")


def input_gradient(y, x):
    weights = np.sin(np.arange(y.size, dtype="f")).reshape(y.shape)
    return chainer_lite.grad([F.sum(y * weights)], [x])[0]


def test_renormalization_averages_the_statistics():
    link, (x,) = L.BatchRenormalization(4, decay=0.75, initial_avg_mean=4), batches(1)
    link(x)
    assert_close(link.avg_mean, 3 + x.mean(0) / 4)
    assert_close(link.avg_var, 0.75 + x.var(0, ddof=1) / 4)


def test_decorrelation_averages_the_statistics():
    link, (x,) = L.DecorrelatedBatchNormalization(4, 2, decay=0.75, eps=0.1), batches(1)
    link(x)
    mean, projection = whitening_statistics(x.astype(float), 2, 0.1)
    assert_close(link.avg_mean, mean / 4)
    assert_close(link.avg_projection, 0.75 * np.eye(2) + projection * 6 / 5 / 4, atol=1e-6)


@each_link
def test_finetuning_counts_each_batch_once(make):
    link, xs = make(), batches(3)
    link(xs[0], finetune=True)
    link.start_finetuning()
    for x in (xs[1], xs[1][:0], xs[2]):
        link(x, finetune=True)
    with chainer_lite.using_config("in_recomputing", True):
        link(xs[0], finetune=True)
    assert link.N == 2
    assert_close(link.avg_mean.ravel(), xs[1:].mean((0, 1)))


@each_link
def test_forget_changes_neither_gradients_nor_averages(make):
    link, forgetful = make(), make()
    for x in map(chainer_lite.Variable, batches(2)):
        expected = input_gradient(link(x), x)
        assert_close(input_gradient(F.forget(forgetful, x), x), expected, rtol=0)
        assert_close(forgetful.avg_mean, link.avg_mean, rtol=0)


@each_link
def test_training_leaves_an_earlier_inference_graph_alone(make):
    link, (x, other) = make(), map(chainer_lite.Variable, batches(2))
    with chainer_lite.using_config("train", False):
        expected, y = input_gradient(link(x), x), link(x)
    link(other)
    assert_close(input_gradient(y, x), expected, rtol=0)


@pytest.mark.gpu
def test_renormalization_leaves_nothing_on_the_gpu():
    link, (x,) = L.BatchRenormalization(4, rmax=2).to_device(0), batches(1)
    expected = link(link.device.send(x))
    with chainer_lite.using_config("in_recomputing", True):
        assert_close(link.to_device(-1)(x), expected, atol=1e-5)


def test_forget_with_a_renormalization_that_is_called_twice():
    def gradient(call):
        link = L.BatchRenormalization(2, rmax=9, dmax=9, decay=0.5)
        x = chainer_lite.Variable(np.array([[1, 5], [3, -2], [4, 0]], "f"))
        F.sum(F.sin(call(link, 3 * F.sin(call(link, x))))).backward()
        return x.grad

    assert_close(gradient(F.forget), gradient(lambda link, x: link(x)))
