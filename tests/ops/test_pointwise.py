"""Elementwise functions at corners, on single elements, and in the details of their arguments."""

from itertools import chain

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable
from chainer_lite import functions as F
from chainer_lite.autograd.elementwise import Elementwise
from tests.helpers import assert_close, f32, gradient_of, host
from tests.ops.running import evaluate
from tests.ops.samples import (
    activations,
    arithmetic,
    exponentials,
    noise,
    special_functions,
    trigonometry,
)
from tests.ops.table import Sample

INF = np.inf
MATRIX_ROWS = [
    row
    for table in (activations, arithmetic, exponentials, noise, special_functions, trigonometry)
    for row in table.ROWS
    if isinstance(row, Sample) and row.case.endswith("matrix")
]


@pytest.mark.parametrize("sample", MATRIX_ROWS, ids=lambda sample: sample.id)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_zero_dimensions_give_what_one_element_gives(sample, dtype):
    vectors = [array[0, :1] for array in sample.arrays(dtype)]
    expected = evaluate(chainer_lite, sample, vectors, order=2)
    actual = evaluate(chainer_lite, sample, [x.reshape(()) for x in vectors], order=2)
    for got, want in zip(chain(*actual), chain(*expected), strict=True):
        assert (type(got.array), got.dtype) == (np.ndarray, dtype)
        assert_close(got, want[0], rtol=4 * np.finfo(dtype).eps)


# The values at corners are Chainer's.
@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: F.clip(x, -1, 1), (-1, 1, 2), (1, 1, 0)),
        (lambda x: F.clipped_relu(x, 2), (0, 1, 2), (0, 1, 0)),
        (F.hard_sigmoid, (-2.5, 0, 2.5), (0, 0.2, 0)),
        (F.leaky_relu, (-1, 0, 1), (0.2, 0.2, 1)),
        (lambda x: F.prelu(x, x.xp.asarray(0.5, "f")), (-1, 0, 1), (0.5, 1, 1)),
        (lambda x: F.elu(x, 0.5), (0, 1), (0.5, 1)),
        (lambda x: F.crelu(x, 0), (-1, 0, 1), (-1, 0, 1)),
        (lambda x: F.maximum(x, x.array), (0, 1), (1, 1)),
        (lambda x: F.maximum(x.array, x), (0, 1), (0, 0)),
        (lambda x: F.minimum(x, x.array), (0, 1), (1, 1)),
        (lambda x: F.minimum(x.array, x), (0, 1), (0, 0)),
    ],
)
def test_gradients_at_corners(function, x, expected, device):
    assert_close(gradient_of(function, device.send(f32(*x))), expected)


def test_tied_inputs_of_maxout_share_one_gradient(xp):
    x = xp.asarray(f32([1, 1, 2, 3]))
    assert_close(gradient_of(lambda x: F.maxout(x, 2), x), [[0.5, 0.5, 0, 1]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.clip(x, 0, 1),
        lambda x: F.maximum(x, x[::-1].copy()),
        lambda x: F.minimum(x, x[::-1].copy()),
        *(F.relu6, F.hard_sigmoid, F.leaky_relu, F.elu, F.softplus, F.sign, F.log_ndtr),
    ],
)
def test_nan_passes_through(function, device):
    assert np.isnan(host(function(device.send(f32(np.nan, 0.5))))[0])


def test_clipping_blocks_an_infinite_gradient(device):
    with np.errstate(divide="ignore"):
        gx = gradient_of(lambda x: F.sqrt(F.clip(x, 0, None)), device.send(f32(-1, 4)))
    assert_close(gx, [0, 0.25])


def test_swish_at_extremes(xp):
    x, beta = Variable(xp.asarray(f32(-INF, -1e30, -20, 1e30, INF))), Variable(xp.ones((), "f"))
    y = F.swish(x, beta)
    F.sum(y).backward()
    tail = np.exp(-20)
    assert_close(y, [0, 0, -20 * tail, 1e30, INF])
    assert_close(x.grad, [0, 0, -19 * tail, 1, 1])
    assert_close(beta.grad, 400 * tail)


def test_arctan2_at_every_radius(xp):
    y, x = (Variable(xp.asarray(f32(0, 1e-30, 1e30, INF))) for _ in "yx")
    F.sum(F.arctan2(y, x)).backward()
    assert_close(y.grad, [0, 5e29, 5e-31, 0])
    assert_close(x.grad, [0, -5e29, -5e-31, 0])


def test_fmod_counts_the_divisors_that_it_subtracted(xp):
    # float32's 0.1 is a little more than a tenth, so it fits nine times, though 1 / 0.1 is 10.
    ones = xp.ones(2, "f")
    assert_close(gradient_of(lambda d: F.fmod(ones, d), xp.asarray(f32(0.1, INF))), [-9, 0])


@pytest.mark.parametrize("step", [F.floor, F.ceil, F.fix, F.sign])
def test_steps_need_no_gradient(step):
    assert not step(Variable(f32(1.5, -2.5))).requires_grad
    assert_close(gradient_of(lambda x: x + step(x), f32(1.5, -2.5)), [1, 1])


@pytest.mark.parametrize("step", [F.floor, F.ceil, F.fix])
def test_rounding_keeps_large_integers(step, xp):
    assert step(xp.asarray([2**62 + 1])).item() == 2**62 + 1


def test_a_plain_x_takes_the_dtype_of_its_bias():
    assert F.bias(np.ones((2, 3)), Variable(f32(1, 2, 3))).dtype == np.float32


def test_a_setting_may_be_any_kind_of_number():
    x = f32(-2, 2)
    for high in (1, np.float64(1), np.array(1), f32(1)):
        np.testing.assert_array_equal(F.clip(x, None, high).array, f32(-2, 1), strict=True)


def test_a_formula_may_name_its_inputs_like_the_result_and_its_gradient():
    class Product(Elementwise):
        @staticmethod
        def value(gy, y):
            return gy * y

    a, b = Variable(f32(2, 3)), Variable(f32(5, 7))
    F.sum(Product().apply((a, b))[0]).backward()
    assert_close([a.grad, b.grad], [b.array, a.array])
