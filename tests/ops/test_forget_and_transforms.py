"""`forget` changes no result of a transform, whether it lies inside that or around it."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable
from chainer_lite import functions as F
from tests.helpers import assert_close
from tests.ops.test_forget import plainly

ROWS = np.array([[2, 0], [1, 1], [0, 2]])


def block(x):
    return F.softmax(F.sin(x * x), 0) * F.max(x) + F.floor(x * 3)


def pulled_back(f, x):
    y, pull_back = chainer_lite.vjp(f, x)
    return chainer_lite.vmap(pull_back)(F.stack([y, x]))[0]


TRANSFORMS = {
    "vmap": lambda f, x: chainer_lite.vmap(f)(F.stack([x, x * 2])),
    "vmap_of_an_index": lambda f, x: chainer_lite.vmap(lambda rows: f(x)[rows] * f(x[rows]))(ROWS),
    "vmap_of_a_loop": lambda f, x: chainer_lite.vmap(lambda x: Cube().apply((f(x),))[0])(
        x * ROWS.T
    ),
    "vmap_of_grad": lambda f, x: chainer_lite.vmap(chainer_lite.grad(lambda x: F.sum(f(x) ** 2)))(
        F.stack([x, x * 2])
    ),
    "vmap_of_a_pull_back": pulled_back,
    "jvp": lambda f, x: chainer_lite.jvp(f, [x], [F.cos(x)])[1],
    "wide_jacobian": lambda f, x: chainer_lite.jacobian(lambda x: f(x)[:2])(x),
    "tall_jacobian": lambda f, x: chainer_lite.jacobian(lambda x: F.tile(f(x), 2))(x),
    "hessian": lambda f, x: chainer_lite.hessian(lambda x: F.sum(f(x) ** 2))(x),
}


class Cube(chainer_lite.FunctionNode):
    def forward(self, inputs):
        self.retain_inputs((0,))
        return (inputs[0] ** 3,)

    def backward(self, indexes, gys):
        return (3 * self.get_retained_inputs()[0] ** 2 * gys[0],)


def value_and_derivatives(transform, inner, outer):
    x = Variable(np.array([0.4, -0.9, 1.2]))
    results = [outer(lambda x: F.sin(transform(lambda x: inner(block, x), x * 1)), x)]
    for _ in range(2):
        results += chainer_lite.grad([F.sum(results[-1] ** 2)], [x], enable_double_backprop=True)
    return results


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize(
    ("inner", "outer"),
    [(F.forget, plainly), (plainly, F.forget), (F.forget, F.forget)],
    ids=["inside", "around", "both"],
)
def test_the_results_are_those_of_the_plain_call(transform, inner, outer):
    expected = value_and_derivatives(transform, plainly, plainly)
    for got, want in zip(value_and_derivatives(transform, inner, outer), expected, strict=True):
        assert_close(got, want)


def test_each_example_keeps_its_own_draw():
    x = Variable(np.full((4, 50), -1.0))
    y = F.forget(chainer_lite.vmap(lambda x: F.rrelu(x * 1)), x)
    F.sum(y).backward()
    assert len(np.unique(y.array)) == y.size
    assert_close(x.grad, -y.array)


def test_a_batched_index_may_be_a_buffer():
    x, rows = Variable(np.linspace(0, 1, 100)), np.zeros((2, 1), int)

    def func(x):
        total = 0
        for start in (0, 2):
            rows[:, 0] = start, start + 1
            total += F.sum(chainer_lite.vmap(lambda rows: F.exp(x[rows]))(rows))
        return total

    F.forget(func, x).backward()
    assert_close(x.grad, np.exp(x.array) * (np.arange(100) < 4))
