"""The gradient of a weight that several ops use, which backprop sums in one product."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable
from chainer_lite import functions as F
from tests.helpers import assert_close


@pytest.mark.parametrize("batches", [[3], [3, 1, 0, 2], [200, 100, 7], [5, 300, 5], [300, 5]])
@pytest.mark.parametrize("is_leaf", [True, False])
@pytest.mark.parametrize("other_use", [None, "first", "last", "embedding"])
def test_uses_of_any_size_and_kind_add_up(batches, is_leaf, other_use, device):
    rng = np.random.default_rng(0)
    leaves = [Variable(device.send(rng.standard_normal(shape))) for shape in [(4, 6), (4,)]]
    W, b = leaves if is_leaf else [leaf + 0 for leaf in leaves]
    pairs = [(rng.standard_normal((n, 6)), rng.standard_normal((n, 4))) for n in batches]
    terms = [F.sum(F.linear(device.send(x), W, b) * device.send(gy)) for x, gy in pairs]
    gW, gb = sum(gy.T @ x for x, gy in pairs), sum(gy.sum(0) for _, gy in pairs)
    if other_use == "embedding":
        terms.insert(1, F.sum(F.embed_id(device.send(np.array([2, 2])), W)))
        gW[2] += 2
    elif other_use:
        terms.insert(0 if other_use == "first" else len(terms), F.sum(W) + F.sum(b))
        gW, gb = gW + 1, gb + 1

    loss = sum(terms)
    for actual, expected in zip(chainer_lite.grad([loss], [W, b]), (gW, gb), strict=True):
        assert_close(actual, expected, atol=1e-12)
    for count in (1, 2):
        loss.backward()
        for leaf, expected in zip(leaves, (gW, gb), strict=True):
            assert_close(leaf.grad, count * expected, atol=1e-12)


class DoubleGradientInPlace(chainer_lite.Function):
    def forward(self, inputs):
        return (inputs[0].copy(),)

    def backward(self, inputs, grad_outputs):
        (gy,) = grad_outputs
        gy *= 2
        return (gy,)


def test_a_users_op_that_overwrites_a_gradient_does_not_reach_a_waiting_sum():
    x, W, skip = np.ones((3, 2)), Variable(np.ones((2, 2))), Variable(np.ones((3, 2)))
    y = F.linear(x * Variable(np.ones(1)), W) + DoubleGradientInPlace()(skip)
    y.grad = np.ones((3, 2))
    y.backward()
    assert_close(W.grad, np.full((2, 2), 3))


class ReuseOutputInBackward(chainer_lite.Function):
    def forward(self, inputs):
        self.buffer = inputs[0].copy()
        return (self.buffer,)

    def backward(self, inputs, grad_outputs):
        self.buffer[...] = grad_outputs[0]
        return (self.buffer,)


@pytest.mark.parametrize("uses", [1, 3])
def test_nor_does_one_that_overwrites_its_output(uses):
    x, W = ReuseOutputInBackward()(Variable(np.ones((3, 2)))), Variable(np.ones((2, 2)))
    sum(F.sum(F.linear(x, W)) for _ in range(uses)).backward()
    assert_close(W.grad, np.full((2, 2), 3 * uses))
