import contextlib
import warnings

import numpy as np
import pytest

import chainer_lite
from chainer_lite import FunctionNode
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.gradient_check import (
    NondifferentiableError,
    check_backward,
    check_double_backward,
)
from tests.helpers import assert_close, f32, i32


class Square(FunctionNode):
    """x * x, with a gradient that is multiplied by `error`."""

    def __init__(self, error=1, only=None):
        self.error, self.only = error, only

    def forward(self, inputs):
        if self.only not in (None, inputs[0].dtype.name):
            raise TypeError(f"only {self.only}")
        self.retain_inputs((0,))
        return (inputs[0] * inputs[0],)

    def backward(self, indexes, gys):
        return (
            None if self.error is None else 2 * self.get_retained_inputs()[0] * gys[0] * self.error,
        )


def square(*arguments):
    return lambda x: Square(*arguments).apply((x,))[0]


def draws(count, *shape, dtype="f", seeds=30):
    for seed in range(seeds):
        yield np.random.default_rng(seed).uniform(-1, 1, (count, *shape)).astype(dtype)


@pytest.mark.parametrize(
    "function",
    [
        F.tanh,
        F.relu,
        lambda x: F.tanh(x * 10) * 1000,
        lambda x: F.softmax(x * 20),
        lambda x: F.sum(x, keepdims=True) * x + 1e4,
        lambda x: F.exp(x * 30),
        lambda x: F.batch_normalization(x, x[0], x[1]),
    ],
)
@pytest.mark.parametrize("dtype", ["f", "d"])
def test_no_false_alarm(function, dtype):
    for x, gy, ggx in draws(3, 5, 4, dtype=dtype):
        check_backward(function, x, gy)
        check_double_backward(function, x, gy, ggx)


def test_no_false_alarm_from_float16_or_many_nearby_kinks():
    for x, gy in draws(2, 5, 4, dtype="e"):
        check_backward(F.tanh, x, gy)
    for x, gy in draws(2, 3000, seeds=5):
        check_backward(F.relu, x * 1e-3, gy)


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_one_wrong_element_in_ten_thousand_is_found(dtype):
    for seed, (x, gy) in enumerate(draws(2, 100, 100, dtype=dtype)):
        error = np.ones_like(x)
        error[seed, 99 - seed], x[seed, 99 - seed], gy[seed, 99 - seed] = 1.1, 0.05, 0.1
        message = rf"(?s)x_data\[0\]\[{seed}, {99 - seed}\] is wrong.*0\.011.*0\.01\d* \("
        with pytest.raises(AssertionError, match=message) as caught:
            check_backward(square(error), x, gy)
        assert "looks like" not in str(caught.value)


def test_large_gradients_and_nearby_kinks_hide_no_error():
    x, error, gy = np.full(1000, 1e-7), np.ones(1000), np.full(1000, 1e3)
    x[3], error[3], gy[3] = 0.1, 1.1, 0.1
    with pytest.raises(AssertionError, match=r"x_data\[0\]\[3\]"):
        check_backward(
            lambda x: square(error)(x) + F.relu(x - 0.1) * 0 + F.relu(x) * (error == 1), x, gy
        )


def test_kinks_however_near_blind_no_check():
    for kink in (0, 1):
        x = np.full(100, kink + 1e-9)
        check_backward(lambda x, kink=kink: F.relu(x - kink), x, np.ones(100))
        error = np.where(np.arange(100) == 37, 1.1, 1)
        with pytest.raises(AssertionError, match=r"x_data\[0\]\[37\] is wrong"):
            check_backward(lambda x, k=kink, e=error: F.relu(x - k) + square(e)(x + 1), x, x**0)


@pytest.mark.parametrize(
    ("error", "hint"),
    [(-1, "wrong sign"), (3.5, "constant factor: .* 3.5 times"), (None, "no gradient at all")],
)
def test_the_likely_cause_is_named(error, hint, xp):
    x, gy = xp.asarray(next(draws(2, 6)))
    with pytest.raises(AssertionError, match=hint):
        check_backward(square(error), x, gy)


