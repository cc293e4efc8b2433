"""Comparing a function of `(np, sp, x)` with itself on NumPy and SciPy."""

import numpy as np
import scipy

import chainer_lite.numpy
import chainer_lite.scipy
from chainer_lite import vjp


def ours(f):
    return lambda x: f(chainer_lite.numpy, chainer_lite.scipy, x)


def assert_like_scipy(f, x):
    """The values, shape and dtype, and the slope of the finite values along one direction."""
    x, random = np.array(x, float), np.random.default_rng(0)
    expected = np.asarray(f(np, scipy, x.copy()))
    actual, pull_back = vjp(ours(f), x)
    np.testing.assert_allclose(np.asarray(actual), expected, 1e-11, 1e-12, strict=True)
    is_finite, direction = np.isfinite(expected), random.uniform(-1, 1, x.shape)
    weights = np.asarray(random.uniform(1, 2, expected.shape) * is_finite, expected.dtype)
    above, below = (np.where(is_finite, f(np, scipy, x + h * direction), 0) for h in (1e-6, -1e-6))
    slope = np.sum(weights * (above - below)).real / 2e-6
    np.testing.assert_allclose(np.sum(pull_back(weights)[0] * direction), slope, 1e-6, 1e-7)
