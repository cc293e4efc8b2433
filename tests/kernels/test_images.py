"""The native convolutions and poolings, against NumPy's in float64."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite.kernels import convolution
from chainer_lite.kernels.common.windows import Window, get_conv_outsize
from chainer_lite.kernels.pooling import pooling
from tests.helpers import assert_close
from tests.kernels.layouts import scattered
from tests.kernels.test_numba import random_window

winograd = pytest.importorskip("chainer_lite.kernels.convolution.winograd_on_numba")
pytestmark = pytest.mark.usefixtures("compiled")


def on_numpy(function, *arguments):
    wide = [x.astype(float) if getattr(x, "dtype", None) == "f" else x for x in arguments]
    with chainer_lite.using_config("use_numba", "never"):
        return function(*wide)


def all_three(x, W, y, b, c, window, groups):
    return (
        convolution.convolve(x, W, b, window, groups),
        convolution.deconvolve(y, W, c, window, groups),
        convolution.weight_gradient(x, y, window, groups),
    )


def operands(rng, batch, channels, filters, window, groups=1):
    shapes = [
        (batch, groups * channels, *window.in_size),
        (groups * filters, channels, *window.ksize),
        (batch, groups * filters, *window.out_size),
        (groups * filters,),
        (groups * channels,),
    ]
    x, W, y, b, c = [scattered(rng, shape, "f") for shape in shapes]
    if rng.integers(2):
        x, y = [np.moveaxis(np.moveaxis(image, 1, -1).copy(), -1, 1) for image in (x, y)]
    return x, W, y, *((b, c) if rng.integers(2) else (None, None)), window, groups


def check(arguments, tolerance=2e-6):
    for actual, expected in zip(
        all_three(*arguments), on_numpy(all_three, *arguments), strict=True
    ):
        assert actual.dtype == "f"
        assert_close(actual, expected, rtol=0, atol=tolerance * abs(expected).max())


def three_by_three(size, pad):
    out = tuple(get_conv_outsize(n, 3, 1, p) for n, p in zip(size, pad, strict=True))
    return Window((3, 3), (1, 1), pad, (1, 1), size, out)


@pytest.fixture
def winograds(monkeypatch):
    """A list that grows with each plan that uses Winograd's method."""
    used = []
    for name in ("convolve", "weight_sums"):
        real = getattr(winograd, name)
        monkeypatch.setattr(
            winograd, name, lambda *xs, f=real, **kw: used.append(f) or f(*xs, **kw)
        )
    return used


@pytest.mark.parametrize("seed", range(12))
def test_winograd_on_odd_sizes_and_any_padding(seed, winograds):
    rng = np.random.default_rng(seed)
    size, pad = tuple(rng.integers(11, 24, 2).tolist()), tuple(rng.integers(0, 4, 2).tolist())
    channels, filters = rng.choice([32, 33, 47, 64, 65, 70, 130], 2).tolist()
    check(operands(rng, int(rng.integers(2, 5)), channels, filters, three_by_three(size, pad)))
    assert len(winograds) == 3


@pytest.mark.parametrize(("channels", "size"), [(2048, (12, 12)), (32, (2, 400)), (32, (150, 130))])
def test_winograd_at_its_limits(channels, size, winograds):
    check(operands(np.random.default_rng(0), 1, channels, 40, three_by_three(size, (1, 1))))
    assert len(winograds) == 3


@pytest.mark.parametrize("offset", [0, 3])  # terms of either sign, and nearly all of one
def test_the_error_of_winograd_is_what_the_manual_states(offset, winograds):
    rng, window = np.random.default_rng(0), three_by_three((14 + offset, 14), (1, 1))
    shapes = (4, 1024, *window.in_size), (64, 1024, 3, 3), (4, 64, *window.out_size)
    arrays = [rng.standard_normal(shape, "f") + np.float32(offset) for shape in shapes]
    rest = None, None, window, 1
    exact, sizes = [on_numpy(all_three, *given, *rest) for given in (arrays, map(abs, arrays))]
    for actual, expected, size in zip(all_three(*arrays, *rest), exact, sizes, strict=True):
        assert (abs(actual - expected) / size).max() < (5e-6 if offset else 3e-7)
    assert len(winograds) == 3


