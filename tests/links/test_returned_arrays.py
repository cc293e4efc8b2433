"""Plain arrays that links and functions return are not frozen into a compiled function."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.utils import CooMatrix


@pytest.mark.parametrize("transpose", [False, True])
def test_best_path(transpose):
    link = L.CRF1d(3)

    @chainer_lite.compile
    def first_label(x):
        score, path = link.argmax([x], transpose)
        return score * 0 + int(path[0][0])

    labels = [0, 0, 0, 0, 1, 2]
    with pytest.warns(RuntimeWarning, match="reads a traced value"):
        assert [float(first_label(np.eye(3, dtype="f")[[k]])) for k in labels] == labels


@pytest.mark.parametrize("method", ["__call__", "forward"])
def test_negative_samples(method):
    link = L.NegativeSampling(2, [1, 1, 1], 1)

    @chainer_lite.compile
    def first_sample(x, t):
        loss, samples = getattr(link, method)(x, t, return_samples=True)
        return loss * 0 + int(samples[0, 0])

    x, labels = np.ones((1, 2), "f"), [0, 0, 0, 0, 1, 2]
    with pytest.warns(RuntimeWarning, match="reads a traced value"):
        assert [float(first_sample(x, np.array([k], "i"))) for k in labels] == labels


@pytest.mark.parametrize(
    "array_of",
    [
        lambda x: F.rrelu(x, return_r=True)[1],
        lambda x: CooMatrix(x, np.arange(2), np.arange(2), (2, 2)).to_dense()[0],
    ],
)
def test_a_branch_on_the_array_is_noticed(array_of):
    run = chainer_lite.compile(lambda x: F.tanh(x) if array_of(x)[0] > 0 else F.exp(x))
    with pytest.warns(RuntimeWarning, match="reads a traced value"):
        [run(np.ones(2, "f")) for _ in range(4)]
