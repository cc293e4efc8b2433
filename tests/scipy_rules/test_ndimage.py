"""The linear filters of `scipy.ndimage` and `savgol_filter`, in every mode."""

import functools

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

from chainer_lite import grad, vjp
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.scipy import ndimage, signal
from tests.scipy_rules.linear_maps import assert_same_linear_map, random_array

MODES = ["reflect", "mirror", "nearest", "wrap", "constant", "grid-wrap", "grid-mirror"]
CALLS = {
    "gaussian_filter": {"sigma": (2.0, 0, 0.7), "order": (1, 0, 3)},
    "gaussian_filter1d": {"sigma": 3, "axis": 1, "radius": 30},
    "uniform_filter": {"size": (9, 2), "origin": (3, -1), "axes": (2, 0)},
    "uniform_filter1d": {"size": 12},
    "convolve": {"weights": random_array((4, 2, 7)), "origin": (1, 0, -2)},
    "correlate": {"weights": random_array((1, 3, 2))},
    "convolve1d": {"weights": random_array((14,)), "origin": -7},
    "correlate1d": {"weights": random_array((3,)), "axis": 0},
    "laplace": {},
    "sobel": {"axis": 1},
}


@pytest.mark.parametrize("name", CALLS)
def test_every_mode_also_where_the_filter_is_longer_than_the_array(name):
    for mode in MODES:
        ours, theirs = (
            functools.partial(getattr(module, name), mode=mode, **CALLS[name])
            for module in (ndimage, scipy.ndimage)
        )
        dtype = complex if mode == "wrap" else float
        assert_same_linear_map(ours, theirs, random_array((2, 1, 5), dtype), mode)


@pytest.mark.parametrize("mode", ["interp", "mirror", "nearest", "wrap", "constant"])
def test_savgol_filter(mode):
    long = (9, 3, 1) if mode == "interp" else (21, 3, 1)
    for args in [(1, 0), (4, 2, 1, 0.3), (5, 3, 2, 2.0), (5, 2, 3), long]:
        ours, theirs = (
            lambda x, f=module.savgol_filter, args=args: f(x, *args, axis=0, mode=mode)
            for module in (signal, scipy.signal)
        )
        assert_same_linear_map(ours, theirs, random_array((9, 2)), str(args))


def test_a_weight_of_zero_hides_a_nan_where_scipys_does():
    x = np.array([1, 2, np.nan, 4, 5])
    for name in ("correlate", "correlate1d"):
        y, _ = vjp(lambda x, name=name: getattr(ndimage, name)(x, [1.0, 0, 2]), x)
        np.testing.assert_array_equal(y, getattr(scipy.ndimage, name)(x, [1.0, 0, 2]))


def test_a_tiny_gradient_is_not_taken_for_zero():
    def f(x, scale):
        return scale * np.sum(ndimage.correlate(x, np.arange(5.0), mode="wrap") * [1, 2, 4])

    np.testing.assert_allclose(grad(f)(np.ones(3), 1e-30) * 1e30, grad(f)(np.ones(3), 1.0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ndimage.laplace(x, np.empty(3)), "`output`"),
        (lambda x: ndimage.convolve(np.arange(5), x), "float first"),
        (lambda x: ndimage.convolve1d(x, x, origin=2), "`origin`"),
        (lambda x: ndimage.gaussian_filter(x, [1, 2]), "`sigma`"),
        (lambda x: ndimage.gaussian_filter(x, 1, truncate=x[0]), "`truncate`"),
        (lambda x: ndimage.sobel(x, mode="edge"), "mode"),
        (lambda x: signal.savgol_filter(x, 5, 2), "window_length"),
    ],
)
def test_refusals_name_their_cause(call, message):
    with pytest.raises((TypeError, ValueError, InvalidType), match=message):
        vjp(call, np.ones(3))
