"""`forget` gives the gradients of the plain call, without keeping its graph."""

import concurrent.futures
import contextlib
import functools
import gc
import random
import threading
import tracemalloc
import weakref
import zlib

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, config
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.functions.recomputation.op_log import MAX_COPIED_BYTES
from tests.compiling.test_every_op import leniently
from tests.compiling.twins import assert_same_as_eager, strictly
from tests.helpers import assert_close, f32, host
from tests.ops.running import seeded_gradients, variables_for
from tests.ops.table import Sample, as_tuple, collect
from tests.tape import recording


def plainly(func, *xs):
    return func(*xs)


class Ops(chainer_lite.FunctionHook):
    def __init__(self):
        self.seen = []

    def forward_preprocess(self, function, in_data):
        self.seen.append((function.label, config.in_recomputing))


def test_intermediate_results_are_freed_and_computed_again():
    hidden = []

    def func(x):
        h = F.tanh(x)
        hidden.append(weakref.ref(h.array))
        return h * h

    x = Variable(f32(0.5))
    with Ops() as ops:
        y = F.forget(func, x)
        assert hidden[0]() is None
        y.backward()
    assert len(hidden) == 1
    assert [flag for label, flag in ops.seen if label == "Tanh"] == [False, True]
    assert_close(x.grad, [2 * np.tanh(0.5) / np.cosh(0.5) ** 2])


def deep(x):
    for _ in range(16):
        x = F.dropout(F.tanh(x) * x.array.shape[0] ** -0.1)
    return x


def traced_sizes(forward):
    """What the graph holds, and the peak with backprop, in arrays like x."""
    x = Variable(np.ones(2**16, "f"))
    with chainer_lite.using_config("use_numba", "never"):
        F.sum(forward(x)).backward()
        x.cleargrad()
        tracemalloc.start()
        try:
            loss = F.sum(forward(x))
            held, _ = tracemalloc.get_traced_memory()
            loss.backward()
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    return held / x.array.nbytes, peak / x.array.nbytes


def test_a_block_with_dropout_holds_less_than_one_array():
    assert traced_sizes(deep)[0] > 32
    assert traced_sizes(lambda x: F.forget(deep, x))[0] < 1


@pytest.mark.parametrize("outer", [plainly, F.forget])
def test_parallel_blocks_are_computed_one_at_a_time(outer):
    def branches(call):
        return lambda x: sum(F.sum(call(deep, x)) for _ in range(8))

    _, peak = traced_sizes(lambda x: outer(branches(F.forget), x))
    assert peak < traced_sizes(branches(plainly))[1] / 3


@pytest.mark.parametrize("sample", collect(Sample), ids=lambda sample: sample.id)
def test_each_op_is_repeated_exactly(sample):
    def results(call):
        np.random.seed(0)
        xs = variables_for(chainer_lite, sample, sample.arrays("float64"))
        levels = [as_tuple(call(lambda *xs: as_tuple(sample.call(F, *xs)), *xs))]
        if inputs := [x for x in xs if x.requires_grad]:
            for seed, options in enumerate([{"enable_double_backprop": True}, {}]):
                levels.append(seeded_gradients(chainer_lite, levels[-1], inputs, seed, **options))
            levels.append(seeded_gradients(chainer_lite, levels[0], inputs, 2))
        return [y for level in levels for y in level], np.random.rand()

    with chainer_lite.using_config("use_numba", "never"):
        (actual, next_draw), (expected, plain_next_draw) = results(F.forget), results(plainly)
    assert next_draw == plain_next_draw
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair, rtol=1e-10, atol=1e-12)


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


def test_a_default_that_func_changes_holds_for_its_later_ops():
    seen = []

    class Settings(chainer_lite.FunctionHook):
        def forward_preprocess(self, function, in_data):
            if config.in_recomputing:
                seen.append(config.train)

    def func(x):
        h = F.sin(x)
        chainer_lite.global_config.train = False
        try:
            return F.sin(h)
        finally:
            chainer_lite.global_config.train = True

    y = F.forget(func, Variable(f32(1)))
    with Settings():
        y.backward()
    assert seen == [True, False]


