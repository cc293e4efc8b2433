"""The common ways to keep state in Python. Each replays, and gives what the eager call does."""

import argparse
import collections
import contextlib
import dataclasses
import enum
import functools
import gc
import logging
import sys
import types
import weakref

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, distributions, optimizers
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.compiling.twins import assert_same_as_eager, batch, calls_of, network, strictly

IDIOMS = []
WEIGHT = 1.0


def idiom(make):
    """`make()` gives the function, what to look at after each call, and a change or None."""
    IDIOMS.append(pytest.param(make, id=make.__name__))


def zeros(*shape):
    return Variable(np.zeros(shape, "f"), requires_grad=False)


@dataclasses.dataclass
class Settings:
    weight: float = 1.0
    step: int = 0


@idiom
def settings_in_a_dict():
    settings = {"weight": 1.0}
    return lambda x: F.tanh(x) * settings["weight"], None, lambda: settings.update(weight=3)


@idiom
def settings_of_a_link():
    class Annealed(chainer_lite.Link):
        def forward(self, x):
            return F.tanh(x) * self.args.beta

    (link := Annealed()).args = argparse.Namespace(beta=0.0)
    return link, None, lambda: setattr(link, "args", argparse.Namespace(beta=2.0))


@idiom
def settings_beside_a_counter_that_it_never_reads():
    def look():
        settings.step += 1

    settings = Settings()
    return lambda x: x * settings.weight, look, lambda: setattr(settings, "weight", 2)


@idiom
def a_global_in_a_helper():
    def weighted(x):
        return x * WEIGHT

    globals().update(WEIGHT=1.0)
    return chainer_lite.Sequential(F.tanh, weighted), None, lambda: globals().update(WEIGHT=4.0)


@idiom
def a_replaced_target_network():
    agent = types.SimpleNamespace(model=network(), target=network())
    step = lambda x: agent.model(x) - agent.target(x).array  # noqa: E731
    return step, None, lambda: setattr(agent, "target", agent.model.copy("init"))


@idiom
def a_replaced_method():
    class Block(chainer_lite.Link):
        def forward(self, x):
            return F.tanh(x)

    return Block(), None, lambda: setattr(Block, "forward", lambda self, x: F.exp(x))


@idiom
def reloaded_code():
    def helper(x, power=2):
        return x**power

    def change():
        helper.__code__, helper.__defaults__ = (lambda x, power: x * power).__code__, (5,)

    return lambda x: helper(x), None, change


@idiom
def layers_by_name():
    chain = chainer_lite.Chain(**{f"l{i}": L.Linear(3, 3) for i in range(3)})

    def forward(x):
        for i in range(3):
            x = getattr(chain, f"l{i}")(x) + chain["l{}".format(i)](x)  # noqa: UP032
        chain.latest = x
        return x

    return forward, lambda: chain.latest, lambda: setattr(chain, "l1", L.Linear(3, 3))


@idiom
def one_word_of_a_large_vocabulary():
    words = {str(i): i for i in range(50_000)}
    return lambda x: x * words["7"] / len(words), None, lambda: words.update({"7": 0})


@idiom
def a_slice_of_a_large_table():
    table = np.arange(300_000, dtype="f").reshape(-1, 3)
    return lambda x: F.tanh(x) + table[: len(x)] + table[7] * 2, None, lambda: table.fill(1)


@idiom
def a_cached_mask():
    @functools.lru_cache(4)
    def mask(length):
        return np.tri(length, 3, dtype="f") * scale[0]

    scale = [1]
    return (
        lambda x: F.tanh(x) * mask(len(x)),
        None,
        lambda: (scale.insert(0, 2), mask.cache_clear()),
    )


@idiom
def an_enum_and_a_match():
    Mode = enum.Enum("Mode", "ON OFF")
    modes = [(Mode.ON, Settings(2.0))]

    def step(x):
        match modes[0]:
            case (Mode.ON, Settings(weight=weight)):
                return x * weight
        return -x

    return step, None, lambda: setattr(modes[0][1], "weight", 3.0)


