"""The derivatives of minima, against closed forms."""

import numpy
import pytest

import chainer_lite.numpy as np
from chainer_lite import Variable, grad, jvp, value_and_grad
from chainer_lite.autograd.errors import LostDerivative
from chainer_lite.scipy.optimize import Bounds, minimize, minimize_scalar, nnls


def bowl(z, a):
    """Least at (a, a**2). If z[1] is held at b, it is least at z[0] = a + (a**2 - b) / 2."""
    u, v = z[0] - a, z[1] - a * a
    return u * u + u * v + v * v


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "Nelder-Mead", "SLSQP", "Powell"])
def test_a_free_minimum(method):
    def f(a):
        return minimize(bowl, [1.0, 1.0], (a,), method).x[1]

    assert grad(f)(1.5) == pytest.approx(3, 1e-10)
    assert grad(grad(f))(1.5) == pytest.approx(2, 1e-10)


def test_a_bound_that_holds_and_moves():
    def solved(a, b):
        return minimize(lambda z: bowl(z, a), np.zeros(2), bounds=[(None, 9), (0, b)])

    assert grad(lambda v: solved(*v).x[0])(np.array([2.0, 1])) == pytest.approx([3, -0.5])
    # The least value is 0.75 * (b - a**2) ** 2.
    assert grad(lambda v: solved(*v).fun)(np.array([2.0, 1])) == pytest.approx([18, -4.5])
    box = Bounds(-9, [9, 1])
    assert grad(lambda a: minimize(bowl, [0, 0], a, bounds=box).x[0])(2.0) == pytest.approx(3)


@pytest.mark.parametrize(("a", "slopes"), [(0.5, (1, 0)), (3.0, (0.5, 1.5)), (-1.0, (0, -2))])
def test_a_bounded_scalar(a, slopes):
    def f(a):
        found = minimize_scalar(lambda z: (z - a) ** 2, bounds=(0, a / 2 if a > 2 else 1))
        return found.x, found.fun

    assert jvp(f, (a,), (1.0,))[1] == pytest.approx(slopes, abs=1e-9)


def test_variables_outside_a_transform():
    a = Variable(numpy.array(1.5))
    minimize(lambda z: bowl(z, a), numpy.zeros(2)).x[1].backward()
    assert a.grad == pytest.approx(3)


def test_an_objective_may_use_backward_and_give_its_gradient():
    w = Variable(numpy.zeros(2))

    def objective(z):
        w.array, w.grad = z.copy(), None
        (loss := bowl(w, 2.0)).backward()
        return float(loss.array), w.grad

    assert minimize(objective, numpy.zeros(2), jac=True).x == pytest.approx([2, 4], 1e-4)
    f = grad(lambda a: minimize(value_and_grad(bowl), np.zeros(2), (a,), jac=True).x[1])
    assert f(1.5) == pytest.approx(3)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda a: minimize_scalar(lambda z: abs(z - a)).fun, "not smooth"),
        (lambda a: minimize_scalar(lambda z: abs(z) * 9 + (z - a) ** 2).x, "not smooth"),
        (lambda a: minimize(lambda z: abs(z[0] - 2) + (z[0] - a) ** 2, [2.0]).x[0], "smooth|fail"),
        (lambda a: minimize_scalar(lambda z: (z - a) ** 4).x, "singular"),
        (lambda a: minimize(lambda z: (z[0] + z[1] - a) ** 2, [0, 0]).x[0], "singular"),
        (lambda a: minimize(lambda z: z[0] ** 2 - a * z[1] ** 2, [1, 0]).x[0], "not positive"),
        (lambda a: minimize_scalar(lambda z: (z - a) ** 2, bounds=(0, 2)).x, "touches a bound"),
        (lambda a: minimize(bowl, [0, 0], a, options={"maxiter": 1}).fun, "has failed"),
        (lambda a: minimize(lambda z: 1e-9 * bowl(z, a), [0, 0]).x[0], "smaller `tol`"),
        (lambda a: minimize(bowl, [0, 0], a, constraints={"type": "eq", "fun": sum}), "constr"),
        (lambda a: minimize(bowl, [0, 0], a).hess_inv[0, 0], "`hess_inv`"),
        (lambda a: minimize(bowl, [0, 0], a, "L-BFGS-B").hess_inv.todense(), "`hess_inv`"),
        (lambda a: nnls(np.eye(2), [1, a - 2])[0][1], r"x\[1\] is 0"),
        (lambda a: nnls(np.ones((2, 2)), [1, a])[0][0], "is 0|dependent"),
    ],
)
def test_refusals_name_their_cause(f, message):
    with pytest.raises((ArithmeticError, TypeError, LostDerivative), match=message):
        grad(f)(2.0)


def test_nnls_with_more_columns_than_rows_and_with_an_exact_fit():
    wide = numpy.array([[-1.0, 2, -3], [-1, 0, -1]])
    _, (x, distance) = jvp(lambda b: nnls(wide, b), (numpy.array([1.0, 2]),), (numpy.ones(2),))
    assert (*x, distance) == pytest.approx([0, 0.5, 0, 1])
    assert grad(lambda b: sum(map(np.sum, nnls(2 * np.eye(2), b))))(np.ones(2)) == pytest.approx(
        0.5
    )
