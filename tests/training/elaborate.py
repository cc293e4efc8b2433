"""A run with every kind of state that a snapshot must hold."""

import random

import numpy as np

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.serializers.npz import flatten
from chainer_lite.training import extensions, triggers
from tests.training.toy import optimizer_of, report_series, watch


def elaborate_trainer(out, seed, iterator=ch.iterators.SerialIterator):
    """Return the trainer, and a list that gets an entry whenever one of its triggers fires."""
    np.random.seed(seed)
    random.seed(seed)
    rng = np.random.RandomState(1)
    data = ch.datasets.TupleDataset(rng.randn(10, 3).astype("e"), rng.randint(2, size=10))
    with ch.using_config("dtype", ch.mixed16):
        layers = L.Linear(8), L.BatchNormalization(8), F.tanh, F.dropout, L.Linear(2)
    model = L.Classifier(ch.Sequential(*layers, lambda y: y * random.uniform(1, 2)))
    optimizer = ch.optimizers.Adam(0.01).setup(model)
    layers[1].disable_update()
    optimizer.use_fp32_update()
    optimizer.loss_scaling(interval=3)
    optimizer.set_loss_scale(2**12)  # close to overflowing
    optimizer.add_hook(ch.optimizer_hooks.GradientNoise(0.01))

    stop = triggers.EarlyStoppingTrigger((2, "iteration"), "v", 5, max_trigger=(30, "iteration"))
    updater = ch.training.StandardUpdater(iterator(data, 4), optimizer)
    trainer = ch.training.Trainer(updater, stop, out)
    report_series(ch, trainer, abs(np.arange(30) - 7))
    trainer.extend(extensions.ExponentialShift("beta1", 0.99), trigger=(1, "epoch"))
    trainer.extend(extensions.MultistepShift("alpha", 0.5, [2], None), trigger=(2, "epoch"))
    trainer.extend(extensions.WarmupShift("alpha", 0.001, 3, 0.01))
    trainer.extend(_change_settings, trigger=(4, "iteration"))
    trainer.extend(extensions.Evaluator(ch.iterators.SerialIterator(data, 4, repeat=False), model))
    trainer.extend(extensions.MicroAverage("main/loss", "main/loss", "one", (3, "iteration")))
    trainer.extend(extensions.LogReport(trigger=(3, "iteration"), postprocess=_drop_time))
    trainer.extend(extensions.snapshot(), trigger=(1, "iteration"))
    firings = [
        watch(trainer, trigger=trigger, priority=-100)
        for trigger in (
            (0.7, "epoch"),
            triggers.ManualScheduleTrigger([2, 9], "iteration"),
            triggers.MinValueTrigger("main/loss", (3, "iteration")),
            triggers.OnceTrigger(),
        )
    ]
    return trainer, firings


@ch.training.make_extension(initializer=lambda trainer: np.random.rand())
def _change_settings(trainer):
    optimizer = optimizer_of(trainer)
    optimizer.eta /= 2
    optimizer.beta1 -= 0.1  # between the calls of its shift
    optimizer.target.enable_update()
    optimizer.target.predictor[0].W.update_rule.hyperparam.eps = 1 / trainer.updater.iteration
    optimizer._hooks.at("pre")[0].eta *= 2


def _drop_time(entry):
    del entry["elapsed_time"]


def state_of(trainer):
    arrays = flatten(trainer)
    del arrays["_snapshot_elapsed_time"]
    return {key: (a.dtype, None if a.dtype == object else a.tobytes()) for key, a in arrays.items()}
