"""A function that no replay can follow runs eagerly, and is told the line."""

import contextlib
import inspect
import itertools
import random
import time

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.compiling.test_users_code import Cube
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
    return lambda x: x * 2 if np.asarray(x)[0, 0] > 0 else x  # here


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


@case("draws random numbers")
def hidden_generator():
    generators = [np.random.default_rng(0)]
    return lambda x: x + generators[0].normal(size=3).astype("f")  # here


@case("depends on `calls`, which keeps changing")
def counter():
    calls = []
    return lambda x: (calls.append(1), x * len(calls))[1]  # here


@case("writes to the array `total` in Python")
def buffer():
    total = np.zeros(3, "f")

    def step(x):
        y = x + total
        total[...] += 1  # here
        return y

    return step


@case("writes to an array that an op has used")
def own_buffer():
    def step(x):
        y = F.tanh(x) + (total := np.zeros(3, "f"))
        total += 1  # here
        return y * total

    return step


@case("computes outside the graph with `table`, an array over 64 KiB")
def large_table():
    table = np.ones(20_000, "f")
    return lambda x: x * table.sum()  # here


@case("calls `time.time`")
def clock():
    return lambda x: x * (time.time() > 0)  # here


@case("calls `print`")
def printing():
    return lambda x: (print(end=""), x)[1]  # here


@case("uses `numbers`, a count whose state no guard can see")
def iterator():
    numbers = itertools.count()
    return lambda x: x * (next(numbers) // 5)  # here


@case("uses `numbers`, a generator whose state no guard can see")
def generator():
    numbers = (n // 5 for n in range(99))

    def step(x):
        for factor in numbers:  # here
            return x * factor
        return x

    return step


@case("calls `numpy.datetime64`")
def numpys_clock():
    return lambda x: x * int(np.datetime64("now").astype(int) > 0)  # here


@case("updates a gradient, a parameter or an array inside or before a `try`")
def skipped_update():
    link = L.Linear(3, 1)

    def step(x):
        with contextlib.suppress(ValueError):
            F.sum(link(x)).backward()  # here
        return link.b.grad.copy()

    return step


@case("reads all of `words`, which has over 10,000 items")
def long_list():
    words = list(range(10_001))
    return lambda x: x * max(words)  # here


@case("touches an object that it has made and given to an op")
def peeking():
    def step(x):
        (y,) = (op := Cube()).apply((x,))
        return y * op.x  # here

    return step


@case("returns or stores a new generator")
def generator_of_results():
    outer = [None]
    return lambda x: [F.tanh(x), outer.__setitem__(0, (row for row in [x]))][0]  # here


@case("differentiates a graph that was built before")
def older_graph():
    h = F.tanh(w := chainer_lite.Variable(np.ones(3, "f")))
    return lambda x: (F.sum(x * h).backward(), w.grad)[1]  # here


@case("shape differs between calls")
def count():
    return lambda x: F.sum(x) / len(x[x > 0])  # here


@case("computes a shape from the data after")
def mask_after_backward():
    link = L.Linear(3, 1)
    return lambda x: (F.sum(link(x)).backward(), x[x < 9])[1]  # here


@case("draws random numbers")
def branch_on_own_generator():
    rng = np.random.RandomState(0)
    return lambda x: x if rng.rand() > 0.5 else -x  # here


@case("depends on `optimizer.t`")
def step_count():
    optimizer = chainer_lite.optimizers.SGD().setup(L.Linear(3, 1))
    optimizer.target.zerograds()
    return lambda x: (optimizer.update(), x if optimizer.t > 4 else -x)[1]  # here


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