def test_kinks():
    x = f32(1, 0, -1)
    with pytest.raises(AssertionError, match=r"(?s)\[1\] is wrong.*kink .* 1 on the right"):
        check_backward(F.relu, x, np.ones(3, "f"))
    for function in (F.relu, abs, lambda x: x // 1):
        with pytest.raises(NondifferentiableError):
            check_backward(function, x, np.ones(3, "f"), detect_nondifferentiable=True)
    check_backward(F.tanh, x + 0.5, np.ones(3, "f"), detect_nondifferentiable=True)


def test_a_jump_does_not_pass_as_noise():
    with pytest.raises(AssertionError, match="jumps"):
        check_backward(lambda x: x // 1 + x, np.array([1.0]), np.ones(1))


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (lambda x: square(3.5)(F.sqrt(x)), [-1.0, 1.0], r"Output 0\[0\] is nan"),
        (square(np.array([1, np.nan])), [1.0, 1.0], r"gradient of x_data\[0\]\[1\] is nan"),
        (lambda x: F.sqrt(x) * 1, [1.0, 0.0], r"gradient of x_data\[0\]\[1\] is inf"),
        (lambda x: x**1.5, [1.0, 0.0], "not finite right next to"),
        (F.dropout, np.ones(50), "different results for the same inputs"),
    ],
)
def test_nan_and_chance_never_pass(function, x, message):
    with pytest.raises(AssertionError, match=message):
        check_backward(function, np.array(x), np.ones(len(x)))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_function_that_refuses_float64(dtype):
    for x, gy in draws(2, 5, 4, dtype=dtype):
        with pytest.warns(UserWarning, match="refuses float64 .* measured rounding noise"):
            check_backward(square(1, dtype), x, gy)
        for error in (1.2, None):
            with pytest.raises(AssertionError, match="refuses float64"):
                check_backward(square(error, dtype), x, gy)


def test_a_function_that_narrows_inside():
    def narrowing(error):
        return lambda x: F.cast(square(error)(F.cast(x, "f") + 3), x.dtype) * np.pi

    for x, gy in draws(2, 5, 4, dtype="d"):
        with warnings.catch_warnings(action="ignore"):
            check_backward(narrowing(1), x, gy)
        for error in (1.1, None):
            with pytest.raises(AssertionError):
                check_backward(narrowing(error), x, gy)


@pytest.mark.parametrize("fails", [False, True])
def test_the_subject_is_left_as_it_was(fails, xp):
    model = chainer_lite.Sequential(
        L.Linear(3, 3), L.BatchNormalization(3), square(2 if fails else 1)
    )
    model.to_device(chainer_lite.backends.get_device_from_array(xp.ones(1)))
    W, outside = model[0].W, chainer_lite.Variable(xp.ones(3, "f"))
    W.grad = xp.ones((3, 3), "f")
    x, gy = xp.asarray(next(draws(2, 5, 3)))

    def state():
        return [x, gy, W.array, W.grad, model[0].b.array, model[1].avg_mean, model[1].avg_var]

    before, values, random_state = state(), [a.copy() for a in state()], np.random.get_state()[2]
    with pytest.raises(AssertionError) if fails else contextlib.nullcontext():
        check_backward(lambda x: model(x) * F.cast(outside, x.dtype), x, gy, W)
    for array, same, value in zip(state(), before, values, strict=True):
        assert array is same
        assert_close(array, value, rtol=0)
    assert (outside.grad, model[0].b._current_grad(), np.random.get_state()[2]) == (
        None,
        None,
        random_state,
    )


def test_a_wrong_parameter_gradient_is_named():
    link, (x, gy) = L.Linear(2, 2), next(draws(2, 3, 2))

    def function(x):
        return F.linear(x, link.W, square(2)(link.b + 1))

    with pytest.raises(AssertionError, match=r"params\[1\] \(b\)\[\d\] is wrong"):
        check_backward(function, x, gy, (link.W, link.b))
    check_double_backward(lambda x: F.tanh(link(x)), x, gy, x, (link.W, link.b), (x[:2], x[0]))


def test_inputs_and_outputs_that_are_left_out():
    x, t = f32([1, 2], [3, 5]), i32(0, 1)
    check_backward(F.softmax_cross_entropy, (x, t), None)
    check_double_backward(F.softmax_cross_entropy, (x, t), None, x)
    check_backward(lambda a, b: a * square(7)(b), (x, x), x, no_grads=[False, True])
    check_backward(lambda a: (a, None, square(7)(a), a), x, (x, None, None, x))
    with pytest.raises(AssertionError, match=r"x_data\[1\]"):
        check_backward(lambda a, b: a * square(7)(b), (x, x), x)


