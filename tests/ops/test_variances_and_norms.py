"""Variances and norms at zero, and at the limits of their dtypes."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from tests.helpers import assert_close, f32, gradient_of, host

INF = np.inf


@pytest.mark.parametrize("function", [F.var, F.std])
def test_equal_elements_have_no_spread_and_no_gradient(function, device):
    x = device.send(np.full((7, 3), f32(0.1, 0, 12345.678)))
    assert_close(function(x, 0), [0, 0, 0])
    assert_close(gradient_of(lambda x: function(x, 0), x), np.zeros((7, 3)))


def test_the_variance_keeps_its_curvature_at_zero(xp):
    x = chainer_lite.Variable(xp.ones(4, "f"))
    (gx,) = chainer_lite.grad([F.var(x)], [x], enable_double_backprop=True)
    assert_close(chainer_lite.grad([gx[0]], [x])[0], f32(3, -1, -1, -1) / 8)


def test_the_variance_survives_a_large_mean(device):
    x = (1e6 + np.random.standard_normal(4000)).astype("f")
    assert_close(F.var(device.send(x)), x.astype("d").var())


def test_squares_may_leave_the_range_of_the_dtype(xp):
    assert_close(F.std(xp.asarray(f32([-3e30, 3e30], [-3e-30, 3e-30])), 1), [3e30, 3e-30])
    assert_close(F.var(xp.asarray(np.array([-400, 400, 0, 0, 0, 0, 0, 0], "e"))), 40000)


@pytest.mark.parametrize("order", [None, 3, 20, -2])
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_norm_scales_with_its_vector(order, scale, xp):
    x = np.array([3.0, -4.0])
    expected, power = np.linalg.norm(x, order), (order or 2) - 1
    scaled = xp.asarray((x * scale).astype("f"))
    assert_close(F.norm(scaled, order), expected * scale)
    slopes = np.sign(x) * (abs(x) / expected) ** power
    assert_close(gradient_of(lambda x: F.norm(x, order), scaled), slopes)


@pytest.mark.parametrize(
    ("shape", "order"),
    [((3,), order) for order in (None, 1, 3, 4, 0.5, -1, -2, INF, -INF)]
    + [((3, 2), order) for order in ("fro", "nuc", 1, 2, -2, INF)],
)
def test_the_derivatives_of_a_norm_are_zero_at_zero(shape, order, xp):
    x = chainer_lite.Variable(xp.zeros(shape, "f"))
    y = F.norm(x, order)
    (gx,) = chainer_lite.grad([y], [x], enable_double_backprop=True)
    (ggx,) = chainer_lite.grad([gx * y], [x])
    assert_close(y, 0)
    assert_close([host(gx), host(ggx)], np.zeros((2, *shape)))


@pytest.mark.parametrize("order", [0, 0.5, 3, -1, -2])
def test_zeros_and_infinities_among_other_elements(order, xp):
    x = f32([0, 2, -1], [INF, 2, 1], [np.nan, 1, 0])
    with np.errstate(divide="ignore"):
        expected = np.linalg.norm(x, order, 1)
    np.testing.assert_allclose(host(F.norm(xp.asarray(x), order, 1)), expected, 1e-6)
    if order:
        assert np.isfinite(host(gradient_of(lambda x: F.norm(x, order), xp.asarray(x[0])))).all()