@idiom
def a_seeded_generator_of_its_own():
    return lambda x: x + np.random.default_rng(0).normal(size=3), None, None


@idiom
def a_disabled_log_message():
    log = logging.getLogger("compiled")
    return lambda x: (log.debug("%s", x), F.tanh(x))[1], None, None


@idiom
def a_context_of_its_own():
    @contextlib.contextmanager
    def scaled():
        settings.weight *= 2
        try:
            yield
        finally:
            settings.weight /= 2

    def step(x):
        with scaled(), np.errstate(divide="ignore"):
            return F.log(0 * x) < 0, x * settings.weight

    settings = Settings()
    return step, lambda: settings.weight, lambda: setattr(settings, "weight", 5.0)


@idiom
def a_helper_that_also_runs_inside_an_op():
    class Through(chainer_lite.FunctionNode):
        def forward(self, inputs):
            return (helper(inputs[0], np.tanh),)

    def helper(x, function):
        return function(x) * settings.weight

    settings = Settings()
    step = lambda x: helper(x, lambda x: Through().apply((x,))[0])  # noqa: E731
    return step, None, lambda: setattr(settings, "weight", 3.0)


@idiom
def code_with_long_jumps():
    body = "".join(f"        x = x + table.get({i}, 0) * {i}.5\n" for i in range(300))
    scope = {"table": {299: 1}}
    exec(f"def step(x):\n    for _ in range(2):\n{body}    return x", scope)
    return scope["step"], None, lambda: scope["table"].update({298: 2})


@idiom
def a_fallback_for_bad_labels():
    def step(x):
        tries.append(None)
        try:
            return F.softmax_cross_entropy(norm(x), labels)
        except ValueError:
            return F.sum(x)

    norm, labels, tries = L.BatchNormalization(3), np.zeros(4, "i"), []

    def look():
        labels[0] = 7 * (len(tries) == 6)
        return len(tries), norm

    return step, look, None


@idiom
def a_closure_that_it_stores():
    def step(x):
        h = F.tanh(x)
        state.later = lambda scale=2: h * scale

    state = types.SimpleNamespace()
    return step, lambda: state.later(), None


@idiom
def a_moving_average_of_the_weights():
    def step(x):
        for mean, param in zip(average.params(), model.params(), strict=True):
            mean.array[...] = 0.9 * mean.array + 0.1 * param.array

    model, average = network(), network()
    return step, lambda: average, lambda: model[0].W.array.fill(1)


@idiom
def a_stack_of_contexts():
    def step(x):
        with contextlib.ExitStack() as stack:
            stack.enter_context(chainer_lite.using_config("train", settings.weight > 1))
            return F.dropout(x)

    settings = Settings()
    return step, None, lambda: setattr(settings, "weight", 2)


@idiom
def a_list_of_losses():
    model, losses = network(), []
    optimizer = optimizers.SGD().setup(model)

    def step(x):
        losses.append(loss := F.sum(model(x)))
        optimizer.update(lambda: loss)
        losses.extend([loss.array, x.sum()])

    return step, lambda: losses, losses.clear


@idiom
def lists_in_a_defaultdict():
    metrics = collections.defaultdict(list)
    step = lambda x: metrics["sum"].append({"y": F.sum(x)})  # noqa: E731
    return step, lambda: metrics, metrics.clear


@idiom
def a_summary():
    summary = chainer_lite.DictSummary()
    return lambda x: summary.add({"y": F.sum(x), "z": x.max()}), summary.compute_mean, None


@idiom
def a_hook_on_one_link():
    class Keeps(chainer_lite.LinkHook):
        def forward_postprocess(self, args):
            outputs.append(args.out)

    model, outputs = network(), []
    model[0].add_hook(Keeps(), "Keeps")
    return model, lambda: outputs, lambda: model[0].delete_hook("Keeps")