def test_a_replaced_state_keeps_its_gradient():
    start = Variable(f32(2))
    state = [start * 3]

    def step(x):
        state[0] = state[0] * x
        return state[0]

    F.forget(step, f32(5)).backward()
    assert_close([start.grad, state[0].array], [[15], [30]])


def assert_same_as_plain(scenario, order=1):
    """`scenario(call, x)` returns a result, the Variables to differentiate by, and its state."""

    def results(call):
        np.random.seed(0)
        x = Variable(f32([[1, 2], [-1, 0.5]]))
        y, others, *state = scenario(call, x)
        loss, inputs = F.sum(F.sin(y)), [x, *others]
        if order == 2:
            gradients = chainer_lite.grad([loss], inputs, enable_double_backprop=True)
            loss = sum(F.sum(g * g) for g in gradients)
        gradients = chainer_lite.grad([loss], inputs)
        loss.backward()
        gradients += [x.grad, *(x.grad for x in others if x.creator is None)]
        return [y, *gradients, *(read() for read in state), np.random.rand()]

    for actual, expected in zip(results(F.forget), results(plainly), strict=True):
        assert (actual is None) == (expected is None)
        if expected is not None:
            assert_close(actual, expected, atol=1e-6)


def loop_variables(call, x):
    layers = [L.Linear(2, 2), L.Linear(2, 2)]
    for gain, layer in enumerate(layers, 2):
        x = call(lambda h: F.tanh(layer(h, 2) * gain), x)  # noqa: B023 - they move on
    return x, [layer.W for layer in layers]


def generators(call, x):
    new, legacy, pythons = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)

    def func(h):
        h = F.sin(h * new.random(h.shape, "f") + legacy.rand(2).astype("f"))
        return F.gaussian(h * pythons.random(), h * np.random.rand())

    return call(func, call(func, x)), [], new.random, legacy.rand, pythons.random


def attention_cache(call, x):
    attention, cache = L.MultiHeadAttention(2, 1, dropout_ratio=0.25), {}
    ys = [call(lambda h: attention(h, is_causal=True, cache=cache), h) for h in (x, x * x)]
    return F.concat(ys), [attention.key.W, cache["values"]], lambda: cache["keys"]


def recurrent_state(call, x):
    lstm = L.LSTM(4, 3)
    call(lstm, x)
    cell = lstm.c
    return call(lstm, x * x), [lstm.lateral.W, cell], lambda: lstm.c


def truncated_state(call, x):
    lstm = L.LSTM(4, 3)
    call(lambda x: F.sum(lstm(x)), x).unchain_backward()
    return call(lstm, x * x), [lstm.lateral.W]


def results_of_each_other(call, x):
    h, y = call(lambda x: (h := F.sin(F.exp(x)), F.tanh(h * x)), x)
    return y, [h]


def frozen_parameter(call, x):
    first, second = L.Linear(4, 3), L.Linear(3, 2)
    first.W.requires_grad = False
    first.cleargrads()
    return call(lambda x: second(F.tanh(first(x))), x), [first.W, first.b, second.W]


def stopped_gradients(call, x):
    def func(x):
        early, late, halted = F.sin(x), F.cos(x), F.exp(x)
        early.unchain()
        halted.node.requires_grad = False
        y = early * late * halted * F.tanh(x).array
        late.unchain()
        with chainer_lite.no_backprop_mode():
            constant = y + 1
        return y * x * constant

    return call(func, x), []


def rounded_in_place(call, x):
    def func(x):
        h = F.sin(x) * 3
        view = F.reshape(h, (4,))
        np.round(h.array, out=h.array)
        return F.tanh(F.sin(view) * F.sum(h * h))

    return call(func, x), []


def rounded_by_assignment(call, x):
    def func(x):
        h = F.sin(x) * 3
        h.array = np.round(h.array)
        return F.tanh(h * x)

    return call(func, x), []


def bias_changed_for_the_call(call, x):
    b = chainer_lite.Parameter(f32(1, 2))

    def func(x):
        b.array[...] += 1
        h = F.sin(x) + b
        b.array[...] -= 1
        return F.sin(h)

    return call(func, x), [b]


