"""Compiled derivatives, on inputs that no trace has seen."""

import tracemalloc

import numpy as np
import pytest
from scipy import optimize

from chainer_lite import hessian, hvp, jacobian, jvp, value_and_grad, vjp
from tests.compiling.twins import strictly
from tests.helpers import host

SEEDS = (0, 0, 0, 1, 2)


def cubes(x):
    return np.sum(x**3)


def gradient(f):
    return lambda x: value_and_grad(f)(x)[1]


# Each with its closed form.
DERIVATIVES = {
    "value_and_grad": (lambda x, v: value_and_grad(cubes)(x), lambda x, v: (cubes(x), 3 * x**2)),
    "jacobian": (lambda x, v: jacobian(np.sin)(x), lambda x, v: np.diag(np.cos(x))),
    "hessian": (lambda x, v: hessian(cubes)(x), lambda x, v: np.diag(6 * x)),
    "vjp": (lambda x, v: vjp(np.sin, x)[1](v)[0], lambda x, v: v * np.cos(x)),
    "jvp": (lambda x, v: jvp(np.sin, (x,), (v,)), lambda x, v: (np.sin(x), v * np.cos(x))),
    "hvp": (lambda x, v: hvp(cubes, (x,), (v,)), lambda x, v: 6 * x * v),
    "third": (lambda x, v: gradient(gradient(gradient(np.sin)))(x[0]), lambda x, v: -np.cos(x[0])),
    "closure": (lambda x, v: gradient(lambda x: x @ (v * 2))(x), lambda x, v: 2 * v),
    "scalars": (lambda x, v: jacobian(lambda x: x * v[0])(x), lambda x, v: v[0] * np.eye(3)),
    "descent": (lambda x, v: x - 0.1 * gradient(cubes)(x), lambda x, v: x - 0.3 * x**2),
}


def parts(result):
    return result if isinstance(result, tuple) else (result,)


@pytest.mark.parametrize("name", DERIVATIVES)
def test_values_and_types(name, xp):
    derivative, closed_form = DERIVATIVES[name]
    run = strictly(derivative)
    for seed in SEEDS:
        x, v = np.random.default_rng(seed).normal(size=(2, 3))
        results = parts(run(xp.asarray(x), xp.asarray(v)))
        for result, expected in zip(results, parts(closed_form(x, v)), strict=True):
            assert type(result) is xp.ndarray
            np.testing.assert_allclose(host(result), expected, 1e-12, 1e-14)


def test_minimize():
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    found = optimize.minimize(strictly(value_and_grad(rosenbrock)), np.zeros(4), jac=True)
    np.testing.assert_allclose(found.x, 1, 1e-5)


def test_least_squares():
    times = np.linspace(0, 2, 9)
    observed = 2 * np.exp(-1.5 * times)

    def residuals(p):
        return p[0] * np.exp(-p[1] * times) - observed

    found = optimize.least_squares(strictly(residuals), [1, 0.1], strictly(jacobian(residuals)))
    np.testing.assert_allclose(found.x, [2, 1.5], 1e-6)


def test_constants_that_are_equal_only_while_it_traces():
    def weighted(x, a, b):
        total = 0
        for weights in (a, b, a, b):
            total = total + np.sum(x * (weights + 0))  # temporaries, which reuse an address
        return total

    run = strictly(value_and_grad(weighted))
    for b in (1, 1, 1, 2, 3):
        np.testing.assert_array_equal(
            run(np.ones(2), np.ones(2), np.full(2, b * 1.0))[1], 2 + 2 * b
        )


def test_a_write_that_changes_nothing_while_it_traces():
    def weighted(x, weights, change):
        first = np.sum(x * weights)
        weights += change
        return first + np.sum(x * weights)

    run = strictly(value_and_grad(weighted))
    for change in (0, 0, 0, 2, 3):
        slope = run(np.ones(2), np.ones(2), np.full(2, change * 1.0))[1]
        np.testing.assert_array_equal(slope, 2 + change)


def test_a_matrix_in_a_loop_is_not_copied_for_each_step():
    def power(x, matrix):
        for _ in range(50):
            x = matrix.T @ x
        return np.sum(x)

    matrix, run = np.eye(500), strictly(value_and_grad(power))
    run(np.ones(500), matrix)
    tracemalloc.start()
    try:
        for _ in range(3):
            np.testing.assert_array_equal(run(np.ones(500), matrix)[1], 1)
        assert tracemalloc.get_traced_memory()[1] < 10 * matrix.nbytes
    finally:
        tracemalloc.stop()
