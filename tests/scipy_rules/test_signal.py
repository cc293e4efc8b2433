"""The modes, sizes and boundaries of `scipy.signal`, against SciPy."""

import itertools
from functools import partial

import numpy as np
import pytest
import scipy.signal

from chainer_lite import Variable, grad, vjp
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.scipy import signal
from tests.scipy_rules.linear_maps import assert_same_linear_map, random_array

MODES = ["full", "same", "valid"]
VECTORS = [((n,), (k,)) for n, k in [(1, 1), (5, 1), (5, 2), (6, 3), (4, 4), (7, 4)]]
MATRICES = [((4, 5), (2, 3)), ((2, 2), (7, 6)), ((3, 4), (3, 4)), ((1, 4), (4, 2))]
BOXES = [((3, 2, 4), (2, 2, 3)), ((), ())]


def compare(name, shapes, **options):
    """Both orders of the signals, by each in turn. What SciPy refuses must be refused."""
    ours, theirs = getattr(signal, name), getattr(scipy.signal, name)
    for (first, second), dtype in [(shapes, complex), (shapes[::-1], float)]:
        a, b = random_array(first, dtype, 3), random_array(second, dtype, 4)
        try:
            theirs(a, b, **options)
        except ValueError:
            with pytest.raises(InvalidType, match=name):
                ours(Variable(a), b, **options)
            continue
        label = f"{first} {second} {options}"
        assert_same_linear_map(*[partial(f, in2=b, **options) for f in (ours, theirs)], a, label)
        assert_same_linear_map(*[partial(f, a, **options) for f in (ours, theirs)], b, label)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize("method", ["direct", "fft"])
def test_modes_and_sizes(name, method):
    for shapes, mode in itertools.product(VECTORS + MATRICES + BOXES, MODES):
        compare(name, shapes, mode=mode, method=method)


@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
@pytest.mark.parametrize("boundary", ["fill", "wrap", "symm"])
def test_boundaries(name, boundary):
    for shapes, mode in itertools.product(MATRICES, MODES):
        compare(name, shapes, mode=mode, boundary=boundary)


@pytest.mark.parametrize("name", ["fftconvolve", "oaconvolve"])
def test_axes(name):
    shapes = [*MATRICES, ((2, 90), (2, 3)), ((5, 1), (1, 4))]
    for pair, mode, axes in itertools.product(shapes, MODES, [None, 0, -1]):
        compare(name, pair, mode=mode, axes=axes)


@pytest.mark.parametrize("name", ["convolve", "correlate", "fftconvolve", "convolve2d"])
def test_dtypes(name):
    for first, second in itertools.product(["float32", "complex64"], ["int8", "int64", "float64"]):
        a, b = np.ones((3, 3), first), np.ones((2, 2), second)
        y, _ = vjp(lambda a, b=b: getattr(signal, name)(a, b), a)
        np.testing.assert_allclose(y, getattr(scipy.signal, name)(a, b), 1e-3, strict=True)


def test_a_direct_convolution_keeps_a_nan_local():
    a, b = np.arange(9.0), np.array([1, np.nan, 2, 3])
    for mode in MODES:
        y, _ = vjp(lambda a, mode=mode: signal.convolve(a, b, mode), a)
        np.testing.assert_array_equal(y, scipy.signal.convolve(a, b, mode))


@pytest.mark.parametrize(
    ("mode", "sizes"), [*itertools.product(MODES, [(400, 3), (3, 400)]), ("valid", (400, 398))]
)
def test_a_direct_gradient_is_not_quadratic(mode, sizes, monkeypatch):
    products, convolve, ours = [], scipy.signal.convolve, signal.convolve

    def counted(a, b, *options):
        y = convolve(a, b, *options)
        products.append(y.size * min(a.size, b.size))
        return y

    monkeypatch.setattr(scipy.signal, "convolve", counted)
    grad(lambda xs: ours(*xs, mode, "direct").sum())([np.ones(n) for n in sizes])
    assert len(products) == 3
    assert max(products) <= 3 * 402


@pytest.mark.parametrize("length", [1, 2, 7])
@pytest.mark.parametrize("orders", [(1, 1), (4, 1), (2, 4)])
def test_lfilter_carries_its_state(length, orders):
    b, a = random_array(orders[:1]), 2 + random_array(orders[1:], seed=1) / 3
    x, zi = random_array((length, 2), complex), random_array((max(orders) - 1, 2))
    actual, _ = vjp(lambda *args: signal.lfilter(*args[:3], 0, args[3]), b, a, x, zi)
    for y, expected in zip(actual, scipy.signal.lfilter(b, a, x, 0, zi), strict=True):
        np.testing.assert_allclose(y, expected, 1e-11, 1e-12, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("convolve(x, x[0])", "as many axes"),
        ("convolve(x, x[:0])", "not be empty"),
        ("convolve(x, x, 'circular')", "mode must be"),
        ("correlate(x, x, method='fast')", "method must be"),
        ("convolve2d(x[0], x[0])", "must be matrices"),
        ("convolve2d(x, x, boundary='edge')", "boundary must be"),
        ("convolve2d(x, x, fillvalue=1j)", "fillvalue must be"),
        ("lfilter(x[0], [0, 1], x)", r"a\[0\] must not be 0"),
        ("lfilter(x[0], 1, x, zi=x)", r"zi must have shape \(2, 2\)"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        eval(f"signal.{call}", {"signal": signal, "x": Variable(np.ones((2, 3)))})
