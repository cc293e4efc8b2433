"""Random masks, and the memory that products of three factors take."""

import numpy as np
import pytest

from chainer_lite import Variable
from chainer_lite import functions as F
from chainer_lite.kernels.linalg import dropconnect
from tests.helpers import assert_close, host
from tests.ops.memory import peak_memory
from tests.tape import recording


@pytest.mark.parametrize("by_example", [True, False])
def test_a_random_mask_serves_both_passes(by_example, xp, monkeypatch):
    monkeypatch.setattr(dropconnect, "_DRAWS_AT_ONCE", 999)
    x, W = Variable(xp.ones((3, 50), "f")), Variable(xp.ones((40, 50), "f"))
    y = F.simplified_dropconnect(x, W, ratio=0.2, use_batchwise_mask=by_example)
    mask = np.broadcast_to(host(y.creator.get_retained_inputs()[2]), (3, 40, 50))
    F.sum(y).backward()
    assert_close(mask.mean(), 0.8, rtol=0.04)
    assert (mask[0] != mask[1]).any() == by_example
    for axis, result in enumerate((W.grad, x.grad, y)):
        assert_close(result, mask.sum(axis) * 1.25)


def test_a_replay_draws_another_mask():
    x, W = np.ones((2, 1), "f"), np.ones((50, 1), "f")
    with recording([x]) as tape:
        y = F.simplified_dropconnect(x, W).array
    assert (tape.replay([x], [y])[0] != y).any()


def test_dropconnect_makes_no_weights_for_each_example():
    x, W = Variable(np.ones((100, 100), "f")), Variable(np.ones((100, 100), "f"))
    mask = np.ones((100, 100, 100), bool)
    peak = peak_memory(lambda: F.sum(F.simplified_dropconnect(x, W, mask=mask)).backward())
    assert peak < mask.nbytes


@pytest.mark.parametrize("sizes", [(100, 2, 2), (2, 100, 2), (2, 2, 100), (60, 60, 1)])
def test_bilinear_takes_the_smallest_intermediate(sizes):
    left, right, outputs = sizes
    inputs = [Variable(np.ones(shape, "f")) for shape in ((500, left), (500, right), sizes)]
    largest = max(left * right, left * outputs, right * outputs)
    assert peak_memory(lambda: F.bilinear(*inputs)) < 500 * largest * 4 * 0.75


def test_bilinear_keeps_float32_between_its_steps(xp):
    e = xp.full((1, 1), 2**10, "e")
    assert_close(F.bilinear(e, e, xp.full((1, 1, 4), 2**-10, "e")), [[2**10] * 4])