def reused_buffers(call, x):
    small, large = np.zeros(2, "f"), np.zeros((MAX_COPIED_BYTES, 1, 2), "f")
    held = Variable(small, requires_grad=False)

    def func(h):
        for _ in range(2):
            small[...] += 1
            large[...] += 0.5
            h = F.sin(F.sin(h + small) + held)
            h = F.sin(F.mean(h + large, axis=0, keepdims=True))
        small[...] = large[...] = 0
        return h

    offset = f32(1, 2)
    y = call(lambda h: F.sin(h + offset), call(func, x))
    offset[...] = 7
    return y, []


def rewritten_rows(call, x):
    data = Variable(np.ones((MAX_COPIED_BYTES, 2), "f"), requires_grad=False)
    rows = data.array

    def func(h):
        for key in (0, 0, [0], (0, 1)):
            rows[0] += 1
            h = F.sin(F.sin(h + data[key]) + data.T[:, 0])
        rows[0] = 1
        return h

    return call(func, x), []


def view_of_a_rewritten_buffer(call, x):
    def func(h):
        buffer = f32(1, 2)
        view = F.expand_dims(buffer, 0)
        buffer += 1
        return F.sin(h + view)

    return call(func, x), []


def slices_of_a_rewritten_result(call, x):
    def func(x):
        h = F.sin(x[0])
        values = h.array
        values[0] += 1
        y = F.sin(h[0] + x)
        values[1] += 1
        return F.sin(h[1] + y)

    return call(func, x), []


def small_slices(call, x):
    table = F.tile(F.sin(x), (1, 20, 1))[0]
    return call(lambda h: F.sin(F.sin(h * table[1]) * table[[2, 5]]), x), [table]


class Noisy(chainer_lite.FunctionNode):
    def __init__(self, calls):
        self.calls = calls

    def forward(self, inputs):
        self.calls.append(None)
        self.noise = np.random.rand(*inputs[0].shape).astype("f")
        return (inputs[0] * self.noise,)

    def backward(self, indexes, gys):
        return (gys[0] * self.noise,)


def users_op(call, x):
    calls = []
    y = call(lambda x: F.sin(Noisy(calls).apply((F.sin(F.exp(x)),))[0] * x), x)
    return y, [], lambda: len(calls)


def gradient_inside(call, x):
    def func(x):
        (g,) = chainer_lite.grad([F.sum(F.sin(x * x))], [x], enable_double_backprop=True)
        return g * x

    return call(func, x), []


def another_thread(call, x):
    def func(x):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return F.sin(pool.submit(F.tanh, F.sin(x * x)).result() * x)

    return call(func, x), []


def nested_call(call, func, *xs):
    return call(lambda *xs: call(func, *xs), *xs)


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    "scenario",
    [
        *(loop_variables, generators, attention_cache, recurrent_state, truncated_state),
        *(results_of_each_other, frozen_parameter, stopped_gradients, rounded_in_place),
        *(rounded_by_assignment, bias_changed_for_the_call, reused_buffers, users_op),
        *(gradient_inside, another_thread, rewritten_rows, view_of_a_rewritten_buffer),
        *(slices_of_a_rewritten_result, small_slices),
    ],
)
def test_gradients_and_state_are_those_of_the_plain_call(scenario, order, is_nested):
    def run(call, x):
        return scenario(functools.partial(nested_call, call) if is_nested else call, x)

    with chainer_lite.using_config("use_numba", "never"):
        assert_same_as_plain(run, order)


def test_another_threads_draws_neither_disturb_nor_are_disturbed():
    drawn = []

    def draw_elsewhere():
        thread = threading.Thread(target=lambda: drawn.append(np.random.rand()))
        thread.start()
        thread.join()

    class DrawsAtEachOp(chainer_lite.FunctionHook):
        def forward_preprocess(self, function, in_data):
            draw_elsewhere()

    np.random.seed(0)
    x = Variable(np.ones(256, "f"))
    with DrawsAtEachOp():
        y = F.forget(F.dropout, x)
        F.sum(y).backward()
    draw_elsewhere()
    assert_close(x.grad, y)
    stream = np.random.RandomState(0).rand(256 + len(drawn)).tolist()
    assert drawn == stream[:1] + stream[257:]


