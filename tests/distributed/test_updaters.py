"""Several devices in one machine."""

import multiprocessing
import os
import sys
from unittest import mock

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import iterators, optimizers, serializers, training
from chainer_lite import links as L
from chainer_lite.dataset import concat_examples
from chainer_lite.training.updaters import MultiprocessParallelUpdater, ParallelUpdater
from chainer_lite.training.updaters.worker import Worker
from tests.distributed import models
from tests.distributed.jobs import on_ranks
from tests.helpers import assert_close, copy_state, f32

PARTS = {"main": slice(0, None, 2), "second": slice(1, None, 2)}


def batches(part=slice(None), size=6):
    return iterators.SerialIterator(models.dataset(12)[part], size, shuffle=False)


def momentum(model, lr=0.05):
    return optimizers.MomentumSGD(lr).setup(model)


def on_processes(iterators, optimizer, devices):
    with pytest.warns(UserWarning, match="is changed to"):
        return MultiprocessParallelUpdater(iterators, optimizer, devices=devices)


def reference(steps, lazy, device=-1):
    """Each half of a batch has a loss of its own, and those are added."""
    model = models.classifier(0, device, lazy=lazy, norm=False)
    optimizer, iterator = momentum(model), batches()
    for _ in range(steps):
        batch = iterator.next()
        halves = [concat_examples(batch[part], device) for part in PARTS.values()]
        optimizer.update(lambda halves: sum(model(*half) for half in halves), halves)
    return model


@pytest.mark.parametrize("lazy", [False, True])
def test_one_process(hardware, lazy, tmp_path):
    devices = {name: -1 if hardware == "cpu" else number for number, name in enumerate(PARTS)}
    optimizer = momentum(model := models.classifier(0, devices["main"], lazy=lazy, norm=False))
    updater = ParallelUpdater(batches(), optimizer, devices=devices, loss_scale=4.0)
    trainer = training.Trainer(updater, (2, "epoch"), tmp_path)
    trainer.run()
    models.assert_same_state(model, reference(4, lazy, devices["main"]))
    assert {"main/loss", "second/loss"} <= trainer.observation.keys()
    assert optimizer.epoch == 2


def test_given_models_take_the_main_ones_values_and_may_get_no_example():
    given = {name: models.classifier(seed, norm=False) for seed, name in enumerate(PARTS)}
    ParallelUpdater(batches(), momentum(given["main"]), models=given).update()
    models.assert_same_state(given["main"], reference(1, False))

    alone = given["main"].copy("copy")
    ParallelUpdater(batches(size=1), momentum(given["main"]), models=given).update()
    training.StandardUpdater(batches(size=1), momentum(alone)).update()
    models.assert_same_state(given["main"], alone)


def test_bad_arguments():
    optimizer = momentum(models.classifier(0))
    for error, message, options in [
        (ValueError, "needs a dict", {}),
        (KeyError, "called 'main'", {"devices": {"first": -1}}),
        (ValueError, "optimizer's target", {"models": {"main": models.classifier(0)}}),
    ]:
        with pytest.raises(error, match=message):
            ParallelUpdater(batches(), optimizer, **options)
    with pytest.raises(ValueError, match="2 devices and 1 iterators"):
        MultiprocessParallelUpdater([batches()], optimizer, devices=[-1, -1])


# What Chainer 7.8.1 does for three devices. It fails on subclasses of Adam.
@pytest.mark.parametrize(
    ("names", "setting", "factor"),
    [
        ("SGD MomentumSGD CorrectedMomentumSGD NesterovAG MSVAG SMORMS3", "lr", 1 / 3),
        ("Adam AdamW AdaGrad RMSprop", "eps", 3),
        ("AdaDelta RMSpropGraves", "eps", 9),
    ],
)
def test_the_optimizer_makes_up_for_the_sum(names, setting, factor):
    for name in names.split():
        optimizer = getattr(optimizers, name)().setup(models.classifier(0))
        expected = dict(optimizer.hyperparam.get_dict())
        expected[setting] *= factor
        MultiprocessParallelUpdater([batches()], optimizer, devices=[-1])
        on_processes([batches()] * 3, optimizer, [-1] * 3)
        assert optimizer.hyperparam.get_dict() == pytest.approx(expected, rel=1e-12, abs=0)


@on_ranks(None)
def test_a_process_for_each_device(device, folder):
    devices = {name: -1 if device.xp is np else number for number, name in enumerate(PARTS)}
    for lazy in (False, True):
        model = models.classifier(0, devices["main"], lazy=lazy, norm=False)
        optimizer = momentum(model, 0.1)  # the updater halves it
        optimizer.set_loss_scale(4.0)
        halves = [batches(part, 3) for part in PARTS.values()]
        updater = on_processes(halves, optimizer, devices)
        training.Trainer(updater, (2, "epoch"), folder).run()
        models.assert_same_state(model, reference(4, lazy, devices["main"]))
        assert optimizer.epoch == 2
        assert not multiprocessing.active_children()
    if hostgpu := sys.modules.get("tests.hostgpu"):
        assert {"ncclSend", "ncclRecv"} <= set(hostgpu.machine.launches)


