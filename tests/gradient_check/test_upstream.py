"""What `backward` does with its upstream gradient."""

import unittest

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import testing
from chainer_lite.gradient_check import check_backward, check_double_backward

POINTS = np.linspace(0.5, 2, 6).reshape(2, 3)


def op(forward, backward):
    class Op(chainer_lite.FunctionNode):
        def forward(self, inputs):
            self.retain_inputs((0,))
            return (forward(inputs[0]).array,)

        def backward(self, indexes, gys):
            return (backward(*self.get_retained_inputs(), *gys),)

    return lambda x: Op().apply((x,))[0]


def both_checks(function, x, gy):
    yield lambda: check_backward(function, x, gy)
    yield lambda: check_double_backward(function, x, gy, x)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("use", "message"),
    [(lambda gy: 1, "ignores"), (abs, "is not linear in"), (lambda gy: 1 / gy, "is not linear in")],
)
def test_a_loss_must_be_linear_in_it(use, message, dtype, xp):
    loss = op(lambda x: F.sum(F.sin(x)), lambda x, gy: F.cos(x) * use(gy))
    for check in both_checks(loss, xp.asarray(POINTS, dtype), None):
        with pytest.raises(AssertionError, match=f"backward {message} its upstream gradient"):
            check()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_small_term_must_not_ignore_it(dtype):
    loss = op(lambda x: F.sum(F.sin(x) + x * x / 400), lambda x, gy: gy * F.cos(x) + x / 200)
    for check in both_checks(loss, POINTS.astype(dtype), None):
        with pytest.raises(AssertionError, match="is not linear in its upstream gradient"):
            check()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_it_must_not_be_overwritten(dtype, xp):
    def backward(x, gy):
        gy.array *= xp.cos(x.array)
        return gy

    x, gy = xp.asarray(POINTS, dtype), xp.ones((2, 3), dtype)
    for check in both_checks(op(F.sin, backward), x, gy):
        with pytest.raises(AssertionError, match="overwrote its upstream gradient"):
            check()
        assert (gy == 1).all()


@pytest.mark.parametrize("gy", [np.ones((2, 3)), np.array([[1.0] * 3, [2.0] * 3])])
def test_elements_that_are_alike_hide_no_mistake(gy):
    check_backward(F.softmax, POINTS, gy)
    for wrong in (
        op(F.softmax, lambda x, gy: gy * 0),
        op(F.sin, lambda x, gy: F.cos(x) * gy[:, ::-1]),
        op(F.sin, lambda x, gy: F.cos(x) * gy * (np.nan if np.ptp(gy.array[0]) else 1)),
    ):
        with pytest.raises(AssertionError, match="elements are alike, but not once they differ"):
            check_backward(wrong, POINTS, gy)


@pytest.mark.parametrize("is_loss", [False, True])
def test_a_second_derivative_must_not_forget_it(is_loss):
    class SineGrad(chainer_lite.FunctionNode):
        def forward(self, inputs):
            self.retain_inputs((0,))
            return (np.cos(inputs[0]) * inputs[1],)

        def backward(self, indexes, ggxs):
            (x,) = self.get_retained_inputs()
            return -F.sin(x) * ggxs[0], F.sum_to(F.cos(x) * ggxs[0], self.inputs[1].shape)

    forward = (lambda x: F.sum(F.sin(x))) if is_loss else F.sin
    function = op(forward, lambda x, gy: SineGrad().apply((x, gy))[0])
    with pytest.raises(AssertionError, match="second derivative, with y_grad scaled"):
        check_double_backward(function, POINTS, None if is_loss else POINTS**0, POINTS)


def test_a_missing_backward_has_no_second_derivative_to_pass_with():
    with pytest.raises(AssertionError, match="no gradient at all"):
        check_double_backward(op(F.sin, lambda x, gy: None), POINTS, POINTS, POINTS)
    check_double_backward(F.floor, POINTS + 0.01, POINTS, POINTS)


def test_a_fault_with_strided_gradients_does_not_pass_as_rounding():
    def backward(x, gy):
        return gy * F.cos(x) * (1 if gy.array.flags.c_contiguous else 1.05)

    with pytest.raises(AssertionError, match="strides"):
        check_backward(op(F.sin, backward), POINTS.astype("f"), POINTS.astype("f")[:, ::-1])


def test_a_test_case_on_integers_is_skipped_and_one_with_no_weights_fails():
    class Case(testing.FunctionTestCase):
        def generate_inputs(self):
            return (POINTS.astype(dtype),)

        def generate_grad_outputs(self, templates):
            return (np.zeros_like(templates[0]),)

        def forward(self, inputs, device):
            return (F.flip(inputs[0], 0),)

        def forward_expected(self, inputs):
            return (inputs[0][::-1],)

    for dtype, outcome in ("i", unittest.SkipTest), ("f", testing.FunctionTestError):  # noqa: B007
        for test in (Case().test_backward, Case().test_double_backward):
            with pytest.raises(outcome, match="nothing to check"):
                test(testing.BackendConfig({}))
