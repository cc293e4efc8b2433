"""`compile(f, fold_parameters=True)`."""

import copy
import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.compiling.twins import calls_of
from tests.helpers import assert_close


def folded(function):
    return chainer_lite.compile(function, fold_parameters=True)


@pytest.fixture(autouse=True)
def _in_evaluation_mode():
    with chainer_lite.using_config("train", False):
        yield


class Doubled(chainer_lite.FunctionNode):
    def forward(self, inputs):
        return (inputs[0] * 2,)


class Network(chainer_lite.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.conv, self.norm = L.Convolution2D(32, 32, 3, pad=1), L.BatchNormalization(32)
            self.head, self.spare = L.Linear(32, 5), L.Linear(32, 5)
        self.add_persistent("shift", np.ones(32, "f"))

    def forward(self, x, is_spare=False):
        h = F.relu(self.norm(self.conv(x))) + self.shift[:, None, None]
        y = (self.spare if is_spare else self.head)(F.mean(h, (2, 3)))
        return y + Doubled().apply((self.head.b,))[0] + self.head.W.array.T[0]


def images(device, batch=1, seed=0):
    return device.send(np.random.default_rng(seed).standard_normal((batch, 32, 9, 8), "f"))


def overwrite(model):
    for array in [*(p.array for p in model.params()), model.norm.avg_mean, model.norm.avg_var]:
        array += 1


def replace(model):
    for param in model.params():
        param.array = param.array + 1
    model.norm.avg_mean, model.norm.avg_var = model.norm.avg_mean + 1, model.norm.avg_var + 1


@pytest.mark.parametrize("change", [overwrite, replace])
@pytest.mark.parametrize("calls_before", [1, 2, 3])
def test_every_call_has_the_parameters_of_the_first(calls_before, change, device):
    model = Network().to_device(device)
    serve, first = folded(model), copy.deepcopy(model)
    for _ in range(calls_before):
        serve(images(device))
    change(model)
    changed = copy.deepcopy(model)
    for batch, is_spare in [(1, False), (2, False), (1, True)]:
        for seed in range(3):
            x = images(device, batch, seed)
            options = {"is_spare": True} if is_spare else {}
            assert_close(serve(x, **options), first(x, is_spare), 1e-4, 1e-5)
    assert calls_of(serve)[0] >= 3
    assert_close(model(x), changed(x), 0)


def test_the_copy_is_taken_at_the_first_call_and_not_before():
    model = L.Linear(3, 2)
    serve, x = folded(model), np.ones((1, 3), "f")
    model.W.array[...] = 2
    assert serve(x).array.tolist() == [[6, 6]]


def test_lazy_layers_are_copied_once_they_exist():
    model = chainer_lite.Sequential(L.Linear(4), L.BatchNormalization(axis=0), L.Linear(2))
    serve, x = folded(model), np.ones((3, 5), "f")
    expected = serve(x).array
    model[0].W.array += 1
    model[1].avg_mean += 1
    for _ in range(4):
        assert_close(serve(x), expected, 1e-5)


def test_plain_statistics_are_copied_and_other_arrays_stay_live():
    statistics, scale, gamma = (
        np.ones((2, 3), "f"),
        np.ones(3, "f"),
        chainer_lite.Parameter(np.ones(3, "f")),
    )
    serve = folded(
        lambda x: (
            F.fixed_batch_normalization(x, gamma, gamma, statistics[0], statistics[1], 0) * scale
        )
    )
    for call in range(1, 6):
        assert serve(np.full((1, 3), 3, "f")).array.tolist() == [[3 * call] * 3]
        statistics += 1
        gamma.array += 1
        scale += 1


def test_a_parameter_that_is_an_argument_stays_live():
    serve, w = folded(lambda w: w * 2), chainer_lite.Parameter(np.zeros(2))
    for call in range(5):
        w.array[...] = call
        assert serve(w).array.tolist() == [2 * call] * 2


@pytest.mark.parametrize("read", [np.sqrt, lambda x: x[::-1]])
def test_a_changed_statistic_that_numpy_reads_is_refused(read):
    norm = L.BatchNormalization(3)
    serve = folded(lambda x: F.identity(x) * read(norm.avg_var))
    for _ in range(3):
        serve(np.ones((1, 3), "f"))
    norm.avg_var += 1
    if read is np.sqrt:
        with pytest.raises(RuntimeError, match="has changed since the first call"):
            serve(np.ones((1, 3), "f"))
    else:  # a view has a copy of its own
        assert (serve(np.ones((2, 3), "f")).array == 1).all()


def step(model, x):
    chainer_lite.optimizers.SGD().setup(model).update(lambda: F.sum(model(x)))


def in_training_mode(model, x):
    with chainer_lite.using_config("train", True):
        return model(x)


def assigning(model, x):
    model.head.W.array[0] = x[0, :, 0, 0]


def rebinding(model, x):
    model.head.W.array = model.head.W.array * 2


@pytest.mark.parametrize(
    "train",
    [step, in_training_mode, assigning, rebinding, lambda model, x: F.sum(model(x)).backward()],
)
def test_a_function_that_trains_is_refused_before_it_changes_anything(train):
    model, x = Network(), images(chainer_lite.get_device(-1), 2)
    before = model(x).array
    with pytest.raises(RuntimeError, match="must not train"):
        folded(lambda x: train(model, x))(x)
    assert_close(model(x), before, 0)


def test_a_state_in_a_persistent_array_is_refused():
    link = chainer_lite.Link()
    link.add_persistent("h", np.zeros(2))

    def accumulate(x):
        link.h = (F.identity(x) + link.h).array

    with pytest.raises(RuntimeError, match="assigns to `h`"):
        folded(accumulate)(np.ones(2))


def test_a_recurrent_state_stays_live():
    lstm = L.LSTM(3, 4)
    serve, twin = folded(lstm), copy.deepcopy(lstm)
    with chainer_lite.no_backprop_mode():
        for x in np.random.rand(8, 2, 3).astype("f"):
            assert_close(serve(x), twin(x), 1e-5, 1e-6)
            lstm.lateral.W.array += 1


def test_results_have_no_graph_but_a_gradient_inside_uses_the_copy():
    layer = L.Linear(3, 1)
    W, forces = layer.W.array.copy(), folded(chainer_lite.grad(lambda x: F.sum(layer(x))))
    serve = folded(layer)
    for _ in range(4):
        assert_close(forces(np.ones((1, 3), "f")), W)
        with pytest.raises(RuntimeError, match="fold_parameters=True, so it has no graph"):
            F.sum(serve(np.ones((1, 3), "f"))).backward()
        layer.W.array += 1


def test_it_never_runs_eagerly():
    layer, x = L.Linear(3, 2), np.ones((1, 3), "f")
    serve = folded(layer)
    expected = serve(x).array
    layer.W.array += 1
    with chainer_lite.using_config("debug", True), pytest.raises(RuntimeError, match="eagerly"):
        serve(x)
    with pytest.raises(RuntimeError, match="eagerly"):
        chainer_lite.grad(lambda x: F.sum(serve(x)))(x)
    with ThreadPoolExecutor(4) as pool:
        for y in pool.map(serve, [np.ones((1 + n % 40, 3), "f") for n in range(100)]):
            assert_close(y[-1:], expected, 1e-6)
    printing = folded(lambda x: float(F.sum(layer(x))))
    with pytest.raises(RuntimeError, match="cannot be replayed"):
        printing(x), printing(x)


def test_it_can_be_pickled_only_before_its_first_call():
    serve, x = folded(L.Linear(3, 2)), np.ones((1, 3), "f")
    assert_close(pickle.loads(pickle.dumps(serve))(x), serve(x))
    with pytest.raises(TypeError, match="once it has run"):
        pickle.dumps(serve)


def test_a_replay_does_not_prepare_the_weights_again():
    pytest.importorskip("numba")
    with chainer_lite.using_config("use_numba", "auto"):
        conv, head = L.Convolution2D(32, 32, 3, pad=1), L.Linear(9 * 8, 40)
        serve = folded(lambda x: F.matmul(conv(x).reshape(-1, 9 * 8), head.W.T))
        for batch in (1, 1, 1, 2, 2, 2):
            serve(images(chainer_lite.get_device(-1), batch))
    assert len(serve._arena.constants) == 2  # which both kinds of call share
    assert "frozen copy" in serve.ir()


def test_bad_requests_do_not_stop_good_ones():
    embed = L.EmbedID(3, 2)
    serve = folded(embed)
    for _ in range(10):
        with pytest.raises(ValueError, match="id 7 is out of range"):
            serve(np.array([7]))
    for _ in range(3):
        assert_close(serve(np.array([1])), embed.W.array[1:2])


def test_a_view_from_outside_and_a_link_of_another_branch_are_copied_at_the_first_call():
    one, other, x = L.Linear(3, 3), L.Linear(3, 3), np.ones((1, 3), "f")
    tied, heads = one.W.T, {True: other}
    serve = folded(lambda x, is_other: heads[is_other](x) if is_other else F.linear(x, tied))
    expected = serve(x, False).array, other(x).array
    one.W.array += 1
    other.W.array += 1
    for is_other in (False, True) * 3:
        assert_close(serve(x, is_other), expected[is_other], 1e-5, 1e-6)


@pytest.mark.parametrize("pick", [lambda layer: layer.W, lambda layer: layer.W.array])
def test_a_live_parameter_is_not_returned(pick):
    layer = L.Linear(3, 2)
    with pytest.raises(RuntimeError, match="returns a live parameter"):
        folded(lambda: pick(layer))()


def test_a_constant_whose_cast_has_no_native_kernel():
    W = chainer_lite.Parameter(np.full((400, 400), 0.5, "float16"))
    serve = folded(lambda x: F.cast(W, "float64") * x)
    for number in range(3):
        assert (serve(np.array(number, float)).array == number / 2).all()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_serves_although_another_thread_was_serving_at_the_fork():
    serve, x = folded(L.Linear(3, 2)), np.ones((1, 3), "f")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(serve._turns.acquire).result()
        child = multiprocessing.get_context("fork").Process(target=serve, args=(x,), daemon=True)
        child.start()
        child.join(60)
    assert child.exitcode == 0


def tie(model, statistics):
    model[1].W.array = model[0].W.array


def new_parameter(model, statistics):
    with model[0].init_scope():
        model[0].W = chainer_lite.Parameter(model[0].W.array + 1)


@pytest.mark.parametrize(
    "change",
    [
        tie,
        new_parameter,
        lambda model, statistics: model.__setitem__(1, L.Linear(2, 2)),
        lambda model, statistics: statistics.__setitem__(0, statistics[0] + 1),
        lambda model, statistics: setattr(statistics[1], "array", statistics[1].array + 1),
    ],
)
def test_what_is_new_since_the_first_call_is_refused(change):
    model, ones = chainer_lite.Sequential(L.Linear(2, 2), L.Linear(2, 2)), np.ones(2, "f")
    statistics = [ones * 2, chainer_lite.Variable(ones * 3)]
    serve = folded(lambda x: F.fixed_batch_normalization(model(x), ones, ones, *statistics))
    serve(np.ones((1, 2), "f"))
    change(model, statistics)
    with pytest.raises(RuntimeError, match="Compile it again"):
        serve(np.ones((3, 2), "f"))


def test_a_branch_on_what_a_parameter_is_stays_guarded():
    layer, x = L.Linear(2, 2, initialW=1, initial_bias=1), np.ones((1, 2), "f")

    def predict(x):
        y = F.linear(x, layer.W) if layer.b.array is None else layer(x)
        return y * (10 if layer.W.requires_grad else 1)

    def answers():
        return {float(serve(x).array[0, 0]) for _ in range(3)}

    serve = folded(predict)
    assert answers() == {30}
    layer.W.requires_grad = False
    assert answers() == {3}
    layer.b.array = None
    assert answers() == {2}
