import concurrent.futures
import tracemalloc

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import jvp
from chainer_lite.autograd import transposing
from tests.helpers import assert_close
from tests.transforms import users_ops

X, V = np.array([0.5, -1.0, 2.0]), np.array([1.0, 3.0, -2.0])


class Passes(ch.FunctionHook):
    backward_calls = 0

    def backward_preprocess(self, function, in_data, out_grad):
        self.backward_calls += 1


def test_it_takes_one_pass_and_keeps_no_graph():
    seen = []

    def f(x):
        seen.append(F.sum(F.tanh(x) @ (x[:, None] * x)))
        return seen[-1]

    with Passes() as hook:
        jvp(f, (X,), (V,))
    assert [y.creator for y in seen] == [None]
    assert hook.backward_calls == 0


def peak_memory(f, steps):
    x = np.ones(20_000)
    tracemalloc.start()
    try:
        with ch.using_config("use_numba", "never"):
            jvp(lambda x: f(x, steps), (x,), (x,))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def loop(step):
    def run(x, steps):
        for _ in range(steps):
            x = step(x)
        return x

    return run


@pytest.mark.parametrize(
    "f",
    [
        loop(lambda x: np.sin(x) * x + np.full(x.shape, 0.5)),
        loop(lambda x: x - 0.1 * ch.grad(lambda z: np.sum(np.sin(z)))(x)),
        loop(lambda x: users_ops.OnVariables().apply((x, x))[0]),
        lambda x, steps: ch.vmap(lambda x: loop(np.sin)(x, steps))(x.reshape(2, -1)),
    ],
)
def test_memory_does_not_grow_with_the_steps(f):
    assert peak_memory(f, 100) < 1.5 * peak_memory(f, 10)


def test_it_stops_where_reverse_mode_does():
    def f(x):
        with ch.no_backprop_mode():
            constant = x * x
        return constant * x + x.array * x + F.floor(x) + F.cast(F.cast(x, int), float)

    assert_close(jvp(f, (X,), (V,))[1], (X * X + X) * V)
    with ch.no_backprop_mode():
        assert_close(jvp(np.sin, (X,), (V,))[1], np.cos(X) * V)


def test_work_in_another_thread_counts():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        _, tangent = jvp(lambda x: pool.submit(lambda: F.sin(x * x)).result() * 2, (X,), (V,))
    assert_close(tangent, 4 * np.cos(X * X) * X * V)


def force(x):
    return ch.grad([F.sum(x**3)], [x], enable_double_backprop=True)[0]


def test_what_needs_the_graph_raises_or_gets_it():
    with pytest.raises(RuntimeError, match="jvp keeps no graph"):
        jvp(force, (X,), (V,))
    with pytest.raises(RuntimeError, match="jvp keeps no graph"):
        jvp(lambda x: F.sum(x).backward(), (X,), (V,))
    with pytest.raises(RuntimeError, match="cannot be unchained"):
        jvp(lambda x: (x * 2).unchain_backward(), (X,), (V,))
    assert_close(jvp(force, (ch.Variable(X),), (V,))[1], 6 * X * V)
    assert_close(ch.jacobian(lambda x: F.tile(force(x), 2))(X)[3:], np.diag(6 * X))


def test_a_users_rule_is_called_and_checked():
    class Doubled(users_ops.OnVariables):
        def jvp(self, tangents, x, w):
            return (2 * tangents[0],)

    class Overridden(Doubled):
        def forward(self, inputs):
            return super().forward(inputs)

    class Short(users_ops.OnVariables):
        def jvp(self, tangents, x, w):
            return tangents[0][:1]

    def tangent(kind):
        return jvp(lambda x: kind().apply((x, V))[0], (X,), (V,))[1]

    assert_close(tangent(Doubled), 2 * V)
    assert_close(tangent(Overridden), 3 * X**2 * V * V)
    with pytest.raises(TypeError, match=r"Short: the tangent .* has shape \(1,\)"):
        tangent(Short)


def test_a_backward_on_arrays_has_limits():
    f = users_ops.function_of(users_ops.OldStyle)
    large = np.ones(transposing.MAX_ENUMERATED + 1)
    with pytest.raises(RuntimeError, match="over 10000 outputs"):
        jvp(f, (large, large), (large, large))
    with pytest.raises(RuntimeError, match="must compute on Variables"):
        ch.grad(lambda x: F.sum(jvp(f, (x, x), (V, V))[1]))(X)
