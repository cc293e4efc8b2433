"""Ties, NaN and bad indices in sorting and taking along an axis."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from tests.helpers import assert_close, f32, gradient_of, host, i32


def test_sort_is_stable_and_puts_nan_last(xp):
    x, places = xp.asarray(f32(2, np.nan, 1, 2, 1)), xp.arange(5, dtype="f")
    np.testing.assert_array_equal(host(F.sort(x)), [1, 1, 2, 2, np.nan])
    assert_close(gradient_of(lambda x: F.sort(x) * places, x), [2, 4, 0, 3, 1])


@pytest.mark.parametrize("largest", [True, False])
def test_topk_prefers_the_earlier_and_ranks_nan_highest(largest, xp):
    sign = -1 if largest else 1
    for _ in range(60):
        x = np.random.choice(f32(-np.inf, -1, 0, 1, 2, 3, np.inf, np.nan), (2, 5))
        k = np.random.randint(6)
        ranks = sign * np.nan_to_num(x, nan=9, posinf=8, neginf=-8)
        expected = i32(*[sorted(range(5), key=row.__getitem__)[:k] for row in ranks])
        result = F.topk(xp.asarray(x), k, largest=largest)
        np.testing.assert_array_equal(host(result.indices), expected, strict=True)
        np.testing.assert_array_equal(host(result.values), x[[[0], [1]], expected])


def test_narrow_indices_reach_into_a_long_axis(xp):
    x, indices = xp.arange(300, dtype="f"), xp.asarray(np.array([-1, 127, -1], np.int8))
    assert_close(F.take_along_axis(x, indices), [299, 127, 299])
    assert_close(gradient_of(lambda x: F.take_along_axis(x, indices), x)[[127, 299]], [1, 2])


def test_repeated_float16_gradients_add_up_in_float32(xp):
    indices = xp.zeros(5000, np.int32)
    assert_close(gradient_of(lambda x: F.take_along_axis(x, indices), xp.ones(2, "e")), [5000, 0])


@pytest.mark.gpu
@pytest.mark.parametrize("index", [-4, 3, 2**30])
def test_a_bad_index_gives_nan_and_no_gradient_on_a_gpu(index):
    x, indices = chainer_lite.cuda.to_gpu((f32(1, 2, 3), i32(index, 1)))
    np.testing.assert_array_equal(host(F.take_along_axis(x, indices)), [np.nan, 2])
    assert_close(gradient_of(lambda x: F.take_along_axis(x, indices), x), [0, 1, 0])


@pytest.mark.parametrize(
    ("function", "expected", "gradient"),
    [
        (F.sort, [1, 2], [1, 1]),
        (lambda x: F.topk(x, 1).values, [2], [1, 0]),
        (lambda x: F.take_along_axis(x, x.xp.ones(2, "i")), [1, 1], [0, 2]),
        (lambda x: F.roll(x, 1), [1, 2], [1, 1]),
        (F.tril, [[2, 0], [2, 1]], [2, 1]),
    ],
)
def test_bfloat16_stays_bfloat16(function, expected, gradient, xp):
    x = xp.asarray(f32(2, 1).astype(pytest.importorskip("ml_dtypes").bfloat16))
    y, gx = function(chainer_lite.Variable(x)), gradient_of(function, x)
    assert y.dtype == gx.dtype == x.dtype
    assert_close(y, expected)
    assert_close(gx, gradient)


def test_a_triangle_hides_what_is_not_finite(xp):
    assert_close(F.tril(xp.asarray(f32([1, np.nan], [2, 3]))), [[1, 0], [2, 3]])
