import numpy as np
import pytest

import chainer_lite
from chainer_lite.gradient_check import NondifferentiableError, numerical_grad
from chainer_lite.testing import assert_allclose
from tests.helpers import assert_close, f32


@pytest.mark.parametrize(("detect", "rtol"), [(False, 1e-6), (True, 1e-10)])
def test_gradients_of_several_inputs_and_outputs(detect, rtol, xp):
    a, b, gy = xp.array([[0.5, 1], [2, 3]]).T, xp.array(1.5), xp.array([[1.0, 2], [3, 4]])
    ga, gb = numerical_grad(
        lambda: (xp.exp(a) * b, None, a, b * b),
        (a, b),
        (gy, 1, None, 2),
        detect_nondifferentiable=detect,
    )
    assert_close(ga, xp.exp(a) * b * gy, rtol)
    assert_close(gb, (xp.exp(a) * gy).sum() + 4 * b, rtol)


@pytest.mark.parametrize("dtype", ["e", "f"])
def test_the_rounding_of_the_step_is_accounted_for(dtype, xp):
    x = xp.array([1.1, 1.7], dtype)
    (gx,) = numerical_grad(lambda: (x,), (x,), (xp.full(2, 60000, dtype),))
    assert gx.dtype == dtype
    assert_close(gx, [60000, 60000])


def test_inputs_are_restored_when_f_raises(xp):
    x = xp.array([0.1, 0.2])
    with pytest.raises(ZeroDivisionError):
        numerical_grad(lambda: 1 / 0, (x,), (1,))
    assert_close(x, [0.1, 0.2], rtol=0)


@pytest.mark.parametrize(
    ("function", "message"),
    [(abs, "kink"), (lambda x: (x > 0) * 1.0, "jump"), (lambda x: x**0.5, "finite at only some")],
)
def test_nondifferentiable_points(function, message, xp):
    x = xp.array([1.0, 0.0])
    with (
        np.errstate(invalid="ignore"),
        pytest.raises(NondifferentiableError, match=rf"{message}.*inputs\[0\]\[1\]"),
    ):
        numerical_grad(lambda: (function(x),), (x,), (1,), detect_nondifferentiable=True)


def test_options_of_the_detection():
    x, calls = np.zeros(1), []

    def f():
        calls.append(x[0])
        return (abs(x),)

    for tolerance in ({"diff_atol": 1e-3}, {"diff_rtol": 1}):
        numerical_grad(
            f, (x,), (1,), detect_nondifferentiable=True, center_outputs=(x * 0,), **tolerance
        )
    assert sorted(calls) == sorted([-1e-3, -5e-4, 5e-4, 1e-3] * 2)


@pytest.mark.parametrize(
    ("x", "gys", "error", "message"),
    [
        (np.ones(1, "i"), (1,), RuntimeError, "must be an array of floats"),
        (f32(1), (1, 1), ValueError, "1 outputs, but there are 2"),
        (f32(1), (f32(1, 2),), ValueError, "has shape"),
        (f32(1e9), (1,), ValueError, "too small to change"),
    ],
)
def test_refusals(x, gys, error, message):
    with pytest.raises(error, match=message):
        numerical_grad(lambda: (x,), (x,), gys)


@pytest.mark.gpu
def test_mixed_devices_are_refused():
    x = chainer_lite.cuda.to_gpu(f32(1))
    with pytest.raises(RuntimeError, match="mix CPU and GPU"):
        numerical_grad(lambda: (x,), (x,), (f32(1),))


def test_assert_allclose_names_the_worst_element(xp):
    expected = np.array([[1, 1000], [np.nan, np.inf]])
    assert_allclose(xp.asarray(expected + 1e-6), expected)
    with pytest.raises(
        AssertionError, match=r"(?s)1 of 4 .* worst is \[0, 0\]: x is 1.01 and y is 1.0"
    ):
        assert_allclose(xp.asarray(expected + 0.01), expected)
    for x, y in (
        (f32(np.nan), 0),
        (f32(1, 1), f32([1], [1])),
        (None, f32(1)),
        (f32(np.inf), -np.inf),
    ):
        with pytest.raises(AssertionError):
            assert_allclose(x, y)
