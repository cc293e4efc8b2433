"""Comparing a decorated function with the undecorated one on plain arrays."""

import numpy as np

import chainer_lite
from chainer_lite import functions as F
from tests.helpers import host

X = np.array([-1.7, -0.6, -0.2, 0.3, 0.8, 1.9])


def assert_same(actual, expected, rtol=1e-12, atol=0):
    actual, expected = host(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)


def differences(function, arrays, index, step=1e-6):
    """Central differences of an elementwise function, by one of its arguments."""

    def moved(change):
        return 1.0 * function(*[x + change * (at == index) for at, x in enumerate(arrays)])

    return (moved(step) - moved(-step)) / (2 * step)


def gradients(function, *arrays, **keywords):
    """Those of the sum, with zeros for an input that gets none."""
    inputs = list(map(chainer_lite.Variable, arrays))
    F.sum(function(*inputs, **keywords)).backward()
    return [np.zeros(x.shape) if x.grad is None else host(x.grad) for x in inputs]


def check(function, *arrays, send=np.asarray):
    """Check the value and the gradients, for arrays of one shape."""
    decorated, sent = chainer_lite.elementwise(function), list(map(send, arrays))
    assert_same(decorated(*sent), function(*arrays))
    for index, gradient in enumerate(gradients(decorated, *sent)):
        assert_same(gradient, differences(function, arrays, index), 1e-6, 1e-8)
