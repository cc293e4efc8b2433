"""Resuming is exact with recurrent links, generators of one's own, and late extensions."""

import functools
import random

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite import serializers
from chainer_lite.serializers.npz import flatten
from chainer_lite.training import extensions
from chainer_lite.training.updaters.worker import _Server
from tests.training.toy import optimizer_of, toy_trainer, watch

DATA = np.linspace(-1, 1, 12, dtype="f").reshape(6, 2)


def trainer_of(model, out, stop, data=DATA, device=None):
    def loss(x):
        y = model(x)
        trainer.last_output = y
        return F.sum(y * y)

    optimizer = ch.optimizers.SGD(0.1).setup(model)
    updater = ch.training.StandardUpdater(
        ch.iterators.SerialIterator(data, 2), optimizer, loss_func=loss, device=device
    )
    trainer = ch.training.Trainer(updater, (stop, "iteration"), out)
    trainer.extend(lambda trainer: trainer.last_output.unchain_backward(), name="truncate")
    trainer.extend(extensions.snapshot(autoload=True), trigger=(2, "iteration"))
    return trainer


def assert_resumes_exactly(make, tmp_path):
    """`make(out, stop)` gives a trainer. The broken run loses its third iteration."""

    def weights(folder, stop):
        np.random.seed(0)
        (trainer := make(tmp_path / folder, stop)).run()
        return {key: a.tobytes() for key, a in flatten(optimizer_of(trainer).target).items()}

    whole, part = weights("whole", 5), weights("broken", 3)
    assert weights("broken", 5) == whole != part


class OwnRecurrence(ch.Chain):
    def __init__(self):
        super().__init__(step=L.StatelessGRU(2, 2))
        self.reset_state()

    def reset_state(self):
        self.hidden = None

    def forward(self, x):
        self.hidden = self.step(self.hidden, x)
        return self.hidden


def persistent_lstm():
    lstm = L.LSTM(2, 2)
    lstm.register_persistent("c")
    lstm.register_persistent("h")
    return lstm


CELLS = [L.LSTM, L.GRU, L.StatefulMGU, L.StatefulPeepholeLSTM, L.StatefulZoneoutLSTM]
RECURRENT = {cell.__name__: functools.partial(cell, 2, 2) for cell in CELLS}
RECURRENT |= {"own": OwnRecurrence, "persistent": persistent_lstm}


@pytest.mark.parametrize("kind", RECURRENT)
def test_recurrent_state(kind, xp, tmp_path):
    def make(out, stop):
        if xp is not np:
            xp.random.seed(0)
        return trainer_of(ch.Sequential(RECURRENT[kind]()), out, stop, device=-(xp is np))

    assert_resumes_exactly(make, tmp_path)


@pytest.mark.parametrize("learned", [False, True])
def test_a_state_that_was_reset(learned, tmp_path):
    def make(out, stop):
        gru = L.GRU(2, 2)
        with gru.init_scope():
            gru.start = ch.Parameter(np.ones((2, 2), "f"))
        gru.set_state(DATA[:2])
        trainer = trainer_of(gru, out, stop)
        reset = functools.partial(gru.set_state, gru.start if learned else None)
        trainer.extend(lambda _: reset(), name="reset", trigger=(2, "iteration"))
        return trainer

    assert_resumes_exactly(make, tmp_path)


@pytest.mark.parametrize("kind", ["npz", "hdf5", "safetensors"])
def test_the_state_is_in_the_snapshot_but_not_in_the_model(kind, tmp_path):
    (trainer := trainer_of(lstm := L.LSTM(2, 2), tmp_path, 1)).run()
    getattr(serializers, f"save_{kind}")(tmp_path / "file", trainer)
    other = trainer_of(twin := L.LSTM(2, 2), tmp_path, 1)
    getattr(serializers, f"load_{kind}")(tmp_path / "file", other)
    np.testing.assert_array_equal([twin.c.array, twin.h.array], [lstm.c.array, lstm.h.array])
    in_model = {key.split("main/")[1] for key in flatten(trainer) if "model:" in key}
    assert in_model - {"_kinds"} == {"upward/W", "upward/b", "lateral/W"}
    assert in_model - {"_kinds"} == set(flatten(lstm)) - {"_kinds"}


