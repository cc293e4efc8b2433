"""A traced call acts as the eager one, and leaves no proxy behind."""

import builtins
import collections
import collections.abc
import contextvars
import functools
import io
import json
import threading
import time
import zlib

import numpy as np
import pytest

import chainer_lite
from chainer_lite import links as L
from chainer_lite.compiler.capture.operands import Operands
from tests.compiling.scenarios import (
    CALLS,
    agrees,
    matrix,
    plain,
    same,
    same_results,
    vector,
)

pytestmark = pytest.mark.filterwarnings("ignore:compile:RuntimeWarning")


@pytest.mark.parametrize("case", ["item", "parameter", "after_a_break"])
def test_numba_gets_real_arrays(case):
    double, model = pytest.importorskip("numba").njit(lambda a: 2 * a), L.Linear(3, 1)

    def after_a_break(batch):
        x = batch["x"]
        assert x.min() > 0
        return double(x)

    function = {
        "item": lambda batch: double(batch["x"]),
        "parameter": lambda batch: double(model.W.array),
        "after_a_break": after_a_break,
    }[case]
    assert plain(chainer_lite.compile(function)({"x": vector()})) == plain(
        function({"x": vector()})
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: json.dumps({"loss": x.mean()}),
        lambda x: io.BytesIO().write(x),
        lambda x: (float(x.sum()), zlib.crc32(x)),
    ],
    ids=["json", "write", "crc32"],
)
def test_the_standard_library_gets_real_arrays(function):
    assert chainer_lite.compile(function)(np.ones(3)) == function(np.ones(3))


def test_many_proxies_are_all_taken_back():
    records = []

    @chainer_lite.compile
    def step(x):
        for score in x:
            if score > 0:
                records.append({"score": score * 2})

    step(vector(n=300))
    assert {type(record["score"]) for record in records} == {np.float32}


def test_no_proxy_stays_as_a_key():
    def scenario(wrap):
        counts, seen = collections.Counter(), set()

        @wrap
        def step(t):
            counts[t.argmax()] += 1
            seen.update(t)

        step(np.arange(3))
        yield counts, seen

    same(scenario)


def test_no_proxy_stays_in_an_exception():
    def step(x):
        raise ValueError(x * 2)

    with pytest.raises(ValueError, match="2") as caught:
        chainer_lite.compile(step)(vector())
    assert type(caught.value.args[0]) is np.ndarray


@pytest.mark.parametrize(
    "probe",
    [
        lambda x: hasattr(x.sum(), "__len__"),
        lambda x: isinstance(x.sum(), collections.abc.Iterable),
        lambda x: hasattr(x, "array"),
        lambda x: set(map(type, [x])) == {np.ndarray},
    ],
    ids=["len", "iterable", "array", "map_type"],
)
def test_a_proxy_answers_as_its_array(probe):
    assert chainer_lite.compile(probe)(vector()) == probe(vector())


def test_a_class_made_with_type_is_the_users():
    assert chainer_lite.compile(lambda x: type("A", (), {}))(vector()).__module__ == __name__


def test_the_tuples_of_a_batch_stay_the_callers():
    batch = [pair := (vector(), 1)]
    chainer_lite.compile(lambda batch: batch[0][0] * 2)(batch)
    assert batch[0] is pair


def test_tracing_keeps_what_another_thread_assigns():
    count, tally, done = 0, [0], threading.Event()

    def work():
        nonlocal count
        while not done.is_set():
            count += 1
            tally[0] += 1
            time.sleep(1e-4)

    def step(x):
        for _ in range(20_000):
            y = x
        return y * (count >= 0)

    (thread := threading.Thread(target=work)).start()
    try:
        chainer_lite.compile(step)(vector())
    finally:
        done.set()
        thread.join()
    assert count == tally[0]


def test_enumerate_traces_in_linear_time(monkeypatch):
    def total(xs):
        h = chainer_lite.as_variable(xs[0])
        for _, x in enumerate(xs):
            h = h + x
        return h

    def work(n):
        counted.clear()
        chainer_lite.compile(total)([vector() for _ in range(n)])
        return len(counted)

    counted, count = [], Operands.count_work
    monkeypatch.setattr(Operands, "count_work", lambda self: (counted.append(0), count(self))[1])
    assert work(200) < 6 * work(50)


