"""What the library tells a tracer, and what its functions declare."""

import threading

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.backends.tracers import TraceHooks, active_tracer, effect, tracing_with
from tests.compiling.twins import CALLS, assert_same_as_eager, batch, calls_of, strictly


def call_often(run):
    for _ in range(CALLS):
        run(batch(0)[0])


class Log(TraceHooks):
    def __init__(self):
        self.events = []

    def kernel(self, function, arguments):
        self.events.append(function.__name__)
        return function(*arguments)

    effect = kernel

    def concretize(self, value, how):
        self.events.append(how)

    def graph_break(self, reason, remedy=""):
        self.events.append(reason)


def test_one_tracer_hears_from_every_layer():
    x, link = np.ones((2, 2)), L.Linear(2, 2)
    with tracing_with(Log()) as log:
        chainer_lite.backend.copyto(x, x)
        F.roll(x, 1)
        link.cleargrads()
        F.matmul(x, x)
    expected = ["calls `copyto` on arrays that are not traced", "`roll`", "cleargrads", "matmul"]
    assert [event for event in log.events if event in expected] == expected


def test_a_tracer_is_active_in_its_own_thread_alone():
    seen = []
    with tracing_with(Log()) as log:
        thread = threading.Thread(target=lambda: seen.append(active_tracer()))
        thread.start()
        thread.join()
        assert active_tracer() is log
    assert type(seen[0]) is type(active_tracer()) is TraceHooks


@pytest.mark.parametrize("is_idempotent", [False, True])
def test_only_an_idempotent_effect_may_come_before_a_shape_that_changes(is_idempotent):
    flags = {}

    @effect(is_idempotent=is_idempotent)
    def raise_flag(name):
        flags[name] = True

    @strictly
    def run(x):
        raise_flag("ran")
        return x[x > 0]

    if is_idempotent:
        call_often(run)
        flags.clear()
        run(batch(0)[0])
        assert flags == {"ran": True}
        assert calls_of(run)[0]
    else:
        with pytest.raises(RuntimeError, match="computes a shape from the data after"):
            call_often(run)


def test_a_graph_break_inside_forget_reaches_the_tracer():
    run = strictly(lambda x: F.forget(chainer_lite.static_code(F.tanh), x).array)
    with pytest.raises(RuntimeError, match="marked `static_code`"):
        call_often(run)


def test_numpys_work_inside_forget_is_traced():
    def scenario(wrap):
        run = wrap(lambda x: F.forget(lambda x: x * ((x.array * 2).sum(axis=0) + 1), x).array)
        for number in range(CALLS):
            yield run(batch(number)[0])

    assert_same_as_eager(scenario)
