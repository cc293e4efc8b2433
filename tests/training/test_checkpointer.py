"""Checkpoints go only when the result is on disk, and only this run's go."""

import pathlib

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import distributed
from chainer_lite.training import extensions
from tests.distributed.jobs import needs_mpi, on_ranks
from tests.helpers import f32, link_of
from tests.training.toy import optimizer_of, toy_trainer

pytestmark = needs_mpi


def job(comm, folder, stop=4):
    trainer = toy_trainer(ch, folder / str(comm.rank), (stop, "iteration"))
    checkpointer = distributed.create_multi_node_checkpointer("run", comm)
    trainer.extend(checkpointer, trigger=(3, "iteration"))
    return trainer, checkpointer


def names(trainer):
    paths = pathlib.Path(trainer.out).rglob("*")
    return sorted(str(path.relative_to(trainer.out)) for path in paths if path.is_file())


def full_disk(path, arrays):
    raise OSError("No space left on device")


@on_ranks(1)
def test_they_stay_if_the_final_model_could_not_be_written(comm, folder):
    trainer, _ = job(comm, folder)
    writer = extensions.snapshot_writers.ThreadWriter(full_disk)
    final = extensions.snapshot_object(optimizer_of(trainer).target, "model", writer=writer)
    trainer.extend(final, trigger=(4, "iteration"), priority=-200)
    with pytest.raises(RuntimeError, match="No space left"):
        trainer.run()
    assert names(trainer) == ["run.0.3"]


@on_ranks(2)
def test_they_go_once_any_rank_has_saved_the_model(comm, folder):
    trainer, _ = job(comm, folder)
    if comm.rank == 0:
        final = extensions.snapshot_object(optimizer_of(trainer).target, "model")
        trainer.extend(final, trigger=(4, "iteration"))
    trainer.run()
    assert names(trainer) == ["model"][comm.rank :]


@on_ranks(2)
def test_a_result_that_nothing_has_saved_is_kept(comm, folder):
    for stop in (4, 5):
        trainer, checkpointer = job(comm, folder, stop)
        checkpointer.maybe_load(trainer)
        assert trainer.updater.iteration == 0
        trainer.run()
    name = f"final.run.{comm.rank}"
    assert names(trainer) == [name, f"previous_1/{name}"]
    with np.load(f"{trainer.out}/{name}") as arrays:
        assert arrays["updater/model:main/w"] == -5


@on_ranks(2)
def test_a_job_that_starts_afresh_keeps_the_checkpoints_of_another(comm, folder):
    for iterations in ((1, 9), (1,)):
        checkpointer = distributed.create_multi_node_checkpointer("a", comm, path=folder)
        for iteration in iterations:
            checkpointer.save(link_of(w=f32(iteration)), iteration)
    checkpointer.finalize()
    kept = sorted(str(path.relative_to(folder)) for path in folder.rglob(f"*a.{comm.rank}*"))
    assert kept == [f"final.a.{comm.rank}", *(f"previous_1/a.{comm.rank}.{n}" for n in (1, 9))]


@on_ranks(2)
def test_a_resumed_job_has_its_late_work_and_its_log(comm, folder):
    def double(trainer):
        optimizer_of(trainer).target.w.array *= 2

    def make():
        trainer, checkpointer = job(comm, folder, 6)
        trainer.extend(extensions.LogReport(trigger=(1, "iteration")))
        if comm.rank == 0:
            trainer.extend(double, trigger=(3, "iteration"), priority=-200)
        checkpointer.maybe_load(trainer)
        return trainer

    trainer = make()
    trainer.extend(lambda _: 1 / 0, name="fail", trigger=lambda t: t.updater.iteration == 5)
    with pytest.raises(ZeroDivisionError):
        trainer.run(show_loop_exception_msg=False)
    (trainer := make()).run()
    assert optimizer_of(trainer).target.w.item() == (-18, -6)[comm.rank]
    assert names(trainer) == [f"final.run.{comm.rank}", "log"]
