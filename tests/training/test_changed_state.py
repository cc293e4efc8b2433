"""What a run changes is restored at resuming, or is named. Warnings are errors here."""

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.training.triggers import OnceTrigger
from tests.training.test_held_state import DATA, assert_resumes_exactly, trainer_of
from tests.training.toy import optimizer_of


class Net(ch.Chain):
    def __init__(self, step, **attributes):
        super().__init__(linear=L.Linear(2, 2))
        vars(self).update(attributes, step=step)

    def forward(self, x):
        self.output = self.linear(x)
        return self.output * np.float32(self.step(self))


class Scaled(ch.dataset.DatasetMixin):
    def __init__(self):
        self.scale, self.reads, self.data = 1, 0, DATA

    def __len__(self):
        return len(DATA)

    def get_example(self, i):
        self.reads += 1
        return self.data[i] * np.float32(self.scale / (1 + self.reads))


class Cached(Scaled):
    def __init__(self):
        self._cache, self._is_filled, self.lazy = np.zeros_like(DATA), False, None

    def get_example(self, i):
        if not self._is_filled:
            self._cache[...], self._is_filled, self.lazy = DATA, True, DATA
        return self._cache[i]


CHANGES = {
    "count": (0, lambda v: v + 1),
    "flag": (False, lambda v: True if v is False else 0.5),
    "from None": (None, lambda v: 0.5 if v is None else v / 2),
    "to int": (0.1, lambda v: min(1, v + 0.5)),
    "float32": (np.float32(0.7), lambda v: v * 0.9),
    "array": (np.ones((), "f"), lambda v: np.array(v / 2)),
}


@pytest.mark.parametrize("name", ["value", "_value"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_links_attribute(change, name, tmp_path):
    start, following = CHANGES[change]

    def step(net):
        setattr(net, name, following(getattr(net, name)))
        return getattr(net, name) / 4

    def make(out, stop):
        value = start.copy() if change == "array" else start
        return trainer_of(Net(step, **{name: value}), out, stop)

    assert_resumes_exactly(make, tmp_path)


@pytest.mark.parametrize("owner", ["data set", "iterator", "updater", "cache"])
def test_the_settings_of_other_parts(owner, tmp_path):
    def make(out, stop):
        data = Cached() if owner == "cache" else Scaled()
        trainer = trainer_of(Net(lambda _: trainer.updater.stage), out, stop, data)
        trainer.updater.stage = 1
        setting = {
            "iterator": (trainer.updater.get_iterator("main"), "batch_size", 3),
            "data set": (data, "scale", 2),
        }.get(owner, (trainer.updater, "stage", 2))
        trainer.extend(lambda _: setattr(*setting), trigger=OnceTrigger())
        return trainer

    assert_resumes_exactly(make, tmp_path)


@pytest.mark.parametrize("form", ["tuple", "dict", "array"])
def test_a_recurrent_state_of_any_form(form, xp, tmp_path):
    class Recurrence(ch.Chain):
        def __init__(self):
            super().__init__(step=L.StatelessGRU(2, 2))
            self.reset_state()

        def reset_state(self):
            self.state = {"tuple": (None,), "dict": {0: None}, "array": None}[form]

        def forward(self, x):
            h = self.step(self.state if form == "array" else self.state[0], x)
            self.state = {"tuple": (h,), "dict": {0: h.array}, "array": h.array}[form]
            return h

    assert_resumes_exactly(
        lambda *args: trainer_of(Recurrence(), *args, device=-(xp is np)), tmp_path
    )


def test_a_moving_average_over_two_breaks(tmp_path):
    def weights(folder, stop, seed=0):
        np.random.seed(seed)
        average, net = L.Linear(2, 2), Net(lambda _: average.W.array.sum())
        average.disable_update()

        def follow(_):
            average.W.array[...] = (average.W.array + net.linear.W.array) / 2

        (trainer := trainer_of(net, tmp_path / folder, stop)).extend(follow)
        trainer.run()
        return average.W.array.tolist(), net.linear.W.array.tolist()

    weights("broken", 2), weights("broken", 4, seed=1)
    assert weights("broken", 7, seed=2) == weights("whole", 7)


@pytest.mark.parametrize("kind", ["spawn", "sequence", "bits"])
def test_other_sources_of_random_numbers(kind, tmp_path):
    def make(out, stop):
        rng, sequence, bits = (
            np.random.default_rng(0),
            np.random.SeedSequence(0),
            np.random.SFC64(0),
        )

        def draw(_):
            source = {"spawn": rng.spawn(1)[0], "sequence": sequence.spawn(1)[0], "bits": bits}
            return np.random.default_rng(source[kind]).random()

        return trainer_of(Net(draw), out, stop)

    assert_resumes_exactly(make, tmp_path)


LOSSES = {
    "hooks:WeightDecay": lambda t: optimizer_of(t).add_hook(ch.optimizer_hooks.WeightDecay(1)),
    "model:main/activation": lambda t: setattr(optimizer_of(t).target, "activation", F.tanh),
    "main/dataset'": lambda t: setattr(t.updater.get_iterator("main"), "dataset", DATA * 2),
}


@pytest.mark.parametrize("name", LOSSES)
def test_what_cannot_be_restored_is_named(name, tmp_path):
    def run(stop):
        trainer = trainer_of(Net(lambda _: 1, activation=F.relu), tmp_path, stop)
        trainer.extend(LOSSES[name], trigger=OnceTrigger())
        trainer.run()

    run(2)
    with pytest.warns(UserWarning, match=f"could not restore .*{name}"):
        run(3)


def test_a_fixed_link_that_has_other_values_is_named(tmp_path):
    def run(stop, value):
        (fixed := L.Linear(2, 2, initialW=value)).disable_update()
        trainer_of(Net(lambda _: fixed.W.array.mean()), tmp_path, stop).run()

    run(2, 1), run(4, 1)
    with pytest.warns(UserWarning, match="could not restore .*fixed/W"):
        run(5, 2)


def test_a_threaded_loader_that_draws_is_named(tmp_path):
    def run(stop, transform):
        trainer = trainer_of(L.Linear(2, 2), tmp_path, stop)
        data = ch.datasets.TransformDataset(DATA, transform)
        trainer.updater._iterators["main"] = ch.iterators.MultithreadIterator(data, 2)
        trainer.run()

    run(2, abs), run(4, abs)
    with pytest.warns(UserWarning, match="MultithreadIterator .* draws random numbers"):
        run(5, lambda x: x * np.float32(np.random.rand()))