@on_ranks(None)
def test_workers_resume_exactly(folder):
    def run(steps, start=None):
        model = models.classifier(0, dropout=0.3)
        loaders = [
            iterators.MultiprocessIterator(models.dataset(7, i), 3, n_processes=1) for i in range(3)
        ]
        updater = on_processes(loaders, momentum(model), [-1] * 3)
        trainer = training.Trainer(updater, (steps, "iteration"), folder)
        trainer.extend(training.extensions.snapshot(), trigger=(3, "iteration"))
        if start:
            serializers.load_npz(folder / start, trainer)
        trainer.run()
        serializers.save_npz(folder / f"after_{steps}", trainer)
        return model

    whole, _ = run(7), run(4)
    models.assert_same_state(run(7, "snapshot_iter_3"), whole, 0, 0)
    models.assert_same_state(run(7, "after_4"), whole, 0, 0)


@on_ranks(None)
def test_no_arrays_are_sent_to_a_worker_that_cannot_resume():
    def updater(second):
        return on_processes([batches(), second], momentum(models.classifier(0)), [-1, -1])

    shuffled = [iterators.SerialIterator(models.dataset(count), 3) for count in (5, 7)]
    copy_state(updater(shuffled[0]), resumed := updater(shuffled[1]))
    with (
        mock.patch.object(Worker, "ask", autospec=True, side_effect=Worker.ask) as ask,
        pytest.raises(ValueError, match="In a worker process"),
    ):
        resumed.update()
    assert [call.args[1] for call in ask.call_args_list] == ["load", "stop"]


@on_ranks(None)
def test_a_workers_failure_is_raised():
    def start(fail):
        broken = chainer_lite.datasets.TransformDataset([0], fail)
        both = [batches(), iterators.SerialIterator(broken, 1)]
        return on_processes(both, momentum(models.classifier(0)), [-1, -1])

    with pytest.raises(ZeroDivisionError, match="In a worker process"):
        start(lambda x: 1 / x).update()
    with pytest.raises(RuntimeError, match="exited with code 3"):
        start(lambda _: os._exit(3)).update()
    assert not multiprocessing.active_children()
    start(lambda _: models.dataset(1)[0]).update()  # the program ends without `finalize`


class Branches(chainer_lite.Chain):
    """Its lazy part runs only for positive inputs."""

    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.scale, self.late = chainer_lite.Parameter(f32(1)), L.LSTM(None, 2)

    def forward(self, x):
        y = x * self.scale
        if x.min() > 0:
            self.late.reset_state()
            y = self.late(y) + self.late(y)
        return F.sum(y)


def both_updaters(first, second):
    """Each with a rate of 0, and batches of one from these two lists."""
    first, second = (np.float32(values).reshape(-1, 1) for values in (first, second))
    dealt = np.stack([first, second], 1).reshape(-1, 1)
    yield ParallelUpdater(
        iterators.SerialIterator(dealt, 2, shuffle=False),
        momentum(Branches(), 0),
        devices=dict.fromkeys(PARTS, -1),
    )
    each = [iterators.SerialIterator(part, 1, shuffle=False) for part in (first, second)]
    yield on_processes(each, momentum(Branches(), 0), [-1, -1])


@on_ranks(None)
def test_a_parameter_that_is_initialized_late_has_one_value():
    for inputs in ([1, 2], [-1, 2], [2, -1]):
        for updater in both_updaters(*[[-1, x] for x in inputs]):
            updater.update(), updater.update(), updater.finalize()
            model = updater.get_optimizer("main").target
            assert model.late.lateral.W.array.all()
            actual = [param.grad.copy() for param in model.params()]
            model.cleargrads()
            sum(model(np.float32([[x]])) for x in inputs).backward()
            for gradient, param in zip(actual, model.params(), strict=True):
                assert_close(gradient, param.grad, 1e-4, 1e-6)


@on_ranks(None)
def test_copies_are_frozen_and_thawed_with_the_main_model():
    for updater in both_updaters([1], [2]):
        model = updater.get_optimizer("main").target
        updater.update()
        expected = model.scale.grad.copy()
        model.scale.requires_grad = False
        updater.update()
        assert model.scale.grad is None
        model.scale.requires_grad = True
        updater.update(), updater.finalize()
        assert_close(model.scale.grad, expected)


@on_ranks(None)
def test_workers_draw_different_numbers_from_a_data_sets_generator():
    class Noise(chainer_lite.dataset.DatasetMixin):
        rng = np.random.default_rng(0)

        def __init__(self, place):
            self.place = place

        def __len__(self):
            return 1

        def get_example(self, i):
            return np.float32(np.eye(3)[self.place] * self.rng.random())

    model = chainer_lite.Sequential(L.Linear(3, 1), F.sum)
    each = [iterators.SerialIterator(Noise(place), 1) for place in range(3)]
    updater = on_processes(each, momentum(model), [-1] * 3)
    updater.update(), updater.finalize()
    assert len(np.unique(model[0].W.grad)) == 3
