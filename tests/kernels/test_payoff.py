"""Which formulas get a Numba loop, and which stay on NumPy."""

import numpy as np
import pytest
import scipy.special

import chainer_lite
import chainer_lite.functions as F
from chainer_lite.formulas import emit_numba, m
from chainer_lite.functions.user_formulas import ufuncs
from chainer_lite.kernels.elementwise import formula_on_numba
from chainer_lite.kernels.elementwise.formula import trace
from chainer_lite.kernels.elementwise.payoff import deserves_loop
from tests.helpers import assert_close

pytestmark = pytest.mark.usefixtures("compiled")


@pytest.fixture
def loops_run(monkeypatch):
    """The names of the formulas that a loop has evaluated."""
    names, evaluate = [], formula_on_numba.evaluating.run

    def noting(arrays, formula):
        if results := evaluate(arrays, formula):
            names.append(formula.source.name)
        return results

    monkeypatch.setattr(formula_on_numba.evaluating, "run", noting)
    return names


def snake(x, a):
    return x + np.sin(a * x) ** 2 / a


def quantize(x, a):
    return np.rint(x / a) * a


def gelu(x, a):
    return x * (1 + scipy.special.erf(a * x / np.sqrt(2))) / 2


@pytest.mark.parametrize("function", [snake, quantize, gelu])
def test_a_users_formula_is_one_loop(function, loops_run):
    x, a = np.linspace(-9, 9, 60_000).reshape(-1, 3), np.array([0.5, 1, 3])
    assert_close(chainer_lite.elementwise(function)(x, a), function(x, a), rtol=1e-14, atol=1e-14)
    assert loops_run == [function.__name__]


def test_every_ufunc_of_numpys_has_vector_math():
    builders = {
        ufunc: ufuncs.builder_of(ufunc) for ufunc in vars(np).values() if type(ufunc) is np.ufunc
    }

    def everything(a, b):
        return tuple(build(*(a, b)[: f.nin]) for f, build in builders.items() if build is not None)

    assert builders[np.arctan2] is not None
    assert emit_numba.supports(trace(everything, "everything"))


@pytest.mark.parametrize("function", [F.sin, F.floor, F.erf, F.log10, F.lgamma, lambda x: x**x])
def test_a_single_call_stays_on_numpy(function, loops_run):
    function(chainer_lite.Variable(np.ones(100)))
    assert loops_run == []


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: m.exp(x), True),
        (lambda x: x * m.cos(x), True),
        (lambda x: x * m.cosh(x), False),
        (lambda x: x * m.cosh(x) + 1, True),
        (lambda x, *, c: m.cosh(x) * (c * c + 1), False),  # steps on numbers save nothing
        (lambda x: x * m.power(x, 1.5), False),
        (lambda x: m.where(x < 0, -x, x * m.power(2 * x + 1, 1.5) - x / 2), True),
    ],
)
def test_a_slower_function_needs_more_steps_to_fuse(function, expected):
    assert deserves_loop(trace(function, "f")) is expected
