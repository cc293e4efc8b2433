"""The functions of compiled formulas, against references with more digits."""

import functools
import itertools
import math

import numpy as np
import pytest
import scipy.special

from chainer_lite.formulas import m, special
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.elementwise.formula_on_numba import evaluating

pytestmark = [
    pytest.mark.usefixtures("compiled"),
    pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="needs a wider float"),
    pytest.mark.parametrize("dtype", ["float32", "float64"]),
]


def wide_ndtr(x):
    """SciPy's `ndtr` rounds the square that it exponentiates."""
    left = scipy.special.erfcx(abs(x).astype("d") / np.sqrt(2)) * np.exp(-x * x / 2) / 2
    return np.where(x < 0, left, 1 - left)


def in_float64(function):
    return lambda x: np.vectorize(function)(x.astype("d")).astype(x.dtype)


def numpys(units, names):
    return {name: (getattr(m, name), getattr(np, name), units) for name in names.split()}


# A primitive, its reference, and the largest error in units in the last place.
UNARY = {
    **numpys(0, "floor ceil trunc rint"),
    **numpys(0.51, "log2 log10"),
    **numpys(1, "sin cos exp2 cbrt"),
    **numpys(2, "exp arctan cosh"),
    **numpys(3, "expm1 log tan arcsin arccos sinh"),
    **numpys(4, "log1p tanh arcsinh arccosh arctanh"),
    "sigmoid": (m.sigmoid, lambda x: 1 / (1 + np.exp(-x)), 4),
    "softplus": (m.softplus, lambda x: np.logaddexp(x, 0), 4),
    "ndtr": (special.ndtr, wide_ndtr, 16),
    "erf": (special.erf, in_float64(math.erf), 3),
    "erfc": (special.erfc, in_float64(math.erfc), 16),
}
BINARY = numpys(1, "power hypot") | numpys(2, "arctan2")
DIVISIONS = ("fmod", "remainder", "floor_divide")
PRIMITIVES = {name: entry[0] for name, entry in UNARY.items()} | {"gammaln": special.lgamma}


@formula
def unary(x):
    return tuple(primitive(x) for primitive in PRIMITIVES.values())


@formula
def binary(a, b, *, exponent):
    return *[getattr(m, name)(a, b) for name in (*BINARY, *DIVISIONS)], m.constant_power(
        a, exponent
    )


def of_one(x):
    return dict(zip(PRIMITIVES, evaluating.run((None, x), unary), strict=True))


def of_two(a, b, exponent=1):
    results = evaluating.run((np.array([exponent], float), a, b), binary)
    return dict(zip((*BINARY, *DIVISIONS, "constant_power"), results, strict=True))


def edges(dtype):
    limits = np.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 1 + limits.eps, 1 - limits.epsneg, 1 / limits.eps + 1]
    sizes += [np.inf, np.nan, limits.max, limits.max / 1.5, limits.tiny, limits.smallest_subnormal]
    return np.array([*sizes, *np.negative(sizes)], dtype)


