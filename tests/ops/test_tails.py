"""Values and two derivatives keep their relative precision where simple formulas lose it."""

import statistics

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from tests.helpers import assert_close, gradient_of, i32

INF = np.inf
# Name, x, f(x), f'(x) and f''(x), from mpmath at 400 digits. float32 holds each x exactly.
TAILS = [
    ("erf", 2**-60, 9.78712915481871e-19, 1.12837916709551, -1.95742583096374e-18),
    ("erf", 6, 1.0, 2.61730123924926e-16, -3.14076148709912e-15),
    ("erfc", 8, 1.12242971729829e-29, -1.80970679685598e-28, 2.89553087496957e-27),
    ("erfcx", -5, 1.44009798674661e11, -1.44009798674774e12, 1.46889994648267e13),
    ("erfcx", 2.875, 0.186054934684471, -0.0585632926598037, 0.0353709365750708),
    ("erfcx", 3, 0.17900115118139, -0.0543722600071729, 0.0317687423197427),
    ("erfcx", 10000, 5.64189580726808e-05, -5.64189575084913e-09, 1.12837913324414e-12),
    ("erfcx", 2**36, 8.21003899251455e-12, -1.19471791440658e-22, 3.47708676245116e-33),
    ("erfinv", 2**-60, 7.68679326312824e-19, 0.886226925452758, 1.20743866225536e-18),
    ("erfinv", 1 - 2**-24, 3.83250685690071, 2.12084800824204e06, 3.44772031253299e13),
    ("erfcinv", 2**-60, 6.25860428995878, -9.09735700885983e16, 1.03594802168166e35),
    ("erfcinv", 2 - 2**-23, -3.7439211627768, -1.08399455234026e06, -8.79854561655914e12),
    ("ndtr", -12, 1.77648211207768e-33, 2.14638373566306e-32, 2.57566048279567e-31),
    ("ndtr", 8, 0.999999999999999, 5.05227108353689e-15, -4.04181686682951e-14),
    ("log_ndtr", -(2**36), -2.36118324143482e21, 6.87194767360000e10, -1.0),
    ("log_ndtr", -10000, -5.00000101292789e07, 10000.0001, -0.999999990000001),
    ("log_ndtr", -40, -804.608442013754, 40.0249688472073, -0.999377331621409),
    ("log_ndtr", 0, -0.693147180559945, 0.797884560802865, -0.636619772367581),
    ("log_ndtr", 10, -7.61985302416053e-24, 7.69459862670642e-23, -7.69459862670642e-22),
    ("ndtri", 2**-60, -8.77332116902755, 1.29767489363880e17, -1.47739230526468e35),
    ("ndtri", 1 - 2**-24, 5.2947040848546, 3.06599959491630e06, 4.97720901603851e13),
    ("lgamma", 2**-40, 27.7258872223973, -1.09951162777658e12, 1.20892581961463e24),
    ("lgamma", -2.5, -0.0562437164976741, 1.10315664064524, 9.53924664498912),
    ("lgamma", 2**60, 4.67957359149031e19, 41.5888308335967, 8.67361737988404e-19),
    ("digamma", 2**-30, -1.07374182457722e09, 1.15292150460685e18, -2.47588007857076e27),
    ("digamma", -2.25, 4.15858356465797, 19.3794105118691, 123.89694977406),
    ("digamma", 2**40, 27.7258872223974, 9.09494701773342e-13, -8.2718061255378e-25),
    ("arcsin", 2**-40, 9.09494701772928e-13, 1.0, 9.09494701772928e-13),
    ("arcsin", 1 - 2**-24, 1.57045105981018, 2896.30941889847, 2.42960036377697e10),
    ("arccos", 1 - 2**-24, 0.000345266984716204, -2896.30941889847, -2.42960036377697e10),
    ("arctanh", 1 - 2**-24, 8.66433974209816, 8.38860825000001e06, 1.40737488355328e14),
    ("arctan", 2**40, 1.57079632679399, 8.27180612553028e-25, -1.50463276905253e-36),
    ("expm1", 2**-60, 8.67361737988404e-19, 1.0, 1.0),
    ("expm1", -50, -1.0, 1.92874984796392e-22, 1.92874984796392e-22),
    ("log1p", 2**-60, 8.67361737988404e-19, 1.0, -1.0),
    ("softplus", -50, 1.92874984796392e-22, 1.92874984796392e-22, 1.92874984796392e-22),
    ("softplus", 0, 0.693147180559945, 0.5, 0.25),
    ("softplus", 50, 50.0, 1.0, 1.92874984796392e-22),
    ("elu", -(2**-60), -8.67361737988404e-19, 1.0, 1.0),
    ("elu", -50, -1.0, 1.92874984796392e-22, 1.92874984796392e-22),
]


