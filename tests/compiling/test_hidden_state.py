"""State that a function reaches in unusual ways."""

import collections
import collections.abc
import contextlib
import copy
import dataclasses
import functools
import sys
import types
from types import SimpleNamespace

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.compiling.scenarios import (
    CALLS,
    Apply,
    agrees,
    follows,
    masks,
    matrix,
    same,
    trainer_parts,
    vector,
)

pytestmark = pytest.mark.filterwarnings("ignore:compile:RuntimeWarning")


def test_a_hook_may_rebind_an_array_in_each_call():
    def scenario(wrap):
        optimizer = chainer_lite.optimizers.SGD().setup(model := L.Linear(3, 2))
        state = SimpleNamespace(average=np.zeros(2, "f"))

        def hook(_):
            state.average = 0.9 * state.average + 0.1 * model.b.array

        optimizer.add_hook(hook, name="average", timing="post")
        step = wrap(lambda x: (optimizer.update(lambda: F.sum(model(x[None]))), state.average)[1])
        for _ in range(8):
            yield step(vector())

    same(scenario)


def test_membership_of_a_parameter_argument():
    def scenario(wrap):
        a, b = chainer_lite.Parameter(vector()), chainer_lite.Parameter(vector(1))
        frozen = {a}
        step = wrap(lambda p: p * 0 if p in frozen else p * 2)
        for p in (a, a, a, b):
            yield step(p)

    same(scenario)


def test_membership_of_an_object_that_is_replaced():
    def scenario(wrap):
        Task = type("Task", (), {})
        a, b, c = Task(), Task(), Task()
        skipped, state = {a, b}, SimpleNamespace()
        step = wrap(lambda x: x * 0 if state.task in skipped else x * 2)
        for state.task in (a, b, b, b, c):
            yield step(vector())

    same(scenario)


def test_a_dict_by_parameter_replays():
    model = L.Linear(3, 2)
    decay = dict.fromkeys(model.params(), 2.0)
    step = chainer_lite.compile(
        lambda x: x.sum() * sum(F.sum(p) * decay[p] for p in model.params()), strict=True
    )
    for _ in range(6):
        step(vector())


def test_numpy_reads_what_a_kernel_has_written():
    def scenario(wrap):
        link = L.BatchNormalization(1, decay=0.0)
        step = wrap(lambda x: (link(x[:, None]), link.avg_mean * 1)[1])
        for i in range(8):
            yield step(vector(i > 5))

    same(scenario)


def test_an_argument_that_is_written_may_be_the_table():
    def scenario(wrap):
        table = vector()

        @wrap
        def step(x):
            x += 1
            return x * (table + 1)

        for i in range(5):
            yield step(table if i == 4 else vector())

    same(scenario)


@pytest.mark.parametrize(
    "make",
    [lambda: [np.zeros((3, 2))[:, 0]], lambda: [a := np.zeros(4), a[:2]]],
    ids=["one_array_for_all_calls", "lost_view"],
)
def test_parts_of_a_new_array_in_a_list(make):
    def scenario(wrap):
        step = wrap(lambda x: make())
        for i in range(6):
            result = step(vector())
            if i > 2:
                result[0] += 1
            yield result

    same(scenario)


@pytest.mark.parametrize("use", [np.mean, lambda items: F.concat(items, 0)], ids=["numpy", "op"])
def test_a_user_list(use):
    def make():
        items = collections.UserList([vector()])
        return lambda x: use(items) * x, lambda: items.__setitem__(0, vector(5))

    follows(make)


def test_a_callable_object_of_numpy():
    def make():
        schedule = np.poly1d([1.0, 2.0])
        return lambda x: x * schedule(2.0), lambda: schedule.__setitem__(0, 9.0)

    follows(make)


def test_the_keywords_of_a_compiled_partial():
    def make():
        function = functools.partial(lambda x, weight: x * weight, weight=2.0)
        return function, lambda: function.keywords.update(weight=3.0)

    follows(make)


def test_a_sliding_window_of_a_buffer():
    def scenario(wrap):
        buffer = np.zeros(4, "f")
        windows = np.lib.stride_tricks.sliding_window_view(buffer, 3)

        @wrap
        def step(x):
            np.copyto(buffer[:3], x)
            return x + windows.sum(0)

        for i in range(7):
            yield step(vector(i > 4))

    same(scenario)


@pytest.mark.parametrize("case", ["window", "flat"])
def test_a_write_to_a_new_array_after_an_op_has_used_it(case):
    def window(x):
        view = np.lib.stride_tricks.sliding_window_view(table := np.zeros(4, "f"), 3)
        y = x + view
        table[0] = 5
        return y

    def flat(x):
        items = (table := np.zeros(3, "f")).flat
        y = x + table
        items[0] = 5
        return y

    function = {"window": window, "flat": flat}[case]
    same(lambda wrap: map(wrap(function), [vector()] * 4))


