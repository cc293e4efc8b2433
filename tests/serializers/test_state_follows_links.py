"""What an optimizer or a trainer keeps by path follows a Sequential's links by position."""

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite import serializers as S
from chainer_lite.serializers.npz import flatten
from tests.checkpoints import sequentials
from tests.checkpoints.models import data
from tests.checkpoints.test_sequentials import assert_output, each_writer, load
from tests.serializers.formats import each_format


def numbered(links, *, is_edited):
    model = ch.Sequential(*links)
    if is_edited:
        del model[1]
        model.insert(1, links[1])
    assert links[1].name == ("1" if is_edited else "3")
    return model


def step(optimizer):
    optimizer.update(lambda: F.sum(optimizer.target(data(3, 2)) ** 2))


@each_format
def test_an_optimizers_state_and_settings(save, load, tmp_path):
    models = [numbered(sequentials.linears(ch), is_edited=flag) for flag in (True, False)]
    first, second = (ch.optimizers.Adam(0.1).setup(model) for model in models)
    step(first)
    models[0][1].W.update_rule.hyperparam.alpha = 0.5
    step(first)
    models[1].copyparams(models[0])
    save(tmp_path / "file", first)
    load(tmp_path / "file", second)
    step(first)
    step(second)
    np.testing.assert_array_equal(*map(sequentials.output, models))


@each_writer
def test_an_old_snapshot_of_a_model_that_was_numbered_differently(writer, tmp_path):
    model = sequentials.plain(ch)
    model.numbers_in_file = [0, 1, 3, 2]
    load(writer, "edited_snapshot.npz", trainer := sequentials.trainer(ch, model, tmp_path))
    trainer.run()
    assert_output(writer, "edited_at_the_end", model)


class Noisy(L.LSTM):
    def __init__(self, seed):
        super().__init__(2, 2)
        self.rng = np.random.default_rng(seed)

    def forward(self, x):
        return super().forward(x * self.rng.random(x.shape, "f"))


def test_a_trainers_settings_generators_and_recurrent_state(tmp_path):
    def run(out, iterations, is_edited):
        np.random.seed(0)
        model = numbered(list(map(Noisy, range(4))), is_edited=is_edited)
        trainer = sequentials.trainer(ch, model, tmp_path / out, iterations)

        def after_a_step(trainer):
            trainer.updater.get_optimizer("main").target.loss.unchain_backward()
            if trainer.updater.iteration == 1:
                model[1].upward.W.update_rule.hyperparam.alpha = 0.5

        trainer.extend(after_a_step)
        trainer.extend(ch.training.extensions.snapshot(autoload=True), trigger=(1, "iteration"))
        trainer.run()
        return [link.upward.W.array for link in model]

    run("broken", 2, True)
    np.testing.assert_array_equal(run("broken", 4, False), run("whole", 4, False))


def test_another_kind_of_optimizer_is_refused():
    """Both call an array `v`."""
    step(adam := ch.optimizers.Adam().setup(L.Linear(2, 2)))
    with pytest.raises(ValueError, match=r"another kind of layer or optimizer.*'W/m'"):
        S.NpzDeserializer(flatten(adam)).load(ch.optimizers.MomentumSGD().setup(L.Linear(2, 2)))
