"""An element that a function leaves out adds nothing to its gradient, even if it is not finite."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import grad, hessian, jacobian, jvp, vmap
from chainer_lite.scipy import stats
from chainer_lite.transforms import tape
from tests.numpy_dispatch.calls import DIFFERENTIABLE
from tests.numpy_dispatch.test_like_numpy import inputs_of, score
from tests.scipy_rules.calls import ROWS
from tests.scipy_rules.test_like_scipy import score_of

X = np.array([0.3, -0.5, 0.9])
Y = np.array([1.0, np.nan, 3.0])
KEPT = np.array([1.0, 0, 1])
CLEAN = np.nan_to_num(Y)


def overwritten(x):
    squares = (Y - x) ** 2
    squares[1] = 0
    return squares.sum()


SQUARES = [
    lambda x: np.nansum((Y - x) ** 2),
    lambda x: 2 * np.nanmean((Y - x) ** 2),
    lambda x: ((Y - x) ** 2)[[0, 2]].sum(),
    lambda x: np.sum(np.where(np.isnan(Y), 0, abs(Y - x) ** 2)),
    lambda x: np.sum(np.exp(np.log((Y - x) ** 2)), where=KEPT > 0),
    lambda x: np.trace(np.outer(Y - x, Y - x)[::2, ::2]),
    lambda x: -2 * np.nansum(stats.norm.logpdf(Y, x)),
    lambda x: np.sort((Y - x) ** 2)[:2].sum(),
    lambda x: np.nansum(((Y - x) ** 2 * (1 + 1j) * 1j).imag),
    lambda x: np.sum((abs(1j * (Y - x)) ** 2)[KEPT > 0]),
    overwritten,
]


@pytest.mark.parametrize("f", SQUARES)
def test_missing_data(f):
    expected = 2 * (X - CLEAN) * KEPT
    np.testing.assert_allclose(grad(f)(X), expected)
    np.testing.assert_allclose(vmap(grad(f))(np.stack([X, X])), [expected] * 2)
    np.testing.assert_allclose(hessian(f)(X), np.diag(2 * KEPT), atol=1e-14)
    np.testing.assert_allclose(jvp(grad(f), (X,), (X,))[1], 2 * X * KEPT)
    compiled = chainer_lite.compile(grad(f), strict=True)
    for x in (X, X, 2 * X):
        np.testing.assert_allclose(compiled(x), 2 * (x - CLEAN) * KEPT)


def test_a_replay_that_meets_missing_data_for_the_first_time():
    compiled = chainer_lite.compile(grad(lambda x, y: np.nansum(y * x)), strict=True)
    for y in [CLEAN] * 3 + [Y] + [CLEAN] * 3 + [Y]:
        np.testing.assert_array_equal(compiled(X, y), CLEAN)


def test_a_large_array():
    y = np.tile(Y, 10_000)
    compiled = chainer_lite.compile(grad(lambda x, y: np.nansum(y * x)), strict=True)
    for data in [np.nan_to_num(y)] * 3 + [y] * 3:
        np.testing.assert_array_equal(compiled(np.ones_like(y), data), np.nan_to_num(y))


def test_a_parameter_that_is_broadcast():
    assert grad(lambda rate: np.nansum(Y * rate))(2.0) == 4
    assert grad(lambda rate: (rate * np.array([np.inf, 2]))[1])(2.0) == 2
    np.testing.assert_array_equal(jacobian(lambda x: (x * Y)[::2])(X), [[1, 0, 0], [0, 0, 3]])


def test_the_branch_that_is_not_taken():
    def f(x):
        with np.errstate(invalid="ignore"):
            return np.sum(np.where(x > 0, np.sqrt(x), x))

    np.testing.assert_allclose(grad(f)(X), [0.5 / X[0] ** 0.5, 1, 0.5 / X[2] ** 0.5])


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_a_nan_that_is_used_stays():
    np.testing.assert_array_equal(grad(lambda x: np.sum(Y * x * KEPT))(X), Y)
    assert np.isnan(grad(lambda x: np.sqrt(x) ** 2)(0.0))
    assert np.isnan(grad(lambda x: np.diff(np.sqrt(np.stack([x, x])))[0])(0.0))


def assert_the_second_pass_changes_nothing(f, inputs, monkeypatch):
    expected = grad(f)(inputs)
    monkeypatch.setattr(tape, "may_be_spoilt", lambda outputs, gradients: True)
    for name, gradient in grad(f)(inputs).items():
        np.testing.assert_allclose(gradient, expected[name], 1e-12, 1e-13)


@pytest.mark.parametrize("call", DIFFERENTIABLE)
def test_no_used_element_is_skipped_in_numpys_functions(call, monkeypatch):
    assert_the_second_pass_changes_nothing(lambda x: score(call, x), inputs_of(call), monkeypatch)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.call)
def test_no_used_element_is_skipped_in_scipys_functions(row, monkeypatch):
    assert_the_second_pass_changes_nothing(score_of(row), row.arrays(), monkeypatch)
