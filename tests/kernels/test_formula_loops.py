"""Compiled formulas: their walk over memory, and the accuracy of their functions."""

import numpy as np
import pytest

from chainer_lite.kernels.elementwise.formula import formula
from tests.helpers import assert_close, needs_bfloat16
from tests.kernels.layouts import scattered

loops = pytest.importorskip("chainer_lite.kernels.elementwise.formula_on_numba")
pytestmark = pytest.mark.usefixtures("compiled")


HALF = np.array([0.5])


@formula
def two_results(x, y, *, scale):
    return x * y + scale, x - y


@pytest.mark.parametrize("seed", range(6))
def test_any_layout(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        ndim = rng.integers(1, 5)
        shape = rng.choice([1, 2, 3, 8, 17, *[40, 700, 20011][: 4 - ndim]], ndim).tolist()
        if np.prod(shape) > 1e6:
            continue
        x = scattered(rng, shape, "d")
        y = scattered(rng, [n if rng.integers(2) else 1 for n in shape[rng.integers(ndim) :]], "d")
        expected = x * y + 0.5, x - y
        np.testing.assert_array_equal(loops.evaluating.run((HALF, x, y), two_results), expected)

        axes = tuple(np.flatnonzero(rng.integers(2, size=ndim)).tolist())
        for total, terms in zip(
            loops.totalling.run((HALF, x, y), two_results, axes), expected, strict=True
        ):
            assert_close(total, terms.sum(axes, keepdims=True), rtol=1e-11, atol=1e-10)

        y = np.broadcast_to(y, shape).copy()
        assert loops.updating.run((HALF, x, y), two_results) == ()
        np.testing.assert_array_equal((x, y), expected)
        assert np.isnan(x.base).sum() == x.base.size - x.size


@pytest.mark.parametrize(
    "shapes",
    [((40, 1), (50,)), ((50,), (40, 1)), ((50,), (40, 50)), ((), (3,)), ((9, 1, 2), (7, 1))],
)
def test_the_first_array_need_not_have_the_results_shape(shapes):
    rng = np.random.default_rng(0)
    x, y = [rng.normal(size=shape) for shape in shapes]
    expected = x * y + 0.5, x - y
    results = loops.evaluating.run((HALF, x, y), two_results)
    np.testing.assert_array_equal(results, expected, strict=True)
    assert results[0].flags.c_contiguous
    for total, terms in zip(
        loops.totalling.run((HALF, x, y), two_results, (0,)), expected, strict=True
    ):
        assert_close(total, terms.sum(0, keepdims=True), rtol=1e-11, atol=1e-10)
    assert loops.updating.run((HALF, x, y), two_results) is None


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
    scaled = formula(lambda x, *, scale: x * scale)
    with pytest.raises(TypeError, match=r"takes the operands \('x', 'scale'\)"):
        loops.evaluating.run(
            (np.ones(scalars) if scalars else None, *[np.ones(3)] * arrays), scaled
        )


@pytest.mark.parametrize("dtype", ["float16", pytest.param("bfloat16", marks=needs_bfloat16)])
def test_16_bit_floats_are_widened_and_rounded_as_numpy_does(dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)[:-3]
    times = formula(lambda x, *, scale: x * scale)
    for x in (every, every[::3]):
        for scale in (1, 1.5, 0.37, 3e-4, 1234.5):  # ties, subnormal results and overflow
            with np.errstate(all="ignore"):
                expected = (x.astype("f") * np.float32(scale)).astype(dtype)
                (y,) = loops.evaluating.run((np.array([scale], float), x), times)
                np.testing.assert_array_equal(y.astype("f"), expected.astype("f"))
