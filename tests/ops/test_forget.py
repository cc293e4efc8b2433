"""`forget` gives the gradients of the plain call, without keeping its graph."""

import contextlib
import weakref

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, config
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.helpers import assert_close, f32, host
from tests.tape import recording


def plainly(func, *xs):
    return func(*xs)


def test_intermediate_results_are_freed_and_computed_again():
    hidden, flags = [], []

    def func(x):
        h = F.tanh(x)
        hidden.append(weakref.ref(h.array))
        flags.append(config.in_recomputing)
        return h * h

    x = Variable(f32(0.5))
    y = F.forget(func, x)
    assert hidden[0]() is None
    y.backward()
    assert (flags, hidden[1]()) == ([False, True], None)
    assert_close(x.grad, [2 * np.tanh(0.5) / np.cosh(0.5) ** 2])


def tangled(call, x, layer):
    """One layer inside and outside, a captured result, nesting, and inputs that come twice."""
    outer = F.tanh(layer(x))

    def block(a, b, W):
        inner = call(lambda c: call(lambda d: F.tanh(layer(d)) * a * outer, c), a * b)
        return inner * F.sum(W * W), a, F.exp(b)

    y, same, _unused = call(block, outer, outer * x, layer.W)
    return F.sum(call(F.sigmoid, y * same))


@pytest.mark.parametrize("context", [contextlib.nullcontext, chainer_lite.FunctionHook])
@pytest.mark.parametrize("order", [1, 2])
def test_gradients_are_those_of_the_plain_call(order, context, xp):
    x, layer = Variable(xp.asarray(f32([1, -0.5], [0.25, 2]))), L.Linear(2, 2)
    layer.to_device(x.device)
    inputs, results = [x, layer.W, layer.b], []
    for call in (plainly, F.forget):
        with context():
            loss = tangled(call, x, layer)
            gradients = chainer_lite.grad([loss], inputs, enable_double_backprop=order == 2)
            if order == 2:
                gradients = chainer_lite.grad([sum(F.sum(g * g) for g in gradients)], inputs)
        results.append(gradients)
    for expected, actual in zip(*results, strict=True):
        assert_close(actual, expected, atol=1e-7)
    assert np.isnan(host(layer.W.grad)).all()  # `grad` leaves parameters alone


def test_a_link_gets_its_scaled_gradient_from_a_plain_array():
    layer = L.Linear(1, 1)
    F.forget(layer, f32([3])).backward(loss_scale=4)
    assert_close(layer.W.grad, [[12]])


def dropped_twice(x):
    return F.forget(F.dropout, F.dropout(x))


def test_the_same_random_numbers_are_drawn(xp):
    xs = [Variable(xp.ones(200, "f")) for _ in range(3)]
    ys = [F.forget(dropped_twice, x) for x in xs[:2]]
    F.sum(ys[0] + ys[1]).backward()
    ys.append(F.forget(dropped_twice, xs[2]))
    F.sum(ys[2]).backward()
    for x, y in zip(xs, ys, strict=True):
        assert_close(x.grad, y)
    assert len({host(y).tobytes() for y in ys}) == 3


def test_the_seed_decides_the_numbers(xp):
    def draw(seed):
        xp.random.seed(seed)
        return host(F.forget(F.dropout, Variable(xp.ones(200, "f")))).tolist()

    assert draw(1) == draw(1) != draw(2)


def test_the_stream_of_numpy_is_that_of_the_plain_call():
    draws = []
    for call in (plainly, F.forget):
        np.random.seed(1)
        y = F.dropout(call(F.dropout, Variable(np.ones(20, "f"))))
        F.sum(y).backward()
        draws.append((y.array.tolist(), np.random.rand()))
    assert draws[0] == draws[1]


def test_a_replay_draws_new_numbers_and_the_same_for_its_gradient():
    ones = np.ones(200, "f")
    with recording([ones]) as tape:
        x = Variable(ones)
        y = F.forget(F.dropout, x)
        F.sum(y).backward()
    values, gradient = tape.replay([ones.copy()], [y.array, x.grad])
    assert_close(gradient, values)
    assert (values != y.array).any()