def derivatives(name, array):
    x = chainer_lite.Variable(array)
    y = getattr(F, name)(x)
    ones = [chainer_lite.Variable(x.xp.ones_like(array))]
    (first,) = chainer_lite.grad([y], [x], ones, enable_double_backprop=True)
    return y, first, *chainer_lite.grad([first], [x], ones)


@pytest.mark.parametrize("row", TAILS, ids=lambda row: f"{row[0]}({row[1]})")
@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 2e-5), ("float64", 1e-12)])
def test_tail(row, dtype, rtol, xp):
    name, x, *expected = row
    for actual, value in zip(derivatives(name, xp.full(2, x, dtype)), expected, strict=True):
        assert_close(actual, [value] * 2, rtol)


@pytest.mark.parametrize(
    ("name", "x", "value", "slope"),
    [
        ("erf", -INF, -1, 0),
        ("erfc", INF, 0, 0),
        ("erfcx", INF, 0, 0),
        ("ndtr", -INF, 0, 0),
        ("log_ndtr", INF, 0, 0),
        ("arctan", INF, np.pi / 2, 0),
        ("softplus", -INF, 0, 0),
        ("softplus", INF, INF, 1),
        ("elu", -INF, -1, 0),
        ("elu", INF, INF, 1),
        ("leaky_relu", INF, INF, 1),
        ("hard_sigmoid", INF, 1, 0),
    ],
)
def test_limits_are_reached_without_nan_or_warnings(name, x, value, slope, xp):
    y, first, second = derivatives(name, xp.asarray(np.array([x, np.sign(x) * 1e30], "f")))
    assert_close(y[0], value)
    assert_close(first, [slope] * 2)
    assert second is None or not second.array.any()


@pytest.mark.parametrize(
    ("name", "ends", "sign"),
    [("erfinv", (-1, 1), 1), ("erfcinv", (0, 2), -1), ("ndtri", (0, 1), 1)],
)
def test_inverses_are_infinite_at_the_ends(name, ends, sign, xp):
    y, first, _ = derivatives(name, xp.asarray(ends, "f"))
    assert_close(y, [-sign * INF, sign * INF])
    assert_close(first, [sign * INF] * 2)


def test_a_float16_inverse_has_the_gradient_of_the_unrounded_result(xp):
    x = np.linspace(1e-4, 1e-3, 50).astype("e")
    quantiles = np.array([statistics.NormalDist().inv_cdf(float(p)) for p in x])
    expected = [1 / statistics.NormalDist().pdf(z) for z in quantiles]
    assert_close(gradient_of(F.ndtri, xp.asarray(x)), expected, rtol=2**-11)


def test_polygamma_of_an_order_whose_factorial_overflows_float32(xp):
    n, x = xp.asarray(i32(40, 40)), xp.full(2, 20, "f")
    assert_close(F.polygamma(n, x), [-4.30146691e-06] * 2)  # from mpmath
    assert_close(gradient_of(lambda x: F.polygamma(n, x), x), [8.75096828e-06] * 2)


def test_polygamma_of_a_negative_order_is_nan(xp):
    assert xp.isnan(F.polygamma(xp.asarray(i32(-1, -2)), xp.full(2, 1.5, "f")).array).all()