def test_a_write_through_nditer():
    def scenario(wrap):
        table = vector()

        @wrap
        def step(x):
            for item in np.nditer(table, op_flags=["readwrite"]):
                item[...] = 1

        for _ in range(4):
            table[:] = vector()
            step(vector())
            yield table

    same(scenario)


def test_the_base_of_a_view():
    def make():
        view = (table := np.arange(6.0))[:2]
        return lambda x: x * view.base[5], lambda: table.put(5, 0)

    follows(make)


def test_a_sum_of_rows_and_a_traced_array():
    def make():
        table = np.ones((2, 3), "f")
        return lambda x: sum([table[0], x, table[1]]), lambda: table.fill(2)

    follows(make)


def test_a_setting_that_is_an_equal_object():
    Run = dataclasses.make_dataclass("Run", [("steps", int, 0)])

    def scenario(wrap):
        @wrap
        def step(x):
            chainer_lite.config.run.steps += 1

        first = Run()
        for i in range(5):
            with chainer_lite.using_config("run", run := first if i < 4 else copy.copy(first)):
                step(vector())
            yield first.steps, run.steps

    same(scenario)


def test_an_assignment_to_config_of_its_present_value():
    def scenario(wrap):
        step = wrap(lambda x: setattr(chainer_lite.config, "train", False))
        for _ in range(4):
            chainer_lite.global_config.train = False
            step(vector())
            chainer_lite.global_config.train = True
            yield chainer_lite.config.train
            with contextlib.suppress(AttributeError):
                del chainer_lite.config.train

    same(scenario)


def test_global_config_under_a_local_value():
    def scenario(wrap):
        step = wrap(lambda x: x * (2 if chainer_lite.global_config.train else 3))
        with chainer_lite.using_config("train", True):
            for chainer_lite.global_config.train in (True, True, True, False, True):
                yield step(vector())

    same(scenario)


def test_a_loop_over_a_list_that_a_hook_changes():
    optimizer, weights, on = (
        chainer_lite.optimizers.SGD().setup(model := L.Linear(3, 2)),
        [1.0, 1.0],
        [],
    )
    optimizer.add_hook(lambda _: on and weights.__setitem__(1, 5.0), name="hook")

    @chainer_lite.compile
    def step(x):
        total = 0
        for weight in weights:
            optimizer.update(lambda: F.sum(model(x[None])))
            total += weight
        return total

    [step(vector()) for _ in range(5)]
    on.append(True)
    with pytest.raises(RuntimeError, match="which a hook or an op has changed"):
        step(vector())


def test_a_call_method_that_is_an_alias():
    def make():
        class Scale:
            def forward(self, x):
                return x * 2

            __call__ = forward

        scale = Scale()
        return lambda x: scale(x), lambda: setattr(Scale, "__call__", lambda self, x: x * 3)

    follows(make)


def test_the_closure_of_a_decorated_operator():
    def scaled(function):
        def wrapper(*args):
            return function(*args) * factor

        def triple():
            nonlocal factor
            factor = 3

        factor, wrapper.triple = 1, triple
        return wrapper

    def make():
        a, helper = type("A", (), {"__mul__": scaled(lambda _, x: x)})(), scaled(lambda x: x)
        return lambda x: a * helper(x), a.__mul__.triple

    follows(make)


def test_an_object_whose_class_is_swapped():
    def make():
        a = type("A", (), {"f": lambda _, x: x * 2})()
        other = type("B", (), {"f": lambda _, x: x * 3})
        return lambda x: a.f(x), lambda: setattr(a, "__class__", other)

    follows(make)


def test_a_name_in_builtins(monkeypatch):
    def make():
        monkeypatch.setattr(sys.modules["builtins"], "SCALE", 2, raising=False)
        return lambda x: x * SCALE, lambda: setattr(sys.modules["builtins"], "SCALE", 3)  # noqa: F821

    follows(make)


def test_a_deque_of_another_maxlen():
    def scenario(wrap):
        step = wrap(lambda window: (window.append(1), len(window))[1])
        for maxlen in (2, 2, 2, 5):
            yield step(collections.deque([1, 1], maxlen))

    same(scenario)


def test_the_length_after_a_store_under_a_dynamic_key():
    def scenario(wrap):
        Key = type("Key", (), {})
        keys, state, table = [Key() for _ in range(7)], SimpleNamespace(), {}
        step = wrap(lambda x: (table.__setitem__(state.key, 1), len(table))[1])
        for state.key in keys:
            table.clear()
            table[keys[-1]] = 0
            yield step(vector())

    same(scenario)


