"""Compiled formulas: their walk over memory, and the accuracy of their functions."""

import numpy as np
import pytest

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


@pytest.mark.parametrize(
    "shapes",
    [((40, 1), (50,)), ((50,), (40, 1)), ((50,), (40, 50)), ((), (3,)), ((9, 1, 2), (7, 1))],
)
def test_the_first_array_need_not_have_the_results_shape(shapes):
    rng, loops = np.random.default_rng(0), Loops(two_results.source)
    x, y = [rng.normal(size=shape) for shape in shapes]
    expected = x * y + 0.5, x - y
    results = loops.evaluate((x, y), (0.5,))
    np.testing.assert_array_equal(results, expected, strict=True)
    assert results[0].flags.c_contiguous
    for total, terms in zip(loops.total((x, y), (0.5,), (0,)), expected, strict=True):
        assert_close(total, terms.sum(0, keepdims=True), rtol=1e-11, atol=1e-10)
    assert not loops.overwrite((x, y), (0.5,))


def test_shapes_that_do_not_broadcast_are_refused():
    with pytest.raises(ValueError, match="broadcast"):
        two_results.evaluate((np.ones(3), np.ones(4)), (0.5,))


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


@pytest.mark.parametrize(("arrays", "scalars"), [(1, 0), (1, 2), (2, 1)])
def test_a_loop_never_reads_operands_that_it_was_not_given(arrays, scalars):
    loops = Loops(formula(lambda x, *, scale: x * scale).source)
    with pytest.raises(TypeError, match=r"takes the operands \('x', 'scale'\)"):
        loops.evaluate((np.ones(3),) * arrays, (2.0,) * scalars)
