"""The default verdict does not depend on units."""

import zlib

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite import testing
from chainer_lite.gradient_check import (
    NondifferentiableError,
    check_backward,
    check_double_backward,
)
from tests.gradient_check.catalog import CATALOG, pointwise

EXTREMES = [(a, b) for a in (1e-12, 1e12) for b in (1e-12, 1e12)]
POINTS, WEIGHTS = np.linspace(0.5, 2, 20), np.cos(np.arange(20.0))


def op(value, slope, error=1):
    return pointwise(value, slope).in_units(1, 1, error)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CATALOG)
def test_right_gradients_pass_and_those_off_by_5_percent_fail(name, dtype):
    entry, rng = CATALOG[name], np.random.default_rng(zlib.crc32(f"{name} {dtype}".encode()))
    for x_unit, y_unit in [*EXTREMES, *(10 ** rng.uniform(-12, 12, (2, 2))).tolist()]:
        x = (entry.draw(rng) * x_unit).astype(dtype)
        gy = rng.uniform(-1, 1, np.shape(entry.value(x / x_unit))).astype(dtype)
        check_backward(entry.in_units(x_unit, y_unit), x, gy)
        with pytest.raises(AssertionError, match=r"is wrong\."):
            check_backward(entry.in_units(x_unit, y_unit, float(rng.choice([0.95, 1.05]))), x, gy)


def test_the_catalog_is_large():
    assert len(CATALOG) >= 30


class Scaled(chainer_lite.FunctionNode):
    """The identity, with its gradient multiplied by `error`."""

    def __init__(self, error):
        self.error = error

    def forward(self, inputs):
        return (inputs[0].copy(),)

    def backward(self, indexes, gys):
        return (gys[0] * self.error,)


class Sine(chainer_lite.FunctionNode):
    """Its first derivative is multiplied by `first`, and only its second by `second`."""

    def __init__(self, first=1, second=1):
        self.first, self.second = first, second

    def forward(self, inputs):
        self.retain_inputs((0,))
        return (chainer_lite.backend.get_array_module(*inputs).sin(inputs[0]),)

    def backward(self, indexes, gys):
        (x,) = Scaled(self.second).apply(self.get_retained_inputs())
        return (gys[0] * F.cos(x) * self.first,)


def sine(x_unit, y_unit, **errors):
    return lambda x: Sine(**errors).apply((x / x_unit,))[0] * y_unit


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("x_unit", "y_unit"), EXTREMES)
def test_second_derivatives(x_unit, y_unit, dtype, xp):
    x, gy, ggx = (xp.asarray(a, dtype) for a in (POINTS * x_unit, WEIGHTS, WEIGHTS[::-1]))
    check_double_backward(sine(x_unit, y_unit), x, gy, ggx)
    with pytest.raises(AssertionError, match=r"(?s)second derivative.* 1\.05 times"):
        check_double_backward(sine(x_unit, y_unit, second=1.05), x, gy, ggx)


@pytest.mark.parametrize(("x_unit", "y_unit"), EXTREMES)
def test_test_cases(x_unit, y_unit):
    class OfFunction(testing.FunctionTestCase):
        dodge_nondifferentiable = True

        def generate_inputs(self):
            return ((POINTS * x_unit).astype("f"),)

        def forward(self, inputs, device):
            return (sine(x_unit, y_unit, **errors)(*inputs),)

        def forward_expected(self, inputs):
            return (np.sin(inputs[0] / x_unit) * y_unit,)

    class OfLink(testing.LinkTestCase):
        param_names = ("b",)
        generate_inputs = OfFunction.generate_inputs

        def generate_params(self):
            return (0,)

        def create_link(self, initializers):
            return L.Bias(0, (20,))

        def forward(self, link, inputs, device):
            return (sine(x_unit, y_unit, **errors)(link(*inputs)),)

    cpu = testing.BackendConfig({})
    for test, fault in [
        (OfFunction().test_backward, "first"),
        (OfFunction().test_double_backward, "second"),
        (OfLink().test_backward, "first"),
    ]:
        errors = {}
        test(cpu)
        errors = {fault: 1.05}
        with pytest.raises(AssertionError, match=r"is wrong\."):
            test(cpu)


