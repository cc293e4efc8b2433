"""Several ranks give the weights of one process on the joined batch."""

import itertools
import sys

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, distributed, optimizers
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.kernels.arrays import buckets
from tests.compiling.twins import calls_of
from tests.distributed import models
from tests.distributed.jobs import on_ranks
from tests.helpers import assert_close, f32, host, link_of, ml_dtypes


def momentum(model, comm=None, **options):
    optimizer = optimizers.MomentumSGD(0.1)
    if comm is not None:
        optimizer = distributed.create_multi_node_optimizer(optimizer, comm, **options)
    optimizer.setup(model).add_hook(chainer_lite.optimizer_hooks.GradientClipping(1.0))
    return optimizer


def shard(batch, sizes, rank):
    start = sum(sizes[:rank])
    return [array[start : start + sizes[rank]] for array in batch]


@on_ranks(None, 2, 3)
def test_joined_batch(comm, device):
    all_sizes = [(4, 4, 4), (5, 2, 1), (3, 0, 2)]
    for lazy, sizes in itertools.product([False, True], [s[: comm.size] for s in all_sizes]):
        batches = [models.examples(sum(sizes), seed) for seed in range(4)]
        optimizer = momentum(reference := models.classifier(0, device, lazy=lazy))
        for batch in batches:
            optimizer.update(reference, *device.send(batch))

        model = distributed.links.create_mnbn_model(
            models.classifier(comm.rank, device, lazy=lazy), comm
        )
        optimizer = momentum(model, comm)
        for batch in batches:
            optimizer.update(model, *device.send(shard(batch, sizes, comm.rank)))
        models.assert_same_state(model, reference)
        models.assert_alike_on_all_ranks(comm, model)
        assert optimizer.t == 4


@on_ranks(2)
def test_loops_of_ones_own_and_compiled_steps(comm, device):
    def by_hand(optimizer, x, t):
        optimizer.target.cleargrads()
        (optimizer.target(x, t) * (len(x) * comm.size / 7)).backward(loss_scale=8.0)
        optimizer.update()

    def with_lossfun(optimizer, x, t):
        optimizer.update(optimizer.target, x, t)

    # Rank 0 goes on replaying while rank 1 traces another size.
    plan = [((3, 4), models.examples(7, seed)) for seed in range(7)]
    longer = [*plan, ((3, 2), models.examples(5))]
    compiled = [chainer_lite.compile(step, strict=True) for step in (by_hand, with_lossfun)]
    for step, batches in [(by_hand, plan), (compiled[0], plan), (compiled[1], longer)]:
        optimizer = momentum(reference := models.classifier(0, norm=False))
        joint = momentum(model := models.classifier(comm.rank, device, norm=False), comm)
        for sizes, batch in batches:
            with_lossfun(optimizer, *batch)
            step(joint, *device.send(shard(batch, sizes, comm.rank)))
        models.assert_same_state(model, reference)
    assert calls_of(compiled[1])[0] > 0


@on_ranks(2)
def test_plain_mean_when_there_is_no_batch_size(comm):
    x = np.ones((1 + 2 * comm.rank, 1), np.float32) * comm.rank
    for weighs, extra, expected in [(True, (), 0.75), (False, (), 0.5), (True, ([0] * 9,), 0.5)]:
        link = link_of(w=f32(0))
        optimizer = optimizers.SGD(1).setup(link)
        optimizer = distributed.create_multi_node_optimizer(
            optimizer, comm, weigh_by_batch_size=weighs
        )
        optimizer.update(lambda x, *_, w=link.w: -F.mean(x * w), x, *extra)
        assert_close(link.w, [expected])


@on_ranks(2)
def test_a_subclass_gets_its_arguments(comm):
    class WithRate(optimizers.SGD):
        def update(self, lossfun, *, rate):
            self.lr = rate
            super().update(lossfun)

    link = link_of(w=f32(0))
    optimizer = distributed.create_multi_node_optimizer(WithRate(), comm).setup(link)
    optimizer.update(lambda rate: F.sum(link.w * comm.rank), rate=3)
    assert_close(link.w, [-1.5])


