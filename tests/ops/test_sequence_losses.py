"""CTC and CRFs on long, impossible, padded and forbidden sequences."""

import math

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable
from chainer_lite import functions as F
from tests.helpers import assert_close, f32, host, i32
from tests.ops.samples.sequence_losses import crf_losses, spelling_loss

INF = np.inf
ctc = F.connectionist_temporal_classification


def losses_and_derivatives(function, array):
    """The losses, their gradient by kernels and by composition, and a second derivative."""
    x = Variable(array)
    losses = function(x)
    (fused,) = chainer_lite.grad([losses], [x])
    (decomposition,) = chainer_lite.grad([losses], [x], enable_double_backprop=True)
    (second,) = chainer_lite.grad([decomposition * decomposition], [x])
    assert_close(decomposition, fused, atol=1e-6)
    assert np.isfinite(host(second)).all()
    return losses, host(fused), host(second)


def test_an_impossible_example_has_infinite_loss_and_no_gradient(device):
    logits = np.random.standard_normal((2, 4, 3)).astype("f")
    logits[:, 2, 1] = -INF
    # A repeat needs a blank between; there are no frames; the label has no chance; all is well.
    t, durations = device.send((i32([1, 1], [1, 2], [1, 2], [1, 2]), i32(2, 0, 2, 2)))
    losses, gx, second = losses_and_derivatives(
        lambda x: ctc(x, t, 0, durations, reduce="no"), device.send(logits)
    )
    assert_close(losses, [INF, INF, INF, spelling_loss(logits[:, 3], [1, 2], 0)])
    assert not gx[:, :3].any()
    assert not second[:, :3].any()
    chances = np.exp(logits[:, 3]) / np.exp(logits[:, 3]).sum(1, keepdims=True)
    assert_close(gx[:, 3], chances - np.eye(3)[1:], atol=1e-6)


def test_frames_past_the_end_may_hold_anything(device):
    logits = f32([[0, 0]], [[0, 0]], [[np.nan, INF]], [[-INF, -INF]])
    t, durations = device.send((i32([1]), i32(2)))
    loss, gx, _ = losses_and_derivatives(lambda x: ctc(x, t, 0, durations), device.send(logits))
    assert_close(loss, -np.log(3 / 4))
    assert_close(gx[:, 0], [[1 / 6, -1 / 6]] * 2 + [[0, 0]] * 2)


def test_ctc_of_extreme_logits(device):
    logits, t = device.send((f32([[1e30, 1e30, -INF]], [[INF, 0, 0]]), i32([1])))
    loss, gx, _ = losses_and_derivatives(lambda x: ctc(x, t, 0), logits)
    assert_close(loss, np.log(2))
    assert_close(gx[:, 0], [[0.5, -0.5, 0], [0, 0, 0]])


@pytest.mark.parametrize("dtype", ["e", "f"])
def test_a_long_input_keeps_its_digits(dtype, device):
    """With even chances, only the number of paths matters. There are more states than threads."""
    frames, labels, symbols = 300, 130, 4
    x = Variable(device.send(np.zeros((frames, 1, symbols), dtype)))
    loss = ctc(x, device.send(np.resize(i32(1, 2), (1, labels))), 0)
    loss.backward()
    paths = math.comb(frames + labels, 2 * labels)
    tolerance = np.finfo(dtype).eps
    assert_close(loss, frames * math.log(symbols) - math.log(paths), rtol=4 * tolerance)
    starting_blank = math.comb(frames - 1 + labels, 2 * labels) / paths
    first_frame = 1 / symbols - np.array([starting_blank, 1 - starting_blank, 0, 0])
    assert_close(x.grad[0, 0], first_frame, atol=2 * tolerance)


@pytest.mark.gpu
def test_ctc_does_not_depend_on_the_order_of_threads(host_gpu):
    if not host_gpu:
        pytest.skip("only the host GPU can reorder threads")
    host_gpu.reverse_threads = True
    x = np.random.standard_normal((4, 1, 3)).astype("f")
    loss = ctc(*chainer_lite.cuda.to_gpu((x, i32([1, 2]))), 0)
    assert_close(loss, spelling_loss(x[:, 0], [1, 2], 0))


@pytest.mark.gpu
def test_bad_labels_and_lengths_give_nan_on_a_gpu():
    t = i32([1], [3], [-(2**30)], [0], [1], [1], [1], [1])
    durations, lengths = i32(2, 2, 2, 2, 3, -1, 2, 2), i32(1, 1, 1, 1, 1, 1, 2, -1)
    x, t, durations, lengths = chainer_lite.cuda.to_gpu(
        (np.zeros((2, 8, 3), "f"), t, durations, lengths)
    )
    losses = ctc(x, t, 0, durations, lengths, "no")
    assert np.isnan(host(losses)).tolist() == [False] + [True] * 7
    losses = F.crf1d(x[0, :3], x[:, :4], [t[:4, 0], t[4:, 0]], "no")
    assert np.isnan(host(losses)).tolist() == [False, True, True, False]


def test_forbidden_transitions(device):
    """Nothing leads to label 2, and label 1 cannot repeat."""
    cost = f32([0.5, 1, -INF], [-1, -INF, -INF], [0, 2, -INF])
    xs, ys = np.random.standard_normal((3, 2, 3)).astype("f"), i32([2, 0], [1, 1], [0, 1])
    expected = crf_losses(cost.astype("d"), xs, ys)
    assert expected[1] == INF
    cost, xs, ys = device.send((cost, xs, ys))
    losses, gcost, _ = losses_and_derivatives(lambda cost: F.crf1d(cost, xs, ys, "no"), cost)
    assert_close(losses, expected)
    assert_close(gcost[:, 2], [0, 0, 0])
    assert_close(gcost[1, 1], -1)

    scores, path = F.argmax_crf1d(cost, device.send(f32([[0, 9, 1]], [[0, 8, 99]])))
    assert_close(scores, [11])
    assert isinstance(path, list)
    assert [host(labels).tolist() for labels in path] == [[2], [1]]


def test_a_crf_loss_survives_large_scores(device):
    cost, xs = np.zeros((2, 2), "f"), np.full((20, 1, 2), 1e7, "f")
    loss = F.crf1d(*device.send((cost, xs, np.zeros((20, 1), "i"))))
    assert_close(loss, 20 * np.log(2))
