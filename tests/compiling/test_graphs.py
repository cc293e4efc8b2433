"""The graphs of a replay's results."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from tests.compiling.scenarios import labels, matrix, same
from tests.compiling.twins import network


@pytest.mark.parametrize("case", ["gradient_penalty", "frozen_features", "frozen_weight"])
def test_grad_by_a_variable_that_requires_none(case):
    def scenario(wrap):
        m = network()
        m[0].W.requires_grad = m[0].b.requires_grad = case == "gradient_penalty"

        @wrap
        def forward(x):
            h = F.tanh(m[0](x))
            return h, m[2](h)

        for i in range(5):
            x = 0.5 * chainer_lite.as_variable(matrix(i)) + 0.5 * chainer_lite.as_variable(
                matrix(i + 1)
            )
            h, y = forward(x)
            by = {"gradient_penalty": x, "frozen_features": h, "frozen_weight": m[0].W}[case]
            yield chainer_lite.grad([F.sum(y)], [by])

    same(scenario)


def test_a_result_of_constants_has_its_creator():
    def scenario(wrap):
        f = wrap(lambda x: F.sin(x))
        return [f(matrix(i)).creator is None for i in range(5)]

    same(scenario)


def replays(body):
    m = network()
    optimizer = chainer_lite.optimizers.SGD(0.1).setup(m)

    def train(x, t):
        y = m(x)
        loss = F.softmax_cross_entropy(y, t)
        m.cleargrads()
        loss.backward()
        optimizer.update()
        return y, loss

    step = chainer_lite.compile(lambda x, t: body(train, m, x, t), strict=True)
    for i in range(6):
        step(matrix(i), labels())


@pytest.mark.parametrize(
    "result", [lambda y, loss: loss / 4, lambda y, loss: F.softmax(y)], ids=["mean", "softmax"]
)
def test_a_step_returns_something_computed_after_its_update(result):
    replays(lambda train, m, x, t: result(*train(x, t)))


def test_a_step_inside_errstate_and_using_config():
    def body(train, m, x, t):
        with chainer_lite.using_config("train", True), np.errstate(all="ignore"):
            return train(x, t)[1]

    replays(body)


def test_a_parameter_made_inside():
    def body(train, m, x, t):
        delta = chainer_lite.Parameter(np.zeros((4, 3), "f"))
        F.sum(m(delta + x)).backward()
        return delta.grad

    replays(body)


def test_grad_of_what_came_before_a_backward_raises():
    model = network()
    step = chainer_lite.compile(lambda x: ((loss := F.sum(model(x))).backward(), loss)[1])
    losses = [step(matrix(seed)) for seed in range(3)]
    with pytest.raises(RuntimeError, match="calls `backward` itself"):
        chainer_lite.grad([losses[2] * 2], [model[0].W])