def test_keys_of_an_argument_that_differ_in_type():
    def scenario(wrap):
        step = wrap(lambda table: [k * x for k, x in table.items()])
        for key in (2, 2, 2, 2.0):
            yield step({key: np.arange(3)})

    same(scenario)


@agrees
def test_own_op_sees_a_closure_as_it_was_when_applied(wrap):
    @wrap
    def f(x):
        for k in (1, 2, 3):
            (x,) = Apply(lambda a: a * k).apply((x,))  # noqa: B023
        return x.array

    return [f(matrix(i)) for i in CALLS]


@agrees
def test_own_op_gets_a_new_list_in_a_new_closure(wrap):
    @wrap
    def f(x):
        seen = []
        return Apply(lambda a: seen.append(1) or a * len(seen)).apply((x,))[0].array

    return [f(matrix(i)) for i in CALLS]


@agrees
def test_traced_scalar_in_a_closure_of_an_own_op(wrap):
    @wrap
    def f(x, mask):
        count = mask.sum()
        return Apply(lambda a: a / count).apply((x,))[0].array

    return [f(matrix(i), mask) for i, mask in enumerate(masks())]


@agrees
def test_traced_scalar_in_a_dataclass_of_an_own_op(wrap):
    @dataclasses.dataclass
    class Context:
        count: object

    class Divide(chainer_lite.FunctionNode):
        def __init__(self, context):
            self.context = context

        def forward(self, inputs):
            return (inputs[0] / self.context.count,)

    f = wrap(lambda x, mask: Divide(Context(mask.sum())).apply((x,))[0].array)
    return [f(matrix(i), mask) for i, mask in enumerate(masks())]


@agrees
def test_traced_scalar_in_a_returned_slice(wrap):
    f = wrap(lambda mask: slice(0, mask.sum()))
    return [int(f(mask).stop) for mask in masks()]


@agrees
def test_class_attribute_read_on_a_temporary(wrap):
    class Config:
        weight = 1.0

    f, results = wrap(lambda x: x * Config().weight), []
    for i in CALLS:
        Config.weight = 1.0 + i // 6
        results.append(f(matrix(i)))
    return results


@agrees
def test_append_through_a_temporary(wrap):
    class Log:
        losses = []  # noqa: RUF012

    f = wrap(lambda x: Log().losses.append(x.sum()))
    for i in CALLS:
        f(matrix(i))
    return len(Log.losses)


@agrees
def test_captured_object_read_through_a_temporary(wrap):
    config = types.SimpleNamespace(weight=1.0)
    f, results = wrap(lambda x: x * types.SimpleNamespace(c=config).c.weight), []
    for i in CALLS:
        config.weight = 1.0 + i // 6
        results.append(f(matrix(i)))
    return results


@agrees
def test_hook_runs_under_the_functions_using_config(wrap):
    seen = []
    _, update = trainer_parts(lambda optimizer: seen.append(chainer_lite.config.train))

    @wrap
    def step(x):
        with chainer_lite.using_config("train", False):
            update(x)

    for i in CALLS:
        step(matrix(i))
    return seen


@agrees
def test_report_runs_under_the_functions_using_config(wrap):
    model, kept = L.Linear(3, 2), []

    @wrap
    def f(x):
        with chainer_lite.using_config("keep_graph_on_report", True):
            chainer_lite.report({"y": model(x)})

    for i in CALLS:
        with chainer_lite.Reporter().scope(observation := {}):
            f(matrix(i))
        kept.append(observation["y"].creator is not None)
    return kept


@agrees
def test_numpy_polynomial_changes(wrap):
    schedule, results = np.polynomial.Polynomial([1.0, 2.0]), []
    f = wrap(lambda x: x * schedule(2.0))
    for i in CALLS:
        schedule.coef[0] = i // 6
        results.append(f(matrix(i)))
    return results


@agrees
def test_step_returns_a_rate_that_a_hook_decays(wrap):
    def decay(optimizer):
        if optimizer.t == 7:
            optimizer.lr *= 0.5

    optimizer, update = trainer_parts(decay)
    step = wrap(lambda x: (update(x), optimizer.lr)[1])
    return [step(matrix(i)) for i in CALLS]


def test_a_returned_partial_keeps_its_attributes():
    def f(x):
        add = functools.partial(np.add, x)
        add.label = "shift"
        return add

    def scenario(wrap):
        g = wrap(f)
        return [vars(g(matrix(i))) for i in range(5)]

    same(scenario)
