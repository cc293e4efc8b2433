"""A decorated function follows what it reads, and can be a method, pickled and copied."""

import copy
import functools
import inspect
import pickle
import types

import numpy as np
import pytest

import chainer_lite
from chainer_lite import elementwise
from chainer_lite.functions.user_formulas import decorator
from tests.ops.elementwise.references import X, assert_same, gradients

ALPHA = 2.0


@pytest.fixture
def traces(monkeypatch):
    """A list that grows with each trace."""
    found, make_plan = [], decorator.make_plan
    monkeypatch.setattr(decorator, "make_plan", lambda *args: found.append(1) or make_plan(*args))
    return found


def times_alpha(x):
    return ALPHA * x


@elementwise
def nested(x):
    """Its docstring."""
    return times_alpha(x)


@pytest.mark.parametrize(
    "function",
    [
        times_alpha,
        lambda x: np.positive(nested(x)),
        lambda x: sum([ALPHA * x for _ in range(1)]),
        lambda x, helper=times_alpha: helper(x),
        functools.partial(lambda helper, x: helper(x), times_alpha),
    ],
)
def test_a_global_is_followed_and_traced_only_when_it_changes(function, monkeypatch, traces):
    f = elementwise(function)
    for alpha in (2.0, 3.0, -1):
        monkeypatch.setitem(globals(), "ALPHA", alpha)
        for _ in range(3):
            assert_same(f(X), alpha * X)
    assert len(traces) == 3


class Settings:
    rate = 1.0

    @property
    def computed(self):
        return self.rate

    def method(self):
        return self.rate


def test_closures_attributes_and_containers_are_followed():
    rate, settings, array, items, table = 1.0, Settings(), np.ones(1), [1.0], {"rate": 1.0}
    zero_dimensional, holder = np.array(1.0), types.SimpleNamespace(inner=settings)
    functions = [
        lambda x: x * rate,
        lambda x: x * settings.rate,
        lambda x: x * settings.computed,
        lambda x: x * settings.method(),
        lambda x: x * getattr(settings, "rate", 0),
        lambda x: x * holder.inner.rate,
        lambda x: x * (settings if items else holder).rate,
        lambda x: x * array[0],
        lambda x: x * zero_dimensional,
        lambda x: x * items[0],
        lambda x: x * table["rate"],
        lambda x: x * table.get("rate"),
    ]
    functions = list(map(elementwise, functions))
    by_argument = elementwise(lambda x, *, given: x * given.rate)
    for rate in (1.0, 2.0, 2.0, 5.0):
        settings.rate = array[0] = zero_dimensional[()] = items[0] = table["rate"] = rate
        for f in functions:
            assert_same(f(X), X * rate)
        assert_same(by_argument(X, given=settings), X * rate)


def test_attributes_of_numbers_and_functions_are_followed():
    class Quantity(float):
        pass

    length, act = Quantity(2), elementwise(np.tanh)
    table, by_argument = {"act": act, "length": length}, elementwise(lambda x, n: x * n.gain)
    functions = [
        lambda x: x * length.gain,
        lambda x: x * table["length"].gain,
        lambda x: x * act.gain,
        lambda x: x * (act if act else nested).gain,
        lambda x, acts=(act,): x * acts[0].gain,
        lambda x, acts=(act,): x * acts[0].max,
    ]
    functions = list(map(elementwise, functions))
    for gain in (1.0, 3.0):
        length.gain = act.gain = act.max = gain
        for f in [*functions, lambda x: by_argument(x, length)]:
            assert_same(f(X), X * gain)


def test_the_order_of_a_dict_is_followed():
    steps = {np.exp: True, np.sin: True}
    f = elementwise(lambda x: functools.reduce(lambda y, step: step(y), steps, x))
    assert_same(f(X), np.sin(np.exp(X)))
    steps[np.exp] = steps.pop(np.exp)
    assert_same(f(X), np.exp(np.sin(X)))


def test_only_the_oldest_plan_makes_room(traces, monkeypatch):
    monkeypatch.setattr(decorator, "_MAX_PLANS", 3)
    f = elementwise(lambda x, *, rate: x * rate)
    for rate in (1, 2, 3, 4, 2, 3, 4):
        f(X, rate=rate)
    assert len(traces) == 4
    f(X, rate=1)
    assert len(traces) == 5


def test_a_helper_that_is_replaced_and_a_setting_are_followed():
    activation = np.sin
    f = elementwise(lambda x: activation(x))
    g = elementwise(lambda x: x if chainer_lite.config.train else -x)
    assert_same(f(X), np.sin(X))
    assert_same(g(X), X)
    activation = np.cos
    assert_same(f(X), np.cos(X))
    with chainer_lite.using_config("train", False):
        assert_same(g(X), -X)


def test_random_numbers_and_counters_advance_as_without_the_decorator():
    count = 0

    def counting(x):
        nonlocal count
        count += 1
        return x * count

    noisy, counted = elementwise(lambda x: x * np.random.rand()), elementwise(counting)
    results = [noisy(X) for _ in range(5)]
    assert len({type(y.creator) for y in results}) == 2
    for step, draw in enumerate(np.random.RandomState(0).rand(5)):
        assert_same(results[step], X * draw)
        assert_same(counted(X), X * (step + 1))


def test_backward_uses_the_numbers_of_its_forward(monkeypatch):
    x = chainer_lite.Variable(np.ones(1))
    y = nested(x)
    monkeypatch.setitem(globals(), "ALPHA", 5.0)
    (y + nested(x)).backward()
    assert x.grad == 7


class Leaky(chainer_lite.Link):
    def __init__(self, slope):
        super().__init__()
        self.slope, self.by_name = slope, nested
        self.bound, self.wrapped = elementwise(self.plain), elementwise(times_alpha)
        self.wrapped.derivative(slope_of_seven)

    def plain(self, x):
        return np.where(x > 0, x, self.slope * x)

    @elementwise
    def forward(self, x):
        return np.where(x > 0, x, self.slope * x)

    @forward.derivative
    def _(self):
        return 10 * self.slope


def slope_of_seven():
    return 7


def test_methods(traces):
    links = Leaky(0.1), Leaky(0.2)
    for link in links * 3:
        assert_same(link(X), link.plain(X))
        assert_same(link.bound(X), link.plain(X))
    assert len(traces) == 4
    link.slope = 0.5
    assert_same(link(X), link.plain(X))
    assert_same(link.bound(X), link.plain(X))
    assert_same(gradients(link, X)[0], np.full(6, 5))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_of_a_model(duplicate):
    link = Leaky(0.1)
    link(X), link.bound(X), link.wrapped(X)
    twin = duplicate(link)
    twin.slope = 0.5
    assert twin.by_name is nested
    assert_same(twin(X), twin.plain(X))
    assert_same(twin.bound(X), twin.plain(X))
    assert_same(link.bound(X), link.plain(X))
    assert_same(gradients(twin.wrapped, X)[0], np.full(6, 7))


def test_it_looks_like_the_function():
    assert (nested.__name__, nested.__doc__) == ("nested", "Its docstring.")
    assert str(inspect.signature(nested)) == "(x)"
    assert repr(nested) == "<elementwise nested(x)>"
