"""Weights built inside `initializers.deferred` are loaded, or drawn at their first use."""

import concurrent.futures
import copy
import pickle

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import initializers, optimizers
from chainer_lite import links as L
from chainer_lite import serializers as S
from chainer_lite.serializers.npz import flatten
from tests.helpers import f32, host
from tests.serializers.formats import contents, each_format

X = f32([1, 2, 3], [-1, 0, 2])


def build():
    return chainer_lite.Sequential(L.Linear(3, 4), L.BatchNormalization(4), F.tanh, L.Linear(4, 2))


def deferred(make=build):
    np.random.seed(0)
    with initializers.deferred():
        return make()


def drawn():
    list(flatten(model := deferred()))
    return model


def undrawn(model):
    return [path for path, param in model.namedparams() if param._is_deferred]


def test_looking_at_a_model_draws_nothing(xp):
    model = deferred().to_device(-1 if xp is np else 0)
    model[0].W.requires_grad = False
    model.disable_update()
    model.cleargrads()
    optimizers.Adam().setup(model)
    assert model.count_params() == model.summary().total == 34
    assert "W=(4, 3)" in repr(model)
    assert (model[0].W.shape, model[0].W.dtype, model[0].W.ndim) == ((4, 3), "float32", 2)
    assert len(undrawn(model)) == len(list(model.params(include_uninit=False))) == 6
    assert isinstance(model[0].W.array, xp.ndarray)
    assert contents(model) == contents(drawn())


def test_the_values_follow_the_initializer_and_the_dtype_of_the_time():
    normal = initializers.Normal(3)
    with chainer_lite.using_config("dtype", "float64"):
        link = deferred(lambda: L.Linear(200, 200, initialW=normal, initial_bias=2))
    normal.scale = 100
    assert (link.W.array.dtype, set(link.b.array)) == ("float64", {2})
    assert link.W.array.std() == pytest.approx(3, rel=0.02)
    assert type(link.W) is chainer_lite.Parameter


def test_what_could_change_is_run_at_once():
    values = f32([1, 2])
    links = deferred(
        lambda: [L.Linear(2, 1, initialW=W) for W in (values, lambda a: a.fill(values[0, 0]))]
    )
    values[...] = 0
    assert [link.W.array.tolist() for link in links] == [[[1, 2]], [[1, 1]]]


def trained(model):
    optimizers.Adam().setup(model).update(lambda: F.sum(model(X) ** 2))
    return contents(model)


def compiled(model):
    step = chainer_lite.compile(lambda x: F.sum(model(x) ** 2).backward(), strict=True)
    model.cleargrads()
    for _ in range(4):
        step(X)
    return [param.grad.tolist() for param in model.params()]


def recomputed(model):
    F.sum(F.forget(lambda x: F.dropout(model[0](x)), chainer_lite.Variable(X))).backward()
    return model[0].W.grad.tolist()


def copied_into(model):
    (target := build()).copyparams(model)
    return contents(target)


def from_threads(model):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        return len({id(array) for array in pool.map(lambda _: model[0].W.array, range(4))})


USES = {
    "call": lambda model: model(X).array.tolist(),
    "vmap": lambda model: chainer_lite.vmap(model[0])(X[:, None]).array.tolist(),
    "deepcopy": lambda model: contents(copy.deepcopy(model)),
    "pickle": lambda model: contents(pickle.loads(pickle.dumps(model))),
    "share": lambda model: model.copy()[0].W.array is model[0].W.array,
    "repeat": lambda model: contents(model[0].repeat(2)),
    **{use.__name__: use for use in (trained, compiled, recomputed, copied_into, from_threads)},
}


@pytest.mark.parametrize("use", USES)
def test_any_use_gives_what_it_would_after_the_draw(use):
    assert USES[use](deferred()) == USES[use](drawn())


def test_a_trainer_resumes_into_a_deferred_model(tmp_path):
    def trainer(model):
        batches = chainer_lite.iterators.SerialIterator([(X[0], 0), (X[1], 1)], 2, shuffle=False)
        optimizer = optimizers.Adam(0.1).setup(L.Classifier(model))
        updater = chainer_lite.training.StandardUpdater(batches, optimizer)
        return chainer_lite.training.Trainer(updater, (4, "iteration"), tmp_path)

    first = trainer(whole := deferred())
    first.extend(chainer_lite.training.extensions.snapshot(), trigger=(2, "iteration"))
    first.run()
    second = trainer(resumed := deferred())
    second.extend(chainer_lite.training.extensions.snapshot(), trigger=(9, "iteration"))
    S.load_npz(tmp_path / "snapshot_iter_2", second)
    second.run()
    assert contents(resumed) == contents(whole) != contents(drawn())


