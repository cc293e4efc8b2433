"""A check of a function that is linear in its argument, against the library's own."""

import numpy as np

from chainer_lite import vjp


def random_array(shape, dtype=float, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return np.asarray(real + 1j * imag if np.dtype(dtype).kind == "c" else real, dtype)


def assert_same_linear_map(ours, theirs, x, label=""):
    """The values agree, and the `vjp` is the transpose of theirs."""
    y, pull_back = vjp(ours, x)
    np.testing.assert_allclose(y, theirs(x), 1e-11, 1e-11, err_msg=label, strict=True)
    t, g = random_array(x.shape, x.dtype, 1), random_array(y.shape, y.dtype, 2)
    (gx,) = pull_back(g)
    assert (gx.shape, gx.dtype) == (x.shape, x.dtype), label
    np.testing.assert_allclose(
        np.sum(gx * t).real, np.sum(g * theirs(t)).real, 1e-10, 1e-10, err_msg=label
    )