@pytest.mark.parametrize("unit", [1e-30, 1e-6, 1, 1e30])
@pytest.mark.parametrize("name", ["beam", "distant pulse", "exp near 0", "sin at 0", "tone"])
def test_a_gradient_of_zero_fails(name, unit):
    x = CATALOG[name].draw(np.random.default_rng(0)) * unit
    check_backward(CATALOG[name].in_units(unit, 1), x, WEIGHTS.reshape(x.shape))
    with pytest.raises(AssertionError, match="no gradient at all"):
        check_backward(CATALOG[name].in_units(unit, 1, 0), x, WEIGHTS.reshape(x.shape))


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (F.floor, POINTS * 1234.567),
        (F.relu, -POINTS),
        (abs, np.zeros(50)),
        (lambda x: x**2, np.zeros(50)),
        (lambda x: x**3, np.zeros(50)),
        (lambda x: F.cos(x - 3), np.full(50, 3.0)),
        (lambda x: F.sin(x) ** 2 + F.cos(x) ** 2, POINTS),
    ],
)
def test_a_true_gradient_of_zero_passes(function, x, unit):
    check_backward(lambda x: function(x / unit) / unit, x * unit, np.cos(np.arange(x.size)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("wrong", [None, 0, 1, 2])
@pytest.mark.parametrize("error", [0, 1.05])
def test_each_element_may_have_its_own_unit(wrong, error, dtype):
    units, errors = np.array([1e-9, 300, 1e9], dtype), np.ones(3, dtype)

    def loss(x):
        return F.sum(F.exp(F.cumsum(Scaled(errors).apply((x,))[0] / units)))

    if wrong is None:
        check_backward(loss, units * 0.5, None)
    else:
        errors[wrong] = error
        with pytest.raises(AssertionError, match=rf"x_data\[0\]\[{wrong}\] is wrong"):
            check_backward(loss, units * 0.5, None)


@pytest.mark.parametrize("wrong", [0, 100, 199])
def test_inputs_that_span_24_decades(wrong):
    x, errors = np.logspace(-12, 12, 200), np.where(np.arange(200) == wrong, 1.05, 1)
    for value, slope in (np.square, lambda x: 2 * x), (np.log, np.reciprocal):
        check_backward(op(value, slope), x, np.cos(x))
        with pytest.raises(AssertionError, match=rf"\[{wrong}\] is wrong"):
            check_backward(op(value, slope, errors), x, np.cos(x))


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_a_ripple_counts_however_fine(unit):
    def rippled(slope):
        return pointwise(lambda x: x + np.sin(x * 1e7) / 1e7, slope).in_units(unit, 1)

    check_backward(rippled(lambda x: 1 + np.cos(x * 1e7)), POINTS * unit, WEIGHTS)
    with pytest.raises(AssertionError, match=r"is wrong\."):
        check_backward(rippled(lambda x: 1), POINTS * unit, WEIGHTS)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_a_float32_term_counts_although_it_is_a_staircase(unit):
    def mixed(slope):
        return pointwise(lambda x: x + np.sin(x.astype("f")), slope).in_units(unit, 1)

    check_backward(mixed(lambda x: 1 + np.cos(x)), POINTS * unit, WEIGHTS)
    with pytest.raises(AssertionError, match=r"is wrong\."):
        check_backward(mixed(lambda x: 1), POINTS * unit, WEIGHTS)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_kinks_and_jumps(unit):
    x, gy = np.array([1, 0.5, -1]) * unit, np.ones(3)
    with pytest.raises(NondifferentiableError):
        check_backward(lambda x: abs(x / unit - 0.5), x, gy, detect_nondifferentiable=True)
    check_backward(lambda x: F.sin(x / unit * 1e5), x, gy, detect_nondifferentiable=True)
    with pytest.raises(AssertionError, match=r"is wrong\."):  # a straight-through estimator
        check_backward(pointwise(np.floor, lambda x: 1).in_units(unit, 1), x * 1.3, gy)


@pytest.mark.parametrize("error", [1, 2])
def test_a_gradient_that_rounding_hides_does_not_pass(error):
    with pytest.raises(AssertionError, match="too noisy to tell"):
        check_backward(op(lambda x: np.sin(x) + 1e17, np.cos, error), POINTS, WEIGHTS)


@pytest.mark.filterwarnings("ignore:.*refuses float64")
def test_elements_that_noise_hides_singly_are_judged_together():
    def mean_square(error):
        def function(x):
            if x.dtype != np.float32:
                raise TypeError("only float32")
            return F.mean(Scaled(error).apply((x,))[0] ** 2)

        return function

    x = np.random.default_rng(0).uniform(-1, 1, 200_000).astype("f")
    check_backward(mean_square(1), x * 1e-6, None)
    for error in (1.05, np.arange(x.size, dtype="f") % 2):
        with pytest.raises(AssertionError, match=r"is wrong\."):
            check_backward(lambda x, e=error: mean_square(e)(x) + 1e-11, x * 1e-6, None)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.sigmoid(x + 25),
        lambda x: F.softmax_cross_entropy(x + 20 * np.eye(4, 5, dtype=x.dtype), np.arange(4)),
    ],
)
def test_a_saturated_function_is_judged_by_its_formula(function, dtype):
    x = WEIGHTS.reshape(4, 5).astype(dtype)
    gy = np.full(function(x).shape, 0.7, dtype)
    check_backward(function, x, gy)
    check_double_backward(function, x, gy, x[::-1])
    with pytest.raises(AssertionError, match=r"is wrong\."):
        check_backward(lambda x: function(Scaled(1.05).apply((x,))[0]), x, gy)