def test_a_wrong_second_derivative_is_found():
    class Cube(FunctionNode):
        def forward(self, inputs):
            self.retain_inputs((0,))
            return (inputs[0] ** 3,)

        def backward(self, indexes, gys):
            return (3 * self.get_retained_inputs()[0].array ** 2 * gys[0],)  # cuts the graph

    x, gy, ggx = next(draws(3, 4))
    check_backward(lambda x: Cube().apply((x,)), x, gy)
    with pytest.raises(AssertionError, match=r"second derivative: The gradient of x_data\[0\]"):
        check_double_backward(lambda x: Cube().apply((x,)), x, gy, ggx)


def test_tolerances_are_honoured():
    x = np.array([1.0, 2.0])
    check_backward(square(1.01), x, x, rtol=0.02)
    check_backward(square(1.01), x, x, atol=0.1)
    with pytest.raises(AssertionError):
        check_backward(square(1 + 1e-6), x, x, atol=0, rtol=1e-8)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"y_grad": None}, ValueError, "only for a loss"),
        ({"y_grad": f32(1)}, ValueError, "must have shape"),
        ({"y_grad": (f32(1, 2),) * 2}, ValueError, "must be 1 arrays"),
        ({"no_grads": [True, True]}, ValueError, "no_grads has 2"),
        ({"dtype": "i"}, ValueError, "float type"),
        ({"eps": 0}, ValueError, "positive"),
        ({"atol": np.inf}, ValueError, "atol must be finite"),
        ({"rtol": -1}, ValueError, "rtol must be .* not negative"),
        ({"params": [f32(1)]}, TypeError, r"params\[0\]"),
        ({"func": lambda x: x.array}, TypeError, "not a Variable"),
    ],
)
def test_refusals(arguments, error, message):
    with pytest.raises(error, match=message):
        check_backward(**{"func": F.tanh, "x_data": f32(1, 2), "y_grad": f32(1, 2), **arguments})


@pytest.mark.parametrize(
    ("x", "error"), [(f32(1, 1e7), f32(-1, 1)), (np.array([1, 60], "e"), np.array([1.1, 1], "e"))]
)
def test_a_large_element_excuses_no_small_one(x, error):
    with pytest.raises(AssertionError, match=r"x_data\[0\]\[0\] is wrong"):
        check_backward(square(error), x, np.ones_like(x))


@pytest.mark.parametrize("factor", [2, 5])
def test_an_op_that_works_in_place_is_judged_fairly(factor):
    class Doubling(chainer_lite.Function):
        def forward(self, inputs):
            return (np.multiply(inputs[0], 2, out=inputs[0]),)

        def backward(self, inputs, gys):
            return (gys[0] * factor,)

    x, gy = np.array([1.0, 2.0]), np.ones(2)
    with pytest.raises(AssertionError, match="factor") if factor == 5 else contextlib.nullcontext():
        check_backward(lambda x: Doubling()(x), x, gy)
    assert (x.tolist(), gy.tolist()) == ([1, 2], [1, 1])


def test_links_that_hooks_do_not_see_are_left_as_they_were():
    class Old(L.BatchNormalization):
        def __call__(self, x):
            return self.forward(x)

    link, (x, gy) = Old(3), next(draws(2, 5, 3))
    for function in (link, link.forward, lambda x: link(x) * 2):
        check_backward(function, x, gy, link.params())
    assert link.avg_var.tolist() == [1, 1, 1]


def test_a_tied_parameter_may_come_twice():
    link, (x, gy) = L.Linear(2, 2), next(draws(2, 3, 2))
    check_backward(link, x, gy, (link.W, link.W))


@pytest.mark.parametrize(
    "change",
    [
        {"no_grads": [True]},
        {"y_grad": (None,)},
        {"y_grad": f32(0)},
        {"x_data": i32(1)},
        {"func": F.tanh, "x_data": f32(np.inf)},
    ],
)
def test_a_check_of_nothing_fails(change):
    with pytest.raises(AssertionError, match="nothing to check"):
        check_backward(**{"func": square(5), "x_data": f32(1), "y_grad": f32(1), **change})
