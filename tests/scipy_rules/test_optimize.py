"""Derivatives of roots, against closed forms, and the results that must have none."""

import math

import numpy
import pytest
from numpy.testing import assert_allclose

import chainer_lite.numpy as np
from chainer_lite import grad, hessian, jacobian, jvp, vjp
from chainer_lite.autograd.errors import LostDerivative
from chainer_lite.scipy import optimize
from chainer_lite.scipy.integrate import solve_ivp
from chainer_lite.scipy.optimize import brentq, newton, root


def test_a_square_root_to_the_fourth_order():
    def f(a):
        return brentq(lambda z: z * z - a, 0, a + 1)

    def forward(g):
        return lambda a: jvp(g, (a,), (1.0,))[1]

    for fourth in (grad(grad(grad(grad(f)))), forward(grad(forward(forward(f))))):
        assert fourth(2.0) == pytest.approx(-15 / 16 * 2**-3.5, 1e-10)


@pytest.mark.parametrize("method", ["hybr", "lm", "broyden1", "krylov", "df-sane"])
def test_a_system_by_each_method(method):
    def f(x):
        return root(lambda z: [z[0] ** 3 - x[0], z[1] - x[1] * z[0]], x / 2 + 0.4, method=method).x

    def exact(x):
        return np.array([1, x[1]]) * x[0] ** (1 / 3)

    x = np.array([1.3, 0.4])
    assert_allclose(jacobian(f)(x), jacobian(exact)(x), 1e-7, 1e-12)
    assert_allclose(hessian(f)(x), hessian(exact)(x), 1e-7, 1e-12)


def test_a_complex_root():
    actual = grad(lambda a: newton(lambda z: z * z + a, 1j).imag)(2.0)
    assert actual == pytest.approx(0.5 / math.sqrt(2))


def test_units_do_not_make_a_jacobian_singular():
    def f(a):
        return root(lambda z: [1e-20 * (z[0] - a), z[1] - z[0]], [a, a]).x[1]

    assert grad(f)(2.0) == pytest.approx(1)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: brentq(lambda z: z - a + (1 if z > a else -1), -3, 4),
        lambda a: brentq(lambda z: z - a + (1e-7 if z > a else -1e-7), -3, 4),
        lambda a: brentq(lambda z: np.sign(z - a), -3, 4),
        lambda a: brentq(lambda z: np.tan(z * a), 1, 2),
        lambda a: brentq(lambda z: z**3 - (a - 1), -1, 2, maxiter=500),
        lambda a: brentq(lambda z: np.exp(z) - 2 * a, -9, 9, maxiter=2, disp=False),
        lambda a: root(lambda z: z * z + a, [1.0]).x[0],
        lambda a: root(lambda z: z * z + a, [1.0], method="lm").x[0],
        lambda a: root(lambda z: [z[0] + z[1] - a] * 2, [0.0, 0.0]).x[0],
        lambda a: root(lambda z: [z[0] - a, z[0] - 2], [0.0], method="lm").x[0],
    ],
)
def test_what_is_no_simple_root_has_a_value_but_no_derivative(f):
    value, pull_back = vjp(f, 1.0)
    assert value == f(1.0)
    with pytest.raises(ArithmeticError, match=r"scipy\.optimize\.\w+: no derivative"):
        pull_back(1.0)


def test_the_solvers_jacobian_does_not_pass_for_a_constant():
    with pytest.raises(LostDerivative, match="`r` has no derivative"):
        grad(lambda a: root(lambda z: a * z - 1, [0.0]).r[0])(2.0)


def test_shooting_through_an_ode():
    def rate_that_halves(end):
        def miss(k):
            return solve_ivp(lambda t, y: -k * y, (0, end), [1.0], rtol=1e-6).y[0, -1] - 0.5

        return brentq(miss, 0, 2)

    assert grad(rate_that_halves)(2.0) == pytest.approx(-math.log(2) / 4, 1e-4)


TIMES = numpy.arange(4.0)
WITHOUT_A_RULE = {
    "fmin": lambda a: optimize.fmin(lambda z: (z[0] - a) ** 2, np.ones(1), disp=False)[0],
    "least_squares": lambda a: optimize.least_squares(lambda z: np.array([z[0] - a]), [0.0]).x[0],
    "curve_fit": lambda a: optimize.curve_fit(
        lambda t, k: np.array(k * t / a), TIMES, TIMES**1.0001
    )[0][0],
}


@pytest.mark.parametrize("name", WITHOUT_A_RULE)
def test_a_solver_with_no_rule_takes_constants_and_names_itself_for_a_traced_value(name):
    solve = WITHOUT_A_RULE[name]
    assert grad(lambda x: x * solve(np.array(2.0)))(1.0) == pytest.approx(2, 1e-3)
    with pytest.raises(TypeError, match=name):
        grad(solve)(2.0)
    with pytest.raises(TypeError, match=name):
        jvp(solve, (2.0,), (1.0,))
