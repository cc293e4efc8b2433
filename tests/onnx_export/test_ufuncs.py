"""Functions of each element, against NumPy and SciPy at extreme values and in every dtype."""

import itertools
import operator

import numpy as np
import pytest
import scipy.special

import chainer_lite
from chainer_lite import functions as F
from chainer_lite.onnx import ExportError, export
from tests.onnx_export.running import assert_exact, check, run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
COMPARISONS = [getattr(operator, name) for name in ["lt", "le", "eq", "ne", "gt", "ge"]]
UNARY = """absolute cbrt ceil deg2rad exp exp2 expm1 fabs floor log log10 log1p log2 negative
    rad2deg reciprocal rint sign sqrt square trunc"""
IN_FLOAT32 = "arccos arccosh arcsin arcsinh arctan arctanh cos cosh sin sinh tan tanh"
BINARY = """add copysign divide floor_divide fmax fmin fmod hypot logaddexp maximum minimum multiply
    power remainder subtract"""


def both_signs(magnitudes, dtype):
    return np.concatenate([magnitudes, np.negative(magnitudes)]).astype(dtype)


def sweep(dtype):
    limits = np.finfo(dtype)
    wide = np.geomspace(float(limits.tiny) * 100, float(limits.max) / 2, 500)
    edges = [0, 1, 1 - limits.eps, 1 + limits.eps, 88.7, limits.max, np.inf, np.nan]
    return both_signs([*wide, *np.linspace(0, 30, 301), *edges], dtype)


def pairs(dtype):
    values = both_signs([0, 1e-30, 0.1, 0.5, 1, 2, 3, 7, 1e5, 1e30, np.inf, np.nan], dtype)
    return tuple([x.ravel() for x in np.meshgrid(values, values)])


def extremes(dtype):
    if dtype == "bool":
        return np.array([False, True])
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, high // 3, high - 1, high]
    return np.array([x for x in values if x >= low], dtype)


def assert_accurate(model, reference, arrays, ulps=8):
    (actual,), limits = run(export(model, arrays), *arrays), np.finfo(arrays[0].dtype)
    expected = reference(*[x.astype(float) for x in arrays]).astype(limits.dtype)
    np.testing.assert_allclose(actual, expected, ulps * limits.eps, limits.tiny, strict=True)
    return actual, expected


def on_arrays(function):
    return lambda *xs: function(*map(chainer_lite.as_array, xs))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*itertools.product(UNARY.split(), "fd"), *itertools.product(IN_FLOAT32.split(), "f")],
)
def test_unary(name, dtype):
    function = getattr(np, name)
    actual, expected = assert_accurate(on_arrays(function), function, (sweep(dtype),))
    is_zero = (expected == 0) & (name != "sign")
    assert np.array_equal(np.signbit(actual[is_zero]), np.signbit(expected[is_zero]))


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("name", BINARY.split())
def test_binary(name, dtype):
    function, (a, b) = getattr(np, name), pairs(dtype)
    b = np.where(np.isnan(b), np.nan, b) if name == "copysign" else b  # a NaN's sign is lost
    assert_accurate(on_arrays(function), function, (a, b))


def test_arctan2():
    assert_accurate(F.arctan2, np.arctan2, pairs("f"))


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("name", ["erfc", "erfcx", "ndtr", "log_ndtr"])
def test_tails(name, dtype):
    """They have a factor of exp(x * x), in which rounding x * x costs as many ulps."""
    x, model, reference = sweep(dtype), getattr(F, name), getattr(scipy.special, name)
    assert_accurate(model, reference, (x,), ulps=1000)
    assert_accurate(model, reference, (x[abs(x) < 2],), ulps=32)


@pytest.mark.parametrize(
    ("function", "powers"),
    [(np.log2, 2.0 ** np.arange(-120, 128)), (np.log10, 10.0 ** np.arange(-30, 38))],
)
def test_logarithms_are_whole_at_powers(function, powers):
    x = powers.astype("f")
    assert np.array_equal(run(export(function, x), x)[0], np.rint(function(powers)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "bool"])
