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
    with pytest.raises(RuntimeError, match="cannot be unchained"):
        jvp(lambda x: setattr(x * 2, "requires_grad", False), (X,), (V,))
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


def test_windows_of_a_signal_are_not_all_kept():
    signal = np.random.rand(20_100)

    def filtered(x, steps):
        for start in range(steps):
            x = 0.5 * x + signal[start : start + x.size]
        return x

    assert peak_memory(filtered, 100) < 1.5 * peak_memory(filtered, 10)


def test_what_outlives_the_call_keeps_its_gradient_or_raises():
    w, kept = ch.Variable(V), {}

    def f(x):
        kept.update(cache=F.exp(w), state=F.sin(w * x), own=F.sin(x))
        return kept["state"]

    jvp(f, (X,), (V,))
    F.sum(kept["cache"] * kept["own"]).backward()
    assert_close(w.grad, np.exp(V) * np.sin(X))
    with pytest.raises(RuntimeError, match="computed inside jvp"):
        F.sum(kept["state"] * w).backward()


class Root(ch.FunctionNode):
    """`1e4 * a + sqrt(b)`. Only its small gradient is computed on arrays, and by np.asarray."""

    def __init__(self, to_array):
        self.to_array = to_array

    def forward(self, inputs):
        self.root = np.sqrt(inputs[1])
        return (1e4 * inputs[0] + self.root,)

    def backward(self, indexes, gys):
        return 1e4 * gys[0], ch.Variable(self.to_array(gys[0]) / (2 * self.root))


@pytest.mark.parametrize("to_array", [ch.as_array, np.asarray])
def test_a_small_gradient_on_arrays_is_not_lost(to_array):
    b = np.array([1, 4, 16], np.float32)
    _, tangent = jvp(lambda a, b: Root(to_array).apply((a, b))[0], (b, b), (0 * b, b))
    assert_close(tangent, np.sqrt(b) / 2)


def test_an_infinite_gradient_does_not_pass_for_zero():
    b = np.array([0.0, 4])
    with np.errstate(all="ignore"):
        _, tangent = jvp(lambda b: Root(ch.as_array).apply((V[:2], b))[0], (b,), (np.ones(2),))
    assert tangent[0] == np.inf


def test_an_unused_output_needs_no_gradient():
    class WithSlope(ch.FunctionNode):
        def forward(self, inputs):
            self.slope = np.cos(inputs[0])
            return np.sin(inputs[0]), self.slope

        def backward(self, indexes, gys):
            if gys[1] is not None:
                raise ValueError("the slope has no gradient")
            return (gys[0] * self.slope,)

    assert_close(jvp(lambda x: WithSlope().apply((x,))[0], (X,), (V,))[1], np.cos(X) * V)
    with pytest.raises(ValueError, match="slope has no gradient"):
        jvp(lambda x: WithSlope().apply((x,))[1], (X,), (V,))


def test_a_rule_without_a_backward_is_no_constant():
    class OnlyForward(users_ops.Scale):
        def jvp(self, tangents):
            return tangents[0] * V

    with pytest.raises(NotImplementedError, match="needs a backward too"):
        ch.jacobian(lambda x: OnlyForward().apply((x, V))[0])(X)