def test_an_input_that_is_changed_before_backprop_is_named():
    x = Variable(f32(1), name="x")
    y = F.forget(F.tanh, x)
    x.array[...] = 2
    with pytest.raises(RuntimeError, match=r"func read \(x\) was changed.*Give func a copy"):
        y.backward()


@pytest.mark.parametrize("key", [3, [3], (3, 0), slice(2, 40)])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_only_a_change_to_the_slice_that_was_read_raises(key, requires_grad):
    x = Variable(np.ones((64, 512), "f"), name="x", requires_grad=requires_grad)
    w = Variable(np.array(1, "f"))
    y = F.forget(lambda: F.sum(F.sin(x[key] + w)))
    x.array[50] = 2
    y.backward()
    assert_close(w.grad, np.cos(2) * x.array[key].size, rtol=1e-4)
    x.array[3] = 2
    if requires_grad and key in ([3], (3, 0)):  # the graph has kept the slice, which is a copy
        assert_close(chainer_lite.grad([y], [w])[0], w.grad)
    else:
        with pytest.raises(RuntimeError, match="was changed before the backward pass"):
            y.backward()


def test_a_write_through_an_array_that_was_taken_before_the_call_raises():
    h = Variable(f32(1)) * 2
    values = h.array

    def func(h):
        y = F.sin(h + 1)
        values[...] = 0
        return y

    with pytest.raises(RuntimeError, match="was changed before the backward pass"):
        F.forget(func, h).backward()


def row_loss(x, i):
    return F.sum(F.sin(x[i])) * x.array.shape[1]


def all_rows(x):
    return sum(row_loss(x, i) for i in range(len(x)))


def each_row(x):
    return sum(F.forget(functools.partial(row_loss, i=i), x) for i in range(len(x)))


@pytest.mark.parametrize(
    "forward",
    [
        each_row,
        lambda x: F.forget(all_rows, x),
        lambda x: F.forget(lambda x: all_rows(x * 1), x),
        lambda x: F.forget(lambda x: each_row(x * 1), x),
        lambda x: sum(F.forget(lambda x, i=i: row_loss(x, [i]), x) for i in range(len(x))),
    ],
)
@pytest.mark.parametrize("kind", [Variable, chainer_lite.Parameter])
def test_the_work_for_rows_follows_their_size(forward, kind, monkeypatch):
    x, sizes, crc32 = kind(np.random.rand(200, 16)), [], zlib.crc32
    monkeypatch.setattr(zlib, "crc32", lambda data: sizes.append(data.nbytes) or crc32(data))

    class GradientSizes(chainer_lite.FunctionHook):
        def backward_preprocess(self, function, in_data, out_grad):
            if function.label == "Forget":
                sizes.extend(array.nbytes for array in in_data)

    x.cleargrad()
    with chainer_lite.using_config("use_numba", "never"):
        loss = forward(x)
        with GradientSizes():
            loss.backward()
    assert_close(x.grad, 16 * np.cos(x.array))
    assert sum(sizes) < 16 * x.array.nbytes


@pytest.mark.parametrize("kind", [Variable, chainer_lite.Parameter])
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("caller", [F.forget, nested])
def test_an_input_that_gets_another_array_keeps_the_gradient_of_the_old(kind, order, caller, xp):
    w = kind(xp.asarray(f32(0.5)))
    y = caller(lambda w: F.sin(w + 1), w)
    w.array = xp.clip(w.array, -0.01, 0.01)
    for _ in range(order):
        (y,) = chainer_lite.grad([y], [w], enable_double_backprop=order == 2)
    assert_close(y, [np.cos(1.5) if order == 1 else -np.sin(1.5)])


@pytest.mark.parametrize("size", [3, 100])
@pytest.mark.parametrize("count", [1, MAX_COPIED_BYTES])
def test_an_index_buffer_may_be_reused(size, count, xp):
    x, index = Variable(xp.linspace(0, 1, size)), xp.zeros(count, int)

    def func(x):
        total = 0
        for i in range(3):
            index[...] = i
            total += F.mean(F.exp(x[index]))
        return total

    F.forget(func, x).backward()
    assert_close(x.grad, np.exp(host(x)) * (np.arange(size) < 3))