@pytest.mark.parametrize(
    ("value", "slope", "mistaken", "x"),
    [
        (lambda x: np.sin(x) + 1e6, np.cos, lambda x: -np.cos(x), POINTS.astype("f")),
        (lambda x: np.sin(x) + 1, np.cos, lambda x: np.cos(x) * 0.9, POINTS.astype("e") / 100),
        (lambda x: np.sin(x) + 1, np.cos, np.zeros_like, POINTS.astype("f") * 1e-6),
        (lambda x: np.exp(x) + x * x, lambda x: np.exp(x) + 2 * x, np.exp, POINTS.astype("f")),
    ],
)
def test_a_mistake_in_the_narrow_dtype_alone_is_no_saturation(value, slope, mistaken, x):
    function = op(value, lambda x: slope(x) if x.dtype == np.float64 else mistaken(x))
    with pytest.raises(AssertionError, match="a wider dtype"):
        check_backward(function, x, WEIGHTS.astype(x.dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_backward_that_differs_from_run_to_run_is_no_rounding(dtype):
    rng = np.random.default_rng(0)
    function = op(np.sin, lambda x: np.cos(x) * rng.uniform(0.98, 1.02, x.shape))
    with pytest.raises(AssertionError, match="backward gives different gradients"):
        check_backward(function, POINTS.astype(dtype), WEIGHTS.astype(dtype))


def test_a_backward_that_cancels_its_digits_away_fails():
    def slope(x):
        return ((x + 1e7) - 1e7) * 2

    with pytest.raises(AssertionError, match=r"right for .* a wider dtype"):
        check_backward(op(np.square, slope), POINTS.astype("f"), WEIGHTS.astype("f"))


def test_a_given_atol_is_absolute_but_hides_nothing_in_silence():
    x = POINTS * 1e-6
    check_backward(op(np.square, lambda x: 2 * x), x, WEIGHTS, atol=1e-4)
    with pytest.warns(UserWarning, match=r"(?s)atol=0.0001 exceeds the whole gradient.*wrong sign"):
        check_backward(op(np.square, lambda x: -2 * x), x, WEIGHTS, atol=1e-4)
    with pytest.raises(AssertionError, match="wrong sign"):
        check_backward(op(np.square, lambda x: -2 * x), x, WEIGHTS, atol=1e-6)


def test_a_given_step_is_the_first_and_hides_nothing():
    seen = []

    def recorded(x):
        seen.append(abs(x.array - 1).max())
        return x * x

    check_backward(recorded, np.ones(1), WEIGHTS[:1], eps=0.25)
    assert 0.125 <= min(filter(None, seen)) <= max(seen) <= 0.25
    with pytest.raises(AssertionError, match="no gradient at all"):
        check_backward(CATALOG["beam"].in_units(1e-6, 1, 0), POINTS * 1e-6, WEIGHTS, eps=1e-3)


@pytest.mark.filterwarnings("ignore:.*refuses float64")
@pytest.mark.parametrize("refuses_float64", [False, True])
@pytest.mark.parametrize("missing", [np.nan, -np.inf])
def test_missing_data_is_passed_over_and_gets_no_gradient(missing, refuses_float64):
    def known(x):
        if refuses_float64 and x.dtype != np.float32:
            raise TypeError("only float32")
        return np.where(np.isfinite(x), x, 0)

    x, gy = np.array([0.1, missing, 0.7], "f"), np.array([1, 2, 3], "f")
    check_backward(op(known, np.isfinite), x, gy, eps=1e-2)
    with pytest.raises(AssertionError, match=r"(?s)\[1\] is wrong.*must be 0"):
        check_backward(op(known, np.ones_like), x, gy)
