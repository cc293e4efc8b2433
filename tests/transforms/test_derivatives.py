import collections
import copy
import math
import operator

import numpy as np
import pytest
from scipy import optimize

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp
from tests.helpers import assert_close, f32

X, V = np.array([0.5, -1.0, 2.0]), np.array([1.0, 3.0, -2.0])


def rosenbrock(x):
    return F.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


class Cube(ch.FunctionNode):
    def __init__(self, cuts_the_graph=False):
        self.cuts_the_graph = cuts_the_graph

    def forward(self, inputs):
        self.retain_inputs((0,))
        return (inputs[0] ** 3,)

    def backward(self, indexes, gys):
        gx = 3 * self.get_retained_inputs()[0] ** 2 * gys[0]
        return (ch.Variable(gx.array) if self.cuts_the_graph else gx,)


def test_all_agree_with_scipys_rosenbrock(xp):
    x, v = xp.asarray(X), xp.asarray(V)
    value, gradient = value_and_grad(rosenbrock)(x)
    pairs = [
        (value, optimize.rosen(X)),
        (gradient, optimize.rosen_der(X)),
        (jacobian(rosenbrock)(x), optimize.rosen_der(X)),
        (vjp(rosenbrock, x)[1](2.0)[0], 2 * optimize.rosen_der(X)),
        (jvp(rosenbrock, (x,), (v,))[1], optimize.rosen_der(X) @ V),
        (hessian(rosenbrock)(x), optimize.rosen_hess(X)),
        (hvp(rosenbrock, (x,), (v,)), optimize.rosen_hess_prod(X, V)),
        (jvp(grad(rosenbrock), (x,), (v,))[1], optimize.rosen_hess_prod(X, V)),
    ]
    for actual, expected in pairs:
        assert type(actual) is xp.ndarray
        assert_close(actual, expected, 1e-12)


def test_scipy_minimizes():
    result = optimize.minimize(value_and_grad(rosenbrock), X, jac=True)
    assert_close(result.x, np.ones(3), 1e-4)


def test_transforms_nest_without_confusing_their_arguments():
    assert grad(f=F.square)(3.0) == 6
    assert grad(grad(grad(F.sin)))(1.0) == pytest.approx(-math.cos(1))
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1
    assert grad(lambda x: x * grad(lambda y: x * y)(x))(3.0) == 6
    assert grad(lambda x: jvp(lambda y: x * y**2, (x,), (x,))[1])(2.0) == 24
    assert grad(lambda x: vjp(F.exp, 0.0)[1](x**2)[0])(3.0) == 6
    assert_close(jacobian(hessian(lambda x: F.sum(x**3)))(X)[1, 1], [0, 6, 0])


def test_variables_in_give_variables_out():
    x = ch.Variable(X)
    F.sum(grad(lambda x: F.sum(x**3))(x)).backward()
    assert_close(x.grad, 6 * X)


def test_trees_argnums_and_keywords():
    Pair = collections.namedtuple("Pair", "a b")

    def f(tree, label, scale, *, shift):
        return F.sum(tree["pair"].a * tree["pair"].b) * scale + shift + len(label)

    tree = {"pair": Pair(X, 2.0), "unused": [f32(1), None]}
    value, (gtree, gscale) = value_and_grad(f, (0, -1))(tree, "text", 10.0, shift=1)
    assert (value, gscale, gtree["pair"].a.tolist(), gtree["pair"].b) == (35, 3, [20] * 3, 15)
    assert (gtree["unused"][0].dtype, gtree["unused"]) == ("float32", [0, None])

    blocks = jacobian(lambda a, b: {"y": a[:, None] * b, "same": a}, (0, 1))(X, V[:2])
    assert_close(blocks["y"][1], X[:, None, None] * np.eye(2))
    assert_close(blocks["same"][0], np.eye(3))
    assert_close(blocks["same"][1], np.zeros((3, 2)))
    assert hessian(lambda a, b: a**2 * b, (0, 1))(3.0, 5.0) == ((10, 6), (6, 0))
    assert hvp(lambda a, b: a**2 * b, (3.0, 5.0), (1.0, 10.0)) == (70, 6)
    swapped = jvp(lambda d: d["a"] - d["b"], ({"a": 1.0, "b": 1.0},), ({"b": 1.0, "a": 5.0},))
    assert swapped == (0, 4)


def test_auxiliary_results():
    def f(scale, x):
        return scale * F.sum(x**2), {"twice": 2 * x, "note": "text"}

    gradient, aux = grad(f, 1, has_aux=True)(3.0, X)
    assert_close(gradient, 6 * X)
    assert (type(aux["twice"]), aux["twice"].tolist(), aux["note"]) == (
        np.ndarray,
        [1, -2, 4],
        "text",
    )
    (value, _), gradients = value_and_grad(f, argnums=(0,), has_aux=True)(3.0, X)
    assert (value, gradients) == (15.75, (5.25,))
    inner = grad(f, argnums=1, has_aux=True)
    assert_close(grad(lambda x: F.sum(inner(3.0, x)[1]["twice"]))(X), [2, 2, 2])