def test_each_weight_and_each_seed_has_its_own_values():
    first, second = deferred(lambda: L.Linear(3, 3).repeat(2))
    with initializers.deferred():
        third = L.Linear(3, 3)
    assert len({link.W.array.tobytes() for link in (first, second, third)}) == 3


def test_assigning_an_array_replaces_the_draw():
    link = deferred(lambda: L.Linear(10**6, 10**6))
    with pytest.raises(TypeError, match="not a list"):
        link.W.array = [1]
    assert link.W.shape == (10**6, 10**6)
    link.W.array = array = f32([1])
    assert (link.W.array is array, link.W.node.shape) == (True, (1, 1))


def test_a_link_with_no_size_still_takes_it_from_its_input():
    assert deferred(lambda: L.Linear(2))(X).shape == (2, 2)


@each_format
def test_a_load_draws_nothing_and_needs_the_file_no_more(save, load, xp, tmp_path, monkeypatch):
    save(tmp_path / "file", source := build())
    model = deferred().to_device(-1 if xp is np else 0)
    monkeypatch.delattr(initializers.random._Seeded, "__call__")
    load(tmp_path / "file", model)
    assert isinstance(model[0].W.array, xp.ndarray)
    save(tmp_path / "file", model)
    load(tmp_path / "file", again := deferred())
    with open(tmp_path / "file", "r+b") as file:
        file.write(bytes(10_000))
    assert contents(model) == contents(again) == contents(source)


def test_a_new_head_is_drawn():
    arrays = {key: x for key, x in flatten(build()).items() if not key.startswith("1/")}
    S.NpzDeserializer(arrays, strict=False).load(model := deferred())
    assert undrawn(model) == ["/1/W", "/1/b"]
    assert contents(model[-1]) == contents(drawn()[-1])
    assert contents(model)["0/W"] == arrays["0/W"].tolist()


@each_format
@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({}, KeyError, "has no key '2/gamma'"),
        ({"2/gamma": f32(1)}, ValueError, r"'2/gamma' in .* has shape \(1,\), but \(4,\)"),
        ({"2/gamma": np.full(4, 1e300)}, ValueError, "do not fit in float32"),
    ],
)
def test_a_failed_load_leaves_the_weights_undrawn(save, load, wrong, error, message, tmp_path):
    arrays = flatten(build())
    del arrays["2/gamma"]
    save(tmp_path / "file", arrays | wrong)
    with pytest.raises(error, match=message):
        load(tmp_path / "file", model := deferred())
    assert len(undrawn(model)) == 6
    assert contents(model) == contents(drawn())


@pytest.mark.parametrize("make", [deferred, drawn])
def test_an_interrupt_is_undone(make):
    class Interrupted(dict):
        def __getitem__(self, key):
            if key == "2/gamma":
                raise KeyboardInterrupt
            return super().__getitem__(key)

    with pytest.raises(KeyboardInterrupt):
        S.NpzDeserializer(Interrupted(flatten(build()))).load(model := make())
    assert contents(model) == contents(drawn())


def test_a_weight_that_a_failing_load_draws_is_restored():
    class Peeking(chainer_lite.Chain):
        def serialize(self, serializer):
            if isinstance(serializer, S.NpzDeserializer):
                assert self.a.W.array.any()
            super().serialize(serializer)

    first, second = (deferred(lambda: Peeking(a=L.Linear(1, 1))) for _ in range(2))
    with pytest.raises(KeyError):
        S.NpzDeserializer({"a/W": f32([7])}).load(first)
    assert contents(first) == contents(second)


def test_a_tied_weight_needs_one_copy_or_equal_ones():
    def loaded(**arrays):
        model = deferred(lambda: chainer_lite.Chain(a=L.EmbedID(1, 1), b=L.EmbedID(1, 1)))
        model.b.W = model.a.W
        S.NpzDeserializer({f"{key}/W": f32([x]) for key, x in arrays.items()}).load(model)
        return host(model.a.W.array).item()

    assert loaded(a=3) == loaded(b=3) == loaded(a=3, b=3) == 3
    with pytest.raises(ValueError, match="which are tied here"):
        loaded(a=3, b=4)


def test_a_deserializer_of_ones_own_gets_arrays():
    class Halving(S.NpzDeserializer):
        def __call__(self, key, value):
            return np.divide(super().__call__(key, value), 2, out=value)

    Halving({"W": f32([6])}).load(link := deferred(lambda: L.EmbedID(1, 1)))
    assert link.W.array == 3