@agrees
def test_shuffle_of_an_argument_keeps_its_rows(wrap):
    @wrap
    def f(x):
        np.random.shuffle(x)
        return x

    return [f(matrix(i)) for i in CALLS]


def test_no_proxy_stays_in_a_partial_an_exception_or_a_context_variable():
    variable = contextvars.ContextVar("last")
    chainer_lite.compile(lambda x: variable.set(x * 2))(matrix(0))
    partial = chainer_lite.compile(lambda x: functools.partial(np.add, x * 2))(matrix(0))
    error = chainer_lite.compile(lambda x: ValueError(x * 2))(matrix(0))
    assert [type(a) for a in (variable.get(), partial.args[0], error.args[0])] == [np.ndarray] * 3


def test_flags_set_on_an_argument_reach_it():
    @chainer_lite.compile
    def freeze(x):
        x.flags.writeable = False

    x = matrix(0)
    freeze(x)
    assert not x.flags.writeable


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # new versions of NumPy discourage these
@pytest.mark.filterwarnings("ignore:compile. f runs eagerly")
@pytest.mark.parametrize("has_broken", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda x: setattr(x, "shape", (3, 2)),
        lambda x: setattr(x, "dtype", np.int32),
        lambda x: setattr(x.flags, "writeable", False),
        lambda x: x.resize((3, 2)),
        lambda x: x.setflags(write=False),
        lambda x: (x.flags.owndata, x.base),
    ],
)
def test_an_argument_that_is_laid_out_anew_is_so_at_once(change, has_broken):
    def f(x):
        if has_broken:
            float(x[0, 0])
        return change(x), x.sum(axis=0).tolist(), x.flags.writeable

    def outcome(function):
        x = np.array([[0, 1, 2], [3, 4, 5]], "f")
        return function(x), x.shape, x.dtype, x.flags.writeable

    compiled = chainer_lite.compile(f)
    assert [outcome(compiled) for _ in range(4)] == [outcome(f)] * 4


@pytest.mark.parametrize(
    "f",
    [
        lambda x: json.dumps(x.astype(float).sum()),
        lambda x: bytes(x.data),
        lambda x: np.ndarray.sum(x),
        lambda x: np.frombuffer(x, np.float32).sum(),
    ],
    ids=["json", "data", "unbound", "frombuffer"],
)
def test_code_that_needs_a_real_array(f):
    assert chainer_lite.compile(f)(matrix(0)) == f(matrix(0))


def unwrap(x):
    try:
        return x.array
    except AttributeError:
        return x


def test_asking_for_array_in_a_try():
    def f(x):
        try:
            return x.array * 1
        except AttributeError:
            return x * 2

    same_results(f)


def test_asking_for_array_in_a_try_keeps_the_types():
    def f(x):
        return float(unwrap(x).sum()) * 0, x + 1

    same_results(f)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, type_=type: x * (2 if type_(x) is np.ndarray else 3),
        lambda x: x * (2 if builtins.type(x) is np.ndarray else 3),
    ],
    ids=["alias", "attribute"],
)
def test_type_by_another_route(function):
    same_results(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: json.dumps({"mean": x.mean(), "max": float(x.max())}),
        lambda x: json.dumps({"mean": x.mean(), "time": time.time() * 0}),
        lambda x: [json.dumps(value) for value in (x.mean(), x.max())],
    ],
    ids=["stack-float", "stack-clock", "iterator"],
)
def test_no_proxy_stays_on_the_stack_after_a_break(function):
    same_results(function, dtype="d")


def test_numba_gets_real_arrays_in_a_loop():
    total = pytest.importorskip("numba").njit(lambda a: a.sum())
    same_results(lambda x: [round(total(a), 3) for a in (x * 2, x * 3)])


def test_type_in_a_loop_after_a_break():
    def f(x):
        kinds = []
        for a in (x * 2, x * 3):
            time.time()
            kinds.append(type(a) is np.ndarray)
        return kinds

    same_results(f)
