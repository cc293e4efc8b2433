"""A function that no replay can follow runs eagerly, and is told the line."""

import collections
import dataclasses
import inspect
import random
import types

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.compiling.twins import assert_same_as_eager, batch, strictly

CASES = []


def case(reason):
    return lambda make: CASES.append(pytest.param(make, reason, id=make.__name__))


@case("reads a traced value in Python, by `bool`")
def branch():
    return lambda x: x if F.sum(x) > 0 else -x  # here


@case("reads a traced value")
def number():
    return lambda x: x * float(F.sum(x))  # here


@case("reads a traced value")
def conversion():
    return lambda x: x * 2 if np.asarray(x.array)[0, 0] > 0 else x  # here


@case("reads a traced value in Python, by `.tolist`")
def parameter():
    link = L.Linear(3, 1)
    return lambda x: link(x) * link.b.array.tolist()[0]  # here


@case("reads a traced value in Python, by `split_axis`")
def bounds():
    return lambda x: F.split_axis(x, F.argmax(x[0]).reshape(1), 1)[0]  # here


@case("draws random numbers of its own")
def noise():
    def step(x):
        h = F.tanh(x)
        is_rare = np.random.rand() < 0.01  # here
        h = F.tanh(h)
        return -h if is_rare else h

    return step


@case("draws random numbers of its own")
def pythons_noise():
    random.seed(0)
    return lambda x: x * (2 if random.random() < 0.01 else 1)  # here


@case("differs between calls")
def hidden_generator():
    generators = [np.random.default_rng(0)]
    return lambda x: x + generators[0].normal(size=3).astype("f")  # here


@case("carries state over")
def recurrent_state():
    link = L.LSTM(3, 2)
    return lambda x: link(x)  # here


@case("uses the number 3.* where the call before had 2")
def counter():
    calls = []
    return lambda x: (calls.append(1), x * len(calls))[1]  # here


@case("writes to an array in Python")
def buffer():
    total = np.zeros(3, "f")

    def step(x):
        y = x + total  # here
        total[...] += 1
        return y

    return step


@case("differentiates a graph that was built before")
def older_graph():
    h = F.tanh(w := chainer_lite.Variable(np.ones(3, "f")))
    return lambda x: (F.sum(x * h).backward(), w.grad)[1]  # here


@case("shape differs between calls")
def count():
    return lambda x: F.sum(x) / len(x.array[x.array > 0])  # here


@case("computes a shape from the data after")
def mask_after_backward():
    link = L.Linear(3, 1)
    return lambda x: (F.sum(link(x)).backward(), x[x < 9])[1]  # here


@case("write to `out`")
def clipping_in_place():
    link = L.Linear(3, 1)
    return lambda x: link(x) + np.clip(link.b.array, 1, 2, link.b.array)  # here


@case("draws random numbers")
def branch_on_own_generator():
    rng = np.random.RandomState(0)
    return lambda x: x if rng.rand() > 0.5 else -x  # here


@case("depends on `SGD.t`")
def step_count():
    optimizer = chainer_lite.optimizers.SGD().setup(L.Linear(3, 1))
    optimizer.target.zerograds()
    return lambda x: (optimizer.update(), x if optimizer.t > 4 else -x)[1]  # here


@case("stores a result in `latest`")
def stored_result():
    latest = None

    def step(x):  # here
        nonlocal latest
        previous, latest = latest, F.tanh(x)
        return x * (previous is None)

    return step


def marked_line(make):
    lines, first = inspect.getsourcelines(make)
    return first + next(i for i, line in enumerate(lines) if "# here" in line)


@pytest.mark.parametrize(("make", "reason"), CASES)
def test_it_warns_once_and_is_right(make, reason):
    def scenario(wrap):
        run = wrap(make())
        for number in (0, 0, 0, 1, 2, 3, 4, 5):
            yield run(batch(number)[0])

    with pytest.warns(RuntimeWarning, match=f"{reason}.*py:{marked_line(make)}\\)") as caught:
        assert_same_as_eager(scenario, chainer_lite.compile)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(("make", "reason"), CASES)
def test_strict_raises(make, reason):
    run = strictly(make())
    with pytest.raises(RuntimeError, match=reason):
        [run(batch(number)[0]) for number in range(6)]
    with pytest.raises(RuntimeError, match=reason):
        run(batch(0)[0])


def test_a_state_that_is_no_longer_reset_is_noticed():
    def scenario(wrap):
        run = wrap(link := L.LSTM(3, 2))
        for number in range(9):
            if number < 4:
                link.reset_state()
            yield run(batch(number)[0]), link.c

    with pytest.warns(RuntimeWarning, match="carries state over.*links"):
        assert_same_as_eager(scenario, chainer_lite.compile)


def test_an_error_in_the_function_reaches_the_caller_and_spoils_nothing():
    run, (x, t) = strictly(F.softmax_cross_entropy), batch(0)
    for _ in range(4):
        with pytest.raises(ValueError, match="label 9 is out of range"):
            run(x, t * 0 + 9)
        assert float(run(x, t)) == pytest.approx(float(F.softmax_cross_entropy(x, t)))


def test_hooks_and_transforms_see_an_eager_call():
    run, x = strictly(lambda x: F.sum(F.sin(x))), np.ones(2)
    for _ in range(3):
        run(x)
    with chainer_lite.function_hooks.TimerHook() as timer:
        run(x)
    assert len(timer.call_history) == 2
    np.testing.assert_allclose(chainer_lite.hessian(run)(x), -np.sin(1) * np.eye(2))


def test_only_a_callable_is_compiled():
    with pytest.raises(TypeError, match="a function or a link, not a int"):
        chainer_lite.compile(3)


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    value: object


@pytest.mark.parametrize("expose", [lambda y: y, lambda y: y.array], ids=["Variable", "array"])
@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (Record, lambda result: result.value),
        (lambda y: types.SimpleNamespace(ys=[y]), lambda result: result.ys[0]),
        (lambda y: collections.defaultdict(int, y=y), lambda result: result["y"]),
        (lambda y: collections.deque([y]), lambda result: result[0]),
    ],
)
def test_a_result_inside_another_object_is_never_taken_for_a_constant(pack, unpack, expose):
    total = chainer_lite.compile(lambda x: pack(expose(F.sum(x))))
    with pytest.warns(RuntimeWarning, match="uses another .* than in the call before"):
        sums = [float(unpack(total(np.full(3, k, "f")))) for k in (1, 1, 1, 2, 3)]
    assert sums == [3, 3, 3, 6, 9]
