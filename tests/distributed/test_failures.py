"""A job ends when a rank does, and resumes from its checkpoints."""

import os
import signal
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import chainer_lite
from chainer_lite import distributed, iterators, optimizers, serializers, training
from chainer_lite.distributed import roll_call
from chainer_lite.kernels.cpu import threads
from chainer_lite.training import extensions
from tests.distributed import jobs, models
from tests.distributed.jobs import launch, needs_mpi, on_ranks
from tests.helpers import f32, link_of

pytestmark = needs_mpi

ENDINGS = {
    "exception": (lambda: {}["lost key"], "KeyError: 'lost key'\nThis is rank 1 of 3."),
    "exit": (lambda: sys.exit("no such data"), "no such data"),
    "early end": (sys.exit, "rank 1 is in its exit"),
    "death": (lambda: os.kill(os.getpid(), signal.SIGKILL), "Killed"),
}


def end_one_rank(comm):
    subgroup = comm.split(comm.rank > 0, comm.rank)
    if comm.rank == 1:
        ENDINGS[os.environ["ENDING"]][0]()
    if comm.rank == 2 and os.environ["ENDING"] != "early end":
        subgroup.allreduce_obj(1)
    comm.allreduce_obj(1)


@pytest.mark.parametrize("ending", ENDINGS)
def test_one_rank_ends_the_job(ending):
    status, output = launch(end_one_rank, 3, ENDING=ending)
    assert status != 0
    assert ENDINGS[ending][1] in output
    assert "passed" not in output


def fail_before_joining():
    if os.environ["PMI_RANK"] == "1":
        ENDINGS["exception"][0]()
    distributed.create_communicator()


def test_a_rank_that_fails_before_it_joins_ends_the_job():
    if "HYDRA" not in subprocess.getoutput(f"{jobs.MPIEXEC} --version"):
        pytest.skip("needs MPICH's launcher")
    status, output = launch(fail_before_joining, 2)
    assert status != 0
    assert "KeyError: 'lost key'\nThis is rank 1." in output


