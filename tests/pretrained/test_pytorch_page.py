"""The defaults that docs/pytorch.md says differ: with its remedies, the results are PyTorch's."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L

pytestmark = pytest.mark.pretrained

X = np.random.RandomState(0).randn(4, 3, 5, 5).astype("f") / 100
T = np.array([0, -100, 2, 1])

CASES = {
    "concat": (lambda nn, x: x.tile(2, 1, 1, 1), lambda **k: F.concat([X, X], **k), {"axis": 0}),
    "pooling": (
        lambda nn, x: nn.MaxPool2d(2)(x),
        lambda **k: F.max_pooling_2d(X, 2, **k),
        {"cover_all": False},
    ),
    "batch": (
        lambda nn, x: nn.BatchNorm2d(3)(x),
        lambda **k: L.BatchNormalization(3, **k)(X),
        {"eps": 1e-5},
    ),
    "layer": (
        lambda nn, x: nn.LayerNorm(5)(x),
        lambda **k: L.LayerNormalization(5, **k)(X),
        {"eps": 1e-5},
    ),
    "slope": (lambda nn, x: nn.LeakyReLU()(x), lambda **k: F.leaky_relu(X, **k), {"slope": 0.01}),
    "std": (lambda nn, x: x.std(1), lambda **k: F.std(X, 1, **k), {"ddof": 1}),
}


@pytest.mark.parametrize(("theirs", "ours", "remedy"), CASES.values(), ids=CASES)
def test_defaults(theirs, ours, remedy):
    import torch

    expected, default = theirs(torch.nn, torch.from_numpy(X)).detach().numpy(), ours().array
    np.testing.assert_allclose(ours(**remedy).array, expected, atol=1e-5)
    assert default.shape != expected.shape or not np.allclose(default, expected, atol=1e-4)


def test_the_ignored_label():
    import torch

    x = X[:, :, 0, 0]
    expected = torch.nn.functional.cross_entropy(*map(torch.from_numpy, (x, T))).item()
    assert F.softmax_cross_entropy(x, T, ignore_label=-100).item() == pytest.approx(expected)
    with pytest.raises(ValueError, match="-100 is out of range"):
        F.softmax_cross_entropy(x, T)


@pytest.mark.parametrize(("name", "left"), [("weight_decay", 0.9999), ("weight_decay_rate", 0.366)])
def test_the_two_decays(name, left):
    link = L.Parameter(np.ones(1))
    optimizer = chainer_lite.optimizers.AdamW(1e-4, **{name: 0.01}).setup(link)
    for _ in range(100):
        optimizer.update(lambda: F.sum(link.W * 0))
    assert link.W.item() == pytest.approx(left, abs=5e-5)
