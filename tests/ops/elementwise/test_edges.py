"""Derivatives at ties, overflows and zeros, where the plain chain rule fails."""

import numpy as np
import pytest
from scipy.special import expit

from chainer_lite import Variable, elementwise, grad, vmap
from chainer_lite import functions as F
from tests.ops.elementwise.references import X, assert_same

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("function", "at", "slope"),
    [
        (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))), 0.0, 0.5),
        (lambda x: np.fmax(0, x) + np.log1p(np.exp(-abs(x))), 0.0, 0.5),
        (lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)), 0.0, 1),
        (lambda x: np.clip(x, -1, 1) ** 2 / 2 + np.maximum(abs(x) - 1, 0), 1.0, 1),
        (lambda x: np.maximum(x, x), 2.0, 1),
    ],
)
def test_kinks_that_cancel(function, at, slope):
    assert grad(elementwise(function))(at) == slope


def test_a_built_in_gives_a_tie_to_its_first_argument():
    assert grad(lambda x: F.maximum(x, 0 * x))(0.0) == 1


def of_mish(x):
    t, s = np.tanh(np.logaddexp(x, 0)), expit(x)
    return t + x * (1 - t * t) * s, (1 - t * t) * s * (2 + x * (1 - s - 2 * t * s))


def of_sigmoid(x):
    slope = expit(x) * expit(-x)
    return slope, -slope * np.tanh(x / 2)


def of_swish(x):
    first, second = of_sigmoid(x)
    return expit(x) + x * first, 2 * first + x * second


def of_sech(x):
    return -np.tanh(x) / np.cosh(x), (2 * np.tanh(x) ** 2 - 1) / np.cosh(x)


def of_tanh(x):
    return np.cosh(x) ** -2, -2 * np.tanh(x) / np.cosh(x) ** 2


OVERFLOWING = {
    "mish": (lambda x: x * np.tanh(np.log1p(np.exp(x))), of_mish),
    "mish with log": (lambda x: x * np.tanh(np.log(1 + np.exp(x))), of_mish),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), of_sigmoid),
    "sigmoid as a power": (lambda x: (np.exp(-x) + 1) ** -1, of_sigmoid),
    "sigmoid with a base": (lambda x: 1 / (1 + np.e**-x), of_sigmoid),
    "swish": (lambda x: x / (1 + np.exp(-x)), of_swish),
    "sech": (lambda x: 1 / np.cosh(x), of_sech),
    "sech as a sum": (lambda x: 2 / (np.exp(x) + np.exp(-x)), of_sech),
    "tanh": (lambda x: 1 - 2 / (np.exp(2 * x) + 1), of_tanh),
}


@pytest.mark.parametrize("name", OVERFLOWING)
@np.errstate(over="ignore")  # as the plain function needs
def test_an_inner_overflow_leaves_the_derivatives_finite(name):
    function, reference = OVERFLOWING[name]
    sizes = np.float32([0.5, 4.4, 44.25, 60, 80, 88.5, 89.25, 100])
    x = Variable(np.concatenate([-sizes, sizes]))
    y = elementwise(function)(x)
    for expected in reference(x.array.astype(float)):
        y.grad, x.grad = np.full_like(x.array, 1024), None  # as under loss scaling
        y.backward(enable_double_backprop=True)
        y = x.grad_var / 1024
        assert_same(y, expected, 1e-3, 1e-6)


@np.errstate(over="ignore")
def test_an_exponential_of_an_exponential():
    f, x = elementwise(lambda x: np.exp(-np.exp(-x))), np.array([-800, -709.5, 0.5])
    slope = np.exp(-0.5 - np.exp(-0.5))
    assert_same(vmap(grad(lambda x: 1024 * f(x)))(x), [0, 0, 1024 * slope])
    assert_same(vmap(grad(grad(f)))(x), [0, 0, slope * np.expm1(-0.5)])


def test_an_inner_overflow_on_each_device(device):
    x = Variable(device.send(np.float32([-100, 88.5, 100])))
    with np.errstate(over="ignore"):
        F.sum(elementwise(OVERFLOWING["mish"][0])(x)).backward()
    assert_same(x.grad, [0, 1, 1], 1e-6, 1e-30)


def test_a_tiny_value_keeps_its_slope_and_an_infinite_one_is_not_flat():
    assert_same(grad(elementwise(lambda x: np.log(1 / (1 + np.exp(-x)))))(-700.0), 1)
    with np.errstate(over="ignore"):
        assert grad(elementwise(lambda x: np.exp(np.exp(x))))(800.0) == np.inf
    assert np.isnan(grad(elementwise(OVERFLOWING["sigmoid"][0]))(np.nan))


@pytest.mark.parametrize(
    "outflow",
    [
        lambda g, h: np.sqrt(2 * g * np.maximum(h, 0)),
        lambda g, h: np.sqrt(2 * g * h * (h > 0)),
        lambda g, h: np.sqrt(g * np.maximum(h, 0) + g * np.where(h > 0, h, 0)),
        lambda g, h: (4 * (g * np.maximum(h, 0)) ** 2) ** 0.25,
        lambda g, h: np.sqrt(2 * np.sqrt(g) * np.maximum(h * np.sqrt(g) - 1e-20, 0)),
    ],
)
def test_the_root_of_a_fixed_zero_is_flat(outflow):
    slope = grad(lambda g: F.sum(elementwise(outflow)(g, np.array([-1.0, 0, 2]))))
    assert_same(slope(4.0), 1 / 2)
    assert_same(grad(slope)(4.0), -1 / 16)


def test_the_root_of_a_moving_zero_is_not_flat():
    with np.errstate(all="ignore"):
        assert grad(elementwise(lambda g, h: np.sqrt(g * h)))(0.0, np.array(2.0)) == np.inf
    mixed = grad(grad(elementwise(lambda g, h, p: (g * h) ** p)), argnums=1)
    assert mixed(2.0, 0.0, np.array(1.0)) == 1


def silenced(x):
    with np.errstate(invalid="ignore"):
        return np.fmax(np.log(x), -9)


@pytest.mark.parametrize("function", [silenced, lambda x: np.where(x > 0, np.log(x), -9)])
def test_no_warning_comes_from_what_is_silenced_or_not_taken(function):
    f, x = elementwise(function), Variable(X)
    with np.errstate(all="ignore"):  # the state at the first call must not matter
        f(x)
    F.sum(y := f(x)).backward()
    assert_same(y, np.where(X > 0, np.log(abs(X)), -9))
    assert_same(x.grad, (X > 0) / X)


def test_other_warnings_are_numpys():
    with pytest.warns(RuntimeWarning, match="invalid value"):
        elementwise(np.log)(X)
