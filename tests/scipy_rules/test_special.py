"""`scipy.special` at edges, at extreme arguments, and where it must refuse."""

import numpy as np
import pytest
import scipy.special

from chainer_lite import grad, value_and_grad
from chainer_lite.scipy import special

INF = np.inf


def derivative(call, order=1):
    def f(x):
        return eval(call, {"s": special, "np": np, "INF": INF, "x": x})

    for _ in range(order):
        f = grad(f)
    return f


@pytest.mark.parametrize(
    ("call", "at", "first", "second"),
    [
        ("s.xlogy(0, x)", 0, 0, 0),
        ("s.xlogy(x, 2)", 0, np.log(2), 0),
        ("s.xlogy(x, 2 + x)", 0, np.log(2), 1),
        ("s.xlog1py(0, x)", -1, 0, 0),
        ("s.log_expit(x)", 50, np.exp(-50), -np.exp(-50)),
        ("s.exprel(x)", 0, 1 / 2, 1 / 3),
        ("s.boxcox(np.e, x)", 0, 1 / 2, 1 / 3),
        ("s.rgamma(x)", 0, 1, 2 * np.euler_gamma),
        ("s.poch(x, 3)", -1, -1, 0),
        ("s.poch(x, 3)", -4, 26, -18),
        ("s.binom(x, 3)", 2, 1 / 3, 1),
        ("s.betaln(1, x)", 1e12, -1e-12, 1e-24),
        ("s.gammainc(1, x)", 0, 1, -1),
        ("s.gammainc(2, x)", 0, 0, 1),
        ("s.gammainc(x, 0) + s.gammainc(x, INF)", 0.5, 0, 0),
        ("s.betainc(3, 1, x)", 1, 3, 6),
        ("s.betainc(x, 1, 1e-30)", 2, 1e-60 * np.log(1e-30), 1e-60 * np.log(1e-30) ** 2),
        ("s.j0(x)", 0, 0, -1 / 2),
        ("s.j1(x)", 0, 1 / 2, 0),
        ("s.jn(2, x)", 0, 0, 1 / 4),
        ("s.jv(2.5, x)", 0, 0, 0),
        ("s.i1(x)", 0, 1 / 2, 0),
        ("s.i1e(x)", 0, 1 / 2, 0),
        ("s.spherical_jn(0, x)", 0, 0, -1 / 3),
        ("s.spherical_jn(1, x)", 0, 1 / 3, 0),
        ("s.ellipk(x)", 0, np.pi / 8, 9 * np.pi / 64),
        ("s.lambertw(x).real", 0, 1, -2),
        ("s.eval_legendre(3, x)", 1, 6, 15),
        ("s.dawsn(x)", 1e7, -0.5e-14, 1e-21),
        ("s.voigt_profile(x, 0, 1)", 1, -1 / (2 * np.pi), 1 / (2 * np.pi)),
        ("s.logsumexp([x, -INF, 0])", 0, 1 / 2, 1 / 4),
        ("s.logsumexp([x, 1e4, 0], b=[1, 0, 1])", 0, 1 / 2, 1 / 4),
        ("s.logsumexp([0, 1], b=[1, x])", 0, np.e, -(np.e**2)),
        ("s.logsumexp([x, 0], b=[-2, 1], return_sign=True)[0]", 0, 2, -2),
        ("s.logsumexp([s.logsumexp([x - INF], b=2), x])", 0, 1, 0),
        ("s.softmax([x, -INF, 0])[0]", 0, 1 / 4, 0),
    ],
)
def test_edges(call, at, first, second):
    for order, expected in ((1, first), (2, second)):
        actual = derivative(call, order)(float(at))
        assert actual == pytest.approx(expected, rel=1e-11, abs=0 if expected else 1e-14)


# From mpmath, with 60 digits
@pytest.mark.parametrize(
    ("call", "at", "expected"),
    [
        ("s.gammainc(x, 0.5)", 0.001, [-0.56035940011, -0.58485123987, 1.9078634573]),
        ("s.gammainc(x, 100500)", 100000.0, [-0.00036204424289, -1.805712192e-6, -5.3856265436e-9]),
        ("s.gammaincc(x, 600)", 2.5, [1.6730702584e-256, 9.3848283074e-256, 5.1879326197e-255]),
        ("s.gammainc(x, 1)", 100.0, [-1.8354743027e-158, 8.4580546316e-158, -3.895727928e-157]),
        ("s.betainc(x, 1e5, 1e-5)", 0.001, [-0.21983272519, -0.4486350416, 0.31186158112]),
        (
            "s.betainc(1e-3, x, 1e-9)",
            100000.0,
            [9.9130903047e-9, -9.9042179898e-14, 1.9798629763e-18],
        ),
        (
            "s.betaincc(3, x, 0.875)",
            200.0,
            [-7.7628952619e-177, 1.6065305735e-176, -3.32467541e-176],
        ),
        ("s.gammaincinv(x, 0.25)", 3.0, [0.79109405367, 0.040055800467, -0.022904351625]),
    ],
)
def test_three_orders_by_a_shape_parameter(call, at, expected):
    actual = [derivative(call, order)(at) for order in (1, 2, 3)]
    np.testing.assert_allclose(actual, expected, 1e-8)


def test_long_arrays_match_their_parts():
    a, x = np.geomspace(0.01, 100, 600), np.linspace(30, 0.1, 600)
    expected = (scipy.special.gammainc(a + 1e-6, x) - scipy.special.gammainc(a - 1e-6, x)) / 2e-6
    np.testing.assert_allclose(grad(lambda a: special.gammainc(a, x).sum())(a), expected, 0, 1e-8)


def test_a_negative_sum_has_no_logarithm():
    assert np.isnan(value_and_grad(lambda x: special.logsumexp([x, 0], b=[-2, 1]))(0.0)).all()


def test_scipys_own_ufuncs_find_the_rules():
    assert grad(scipy.special.j0)(2.0) == -scipy.special.j1(2.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("s.jv(x, 1)", "scipy.special.jv .* by `v`"),
        ("s.spherical_jn(x, 1)", "by `n`"),
        ("s.zeta(x, 1)", "by `x`"),
        ("s.zeta(x)", "by `x`"),
        ("s.hyp1f1(x, 1, 1)", "by `a`"),
        ("s.ive(1, x * 1j).real", "complex"),
        ("s.xlogy(x, 1j).real", "complex"),
        ("s.logsumexp([x, 1j]).real", "complex"),
        ("s.erf(x * 1j).real", "complex"),
        ("s.comb(x, 1, exact=True)", "`exact`"),
        ("s.struve(1, x)", "scipy.special.struve does not"),
        ("s.eval_legendre(0.5, x)", "whole number"),
        ("s.gammainc(x * 1e-13, 1e-20)", "lost to rounding"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError, FloatingPointError), match=message):
        derivative(call)(2.0)