@on_ranks(3)
def test_parameters_that_only_some_ranks_use(comm, device):
    np.random.seed(comm.rank)
    model = chainer_lite.ChainList(
        *[L.Linear(size, 1, nobias=True) for size in (1, None, None, 1, 1)]
    )
    everywhere, late, never, frozen, unused = model.to_device(device)
    optimizer = distributed.create_multi_node_optimizer(optimizers.SGD(1), comm).setup(model)
    frozen.disable_update()
    before = {link: host(link.W).copy() for link in (everywhere, frozen, unused)}
    x = device.send(f32(6).reshape(1, 1))

    optimizer.update(lambda: F.sum(everywhere(x) + frozen(x) * (comm.rank == 0)))
    optimizer.update(lambda: F.sum(late(x) if comm.rank == 1 else Variable(x) * 1))
    models.assert_alike_on_all_ranks(comm, model)
    assert_close(everywhere.W, before[everywhere] - 6)
    assert_close(late.W.grad, [[6 / comm.size]])
    assert_close(frozen.W, before[frozen], 0)
    assert_close(unused.W, before[unused], 0)
    assert never.W.array is None

    optimizer.update(lambda: F.sum(never(x * (1 + comm.rank))))
    models.assert_alike_on_all_ranks(comm, model)
    assert_close(never.W.grad, [[6 * np.mean(1 + np.arange(comm.size))]])


@on_ranks(2, 3)
def test_mean_gradient_in_buckets_and_16_bits(comm, device):
    buckets.BUCKET_BYTES = 256
    sums, add_up = [], comm._add_up
    comm._add_up = lambda array, activity: (sums.append(array.dtype), add_up(array, activity))
    values = np.random.default_rng(0).uniform(1, 2, (comm.size, 12, 5, 4))
    tolerances = {None: 1e-6, "float16": 2e-3} | ({"bfloat16": 2e-2} if ml_dtypes else {})
    for dtype, tolerance in tolerances.items():
        comm.set_config("allreduce_grad_dtype", dtype)
        link = link_of(**{f"p{i:02}": np.zeros((4, 5), np.float32) for i in range(14)})
        *params, partly, nowhere = link.to_device(device).params()
        for param, gradient in zip(params, values[comm.rank], strict=True):
            param.grad = device.send(gradient.astype(np.float32) * 30000).T  # float16 has no sum
        partly.grad = None if comm.rank else device.xp.full((4, 5), 3, np.float32)
        sums.clear()
        comm.multi_node_mean_grad(link)
        assert sums == [np.dtype(dtype or "float32")] * (2 if dtype else 4)
        for param, expected in zip(params, values.mean(axis=0), strict=True):
            assert param.grad.dtype == np.float32
            assert_close(param.grad, expected.T * 30000, tolerance)
        assert_close(partly.grad, np.full((4, 5), 3 / comm.size))
        assert nowhere.grad is None
    comm.multi_node_mean_grad(link, zero_fill=True)
    assert not nowhere.grad.any()


@on_ranks(2)
def test_loss_scale_reaches_a_rank_without_gradients(comm):
    link = link_of(w=np.zeros(1, np.float16))
    optimizer = distributed.create_multi_node_optimizer(optimizers.SGD(1), comm).setup(link)
    if comm.rank:
        F.sum(link.w * 4).backward(loss_scale=16.0)
    optimizer.update()
    assert link.w.array == -2

    optimizer.loss_scaling()
    with pytest.warns(UserWarning, match="step is skipped"):
        optimizer.update(lambda: F.sum(link.w * (np.inf if comm.rank else 1)))
    assert link.w.array == -2


