"""What may change between replays."""

import collections
import copy
import io
import pickle
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import iterators, optimizer_hooks, optimizers, serializers, training
from chainer_lite import links as L
from chainer_lite.compiler import function
from tests.compiling.twins import CALLS, assert_same_as_eager, batch, calls_of, network, strictly
from tests.helpers import assert_close

SCALE = 1.0


def load_another(world):
    serializers.save_npz(file := io.BytesIO(), L.Classifier(Net()))
    file.seek(0)
    serializers.load_npz(file, world.model)


class Net(chainer_lite.Chain):
    def __init__(self):
        super().__init__()
        self.ratio = 0.2
        with self.init_scope():
            self.body, self.norm = network(), L.BatchNormalization(2)

    def forward(self, x):
        return F.dropout(self.norm(self.body(x)), self.ratio)


def last(world):
    return world.model.predictor.body[2]


CHANGES = {
    "load": load_another,
    "rate": lambda world: setattr(world.optimizer, "lr", 0.5),
    "one rate": lambda world: setattr(last(world).b.update_rule.hyperparam, "lr", 0.5),
    "hook": lambda world: world.optimizer.add_hook(optimizer_hooks.WeightDecay(1)),
    "frozen": lambda world: last(world).disable_update(),
    "no gradient": lambda world: setattr(last(world).W.node, "_requires_grad", False),
    "loss scale": lambda world: world.optimizer.loss_scaling(interval=1),
    "array": lambda world: setattr(last(world).b, "array", np.ones(2, "f")),
    "strided array": lambda world: setattr(last(world).W, "array", np.ones((5, 2), "f").T),
    "parameter": lambda world: setattr(last(world), "b", chainer_lite.Parameter(np.ones(2, "f"))),
    "statistic": lambda world: setattr(world.model.predictor.norm, "avg_var", np.ones(2, "f")),
    "attribute": lambda world: setattr(world.model.predictor, "ratio", 0.6),
    "layer": lambda world: world.model.predictor.body.append(F.relu),
    "link hook": lambda world: last(world).add_hook(
        chainer_lite.link_hooks.SpectralNormalization()
    ),
    "setting": lambda world: setattr(chainer_lite.config, "train", False),
    "global": lambda world: globals().update(SCALE=3.0),
    "option": lambda world: setattr(world, "weight", 2),
    "constant": lambda world: world.shift.fill(2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_replays(change):
    def scenario(wrap):
        globals().update(SCALE=1.0)
        world = types.SimpleNamespace(model=L.Classifier(Net()), weight=1, shift=np.zeros(3, "f"))
        world.optimizer = optimizers.MomentumSGD(0.1).setup(world.model)
        reporter = chainer_lite.Reporter()
        reporter.add_observer("main", world.model)

        @wrap
        def step(x, t):
            world.optimizer.update(lambda: world.model(x + world.shift, t) * SCALE * world.weight)

        steps.append(step)
        with chainer_lite.using_config("train", True):
            for number in range(12):
                if number == 5:
                    CHANGES[change](world)
                with reporter.scope(observation := {}):
                    step(*batch(number))
                yield world.model, world.model.y, observation, world.optimizer.t

    steps = []
    assert_same_as_eager(scenario, tolerance=1e-4)
    assert calls_of(steps[1])[0] >= 12 - 2 - 3


def test_python_runs_only_for_the_first_two_calls_of_each_kind():
    @strictly
    def scaled(inputs, factor=1):
        return {"y": [inputs["x"][0][1:] * factor]}

    for rows, dtype, factor in [(3, "f", 2), (4, "f", 2), (3, "d", 2), (3, "f", 0.5)] * 5:
        x = np.random.rand(rows).astype(dtype)
        assert_close(scaled({"x": (x,)}, factor=factor)["y"][0], x[1:] * factor)
    assert calls_of(scaled) == (12, 8, 0)


def test_one_array_given_twice_is_not_taken_for_one_argument():
    subtract, x = strictly(lambda a, b: a - b), np.ones(2)
    for _ in range(3):
        subtract(x, x)
    assert_close(subtract(x, 3 * x), [-2, -2])


def test_gradients_add_up_unless_they_are_cleared():
    def scenario(wrap):
        model = L.Classifier(network())
        step = wrap(lambda x, t: model(x, t).backward())
        for number in range(9):
            if number % 3 == 0:
                model.cleargrads()
            step(*batch(number))
            yield model

    assert_same_as_eager(scenario)


def test_arithmetic_on_arrays_is_replayed():
    def scenario(wrap):
        model, average = network(), network()

        @wrap
        def step(x, t):
            assert isinstance(x, np.ndarray)
            counts = (t != 0).astype(x.dtype)[:, None]
            loss = F.sum(model(x) * counts) / np.maximum(counts.sum(), 1) / x.shape[0]
            model.cleargrads()
            loss.backward()
            for param in model.params():
                param.array -= 0.1 * param.grad
            average.copyparams(model)
            return loss.array

        for number in range(CALLS):
            yield step(*batch(number)), model, average

    assert_same_as_eager(scenario)


def test_an_argument_that_needs_a_gradient_gets_one():
    def scenario(wrap):
        saliency = wrap(lambda x: (F.sum(F.sin(x)).backward(), x.grad * 2)[1])
        for number in range(CALLS):
            yield saliency(x := chainer_lite.Variable(batch(number)[0])), x.grad

    assert_same_as_eager(scenario)


def test_settings_that_the_step_itself_reads_and_writes():
    def scenario(wrap):
        optimizer = optimizers.SGD().setup(model := network())

        @wrap
        def step(x, rate):
            factor, optimizer.lr = optimizer.lr, rate
            model[0].disable_update()
            optimizer.update(lambda: F.sum(model(x)) * factor)
            model[0].enable_update()
            optimizer.new_epoch()

        for number, rate in enumerate([0.1] * 5 + [0.2] * 5 + [0.1] * 3):
            step(batch(number)[0], rate)
            yield model, optimizer.lr, optimizer.epoch

    assert_same_as_eager(scenario)


class Standardizes(chainer_lite.Link):
    power = 1

    def __init__(self):
        super().__init__()
        self.shifts = [0]
        self.add_persistent("var", np.ones(3, "f"))

    def forward(self, x):
        return (x / np.sqrt(self.var) * SCALE + sum(self.shifts)) ** self.power


@pytest.mark.parametrize(
    "change",
    [
        lambda link, patch: link.var.fill(4),
        lambda link, patch: link.shifts.append(1),
        lambda link, patch: patch.setattr(Standardizes, "power", 2),
        lambda link, patch: patch.setitem(globals(), "SCALE", 5.0),
    ],
)
def test_what_a_links_own_code_names(change, monkeypatch):
    model, x = chainer_lite.Sequential(Standardizes()), batch(0)[0]
    run = strictly(model)
    before = [run(x) for _ in range(4)][-1]
    change(model[0], monkeypatch)
    assert_close(run(x), model(x))
    assert (run(x) != before).all()


def test_results_keep_their_gradients():
    def scenario(wrap):
        @wrap
        def saliency(x):
            h = F.sin(x := chainer_lite.Variable(x))
            F.sum(h * h).backward(retain_grad=True)
            return x, h

        for number in range(CALLS):
            yield [y.grad for y in saliency(batch(number)[0])]

    assert_same_as_eager(scenario)


def test_what_is_computed_after_backward_can_be_differentiated():
    def scenario(wrap):
        optimizer = optimizers.SGD().setup(model := network())
        step = wrap(lambda x: (optimizer.update(lambda: F.sum(model(x))), F.sum(model(-x)))[1])
        for number in range(CALLS):
            step(batch(number)[0]).backward()
            yield model

    assert_same_as_eager(scenario)


def test_an_argument_that_the_closure_has_too():
    a, b = chainer_lite.Variable(np.ones(2)), chainer_lite.Variable(np.full(2, 5.0))
    run = strictly(lambda x: x - a)
    assert [float(run(x)[0]) for x in (a, a, a, b, b, b, a)] == [0, 0, 0, 4, 4, 4, 0]


def test_any_kind_of_dict_is_taken_apart():
    run, arrays = strictly(lambda d: d["x"] * 2), collections.OrderedDict(x=np.ones(1))
    for value in (1, 1, 1, 3):
        arrays["x"] = np.full(1, float(value))
        assert run(arrays).tolist() == [2 * value]


def test_results_are_the_callers_own():
    def scenario(wrap):
        run = wrap(lambda x: (F.tanh(x * 2).T, F.exp(x), F.exp(x), np.zeros(2)))
        kept = [run(batch(number)[0]) for number in range(CALLS)]
        kept[3][1].array[...] = kept[3][3][...] = 7
        yield kept

    assert_same_as_eager(scenario)


def test_a_forward_pass_joins_a_larger_graph():
    def scenario(wrap):
        before, inner = L.Linear(3, 3), L.Linear(3, 3)
        middle = wrap(lambda h: F.dropout(F.tanh(inner(h))))
        for number in range(CALLS):
            F.sum(middle(middle(before(batch(number)[0])))).backward()
            yield before, inner

    assert_same_as_eager(scenario)


def test_a_step_with_backward_inside_does_not_drop_a_gradient_silently():
    model = network()
    step = strictly(lambda x: ((loss := F.sum(model(x))).backward(), loss)[1])
    losses = [step(batch(number)[0]) for number in range(3)]
    with pytest.raises(RuntimeError, match="calls `backward` itself"):
        losses[2].backward()


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(function, "MAX_KINDS", 3)
    scaled = chainer_lite.compile(lambda x, factor: x * factor)
    with pytest.warns(RuntimeWarning, match="over 3 kinds of arguments") as caught:
        results = [float(scaled(np.ones(()), factor)) for factor in [*range(9), 8, 8, 8]]
    assert (results, len(caught), calls_of(scaled)) == ([*range(9), 8, 8, 8], 1, (0, 3, 9))


def test_threads_may_share_a_compiled_function():
    run = strictly(lambda x: F.sum(F.tanh(x @ x) @ x))
    xs = np.random.rand(200, 20, 20) - 0.5
    with ThreadPoolExecutor(4) as pool:
        assert_close(F.stack(list(pool.map(run, xs))), (np.tanh(xs @ xs) @ xs).sum((1, 2)), 1e-9)


def test_a_trainer(tmp_path):
    def trained(compile):
        np.random.seed(0)
        model, examples = L.Classifier(Net()), list(zip(*batch(0, 22), strict=True))
        batches = iterators.SerialIterator(examples, 4)
        updater = training.StandardUpdater(batches, optimizers.SGD().setup(model), compile=compile)
        trainer = training.Trainer(updater, (4, "epoch"), out=tmp_path)
        tests = iterators.SerialIterator(examples, 4, repeat=False, shuffle=False)
        trainer.extend(training.extensions.Evaluator(tests, model))
        trainer.extend(training.extensions.ExponentialShift("lr", 0.9))
        trainer.extend(log := training.extensions.LogReport())
        trainer.run()
        assert not compile or calls_of(updater._take_step)[0] >= updater.iteration - 3
        return [[row["main/loss"], row["validation/main/accuracy"]] for row in log.log]

    assert_close(np.array(trained(True)), trained(False))


@pytest.mark.parametrize(
    ("mark", "is_on", "replays"),
    [(lambda f: f, True, CALLS - 2), (chainer_lite.static_code, True, 0), (lambda f: f, False, 0)],
)
def test_static_graph(mark, is_on, replays):
    class Static(chainer_lite.Chain):
        @chainer_lite.static_graph
        def forward(self, x):
            notify()
            return self.body(x)

    seen, model, notify = [], Static(body=network()), mark(lambda: seen.append(None))
    with chainer_lite.using_config("use_static_graph", is_on):
        for x, _ in map(batch, range(CALLS)):
            slopes = [chainer_lite.grad([f(x)], [model.body[0].W]) for f in (model, model.body)]
            assert_close(slopes[0][0], slopes[1][0], atol=1e-6)
    assert (len(seen), calls_of(model.forward)[0]) == (CALLS, replays)


def test_a_compiled_link_can_be_copied():
    run, x = strictly(L.Linear(3, 2)), batch(0)[0]
    expected = [run(x) for _ in range(3)][-1]
    for twin in (copy.deepcopy(run), pickle.loads(pickle.dumps(run))):
        assert_close(twin(x), expected)


def test_a_normalization_in_evaluation_mode_replays_with_its_present_averages(device):
    norm = L.BatchNormalization(3, eps=0).to_device(device)
    replayed, x = chainer_lite.compile(norm, strict=True), device.send(np.ones((2, 3), "f"))
    with chainer_lite.using_config("train", False):
        for call in range(5):
            norm.avg_mean[...] = call
            assert replayed(x).array.tolist() == [[1 - call] * 3] * 2
    assert calls_of(replayed)[0] >= 2
