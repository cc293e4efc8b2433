"""Each step of a formula has the dtype that NumPy gives it, and only the result is converted."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, elementwise
from chainer_lite import functions as F
from tests.helpers import needs_bfloat16
from tests.ops.elementwise.references import X, assert_same, gradients

SINGLE = np.float32([-999.9, 0.1, 0.7, 0.9])
HALF = np.float16([-1.5, 0.1, 0.7, 0.9])
COUNTS = np.array([2, 3, 1, 1])
START = 1_700_000_000_000_000_000
PLANCK, MASS = np.float64(6.626e-34), np.float64(9.109e-31)


def blend(a, b):
    return a * 0.75 + b * b


def in_place(x, wide):
    y = x * 1
    y += wide
    return (y - x) * 1e9


def rounding_error(x, dtype):
    third = x.astype(float) / 3
    return third - third.astype(dtype)


CASES = {
    "wide array": (lambda a, t: a * np.sin(t - 1.7e9), SINGLE, 1.7e9 + np.arange(4.0)),
    "beyond float16": (lambda a, n: a * (n / 1e5), HALF, np.full(4, 1e5, np.float32)),
    "wide number": (lambda k: (PLANCK * k) ** 2 / (2 * MASS) / 1.602e-19, SINGLE * 1e9),
    "sentinel": (lambda x, w: np.where(x == -999.9, 0, x * w), SINGLE, COUNTS * 1.0),
    "chosen number": (lambda x, w: (np.where(x > 0, 0.1, x) == 0.1) * w, SINGLE, COUNTS),
    "bins": (lambda x, n: np.floor(x * 10) * n, SINGLE, COUNTS),
    "both sides of a jump": (lambda x, n: np.sqrt(x * 10 - np.floor(x * 10)) * n, SINGLE, COUNTS),
    "round": (lambda x, w: (x.round(1) == x) * w, SINGLE, COUNTS * 1.0),
    "float16 threshold": (lambda x: np.where(x >= 0.1, x, 0), HALF),
    "float16 bins": (lambda x: np.floor(x * 10 + 1), HALF),
    "overflow": (lambda x, n: np.nan_to_num(np.exp(100 * x)) * n / 1e38, SINGLE, COUNTS),
    "in place": (in_place, SINGLE, np.full(4, 1e-9)),
    "to float32": (lambda x: rounding_error(x, np.float32), SINGLE),
    "to float16": (lambda x: rounding_error(x * np.float32(1e-4), np.float16), SINGLE),
    "nanoseconds": (lambda x, ns: x * (ns - START), SINGLE, START + np.arange(4)),
    "long comparison": (lambda x, ns: x * (ns > START + 1), SINGLE, START + np.arange(4)),
    "hash": (lambda x, n: x * ((n * 2654435761**2 >> 3) % 7), SINGLE, COUNTS),
    "wrapping": (lambda x, n: x * (n * 100), HALF, COUNTS.astype(np.uint8)),
    "narrow ones": (lambda x, n: x * np.ones_like(n), SINGLE, COUNTS.astype(np.int8)),
    "masked count": (lambda x, n: (x > 0) * n + 0.5 * (x.astype(int) == n - 1), SINGLE, COUNTS),
}


@pytest.mark.parametrize("name", CASES)
def test_as_on_plain_arrays(name, xp):
    function, first, *others = CASES[name]
    with np.errstate(over="ignore"):
        y = elementwise(function)(Variable(xp.asarray(first)), *map(xp.asarray, others))
        expected = function(first, *others)
    assert y.dtype == first.dtype
    assert_same(y, expected, 2 * np.finfo(first.dtype).eps)


@needs_bfloat16
def test_bfloat16_bins(xp):
    def bins(x):
        return np.floor(x * 10 + 1)

    x = F.cast(np.linspace(-3, 3, 61), "bfloat16").array
    assert_same(elementwise(bins)(xp.asarray(x)), bins(x))


def test_a_changing_number_is_rounded_to_its_operands_dtype():
    f = elementwise(lambda x, w, *, value: (x == value) * w)
    for at, value in enumerate([-999.9, 0.1, 0.7, 0.9]):
        assert_same(f(SINGLE, np.ones(4), value=value), np.arange(4) == at)


def test_a_slope_sees_the_numbers_that_numpy_would():
    f = elementwise(lambda x, n: x * n)
    f.derivative(lambda x, n: (np.floor(x * 10) * (n - START), None))
    x = Variable(SINGLE)
    F.sum(f(x, START + COUNTS)).backward()
    assert_same(x.grad, np.floor(SINGLE * 10) * COUNTS)


def test_a_smooth_formula_of_mixed_dtypes_keeps_the_numba_loop():
    y = elementwise(lambda x, w: np.exp(x * 0.1) * w * (x > 0.1))(SINGLE, np.ones(4))
    assert "exp(" in y.creator._rule.formula.emitted("numba")


def test_long_integers_under_vmap_and_compile():
    f = elementwise(lambda x, ns: x * (ns - START))
    assert_same(chainer_lite.vmap(f)(X, START + np.arange(6)), X * np.arange(6))
    compiled = chainer_lite.compile(lambda x, ns: f(x, ns).array, strict=True)
    for step in range(5):
        assert_same(compiled(X, START + step * np.arange(6)), X * (step * np.arange(6)))


def test_long_integers_that_depend_on_floats_are_refused():
    with pytest.raises(TypeError, match="might lose digits"):
        elementwise(lambda x, ns: np.where(x > 0, ns, 0) % 10)(X, START + np.arange(6))


def test_integers_alone_give_numpys_float():
    f, grid = elementwise(lambda n, rate: np.exp(-rate * n)), np.arange(3)
    assert_same(f(grid, 0.5), np.exp(-0.5 * grid))
    assert f(grid.astype(np.int8), np.float32(0.5)).dtype == np.float32


def test_mixed_floats_combine_as_in_numpys_functions_of_variables():
    f, single, double = elementwise(blend), np.float32(X), X
    assert f(Variable(single), double).dtype == np.float32
    assert f(single, double).dtype == f(Variable(single), Variable(double)).dtype == np.float64
    assert [g.dtype for g in gradients(f, single, double)] == [np.float32, np.float64]


@pytest.mark.parametrize("name", ["float16", pytest.param("bfloat16", marks=needs_bfloat16)])
def test_16_bit_floats_are_computed_in_float32(name):
    x = F.cast(np.array([-2, 0.5, 300]), name).array
    y = elementwise(lambda x: np.where(x > 0, x * x / 1000, np.clip(x, -1, 0)))(x)
    assert y.dtype == x.dtype
    assert_same(y, [-1, 0.00025, 90], 1e-2)


def test_float_power_and_astype_compute_in_float64():
    x = np.float32([1e30])
    assert_same(elementwise(lambda x: np.float_power(x, 2) / x)(x), x)
    assert_same(elementwise(lambda x: x.astype(float) * x / x)(x), x)


def test_integers_and_masks_beside_floats(xp):
    def f(x, n, mask):
        return x * (n % 2) + (1 - n) // (n - 3) + np.where(mask, n == 2**24 + 1, ~mask + mask)

    arrays = np.float32([1, 2, 3]), np.array([2**24 + 1, 2**24, 3]), np.array([True, True, False])
    with np.errstate(all="ignore"):
        y = elementwise(f)(*map(xp.asarray, arrays))
        assert_same(y, f(*arrays))
    assert y.dtype == np.float32