def test_tests_of_numbers(dtype):
    x = np.array([0, -0.0, 1, -2, np.inf, -np.inf, np.nan]).astype(dtype)
    functions = np.isnan, np.isinf, np.isfinite, np.signbit, np.logical_not
    assert_exact(on_arrays(lambda x: [function(x) for function in functions]), x)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_around_and_divide_as_numpys(dtype):
    def model(a, b):
        quotients = a // b, a % b, np.fmod(a, b), a // 3, a % 3, a / b, a >> 2, a << 5
        bits = a & b, a | b, a ^ b, ~a, a**5, a**0, np.square(a), np.sign(a), abs(a), -a
        others = a + b, a - b, a * b, np.maximum(a, b), np.minimum(a, b), np.where(a > b, a, b)
        return quotients, bits, others, np.clip(a, 1, 5), np.logical_and(a, b), 5 - a

    assert_exact(model, extremes(dtype)[:, None], extremes(dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_variables(dtype):
    def model(*arrays):
        a, b = map(chainer_lite.as_variable, arrays)
        return a + b, a - b, a * b, -a, 3 - a, a * 3, a < b

    assert_exact(model, extremes(dtype)[:, None], extremes(dtype))


def test_booleans():
    def model(a, b):
        logic = a & b, a | b, a ^ b, ~a, a + b, a * b, abs(a), np.maximum(a, b), np.minimum(a, b)
        numbers = 1 - a, a * 2.5, a // b, np.where(a, b, ~b), np.where(a, 1, 0.5), a & True
        return logic, numbers, [compare(a, b) for compare in COMPARISONS]

    assert_exact(model, extremes("bool")[:, None], extremes("bool"))


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS[:-1]])
def test_promotion(dtype):
    def model(a, *others):
        others = [*map(chainer_lite.as_array, others), 1, 2.5, np.float32(0.1), [[1]], np.int8(-3)]
        beyond = [compare(a, n) for compare in COMPARISONS for n in (-1, 300, 2**40)]
        return beyond, [(a + b, a < b, a == b, np.where(a > 1, a, b)) for b in others]

    others = [*map(extremes, ["bool", "int8", "uint32", "int64"]), np.array([0.5, 7], "f")]
    assert_exact(model, extremes(dtype)[:, None], *others)


def test_a_number_is_rounded_to_float16_before_it_is_compared():
    x = np.array([0.1, 0.3, -np.inf], np.float16)
    assert_exact(lambda x: (x.array == 0.1, x.array > 0.3, x.array <= -1e9, x == 0.1), x)


def test_bounds_outside_the_dtype():
    assert_exact(lambda x: (np.maximum(x, 3), x.clip(max=7), x.round()), extremes("uint8"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda a: 2**a, "must be one fixed number"),
        (lambda a: a << 63, "nearly all the bits"),
        (lambda a: a.astype("uint64") < a, "compares uint64"),
        (lambda a: np.gcd(a, 3), "no `gcd` of integers"),
        (lambda a: np.add(a, a, dtype="f"), "other arguments"),
        (lambda a: np.round(a, -1), "whole numbers"),
    ],
)
def test_refused(model, message):
    with pytest.raises(ExportError, match=message):
        export(model, np.arange(3))


def test_a_users_formula():
    @chainer_lite.elementwise
    def mixed(x, y, *, scale=2.0):
        smooth = np.expm1(x) * np.hypot(x, y) + np.arctan2(x, y) + scipy.special.ndtr(y)
        return np.where((x > 0) & ~(y > 0.5), smooth, np.cbrt(x) ** 2 + y % 0.3) * scale + (x < y)

    check(lambda x, y: mixed(x, y, scale=3), ("N", 3), (3,), example=2, others=[1, 50])