@on_ranks(2)
def test_weights_that_only_rank_0_loads_and_steps_that_only_it_resumes(comm):
    pretrained = models.classifier(5)
    pretrained(*models.examples(4))
    optimizer = momentum(model := models.classifier(0), comm)
    if comm.rank == 0:
        model.copyparams(pretrained)
    optimizer.lr = 0
    assert optimizer.actual_optimizer.lr == 0
    with chainer_lite.using_config("train", False):
        optimizer.update(model, *models.examples(4))
    models.assert_same_state(model, pretrained, 0, 0)

    optimizer.setup(model).t = 9 * comm.rank
    with pytest.raises(RuntimeError, match="each rank must load"):
        optimizer.update()


@on_ranks(2)
def test_a_step_on_gpus_sends_nothing_through_the_host(comm, device):
    optimizer = momentum(model := models.classifier(0, device, norm=False), comm)
    batch = device.send(models.examples(4))
    optimizer.update(model, *batch)
    if hostgpu := sys.modules.get("tests.hostgpu"):
        hostgpu.machine.reset()
        optimizer.update(model, *batch)
        assert hostgpu.machine.launches.count("ncclAllReduce") == 1
        assert hostgpu.machine.copies_to_host == hostgpu.machine.synchronizations == 0
    # The same sum without NCCL.
    expected = [host(param.grad) for param in model.params()]
    distributed.create_communicator("naive").multi_node_mean_grad(model)
    for param, gradient in zip(model.params(), expected, strict=True):
        assert_close(param.grad, gradient)


@on_ranks(3)
def test_normalization_to_second_order(comm, device):
    def derivatives(link, x, gy):
        x = Variable(x)
        y = link(x)
        (gx,) = chainer_lite.grad([y], [x], [gy], enable_double_backprop=True)
        F.sum(gx**2).backward()
        return y, gx, x.grad

    sizes, rng = (1, 4, 2)[: comm.size], np.random.default_rng(0)
    # Raw moments would lose this variance.
    x, gy = rng.normal(1e7, 1, (sum(sizes), 2, 3)), rng.normal(size=(sum(sizes), 2, 3))
    options = {"dtype": np.float64, "initial_gamma": 2, "use_beta": False}
    reference = L.BatchNormalization(2, **options)
    link = distributed.links.MultiNodeBatchNormalization(2, comm, **options).to_device(device)
    expected = shard(map(host, derivatives(reference, x, gy)), sizes, comm.rank)
    actual = derivatives(link, *device.send(shard([x, gy], sizes, comm.rank)))
    for one, other in zip(actual, expected, strict=True):
        assert_close(one, other, 0, 1e-6)
    assert_close(comm.allreduce(link.gamma.grad), reference.gamma.grad)
    models.assert_same_state(link, reference, 1e-8, 0)
    with chainer_lite.using_config("train", False):
        if comm.rank == 0:  # it needs no other rank
            assert_close(link(device.send(x)), reference(x))


@on_ranks(2)
def test_accumulation_groups_and_a_moving_average(comm, device):
    def trained(model, batches, comm=None, **options):
        optimizer = momentum(model, comm)
        optimizer.add_group(model.predictor.head, lr=0.02)
        average = optimizer.add_moving_average(0.5)
        updater = chainer_lite.training.StandardUpdater(
            batches, optimizer, device=device, **options
        )
        for _ in range(3):
            updater.update()
        return optimizer, average

    batch = models.examples(11)
    reference, model = (models.classifier(seed, device, norm=False) for seed in (0, comm.rank))
    parts = [tuple(shard(batch, (4, 1, 3, 3), 2 * comm.rank + n)) for n in range(2)]
    optimizer, average = trained(model, parts, comm, accumulation_steps=2)
    with average.applied(), trained(reference, [batch])[1].applied():
        models.assert_same_state(model, reference)
    optimizer.add_group(model.predictor.conv, momentum=comm.rank / 2)
    with pytest.raises(RuntimeError, match="momentum of /predictor/conv/W is 0 on rank 0"):
        optimizer.update()