@pytest.mark.parametrize("size", [2, MAX_COPIED_BYTES])
def test_a_given_mask_is_copied_or_checked(size):
    x, mask = Variable(np.zeros(size)), np.ones(size)
    y = F.forget(lambda x: F.sum(F.dropout(x, mask=mask)), x)
    mask[...] = 5
    if mask.nbytes > MAX_COPIED_BYTES:
        with pytest.raises(RuntimeError, match="was changed before the backward pass"):
            y.backward()
    else:
        y.backward()
        assert_close(x.grad, [1, 1])


def test_each_result_is_a_new_variable():
    x, outer = Variable(f32(1)), Variable(f32(2))
    ys = F.forget(lambda a: (a, outer, *[a * 3] * 2), x)
    assert len({id(y) for y in (x, outer, *ys)}) == 6
    sum(ys).backward()
    assert_close([x.grad, outer.grad], [[7], [1]])
    with chainer_lite.no_backprop_mode():
        assert F.forget(lambda a: a, x) is not x


@pytest.mark.parametrize("writes", [False, True])
def test_a_compiled_step(writes):
    def scenario(wrap):
        layer = L.Linear(2, 2)

        def block(x):
            h = F.dropout(F.sin(layer(x))) * 3
            if writes:
                h.array[...] = 1
            return F.sin(h)

        @wrap
        def step(x):
            layer.cleargrads()
            F.sum(F.forget(block, x)).backward()

        for _ in range(5):
            step(np.random.rand(3, 2).astype("f"))
            yield layer.W.grad

    assert_same_as_eager(scenario, leniently if writes else strictly)


def test_a_compiled_function_returns_the_graph():
    def scenario(wrap):
        layer = L.Linear(2, 2)
        forward = wrap(lambda x: F.forget(lambda x: F.dropout(F.sin(layer(x))) * x, x))
        for _ in range(3):
            xs = [Variable(np.random.rand(3, 2).astype("f")) for _ in range(2)]
            ys = list(map(forward, xs))
            assert [y.creator.label for y in ys] == ["Forget"] * 2
            loss = F.sum(ys[0] * ys[1])
            yield chainer_lite.grad([loss], [*xs, layer.W])

    assert_same_as_eager(scenario, strictly)


@pytest.mark.parametrize("order", [1, 2])
def test_backprop_after_a_step_sees_the_old_weights(order):
    def scenario(call, x):
        layer = L.Linear(4, 2, initial_bias=1)
        rivals = [chainer_lite.optimizers.SGD(1).setup(link) for link in (layer, L.Linear(1, 1))]
        y = call(lambda x: F.tanh(layer(x)), x)
        layer.W.grad, layer.b.grad = np.ones((2, 4), "f"), np.ones(2, "f")
        rivals[0].update()
        return y, [layer.W, layer.b], lambda: layer.W

    assert_same_as_plain(scenario, order)


def test_backprop_after_a_step_raises_if_the_old_weights_are_gone():
    gc.collect()  # of other tests' optimizers
    layer = L.Linear(1, 1)
    optimizer = chainer_lite.optimizers.SGD(1).setup(layer)
    y = F.forget(lambda x: F.tanh(layer(x)), f32([1]))
    optimizer.update(lambda: y)
    with pytest.raises(RuntimeError, match="an optimizer has changed the parameter 'W'"):
        y.backward()


def test_debug_mode_notices_a_changed_parameter():
    x = chainer_lite.Parameter(f32(1))
    with chainer_lite.using_config("debug", True):
        y = F.forget(F.tanh, x)
        x.array[...] = 2
        with pytest.raises(RuntimeError, match="changed"):
            y.backward()


def test_inside_transforms():
    def f(x):
        offset = np.ones(2)
        y = F.forget(lambda x: np.sin(x + offset) * x, x)
        offset += 1
        return np.sum(y)

    x = np.array([0.5, 2])
    assert_close(chainer_lite.value_and_grad(f)(x)[1], np.cos(x + 1) * x + np.sin(x + 1))
    assert_close(chainer_lite.hessian(f)(x), np.diag(2 * np.cos(x + 1) - np.sin(x + 1) * x))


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
