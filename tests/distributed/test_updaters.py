"""Several devices in one machine."""

import multiprocessing
import os
import sys

import numpy as np
import pytest

import chainer_lite
from chainer_lite import iterators, optimizers, serializers, training
from chainer_lite.dataset import concat_examples
from chainer_lite.training.updaters import MultiprocessParallelUpdater, ParallelUpdater
from tests.distributed import models
from tests.distributed.jobs import on_ranks

PARTS = {"main": slice(0, None, 2), "second": slice(1, None, 2)}


def batches(part=slice(None), size=6):
    return iterators.SerialIterator(models.dataset(12)[part], size, shuffle=False)


def momentum(model):
    return optimizers.MomentumSGD(0.05).setup(model)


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


@on_ranks(None)
def test_a_process_for_each_device(device, folder):
    devices = {name: -1 if device.xp is np else number for number, name in enumerate(PARTS)}
    for lazy in (False, True):
        optimizer = momentum(model := models.classifier(0, devices["main"], lazy=lazy, norm=False))
        optimizer.set_loss_scale(4.0)
        halves = [batches(part, 3) for part in PARTS.values()]
        updater = MultiprocessParallelUpdater(halves, optimizer, devices=devices)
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
        updater = MultiprocessParallelUpdater(loaders, momentum(model), devices=[-1] * 3)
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
def test_a_workers_failure_is_raised():
    def start(fail):
        broken = chainer_lite.datasets.TransformDataset([0], fail)
        both = [batches(), iterators.SerialIterator(broken, 1)]
        return MultiprocessParallelUpdater(both, momentum(models.classifier(0)), devices=[-1, -1])

    with pytest.raises(ZeroDivisionError, match="In a worker process"):
        start(lambda x: 1 / x).update()
    with pytest.raises(RuntimeError, match="exited with code 3"):
        start(lambda _: os._exit(3)).update()
    assert not multiprocessing.active_children()
    start(lambda _: models.dataset(1)[0]).update()  # the program ends without `finalize`