def test_a_failed_load_leaves_states_and_generators(tmp_path):
    def make(seed):
        (model := L.LSTM(2, 2)).rng = np.random.default_rng(seed)
        (trainer := trainer_of(model, tmp_path / str(seed), seed)).run()
        return trainer, model

    arrays, (trainer, model) = flatten(make(1)[0]), make(3)
    h, contents = model.h, model.h.array.copy()
    with pytest.raises(UserWarning, match="extra"):  # which comes after all else is loaded
        serializers.NpzDeserializer(arrays | {"extra": np.zeros(1)}).load(trainer)
    assert model.h is h
    np.testing.assert_array_equal(h.array, contents)
    assert model.rng.random() == np.random.default_rng(3).random()


@pytest.mark.parametrize("change", ["unfreeze", "anneal"])
def test_a_change_to_the_model_by_a_hand_made_schedule(change, tmp_path):
    def make(out, stop):
        model = ch.Sequential(linear := L.Linear(2, 2), lambda y: y * (1 + linear.weight))
        linear.W.requires_grad, linear.weight = False, 0
        setting = (
            (linear, "weight", 0.5) if change == "anneal" else (linear.W, "requires_grad", True)
        )
        trainer = trainer_of(model, out, stop)
        trainer.extend(lambda _: setattr(*setting), trigger=ch.training.triggers.OnceTrigger())
        return trainer

    assert_resumes_exactly(make, tmp_path)


GLOBAL_RNG = None


def jitter_by_global(x):
    return x * np.float32(GLOBAL_RNG.random())


class Jitter:
    __slots__ = ("parts",)

    def __init__(self, rng):
        self.parts = {"draws": [rng.random]}

    def __call__(self, x):
        return x * np.float32(self.parts["draws"][0]())


class JitterLink(ch.Link):
    def __init__(self, rng):
        super().__init__()
        self.rng = rng

    def forward(self, x):
        return x * np.float32(self.rng.random())


class GlobalJitterLink(ch.Link):
    def forward(self, x):
        return jitter_by_global(x)


def shake(rng, link):
    link.W.array += np.float32(rng.random())


class ShakingUpdater(ch.training.StandardUpdater):
    def update_core(self):
        super().update_core()
        shake(self.rng, self.get_optimizer("main").target[0])


class Shaker(ch.training.Extension):
    def initialize(self, trainer):
        self.rng = random.Random(0)
        self.rng.random()

    def __call__(self, trainer):
        shake(self.rng, optimizer_of(trainer).target[0])


OWNERS = ["link", "layer", "global", "data set", "updater", "hook", "closure", "initializer"]


@pytest.mark.parametrize("new", [np.random.default_rng, np.random.RandomState, random.Random])
@pytest.mark.parametrize("owner", OWNERS)
def test_a_generator_of_ones_own(owner, new, tmp_path, monkeypatch):
    def make(out, stop):
        rng, data, model = new(1), DATA, ch.Sequential(linear := L.Linear(2, 2))
        if owner == "global":
            monkeypatch.setitem(globals(), "GLOBAL_RNG", rng)
            model.append(GlobalJitterLink())
        elif owner in ("link", "layer"):
            model.append(JitterLink(rng) if owner == "link" else Jitter(rng))
        elif owner == "data set":
            data = ch.datasets.SubDataset(ch.datasets.TransformDataset(DATA, Jitter(rng)), 0, 5)
        trainer = trainer_of(model, out, stop, data)
        if owner == "updater":
            trainer.updater.__class__, trainer.updater.rng = ShakingUpdater, rng
        elif owner == "hook":
            optimizer_of(trainer).add_hook(lambda _: shake(rng, linear), name="shake")
        elif owner == "closure":
            trainer.extend(lambda _: shake(rng, linear))
        elif owner == "initializer":
            trainer.extend(Shaker())
        return trainer

    assert_resumes_exactly(make, tmp_path)


def test_a_generator_that_cannot_be_restored_is_named(tmp_path):
    (link := JitterLink(random.Random(0))).spare = random.Random(0)
    trainer_of(ch.Sequential(L.Linear(2, 2), link), tmp_path, 2).run()
    del link.spare
    with pytest.warns(UserWarning, match="model:main/1/spare, that this trainer does not have"):
        trainer_of(ch.Sequential(L.Linear(2, 2), link), tmp_path, 3).run()


