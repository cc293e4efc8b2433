import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.link_hooks import SpectralNormalization, WeightStandardization
from tests.helpers import assert_close, host


def standardized(W, eps=1e-5):
    W, axes = host(W).astype(np.float64), tuple(range(1, W.ndim))
    return (W - W.mean(axes, keepdims=True)) / np.sqrt(W.var(axes, keepdims=True) + eps)


class Showing(ch.Link):
    """Returns the weight that its forward sees, after calling `first`."""

    def __init__(self, array):
        super().__init__()
        with self.init_scope():
            self.V = ch.Parameter(array)
        self.add_hook(WeightStandardization(eps=0.1, weight_name="V", name="mine"))

    def forward(self, first=lambda: None):
        first()
        return self.V


def test_value_and_gradient(device):
    W, gy = np.random.randn(2, 3, 2, 2)
    link = Showing(device.send(W))
    parameter = link.V
    y = link()
    assert_close(y, standardized(W, 0.1), 1e-10)
    F.sum(y * device.send(gy)).backward()
    (slopes,) = ch.gradient_check.numerical_grad(lambda: (standardized(W, 0.1),), [W], [gy], 1e-6)
    assert_close(parameter.grad, slopes, 1e-6, 1e-8)
    assert link.V is parameter
    assert list(link.local_link_hooks) == ["mine"]


def test_float16_is_standardized_in_float32():
    y = Showing(np.array([[-60000, 60000]], np.float16))()
    assert (y.dtype, y.array.tolist()) == (np.float16, [[-1, 1]])


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: L.Linear(2), {"n_batch_axes": 2}),
        (lambda: L.Convolution2D(2, 2), {}),
        (lambda: L.DepthwiseConvolution2D(None, 2, 2), {}),
        (lambda: L.LocalConvolution2D(None, 2, ksize=2), {}),
        (lambda: L.SimplifiedDropconnect(None, 2), {"train": False}),
    ],
)
def test_a_lazy_weight_is_standardized_from_the_first_call(make, options):
    link, x = make().add_hook(WeightStandardization()), np.random.rand(1, 3, 2, 2).astype("f")
    y = link(x, **options)
    link.delete_hook("WeightStandardization")
    link.W.array[...] = standardized(link.W.array)
    assert_close(y, link(x, **options), 1e-5, 1e-5)


def test_a_link_that_calls_itself():
    link = Showing(W := np.random.randn(2, 3))
    assert_close(link(first=link), standardized(W, 0.1))
    assert link.V.array is W


def test_the_parameter_is_back_after_an_error():
    link = Showing(W := np.random.randn(2, 3))
    with pytest.raises(ZeroDivisionError):
        link(lambda: 1 / 0)
    assert link.V.array is W


@pytest.mark.parametrize("standardizes_first", [True, False])
def test_together_with_spectral_normalization(standardizes_first):
    def normalized(W):
        return W / np.linalg.norm(W, 2)

    link = Showing(W := np.random.randn(2, 3))
    link.add_hook(SpectralNormalization(100, eps=0, weight_name="V"))
    expected = normalized(standardized(W, 0.1))
    if not standardizes_first:
        hook = link.local_link_hooks["mine"]
        link.delete_hook("mine")
        link.add_hook(hook)
        expected = standardized(normalized(W), 0.1)
    assert_close(link(), expected)
    assert_close(link(first=link), expected)
    assert link.V.array is W


def test_misuse():
    with pytest.raises(NotImplementedError, match="add_hook"), WeightStandardization():
        pass
    with pytest.raises(ValueError, match="BatchNormalization has no weight 'W'"):
        L.BatchNormalization(2).add_hook(WeightStandardization())
    with pytest.raises(ValueError, match="at least 2 axes"):
        Showing(np.ones(3))()
    with pytest.raises(ValueError, match=r"Showing\.V has no shape yet"):
        Showing(None)()