def test_constant_integer_and_empty_results():
    assert value_and_grad(lambda x: 1.5)(2.0) == (1.5, 0)
    assert jvp(lambda x: (F.argmax(x), x[0], 1.0), (X,), (V,)) == ((2, 0.5, 1), (0, 1, 0))
    assert jacobian(lambda x: x[:0])(X).shape == (0, 3)


def test_nothing_else_is_touched():
    link = ch.links.Linear(3, 1, initialW=2)
    link.cleargrads()
    with ch.no_backprop_mode():
        gradient = grad(lambda x: F.sum(link(x)))(f32([1, 2, 3]))
        assert_close(hessian(rosenbrock)(X), optimize.rosen_hess(X))
    assert (gradient.tolist(), link.W.grad) == ([[2, 2, 2]], None)
    y, pull_back = vjp(lambda x: x, X)
    assert not np.shares_memory(y, X)
    assert not np.shares_memory(pull_back(V)[0], V)
    assert grad(F.sum)(X).flags.writeable


def test_users_ops():
    def cube(x, cuts_the_graph=False):
        return Cube(cuts_the_graph).apply((x,))[0]

    assert_close(jvp(cube, (X,), (V,))[1], 3 * X**2 * V)
    assert_close(hessian(lambda x: F.sum(cube(x)))(X), np.diag(6 * X))
    assert_close(jacobian(cube)(X, True), np.diag(3 * X**2))
    assert_close(jvp(lambda x: cube(x, True) + 10 * x, (X,), (V,))[1], (3 * X**2 + 10) * V)
    with pytest.raises(RuntimeError, match="must compute on Variables"):
        hessian(lambda x: F.sum(cube(x, True)))(X)


def test_arrays_may_change_after_they_were_used(xp):
    def simulate(k):
        time, index, total = xp.zeros(2), xp.zeros(1, int), 0
        for step in range(2):
            total += F.sum(k * time) + F.sum(k[index]) + F.sum(np.where(time > 0, k, 0))
            time += 1
            index += step + 1
        return total

    assert grad(simulate)(xp.ones(2)).tolist() == [3, 3]
    x = X.copy()
    pull_back = vjp(F.square, x)[1]
    x[...] = 0
    assert_close(pull_back(V)[0], 2 * X * V)


def test_an_unchanged_matrix_is_copied_once():
    matrix, kept = np.eye(3), []

    def f(x):
        kept.extend(ch.as_variable(matrix.T).array for _ in range(2))
        return F.sum(x)

    grad(f)(X)
    assert kept[0] is kept[1]


def test_copies_keep_their_derivative():
    assert grad(lambda x: copy.deepcopy({"a": x})["a"] * copy.copy(x))(3.0) == 6
    assert jacobian(lambda a, b: a * b, np.array([0, 1]))(1.0, 2.0) == (2, 1)


@pytest.mark.parametrize("dtype", ["e", "f", "d"])
def test_jvp_raises_no_false_alarm_where_terms_cancel(dtype):
    x = np.random.uniform(-1, 1, (4, 50)).astype(dtype)
    assert (
        abs(jvp(lambda x: F.sum(F.softmax(Cube().apply((x,))[0]), 1), (x,), (x,))[1]).max() < 1e-2
    )
    assert abs(jvp(F.softmax, (x,), (np.ones_like(x),))[1]).max() < 1e-2


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: grad(F.sin)(X), r"one float of shape \(\), but returned float64 of shape \(3,\)"),
        (lambda: grad(lambda x: (x, x))(1.0), "pass has_aux=True"),
        (lambda: grad(F.sin, has_aux=True)(1.0), r"must return a pair \(value, aux\)"),
        (lambda: grad(F.sin, retain_grad=True), "retain_grad"),
        (lambda: grad(F.sin)(1), "an argument is int64"),
        (lambda: grad(F.sin)("1"), "holds a str"),
        (lambda: grad(math.sin)(1.0), "off from its derivative"),
        (lambda: value_and_grad(F.sin, 1)(1.0), "there are 1 positional"),
        (lambda: jacobian(F.sin, (0, -1))(1.0), "twice"),
        (lambda: jvp(F.sin, X, V), r"Write jvp\(f, \(x,\), \(v,\)\)"),
        (lambda: jvp(F.sin, (X,), (V[:2],)), r"must have shape \(3,\), not \(2,\)"),
        (lambda: jvp(F.sin, (X,), (V * 1j,)), "must be real"),
        (lambda: grad(lambda x: operator.imul(V[:3], x))(X), "into a plain array"),
        (lambda: vjp(lambda x: (x, x), X)[1](V), "a tuple or list of 2"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(TypeError, match=message):
        mistake()
    assert float(ch.Variable(f32(1))) == 1
