"""Compiled formulas: their walk over memory, and the accuracy of their functions."""

import numpy as np
import pytest
import scipy.special

from chainer_lite.formulas import m, special
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.elementwise.formula_on_numba import Loops
from tests.helpers import assert_close
from tests.kernels.layouts import scattered

pytestmark = pytest.mark.usefixtures("compiled")


@formula
def two_results(x, y, *, scale):
    return x * y + scale, x - y


@pytest.mark.parametrize("seed", range(6))
def test_any_layout(seed):
    rng, loops = np.random.default_rng(seed), Loops(two_results.source)
    for _ in range(25):
        ndim = rng.integers(1, 5)
        shape = rng.choice([1, 2, 3, 8, 17, *[40, 700, 20011][: 4 - ndim]], ndim).tolist()
        if np.prod(shape) > 1e6:
            continue
        x = scattered(rng, shape, "d")
        y = scattered(rng, [n if rng.integers(2) else 1 for n in shape[rng.integers(ndim) :]], "d")
        expected = x * y + 0.5, x - y
        np.testing.assert_array_equal(loops.evaluate((x, y), (0.5,)), expected)

        axes = tuple(np.flatnonzero(rng.integers(2, size=ndim)).tolist())
        for total, terms in zip(loops.total((x, y), (0.5,), axes), expected, strict=True):
            assert_close(total, terms.sum(axes, keepdims=True), rtol=1e-11, atol=1e-10)

        y = np.broadcast_to(y, shape).copy()
        assert loops.overwrite((x, y), (0.5,))
        np.testing.assert_array_equal((x, y), expected)
        assert np.isnan(x.base).sum() == x.base.size - x.size


def test_a_read_only_target_is_refused():
    x, y = np.ones((2, 100))
    y.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        two_results.update((x, y), (0.5,))
    assert (y == 1).all()


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_long_float32_sums_do_not_drift(axes):
    x = np.full((2000, 2000), 0.1, "f")
    total, _ = two_results.total((x, np.ones(1, "f")), (0,), axes)
    assert_close(total, x.sum(axes, "d", keepdims=True), rtol=3e-6)


def wide_ndtr(x):
    """SciPy's `ndtr` rounds the square that it exponentiates."""
    left = scipy.special.erfcx(abs(x).astype("d") / np.sqrt(2)) * np.exp(-x * x / 2) / 2
    return np.where(x < 0, left, 1 - left)


FUNCTIONS = {
    "exp": (m.exp, np.exp, 2),
    "expm1": (m.expm1, np.expm1, 3),
    "log": (m.log, np.log, 3),
    "log1p": (m.log1p, np.log1p, 4),
    "tanh": (m.tanh, np.tanh, 4),
    "sigmoid": (m.sigmoid, lambda x: 1 / (1 + np.exp(-x)), 4),
    "softplus": (m.softplus, lambda x: np.logaddexp(x, 0), 4),
    "ndtr": (special.ndtr, wide_ndtr, 16),
}


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="needs a wider float")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_right_to_a_few_units_in_the_last_place(name, dtype):
    primitive, reference, units = FUNCTIONS[name]
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    smallest, largest = np.log([limits.smallest_subnormal, limits.max], dtype="d")
    sizes = [0, np.inf, np.nan, 1, limits.max, limits.tiny, limits.smallest_subnormal]
    sizes += [*np.exp(rng.uniform(smallest, largest, 5000)), *rng.uniform(0, -smallest + 2, 5000)]
    sizes = np.array([*sizes, *rng.exponential(2, 20000)], dtype)
    x = np.concatenate([sizes, -sizes])
    (y,) = Loops(formula(lambda x: primitive(x)).source).evaluate((x,), ())
    with np.errstate(all="ignore"):
        exact = reference(x.astype(np.longdouble))
        rounded = exact.astype(dtype)
        errors = abs(y - exact) / np.spacing(abs(rounded))
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(y[~is_finite], rounded[~is_finite])
    assert errors[is_finite].max() <= units


@pytest.mark.parametrize(("arrays", "scalars"), [(1, 0), (1, 2), (2, 1)])
def test_a_loop_never_reads_operands_that_it_was_not_given(arrays, scalars):
    loops = Loops(formula(lambda x, *, scale: x * scale).source)
    with pytest.raises(TypeError, match=r"takes the operands \('x', 'scale'\)"):
        loops.evaluate((np.ones(3),) * arrays, (2.0,) * scalars)