@idiom
def a_running_total():
    def step(x):
        nonlocal total
        total += F.sum(x)
        seen["count"] += x > 0

    total, seen = zeros(), {"count": np.zeros((4, 3), int)}
    return step, lambda: (total, seen), lambda: seen["count"].fill(0)


@idiom
def averages_in_plain_numpy():
    def step(x):
        state["mean"] = 0.9 * state["mean"] + 0.1 * x
        state["total"] += x.sum()

    state = {"mean": np.zeros((4, 3), "f"), "total": 0}
    return step, lambda: state, lambda: state.update(total=0)


@idiom
def a_window():
    window = collections.deque([zeros(4, 3) for _ in range(3)], 3)
    return lambda x: (window.append(F.tanh(x)), F.stack(list(window)))[1], lambda: [*window], None


@idiom
def a_cache_of_a_fixed_size():
    attention, cache = L.MultiHeadAttention(3, 1), {}

    @chainer_lite.no_backprop_mode()
    def step(x):
        y = attention(x[None], cache=cache)
        cache.update({name: entry[:, :, -4:] for name, entry in cache.items()})
        return y

    return step, lambda: cache, None


@idiom
def a_recurrent_state():
    return (link := L.LSTM(3, 2)), lambda: (link.c, link.h), link.reset_state


@idiom
def truncated_backprop():
    optimizer = optimizers.SGD().setup(link := L.LSTM(3, 2))

    def step(x):
        optimizer.update(lambda: (loss := F.sum(link(x)) + F.sum(link(-x)), kept.append(loss))[0])
        kept[-1].unchain_backward()

    kept = []
    return step, lambda: link, None


@idiom
def two_players_in_turns():
    players, turn = [optimizers.SGD().setup(network()) for _ in range(2)], [0]

    def step(x):
        optimizer, turn[0] = players[turn[0]], 1 - turn[0]
        optimizer.update(lambda: F.sum(optimizer.target(x)))

    return step, lambda: [player.target for player in players], None


@idiom
def accumulation_on_a_counter_that_wraps():
    optimizer, count = optimizers.SGD().setup(model := network()), 0
    model.cleargrads()

    def step(x):
        nonlocal count
        F.sum(model(x)).backward()
        if (count := (count + 1) % 4) == 0:
            optimizer.update()
            model.cleargrads()

    return step, lambda: (model, optimizer.t), None


@idiom
def a_counter_that_it_never_looks_at():
    def step(x):
        nonlocal calls
        calls += 1
        settings.step += 1
        table["rows"] += len(x)
        return F.tanh(x)

    calls, settings, table = 0, Settings(), {"rows": 0}
    return step, lambda: (calls, settings.step, table), lambda: table.update(rows=0.5)


@pytest.mark.parametrize("make", IDIOMS)
def test_it_replays_and_follows_a_change(make):
    def scenario(wrap):
        function, look, change = make()
        steps.append(wrap(function))
        for number in range(20):
            if number == 10 and change:
                change()
            yield steps[-1](batch(number)[0]), look and look()

    steps = []
    assert_same_as_eager(scenario)
    assert calls_of(steps[1])[0] >= 11


def test_accumulation_on_a_counter_that_grows():
    optimizer, count = optimizers.SGD().setup(model := network()), 0

    @chainer_lite.compile
    def step(x):
        nonlocal count
        F.sum(model(x)).backward()
        count += 1
        if count % 4 == 0:
            optimizer.update()

    with pytest.warns(RuntimeWarning, match="depends on `count`, which keeps changing"):
        [step(batch(0)[0]) for _ in range(40)]
    assert (count, optimizer.t) == (40, 10)


def test_the_attention_cache_is_filled():
    attention, x = L.MultiHeadAttention(4, 2), np.random.rand(1, 3, 4).astype("f")
    step = strictly(attention)
    with chainer_lite.no_backprop_mode():
        for _ in range(4):
            cache = {}
            ys = [step(x[:, i : i + 1].copy(), is_causal=True, cache=cache) for i in range(3)]
            expected = attention(x, is_causal=True).array
            np.testing.assert_allclose(F.concat(ys).array, expected, atol=1e-6)
    assert calls_of(step)[0] == 6