def test_a_link_that_initializes_itself_does_not_shift_the_numbers():
    layer, x = L.Linear(50), f32([1])
    y = F.forget(lambda x: F.dropout(layer(x)), x)
    F.sum(y).backward()
    assert_close(layer.b.grad, 2.0 * (y.array[0] != 0))


def test_running_statistics_are_updated_once():
    layer = L.BatchNormalization(1, decay=0.5)
    F.sum(F.forget(layer, f32([1], [3]))).backward()
    assert_close([layer.avg_mean, layer.avg_var], [[1], [1.5]])


class Renormalization(chainer_lite.Link):
    def __init__(self):
        super().__init__()
        self.add_persistent("mean", f32(0, 0))
        self.add_persistent("var", f32(1, 1))

    def forward(self, x):
        ones = self.xp.ones(2, "f")
        return F.batch_renormalization(x, ones, ones, 9, 9, 2e-5, self.mean, self.var, 0.5, True)


class Growing(chainer_lite.Link):
    """Knows nothing of `config.in_recomputing`."""

    def __init__(self):
        super().__init__()
        self.add_persistent("scale", f32(1, 2))
        self.add_persistent("calls", 0)

    def forward(self, x):
        self.scale += 1
        self.calls += 1
        return x * (self.scale * self.calls)


def spectrally_normalized():
    layer = L.Linear(2, 2)
    layer.add_hook(chainer_lite.link_hooks.SpectralNormalization())
    return layer


def nested(func, x):
    return F.forget(lambda x: F.forget(func, x), x)


@pytest.mark.parametrize("caller", [F.forget, nested])
@pytest.mark.parametrize("make_link", [Renormalization, Growing, spectrally_normalized])
def test_links_see_the_persistent_values_of_the_first_call(make_link, caller, xp):
    def results(call):
        np.random.seed(1)
        link = make_link()
        link.to_device(-1 if xp is np else 0)
        x = Variable(xp.asarray(f32([1, 5], [3, -2], [4, 0])))
        h = call(lambda x: link(F.sin(link(x))), x)
        loss = F.sum(F.sin(call(link, h * 3)))
        loss.backward()
        loss.backward()
        persistent = [getattr(link, name) for name in sorted(link._persistent)]
        return [x.grad, *(param.grad for param in link.params()), *persistent]

    for actual, expected in zip(results(caller), results(plainly), strict=True):
        assert_close(actual, expected)


def test_the_settings_of_the_first_call_hold_for_the_second():
    x = Variable(np.ones(20, "f"))
    with chainer_lite.using_config("train", False):
        y = F.sum(F.forget(lambda x: F.dropout(x) * 3, x))
    y.backward()
    assert_close(x.grad, np.full(20, 3))
    assert config.train


def test_a_replaced_state_keeps_its_gradient():
    start = Variable(f32(2))
    state = [start * 3]

    def step(x):
        state[0] = state[0] * x
        return state[0]

    F.forget(step, f32(5)).backward()
    assert_close([start.grad, state[0].array], [[15], [30]])


def test_a_loop_variable_that_has_moved_on_is_noticed():
    h = f32([1])
    for layer in (L.Linear(1, 1), L.Linear(1, 1)):
        h = F.forget(lambda h: layer(h), h)  # noqa: B023 - the mistake under test
    with pytest.raises(RuntimeError, match="func computed something else"):
        h.backward()


def test_debug_mode_notices_a_changed_input():
    x = Variable(f32(1))
    with chainer_lite.using_config("debug", True):
        y = F.forget(F.tanh, x)
        x.array[...] = 2
        with pytest.raises(RuntimeError, match="changed"):
            y.backward()


def test_no_graph_is_built_in_inference():
    with chainer_lite.no_backprop_mode():
        y = F.forget(lambda x: x * 2, Variable(f32(1)))
    assert (y.creator, y.item()) == (None, 2)


@pytest.mark.gpu
def test_random_numbers_on_another_device_than_the_inputs():
    x = Variable(np.ones(200, "f"))
    y = F.forget(lambda x: F.copy(F.dropout(F.copy(x, 0)), -1), x)
    F.sum(y).backward()
    assert_close(x.grad, y)