def test_with_winograd_a_number_reaches_only_the_windows_that_hold_it(winograds):
    rng, window = np.random.default_rng(0), three_by_three((13, 16), (1, 1))
    x, W = np.zeros((1, 32, 13, 16), "f"), rng.standard_normal((32, 32, 3, 3), "f")
    x[0, 3, 2, 2], x[0, 0, 12, 15] = 1e30, -1e30
    expected = np.zeros((13, 16), bool)
    expected[1:4, 1:4] = expected[11:, 14:] = True
    y = convolution.convolve(x, W, None, window, 1)
    np.testing.assert_array_equal(y[0] != 0, [expected] * 32)
    assert winograds


@pytest.mark.parametrize("spoilt", range(3))
def test_winograd_gives_the_infinities_and_nans_of_the_definition(spoilt, winograds):
    rng = np.random.default_rng(spoilt)
    arguments = operands(rng, 2, 35, 41, three_by_three((13, 17 + 2 * spoilt), (1, 1)))
    array = arguments[spoilt]
    for number in (np.inf, np.inf, -np.inf, np.nan):
        array[np.unravel_index(rng.integers(array.size), array.shape)] = number
    with np.errstate(invalid="ignore"):
        results = zip(all_three(*arguments), on_numpy(all_three, *arguments), strict=True)
    for number, (actual, expected) in enumerate(results):
        # The adjoint's own definition has no zeros around y, for an infinite weight to meet.
        inner = (..., slice(1, -1), slice(1, -1)) if number == spoilt == 1 else ...
        np.testing.assert_allclose(actual[inner], expected[inner], rtol=0, atol=1e-3)
    assert len(winograds) == 3


def test_float64_is_computed_by_the_definition(winograds):
    x, W = np.ones((2, 32, 20, 20)), np.ones((32, 32, 3, 3))
    assert (convolution.convolve(x, W, None, three_by_three((20, 20), (0, 0)), 1) == 288).all()
    assert not winograds


@pytest.mark.parametrize("seed", range(18))
def test_depthwise_on_random_geometry(seed):
    rng = np.random.default_rng(seed)
    window, _ = random_window(rng, ndim=seed % 3 + 1)
    check(operands(rng, 3, 1, 1, window, int(rng.choice([2, 7, 16, 40, 67, 115]))))


@pytest.mark.parametrize(
    ("channels", "filters", "groups", "window"),
    [
        (1, 1, 50, Window((7, 7), (1, 1), (3, 3), (1, 1), (40, 37), (40, 37))),
        (3, 40, 1, Window((7, 7), (2, 2), (3, 3), (1, 1), (75, 61), (38, 31))),
        (128, 130, 1, Window((3, 3), (2, 2), (1, 1), (1, 1), (15, 14), (8, 7))),
        (300, 70, 1, Window((1, 1), (1, 1), (0, 0), (1, 1), (31, 29), (31, 29))),
        (20, 9, 3, Window((5,), (1,), (4,), (2,), (1500,), (1500,))),
    ],
)
def test_layers_of_many_blocks(channels, filters, groups, window):
    check(operands(np.random.default_rng(0), 3, channels, filters, window, groups))


def poolings(x, y, window):
    top, taps = pooling.max_pool(x, window)
    sums = pooling.sum_pool(x, window, 0.25), pooling.spread(y, window, 0.25)
    return top, taps, pooling.place(y, taps, window), *sums


@pytest.mark.parametrize("seed", range(18))
def test_pooling_on_random_geometry_with_ties(seed):
    rng = np.random.default_rng(seed)
    window, _ = random_window(rng, ndim=seed % 3 + 1)
    x, _, y, *_ = operands(rng, 2, 1, 1, window, int(rng.choice([1, 5, 16, 37])))
    x, y = np.round(x), np.round(y)
    x[np.unravel_index(rng.integers(x.size), x.shape)] = np.nan
    for actual, expected in zip(
        poolings(x, y, window), on_numpy(poolings, x, y, window), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)
