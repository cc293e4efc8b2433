"""What many tests share."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite.backends.arrays import to_host

try:
    import ml_dtypes  # which teaches NumPy the name "bfloat16"
except ImportError:
    ml_dtypes = None

needs_bfloat16 = pytest.mark.skipif(ml_dtypes is None, reason="needs the extra `bfloat16`")
BFLOAT16 = pytest.param("bfloat16", marks=needs_bfloat16)


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def host(value):
    return to_host(chainer_lite.as_array(value))


def assert_close(actual, expected, rtol=1e-5, atol=0):
    """Compare in float64. Shapes must agree, and NaN never matches."""
    actual, expected = host(actual).astype(np.float64), host(expected).astype(np.float64)
    np.testing.assert_allclose(actual, expected, rtol, atol, equal_nan=False, strict=True)


def gradient_of(function, array):
    """The gradient of `sum(function(x))`."""
    x = chainer_lite.Variable(array)
    F.sum(function(x)).backward()
    return x.grad


def link_of(**arrays):
    link = chainer_lite.Link()
    with link.init_scope():
        for name, array in arrays.items():
            setattr(link, name, chainer_lite.Parameter(array))
    return link


class Saver(chainer_lite.Serializer):
    """Saves copies into the dict `stored`, under paths joined with '/'."""

    def __init__(self, stored, path=""):
        self.stored, self.path = stored, path

    def __getitem__(self, key):
        return type(self)(self.stored, f"{self.path}{key.strip('/')}/")

    def __call__(self, key, value):
        self.stored[self.path + key] = None if value is None else host(value).copy()
        return value


class Loader(chainer_lite.Deserializer):
    """Loads what a Saver stored."""

    __init__, __getitem__ = Saver.__init__, Saver.__getitem__

    def __call__(self, key, value):
        stored = self.stored[self.path + key]
        if value is None or stored is None:
            return None if stored is None else stored.copy()
        if not hasattr(value, "device") or np.isscalar(value):
            return type(value)(stored)
        chainer_lite.backends.copyto(value, stored)
        return value


def copy_state(source, target):
    """Save one object and load another from it. Return the keys."""
    stored = {}
    Saver(stored).save(source)
    Loader(stored).load(target)
    return sorted(stored)