@pytest.mark.parametrize("make", [lambda x: {0: x}, lambda x: [x]], ids=["dict", "list"])
def test_a_store_into_an_argument_reaches_the_caller(make):
    @strictly
    def step(x, state):
        state[0] = state[0] + x

    for _ in range(2):
        state = make(np.zeros(2))
        for _ in range(4):
            step(np.ones(2), state)
            assert type(state[0]) is np.ndarray
        assert state[0].tolist() == [4, 4]


def test_a_list_of_losses_may_be_an_argument():
    step, losses = strictly(lambda x, log: log.append(x.sum())), []
    for number in range(50):
        step(np.full(2, number), losses)
    assert (losses, {*map(type, losses)}) == ([*range(0, 100, 2)], {np.int64})
    assert calls_of(step)[0] >= 46


def test_an_argument_may_turn_out_to_be_the_state():
    shared = {"x": 1.0}

    @chainer_lite.compile
    def step(x, table):
        table["x"] = 5.0
        return x * shared["x"]

    assert [float(step(np.ones(()), {"x": 1.0})) for _ in range(4)] == [1] * 4
    assert step(np.ones(()), shared) == 5


def test_each_call_may_have_new_settings_and_batches():
    Batch = dataclasses.make_dataclass("Batch", ["x"])
    step = strictly(lambda data, settings: F.tanh(data.x) * settings.weight)
    for number in range(40):
        x, weight = batch(number)[0], 1 + number // 20
        np.testing.assert_allclose(
            step(Batch(x), Settings(weight)).array, np.tanh(x) * weight, 1e-6
        )
    assert calls_of(step)[0] >= 35


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    value: object


@pytest.mark.parametrize("expose", [lambda y: y, lambda y: y.array, lambda y: y.array[()]])
@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (Record, lambda result: result.value),
        (lambda y: types.SimpleNamespace(ys=[y]), lambda result: result.ys[0]),
        (lambda y: collections.defaultdict(int, y=y), lambda result: result["y"]),
        (lambda y: collections.deque([y], 1), lambda result: result[0]),
        (lambda y: distributions.Normal(y, F.exp(y)), lambda result: result.loc.array),
    ],
)
def test_results_come_in_any_object(pack, unpack, expose):
    def function(x):
        return pack(expose(F.sum(x)))

    total, xs = strictly(function), [np.full(3, k, "f") for k in (1, 1, 1, 2, 3)]
    results, expected = list(map(total, xs)), function(xs[0])
    assert [float(unpack(result)) for result in results] == [3, 3, 3, 6, 9]
    assert {(type(y), type(unpack(y))) for y in results} == {
        (type(expected), type(unpack(expected)))
    }


def test_an_object_that_is_stored_and_returned_is_one():
    kept = []

    @strictly
    def step(x):
        kept.append(entry := {"y": F.tanh(x)})
        entry["self"] = entry
        return entry, entry["y"], x

    for number in range(4):
        entry, y, same = step(x := batch(number)[0])
        assert (entry is kept[-1] is entry["self"], y is entry["y"], same is x) == (True,) * 3


def test_identity_and_types_are_the_eager_ones():
    known = np.ones(2)

    @strictly
    def step(x, y):
        h = F.tanh(x)
        kinds = type(x), type(h.array), type(x.sum())
        return x is y, x is known, h.array is h.array, kinds

    for x, y in [(known, known)] * 3:
        assert step(x, y) == (True, True, True, (np.ndarray, np.ndarray, np.float64))


def test_no_proxy_is_left_after_a_graph_break():
    kept = types.SimpleNamespace()

    @chainer_lite.compile
    def step(x):
        float(x.sum())
        kept.pair = (x * 2, [x])

    step(x := np.ones(2))
    assert (type(kept.pair[0]), kept.pair[1][0] is x) == (np.ndarray, True)