@pytest.mark.parametrize("snapshots", [1, 2])
def test_draws_on_a_gpu(xp, snapshots, tmp_path):
    draws = []

    def make(out, stop):
        xp.random.seed(0)
        own = xp.random.RandomState(1)

        def noisy(x):
            draws.append(noise := xp.random.normal(size=x.shape).astype("f"))
            x = F.forget(F.dropout, F.dropout(x, 0.2) + noise)
            return x + own.uniform(size=x.shape).astype("f") + xp.random.gamma(2, 1, 1).astype("f")

        trainer = trainer_of(ch.Sequential(L.Linear(2, 8), noisy), out, stop, device=-(xp is np))
        if snapshots == 2:  # the second must not move the stream on from the first
            trainer.extend(extensions.snapshot(filename="other"), trigger=(1, "iteration"))
        return trainer

    assert_resumes_exactly(make, tmp_path)
    assert len({float(noise[0, 0]) for noise in draws[:5]}) == 5


@pytest.mark.parametrize(("snapshot", "late"), [(-100, -200), (200, 100), (200, -100)])
@pytest.mark.parametrize("writer", ["SimpleWriter", "ThreadWriter"])
def test_the_work_of_an_extension_that_follows_the_snapshot(snapshot, late, writer, tmp_path):
    def make(out, stop):
        def double(trainer):
            optimizer_of(trainer).target.w.array *= 2

        trainer = toy_trainer(ch, out, (stop, "iteration"))
        options = {"autoload": True, "writer": getattr(extensions.snapshot_writers, writer)()}
        trainer.extend(extensions.snapshot(**options), trigger=(2, "iteration"), priority=snapshot)
        trainer.extend(double, trigger=(2, "iteration"), priority=late)
        return trainer

    assert_resumes_exactly(make, tmp_path)


def test_a_late_extension_can_take_the_file_away(tmp_path):
    trainer = toy_trainer(ch, tmp_path, (1, "iteration"))
    trainer.extend(extensions.snapshot(filename="a"), trigger=(1, "iteration"))
    trainer.extend(lambda _: (tmp_path / "a").rename(tmp_path / "b"), priority=-200)
    trainer.run()
    assert [path.name for path in tmp_path.iterdir()] == ["b"]


def test_a_late_extension_that_never_finished_is_named(tmp_path):
    def make():
        trainer = toy_trainer(ch, tmp_path)
        trainer.extend(extensions.snapshot(autoload=True), trigger=(2, "iteration"))
        every = {"trigger": (2, "iteration"), "priority": -200}
        trainer.extend(lambda t: 1 / (t.updater.iteration - 2), name="late", **every)
        return trainer

    with pytest.raises(ZeroDivisionError):
        make().run(show_loop_exception_msg=False)
    with pytest.warns(UserWarning, match=r"middle of an iteration, at the turn of \['late'\]"):
        make().run()


@pytest.mark.parametrize("fails_at", [2, 4])
def test_autoload_passes_over_a_snapshot_on_error(fails_at, tmp_path):
    def make(fails_at=None):
        trainer = toy_trainer(ch, tmp_path, (5, "iteration"))
        snapshot = extensions.snapshot(autoload=True, snapshot_on_error=True)
        trainer.extend(snapshot, trigger=(3, "iteration"))
        trainer.extend(lambda t: t.updater.iteration == fails_at and 1 / 0, priority=200)
        return trainer, watch(trainer)

    with pytest.raises(ZeroDivisionError):
        make(fails_at)[0].run(show_loop_exception_msg=False)
    trainer, iterations = make()
    with pytest.warns(UserWarning, match=f"snapshot_iter_{fails_at} is from the middle"):
        trainer.run()
    assert iterations == ([1, 2, 3, 4, 5] if fails_at == 2 else [4, 5])

    trainer = toy_trainer(ch, tmp_path, (5, "iteration"))
    serializers.load_npz(tmp_path / f"snapshot_iter_{fails_at}", trainer, strict=False)
    with pytest.warns(UserWarning, match="middle of an iteration, at an error"):
        trainer.run()


def test_a_parallel_workers_draws_depend_only_on_the_steps_seed(xp, monkeypatch):
    draws, device = [], ch.get_device(-(xp is np))
    monkeypatch.setattr(
        _Server, "_answer_with_gradients", lambda *_: draws.append(float(xp.random.rand(1)[0]))
    )
    for seeds in ([1, 2], [2]):  # the second server is a resumed run's
        server = _Server(None, device, ch.Link(), (ch.iterators.SerialIterator(DATA, 2), None))
        for seed in seeds:
            server.step({}, seed, None, set())
    assert draws[0] != draws[1] == draws[2]