def catch_ctrl_c(comm):
    """Those that are interrupted wait in a roll call, which the last rank has not reached."""
    if comm.rank < comm.size - 1:
        with (
            mock.patch.object(roll_call, "_wait", side_effect=KeyboardInterrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            comm.allreduce_obj(1)
    comm.mpi_comm.barrier()


@on_ranks(3)
def test_ranks_that_catch_ctrl_c_can_exit(comm):
    catch_ctrl_c(finalized := comm.split(0, comm.rank))
    finalized.finalize()
    catch_ctrl_c(comm)


def train(comm, folder):
    """Everything here is different on each rank: the seed, the statistics and the extensions."""
    np.random.seed(comm.rank)
    shard = distributed.scatter_dataset(models.dataset(23), comm, shuffle=True)
    model = models.classifier(comm.rank, lazy=True, dropout=0.3)
    optimizer = distributed.create_multi_node_optimizer(optimizers.Adam(0.05), comm).setup(model)
    updater = training.StandardUpdater(iterators.SerialIterator(shard, 3), optimizer)
    trainer = training.Trainer(updater, (5, "epoch"), folder)
    trainer.extend(extensions.ExponentialShift("alpha", 0.5), trigger=(1, "epoch"))
    if comm.rank == 0:
        trainer.extend(extensions.LogReport())

    def fail_or_write(*args):  # just before this rank's checkpoint, which the others write
        if comm.rank == 1 and str(updater.iteration) == os.environ["LAST"]:
            while not (folder / f"job.0.{updater.iteration}").exists():
                pass
            ENDINGS[os.environ["ENDING"]][0]()
        write(*args)

    checkpointer = distributed.create_multi_node_checkpointer("job", comm, 2, 1)
    write, checkpointer._write = checkpointer._write, fail_or_write
    trainer.extend(checkpointer, trigger=(2, "iteration"))
    checkpointer.maybe_load(trainer, optimizer)
    print(f"starting at {updater.iteration}.", flush=True)
    trainer.run()
    serializers.save_npz(folder / f"result{comm.rank}.npz", updater)


@pytest.mark.parametrize(("ranks", "ending"), [(2, "death"), (3, "death"), (2, "exception")])
def test_a_job_resumes_exactly(ranks, ending, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert launch(train, ranks, whole, LAST="")[0] == 0
    for last, start in [("2", 0), ("10", 0), ("", 8)]:
        status, output = launch(train, ranks, broken, LAST=last, ENDING=ending)
        assert (status == 0) == (not last), output
        assert output.count(f"starting at {start}.") == ranks
        if last == "10":
            assert sorted(path.name for path in broken.glob("job.1.*")) == ["job.1.6", "job.1.8"]
    for rank in range(ranks):
        name = f"result{rank}.npz"
        with np.load(whole / name) as expected, np.load(broken / name) as actual:
            np.testing.assert_equal(dict(actual), dict(expected))
    assert all(path.suffix == ".incomplete" for path in broken.glob("job.*"))


@on_ranks(2)
def test_checkpoints_that_cannot_be_used(comm, folder):
    def load(comm):
        link = link_of(w=f32(0))
        distributed.create_multi_node_checkpointer("a.b", comm).maybe_load(link, path=folder)
        return link.w.item()

    checkpointer = distributed.create_multi_node_checkpointer("a.b", comm, path=folder)
    for iteration in (8, 9, 10):
        checkpointer.save(link_of(w=f32(iteration)), iteration)
    assert 0 < checkpointer.get_stats()["min"] <= checkpointer.get_stats()["max"]
    assert load(comm) == 10

    alone = comm.split(comm.rank, 0)
    with pytest.raises(ValueError, match="job of 2 ranks, but this one has 1"):
        load(alone)
    if comm.allreduce_obj(1) and comm.rank == 1:
        (file := folder / "a.b.1.10").write_bytes(file.read_bytes()[:200])
        with pytest.warns(UserWarning, match=r"a\.b\.1\.10.*before it is tried"):
            assert load(comm) == 9
        for file in folder.glob("a.b.1.*"):
            file.unlink()
    else:
        assert load(comm) == 9
    with pytest.raises(FileNotFoundError, match="none is whole on every rank"):
        load(comm)
    assert len(list(folder.glob("a.b.0.*"))) == 3


def count_threads():
    import threadpoolctl

    chainer_lite.functions.relu(np.ones(10**6))  # starts the threads
    distributed.create_communicator()
    counts = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    if pool := sys.modules.get("chainer_lite.kernels.cpu.native.pool"):
        counts.add(len(pool.pool()._workers) + 1)
    print(f"threads: {counts | {threads.thread_count()}}")


def test_ranks_share_the_cores_unless_told_otherwise():
    cores = threads.allowed_cores()
    assert launch(count_threads, 2)[1].count(f"threads: {{{max(cores // 2, 1)}}}") == 2
    told = launch(count_threads, 2, OMP_NUM_THREADS="2")[1]
    assert told.count(f"threads: {{{min(cores, 2)}}}") == 2


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("os.environ['OMPI_COMM_WORLD_SIZE'] = '4'", "launcher does not match"),
        ("sys.modules['mpi4py'] = None", "pip install '.[mpi]'"),
        ("os.environ['MPI4PY_LIBMPI'] = 'absent.so'", "pip install mpich"),
    ],
)
def test_a_wrong_installation_is_named(setup, message):
    code = f"import os, sys, chainer_lite as c; {setup}; c.distributed.create_communicator()"
    assert message in jobs.run(None, "-c", code)[1]


@on_ranks(3)
def test_nobody_waits_for_a_rank_that_has_left(comm):
    from mpi4py import MPI

    part = comm.split(0, comm.rank)
    if comm.rank == 1:
        comm.send_obj("first", 0, tag=1)
        comm.send(f32(2), 0, tag=2)
    elif comm.rank == 2:
        with pytest.raises(RuntimeError, match="cannot receive from rank 1, which has left"):
            comm.recv_obj(1)
        part.finalize()
    else:
        with pytest.raises(RuntimeError, match="without sending a message with the tag 3"):
            comm.recv(1, tag=3)
        assert comm.recv(1, tag=2) == 2  # what it has sent still arrives
        assert comm.recv_obj(MPI.ANY_SOURCE, status := MPI.Status()) == "first"
        assert (status.source, status.tag) == (1, 1)
        with pytest.raises(RuntimeError, match="all others have left"):
            part.recv_obj(MPI.ANY_SOURCE)


def send_to_a_rank_that_exits(comm):
    if comm.rank == 0:
        comm.send(np.zeros(10**7), 1, tag=0)


def test_a_send_that_nobody_will_receive_ends_the_job():
    status, output = launch(send_to_a_rank_that_exits, 2)
    assert status != 0
    assert "Cannot send to rank 1: it has left the job" in output