@functools.cache
def samples(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    smallest, largest = np.log([limits.smallest_subnormal, limits.max], dtype="d")
    sizes = [
        np.exp(rng.uniform(smallest, largest, 5000)),
        rng.uniform(0, -smallest + 2, 5000),
        rng.exponential(2, 20000),
        rng.uniform(0, 30, 2000),
        largest + rng.uniform(-1, 1, 200),
        1 + rng.normal(size=1000) * 2 ** rng.uniform(-limits.nmant, 0, 1000),
        np.rint(2 ** rng.uniform(0, 44, 5000)) * (np.pi / 2),  # where digits cancel
    ]
    sizes = np.concatenate(sizes).astype(dtype)
    return np.concatenate([edges(dtype), sizes, -sizes])


@functools.cache
def sample_pairs(dtype):
    rng, x = np.random.default_rng(1), samples(dtype)
    size, largest = abs(x[np.isfinite(x) & (x != 0) & (abs(x) != 1)]), np.log(np.finfo(dtype).max)
    with np.errstate(over="ignore"):
        pairs = [
            np.transpose(list(itertools.product(edges(dtype), repeat=2))),
            (x, rng.permutation(x)),
            (x, x * rng.uniform(-3, 3, x.size).astype(dtype)),
            (x, rng.integers(-9, 10, x.size)),
            (size, rng.uniform(-1.2, 1.05, size.size) * largest / np.log(size)),  # all powers
            (np.arange(-2000, 2000) * 0.1, np.full(4000, 0.1)),  # quotients that round up
        ]
    return tuple(np.concatenate(pairs, axis=1).astype(dtype))


def assert_same(y, expected):
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(np.signbit(y[y == 0]), np.signbit(expected[y == 0]))


def assert_within(units, y, reference, *arguments):
    with np.errstate(all="ignore"):
        exact = reference(*[x.astype(np.longdouble) for x in arguments])
        rounded = exact.astype(y.dtype)
        errors = abs(y - exact) / np.spacing(np.minimum(abs(rounded), np.finfo(y.dtype).max * 0.75))
    is_special = ~np.isfinite(rounded) | (exact == 0)
    assert_same(y[is_special], rounded[is_special])
    assert errors[~is_special].max() <= units


@pytest.mark.parametrize("name", UNARY)
def test_functions_are_right_to_a_few_units_in_the_last_place(name, dtype):
    _, reference, units = UNARY[name]
    assert_within(units, of_one(samples(dtype))[name], reference, samples(dtype))


@pytest.mark.parametrize("name", BINARY)
def test_so_are_those_of_two_arguments(name, dtype):
    _, reference, units = BINARY[name]
    assert_within(units, of_two(*sample_pairs(dtype))[name], reference, *sample_pairs(dtype))


@pytest.mark.parametrize("name", DIVISIONS)
def test_divisions_give_numpys_bits(name, dtype):
    a, b = sample_pairs(dtype)
    with np.errstate(all="ignore"):
        # One huge quotient sends its whole vector to the C library.
        for chosen in (slice(None), ~(abs(a / b) > 1 / np.finfo(dtype).eps)):
            x = a[chosen], b[chosen]
            assert_same(of_two(*x)[name], getattr(np, name)(*x))


@pytest.mark.parametrize("exponent", [-1, 0, 0.5, 1, 2, 3, -0.75])
def test_a_constant_power_has_numpys_special_cases(exponent, dtype):
    x = samples(dtype)
    reference = np.sqrt if exponent == 0.5 else lambda x: np.power(x, exponent)
    assert_within(1, of_two(x, x, exponent)["constant_power"], reference, x)


def test_gammaln_agrees_with_scipy(dtype):
    x = samples(dtype)
    x = x[~(abs(x) < np.finfo("d").tiny) | (x == 0)]  # where SciPy overflows
    x = x[~(abs(x.astype("d")) > 1e305) | np.isinf(x)]
    with np.errstate(over="ignore"):
        expected = scipy.special.gammaln(x.astype("d")).astype(dtype)
    tolerance = max(np.finfo(dtype).eps, 1e-14)
    np.testing.assert_allclose(of_one(x)["gammaln"], expected, rtol=tolerance, atol=tolerance)


def test_results_that_a_float_can_hold_are_exact(dtype):
    limits = np.finfo(dtype)
    twos = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    assert_same(of_one(np.ldexp(1.0, twos).astype(dtype))["log2"], twos)
    assert_same(of_one(twos.astype(dtype))["exp2"], np.ldexp(1.0, twos))
    tens = np.arange(int(np.log10(limits.tiny)), int(np.log10(limits.max)) + 1)
    assert_same(of_one(np.array([f"1e{n}" for n in tens], dtype))["log10"], tens)
    roots = np.arange(-255, 256)
    assert_same(of_one((roots**3).astype(dtype))["cbrt"], roots)
    at_zero = of_one(np.zeros(1, dtype))
    assert at_zero["cos"] == at_zero["cosh"] == at_zero["erfc"] == 1

    powers = [(a, n, a**n) for a in range(-2000, 2000) for n in range(34)]
    a, n, y = np.array([each for each in powers if abs(each[2]) <= 2 << limits.nmant], dtype).T
    assert_same(of_two(a, n)["power"], y)
    assert_same(of_two(a * a, np.full_like(a, 0.5))["power"], abs(a))
    assert_same(of_two(3 * n, 4 * n)["hypot"], 5 * n)