def test_a_compiled_function_of_another_library_gets_real_arrays():
    numba = pytest.importorskip("numba")
    double = numba.njit(lambda x: 2 * x)
    step = chainer_lite.compile(lambda x: F.sum(double(x)))
    with pytest.warns(RuntimeWarning, match="may have effects or state"):
        assert [float(step(np.full(2, k * 1.0))) for k in (1, 1, 1, 2)] == [4, 4, 4, 8]


def test_a_function_written_for_variables_takes_arrays():
    step = chainer_lite.compile(lambda x: F.tanh(x) * float((x * 2).array.sum() + x.data.sum()))
    with pytest.warns(RuntimeWarning, match="reads a traced value"):
        ys = [step(x).array for x in np.eye(4)]
    np.testing.assert_allclose(ys, 3 * np.tanh(np.eye(4)))


def test_a_hook_that_changes_the_state_through_a_rare_helper_is_never_missed():
    def double():
        settings.weight *= 2

    optimizer, settings = optimizers.SGD().setup(model := network()), Settings()
    optimizer.add_hook(lambda _: optimizer.t == 5 and double(), "rare")
    step = strictly(lambda x: (optimizer.update(lambda: F.sum(model(x))), x * settings.weight)[1])
    x = np.ones((1, 3), "f")
    assert [step(x)[0, 0] for _ in range(5)] == [1] * 5
    with pytest.raises(RuntimeError, match="weight`, which a hook or an op has changed"):
        step(x)


def test_another_tracer_and_the_collector_are_put_back():
    def tracer(*event):
        return None

    step, before = strictly(F.tanh), sys.gettrace()
    sys.settrace(tracer)
    try:
        [step(np.ones(1)) for _ in range(3)]
        after = sys.gettrace()
    finally:
        sys.settrace(before)
    assert (after, gc.isenabled(), calls_of(step)) == (tracer, True, (1, 2, 0))


def test_a_trace_keeps_no_batch_alive():
    step, references = strictly(network()), []
    for number in range(3):
        y = step(x := batch(number)[0])
        references += [weakref.ref(x), weakref.ref(y.array)]
        del x, y
    assert [reference() for reference in references] == [None] * 6


def test_explain():
    settings = {"weight": 0.5}
    step = chainer_lite.compile(lambda x: x * settings["weight"])
    assert step.explain().startswith("<lambda> does not replay yet.")
    for weight in [0.5] * 3 + [2] * 3:
        settings["weight"] = weight
        step(np.ones(2, "f"))
    text = step.explain()
    assert text.startswith("<lambda> replays. Calls so far: 2 replayed, 4 traced, 0 eager.")
    assert f"`settings['weight']` is 0.5 ({__file__}:" in text
    assert "Call 4 traced (float32[2]), because `settings['weight']` had changed" in text

    with pytest.warns(RuntimeWarning, match="keeps changing"):
        [step(np.ones(2, "f")) for settings["weight"] in range(3, 20)]
    assert "Otherwise it runs eagerly, because it depends on `settings['weight']`" in step.explain()


@pytest.mark.parametrize(
    ("lengths", "most_traces"),
    [(range(1, 200), 4), (np.random.default_rng(0).integers(1, 100, 500), 16)],
    ids=["growing", "random"],
)
def test_shapes_that_keep_changing_are_soon_traced_no_more(lengths, most_traces):
    step = chainer_lite.compile(F.sum)
    with pytest.warns(RuntimeWarning, match="over 32 kinds of arguments") as caught:
        assert [int(step(np.ones(n))) for n in lengths] == list(lengths)
    assert (len(caught), calls_of(step)[1] <= most_traces) == (1, True)


@pytest.mark.parametrize(("period", "traces"), [(3, 17), (100, 60)])
def test_a_setting_that_changes_is_followed_while_that_pays(period, traces, recwarn):
    settings = Settings()
    step = chainer_lite.compile(lambda x: x * settings.weight)
    for number in range(30 * period):
        settings.weight = number // period
        assert step(np.ones(())) == settings.weight
    assert (calls_of(step)[1], len(recwarn)) == (traces, period == 3)
