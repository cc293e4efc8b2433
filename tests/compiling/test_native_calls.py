"""Replays whose kernels run as native launches, against the same functions on NumPy."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.compiling.test_every_op import SAMPLES, SEEDS, way_to_compile
from tests.compiling.test_optimizations import REPLAYABLE, losses_of
from tests.compiling.twins import CALLS, assert_same_as_eager, calls_of, strictly
from tests.helpers import assert_close
from tests.kernels.layouts import scattered
from tests.ops.running import evaluate

pytest.importorskip("numba")

from chainer_lite.compiler.passes import fusion


@pytest.fixture(autouse=True)
def _with_numba():
    with chainer_lite.using_config("use_numba", "auto"):
        yield


def schedule_of(compiled):
    (entry,) = compiled._entries.values()
    return entry.programs[0].schedule


def kernels_in_python(compiled):
    schedule = schedule_of(compiled)
    left = [x for x in schedule.block.instructions if x.is_kernel and x not in schedule.planned]
    return {x.function.__name__ for x in left} - {"array_of"}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.id)
def test_every_op_with_its_gradient(sample, monkeypatch):
    monkeypatch.setattr(fusion, "MAX_PRIMITIVES", 0)  # each row would compile formulas of its own

    def scenario(wrap):
        run = wrap(lambda *xs: evaluate(chainer_lite, sample, xs, order=1))
        for seed in SEEDS[1:4]:
            yield run(*sample.arrays("float32", seed))

    assert_same_as_eager(scenario, way_to_compile(sample))


@pytest.mark.parametrize("name", REPLAYABLE)
def test_a_benchmark_models_step_is_native(name, monkeypatch):
    made, compile = [], chainer_lite.compile
    monkeypatch.setattr(
        chainer_lite, "compile", lambda *a, **k: made.append(compile(*a, **k)) or made[0]
    )
    with chainer_lite.using_config("use_numba", "never"):
        expected = np.stack(losses_of(name, "cpu", False))
    assert_close(np.stack(losses_of(name, "cpu", True)), expected, 1e-4)
    assert kernels_in_python(made[0]) == set()
    assert len(schedule_of(made[0]).calls) <= 2  # the old gradients may go between the two passes


def test_a_long_loop_is_one_call():
    def energy(k):
        u = np.sin(np.linspace(0, 3, 20))
        for _ in range(100):
            u = np.concatenate([u[:1], u[1:-1] + k[0] * (u[2:] - 2 * u[1:-1] + u[:-2]), u[-1:]])
        return np.sum(u**2)

    gradient = strictly(chainer_lite.grad(energy))
    for k in (0.1, 0.2, 0.3):
        slope = (energy([k + 1e-6]) - energy([k - 1e-6])) / 2e-6
        assert_close(gradient(np.array([k])), [slope], 1e-6)
    assert (len(schedule_of(gradient).calls), kernels_in_python(gradient)) == (1, set())


W, V = np.random.default_rng(0).standard_normal((2, 40, 40), "f") / 6
FILTERS = np.random.default_rng(1).standard_normal((40, 40, 3, 3), "f") / 20
PRODUCERS = {
    "product": lambda h: F.linear(h.transpose(0, 2, 3, 1), W, V[0], 3).transpose(0, 3, 1, 2),
    "pointwise": lambda h: F.convolution_2d(h, W[:, :, None, None]),
    "winograd": lambda h: F.convolution_2d(h, FILTERS, V[0], pad=1),
    "direct": lambda h: F.convolution_2d(h, FILTERS, pad=2, dilate=2),
    "depthwise": lambda h: F.convolution_2d(h, FILTERS[:, :1], pad=1, groups=40),
}
CONSUMERS = {
    "its own input": lambda y, h, f: y + h,
    "itself transposed": lambda y, h, f: y + y.transpose(0, 1, 3, 2),
    "a slice of itself": lambda y, h, f: y + y[:1],
    "one number for each channel": lambda y, h, f: y + V[1][:, None, None],
    "one for each position": lambda y, h, f: y + h[:, :1],
    "a later product": lambda y, h, f: y + f(h * 2),
    "a product of itself": lambda y, h, f: y + f(y),
    "itself again": lambda y, h, f: F.concat([y + h, y]),
}


@pytest.mark.parametrize("consumer", CONSUMERS)
@pytest.mark.parametrize("producer", PRODUCERS)
def test_an_epilogue_that_reads(producer, consumer):
    f, rng = PRODUCERS[producer], np.random.default_rng(0)

    @chainer_lite.no_backprop_mode()
    def block(x):
        h = F.convolution_2d(x, V[:, :, None, None])
        return CONSUMERS[consumer](f(h), h, f).array

    compiled, results = strictly(block), []
    xs = [rng.standard_normal((2, 40, 13, 13), "f") for _ in range(4)]
    results = list(map(compiled, xs))  # no later call may change an earlier result
    with chainer_lite.using_config("use_numba", "never"):
        for x, y in zip(xs, results, strict=True):
            assert_close(y, block(x), 1e-4, 1e-4)
    assert kernels_in_python(compiled) == set()


STEPS = (
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: F.matmul(a, b) * 0.1,
    lambda a, b: F.matmul(a, b, transb=True) * 0.1,
    lambda a, b: a.T,
    lambda a, b: a[::-1],
    lambda a, b: F.concat([a[:, 5:], b[:, :5]]),
    lambda a, b: a.reshape(-1)[::-1].reshape(a.shape),
    lambda a, b: a + F.sum(b, 0) * 0.1,
    lambda a, b: F.softmax(a),
    lambda a, b: F.sort(a),  # which runs in Python
    lambda a, b: chainer_lite.as_variable(np.tanh(a.array)) + b,
    lambda a, b: F.broadcast_to(a[3], a.shape),
)


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_of_views_products_and_python(seed, monkeypatch):
    monkeypatch.setattr(fusion, "MAX_PRIMITIVES", 0)
    rng = np.random.default_rng(seed)
    choices = rng.integers(1000, size=(25, 3)).tolist()

    def program(x, y):
        values = [chainer_lite.Variable(x), chainer_lite.Variable(y)]
        for step, a, b in choices:
            recent = values[-4:]
            values.append(
                STEPS[step % len(STEPS)](recent[a % len(recent)], values[b % len(values)])
            )
        gradients = chainer_lite.grad(
            [F.sum(values[-1] * values[-2] + values[0] * values[1])], values[:2]
        )
        return [z.array for z in (*gradients, values[-1], values[choices[0][1] % 25])]

    def scenario(wrap):
        run = wrap(program)
        for call in range(4):
            x, y = [scattered(np.random.default_rng(seed + n), (20, 20), "d") for n in range(2)]
            x *= 0.2 * (call + 1)
            yield run(x, y)

    assert_same_as_eager(scenario, tolerance=1e-10)


@pytest.mark.parametrize("wrong", ["id", "label"])
def test_a_bad_integer_raises_after_the_writes_that_came_before(wrong):
    def scenario(wrap):
        model, log = chainer_lite.Sequential(L.EmbedID(5, 4), L.Linear(4, 3)), {}
        optimizer = chainer_lite.optimizers.SGD().setup(model)

        @wrap
        def step(ids, t):
            log["first"] = ids
            log["scores"] = (scores := model(ids)).array
            loss = F.softmax_cross_entropy(scores, t)
            log["loss"] = loss.array
            model.cleargrads()
            loss.backward()
            optimizer.update()

        for call in range(CALLS):
            given = {"id": np.arange(4), "label": np.arange(4) % 3}
            if call == 4:
                given[wrong][2] = 7
                with pytest.raises(ValueError, match=f"{wrong} 7 is out of range"):
                    step(*given.values())
            else:
                step(*given.values())
            yield dict(log), model

    assert_same_as_eager(scenario)


def test_weights_that_a_replay_packs_once_stay_live():
    def scenario(wrap):
        layer = L.Linear(100, 100)

        @wrap
        @chainer_lite.no_backprop_mode()
        def run(h):
            for step in range(6):
                h = layer(h)
                if step == 3:
                    layer.W.array[...] *= 0.9
            return h

        for _ in range(CALLS):
            layer.W.array[0] += 1
            yield run(np.ones((10, 100), "f"))

    assert_same_as_eager(scenario)


@pytest.mark.parametrize("exponent", [-1, 0, 0.5, 1, 2, 3, 1.5])
def test_powers(exponent):
    x = np.array([-np.inf, -2, -0.0, 0, 0.3, 5, np.inf, np.nan])
    power = strictly(lambda x: (chainer_lite.as_variable(x) ** exponent).array)
    with np.errstate(all="ignore"):
        for _ in range(3):
            np.testing.assert_allclose(power(x), x**exponent, 1e-15)
    assert calls_of(power)[0] == 1


def test_an_array_that_is_replaced_just_after_the_guards_is_read_by_its_own_layout(monkeypatch):
    rng = np.random.default_rng(0)
    x, W = [chainer_lite.Parameter(rng.standard_normal((16, 16), "f")) for _ in range(2)]
    compiled = strictly(lambda x: F.linear(x, W))
    for _ in range(CALLS):
        compiled(x)

    def as_another_thread_may(*_):
        W.array = np.asfortranarray(W.array)
        return True

    (entry,) = compiled._entries.values()
    names = entry.programs[0].run.__globals__
    (last_guard,) = [name for name in names if name.startswith("are_distinct")]
    monkeypatch.setitem(names, last_guard, as_another_thread_may)
    assert_close(compiled(x).array, x.array @ W.array.T, atol=1e-5)
    assert W.array.flags.f_contiguous
