"""Sending objects and arrays, with and without gradients."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, distributed
from chainer_lite import functions as F
from chainer_lite.distributed import functions as D
from tests.distributed import models
from tests.distributed.jobs import on_ranks
from tests.helpers import assert_close, host, ml_dtypes


@on_ranks(None, 3)
def test_objects_and_subgroups(comm):
    rank, size = comm.rank, comm.size
    assert (comm.mpi_comm.rank, comm.intra_rank, comm.intra_size) == (rank, rank, size)
    assert (comm.inter_rank, comm.inter_size) == (0, 1)
    assert comm.bcast_obj({"from": rank}, root=size - 1) == {"from": size - 1}
    assert comm.gather_obj(str(rank)) == (None if rank else list("012"[:size]))
    assert comm.allreduce_obj([rank]) == list(range(size))
    if rank:
        comm.send_obj(f"from {rank}", 0, tag=rank)
        comm.send((np.ones(2), np.arange(rank)), 0, 7)
    for other in range(1, size) if rank == 0 else ():
        assert [x.tolist() for x in comm.recv(other, 7)] == [[1, 1], list(range(other))]
        assert comm.recv_obj(other) == f"from {other}"

    group = comm.split(rank % 2, -rank)
    assert group.allreduce_obj([rank]) == list(range(rank % 2, size, 2))[::-1]
    group.finalize()
    with pytest.raises(RuntimeError, match="finalized"):
        group.allreduce_obj(1)


def array_of(rank, other=0):
    return np.arange(2.0 * (rank + 1)).reshape(2, -1).T + 10 * other


@on_ranks(None, 2, 3)
def test_arrays(comm, device):
    def same(actual, expected):
        for y, wanted in zip(actual, expected, strict=True):
            assert device.is_array_supported(y)
            assert_close(y, wanted)
            y += 1  # it is the caller's own

    rank, ranks, last = comm.rank, range(comm.size), comm.size - 1
    x, xs = device.send(array_of(rank)), device.send([array_of(rank, other) for other in ranks])
    same([comm.bcast(x, last)], [array_of(last)])
    same(comm.allgather(x), map(array_of, ranks))
    same(comm.gather(x, last) or (), map(array_of, ranks if rank == last else ()))
    same([comm.scatter(xs if rank == last else None, last)], [array_of(last, rank)])
    same(comm.alltoall(xs), [array_of(other, rank) for other in ranks])
    same([x, *xs], [array_of(rank), *[array_of(rank, other) for other in ranks]])
    for dtype in ["int32", "float16", "float32", "float64", *["bfloat16"] * bool(ml_dtypes)]:
        total = comm.allreduce(device.send((array_of(2) + rank).astype(dtype)).T)
        assert total.dtype == dtype
        assert_close(total, array_of(2).T * comm.size + sum(ranks))
    assert comm.allreduce(rank) == sum(ranks)


@on_ranks(2)
def test_bad_calls_raise_and_leave_the_job_usable(comm):
    x = np.ones(comm.rank + 1)
    for error, message, call in [
        (RuntimeError, r"in allreduce of float64 \(2,\)", lambda: comm.allreduce(x)),
        (RuntimeError, "in bcast with root 1", lambda: comm.bcast(x, comm.rank)),
        (RuntimeError, "in gather", lambda: (comm.gather if comm.rank else comm.allgather)(x)),
        (ValueError, "from 0 to 1, but is 2", lambda: comm.gather(x, 2)),
        (ValueError, "each of 2 ranks, not 1", lambda: comm.alltoall([x])),
        (TypeError, r"Pass its `\.array`", lambda: comm.allreduce(Variable(x))),
        (TypeError, "not bool", lambda: comm.allreduce(x > 0)),
        (ValueError, "no setting 'speed'", lambda: comm.set_config("speed")),
        (ValueError, "float type", lambda: comm.set_config("allreduce_grad_dtype", "int8")),
        (ValueError, "no communicator 'fast'", lambda: distributed.create_communicator("fast")),
        (TypeError, "result of create_communicator", lambda: D.allgather(x, comm)),
        (ValueError, "W differs", lambda: comm.bcast_data(chainer_lite.links.Linear(len(x), 1))),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert comm.allreduce_obj(1) == 2


@on_ranks(3)
def test_bcast_data_brings_lazy_parameters_and_statistics(comm, device):
    source = models.classifier(0, device, lazy=True)
    source(*device.send(models.examples(5)))
    model = models.classifier(1, device, lazy=comm.rank == 1) if comm.rank else source.copy("copy")
    comm.bcast_data(model)
    models.assert_same_state(model, source, 0, 0)
    assert all(param.device == device for param in model.params())


# For each collective: what a rank calls, and what that gives rank r if rank q's inputs are xs[q].
COLLECTIVES = [
    (lambda c, xs: D.allgather(c, xs[0]), lambda xs, r: [x[0] for x in xs]),
    (lambda c, xs: D.allgather(c, xs[0])[:1], lambda xs, r: [xs[0][0]]),
    (lambda c, xs: D.alltoall(c, xs), lambda xs, r: [x[r] for x in xs]),
    (lambda c, xs: [D.bcast(c, xs[0] if c.rank == 1 else None, 1)], lambda xs, r: [xs[1][0]]),
    (lambda c, xs: [D.scatter(c, None if c.rank else xs)], lambda xs, r: [xs[0][r]]),
    (
        lambda c, xs: D.gather(c, xs[0], 1) if c.rank == 1 else [D.gather(c, xs[0], 1)],
        lambda xs, r: [x[0] for x in xs] if r == 1 else [],
    ),
]


def loss_of(ys, rank):
    return sum(F.sum(F.sin(y * (rank + i + 1))) for i, y in enumerate(ys))


@on_ranks(2, 3)
def test_gradients_are_those_of_the_summed_loss_in_one_process(comm, device):
    rank, ranks = comm.rank, range(comm.size)
    for collective, reference in COLLECTIVES:
        everyones = [[Variable(array_of(q, r) / 7) for r in ranks] for q in ranks]
        xs = [Variable(device.send(x.array.copy())) for x in everyones[rank]]
        sum(loss_of(reference(everyones, r), r) for r in ranks).backward()
        ys = collective(comm, xs)
        for y, expected in zip(ys, reference(everyones, rank), strict=False):
            assert_close(y, expected)
        loss_of(ys, rank).backward()
        for x, expected in zip(xs, everyones[rank], strict=True):
            assert (x.grad is None) or x.device.is_array_supported(x.grad)
            gradients = [
                0 * expected.array if v.grad is None else host(v.grad) for v in (x, expected)
            ]
            assert_close(*gradients, atol=1e-12)


@on_ranks(2)
def test_second_derivative_and_an_input_that_needs_no_gradient(comm):
    everyones = [Variable(array_of(1, rank) / 7) for rank in range(2)]
    gxs = chainer_lite.grad(
        [sum(loss_of(everyones, r) for r in range(2))], everyones, None, enable_double_backprop=True
    )
    sum(F.sum(gx**2) for gx in gxs).backward()

    x = Variable(everyones[comm.rank].array)
    loss = loss_of(D.allgather(comm, x), comm.rank)
    (gx,) = chainer_lite.grad([loss], [x], enable_double_backprop=True)
    F.sum(gx**2).backward()
    assert_close(x.grad, everyones[comm.rank].grad)

    x.cleargrad()
    F.sum(F.concat(D.allgather(comm, x if comm.rank else x.array))).backward()
    assert x.grad is None if comm.rank == 0 else (x.grad == 2).all()


@on_ranks(2)
def test_communication_is_refused_inside_vmap_and_jvp(comm):
    link = distributed.links.MultiNodeBatchNormalization(2, comm, dtype=np.float64)
    x = np.random.default_rng(comm.rank).random((3, 2))
    for function in (link, lambda x: D.allgather(comm, x), lambda x: D.bcast(comm, x)):
        with pytest.raises(RuntimeError, match="cannot run inside vmap or jvp"):
            chainer_lite.vmap(function)(np.stack([x, x]))
        with pytest.raises(RuntimeError, match="cannot run inside vmap or jvp"):
            chainer_lite.jvp(function, [x], [x])
    assert not link.avg_mean.any()

    for function in (link, lambda x: F.concat(D.allgather(comm, x), 0) ** 2):
        rows = chainer_lite.jacobian(lambda s, f=function: f(x * s[:, None]))(np.ones(3))
        y, pull_back = chainer_lite.vjp(lambda s, f=function: f(x * s[:, None]), np.ones(3))
        weights = np.arange(y.size, dtype=float).reshape(y.shape)
        assert_close(np.tensordot(weights, rows), pull_back(weights)[0], 1e-9, 1e-9)
