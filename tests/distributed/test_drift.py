"""The ranks keep the same weights, or all of them raise."""

import random

import numpy as np
import pytest

import chainer_lite
from chainer_lite import datasets, distributed, iterators, optimizer_hooks, optimizers, training
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.distributed import models
from tests.distributed.jobs import on_ranks
from tests.helpers import assert_close, copy_state, f32, host, link_of


def sgd(model, comm, lr=1.0, **options):
    return distributed.create_multi_node_optimizer(optimizers.SGD(lr), comm, **options).setup(model)


def step(optimizer):
    optimizer.update(lambda: F.sum(optimizer.target.w * 1))


def step_by_hand(optimizer, loss):
    optimizer.target.cleargrads()
    loss.backward()
    optimizer.update()


@on_ranks(2)
def test_noise_is_shared_and_the_global_generators_stay_each_ranks_own(comm, device):
    def noise(xp, shape, *_):
        drawn.append(np.random.rand() + random.random())  # as a loader's thread may, at any time
        return xp.random.randn(*shape)

    def log(optimizer):
        drawn.append(np.random.rand() + random.random())

    for is_compiled in (False, True):
        drawn = []
        np.random.seed(comm.rank), random.seed(comm.rank)
        optimizer = sgd(link := link_of(w=np.zeros(4000, np.float32)).to_device(device), comm)
        optimizer.add_hook(optimizer_hooks.GradientNoise(0.25, noise))
        optimizer.add_hook(log)
        link.w.update_rule.add_hook(optimizer_hooks.GradientNoise(1e-4))
        take = chainer_lite.compile(step, strict=True) if is_compiled else step
        for _ in range(9):
            take(optimizer)
        models.assert_alike_on_all_ranks(comm, link)
        assert host(link.w).std() == pytest.approx(3, rel=0.1)  # nine independent draws
        assert len(set(comm.allreduce_obj(drawn))) == 2 * 2 * 9


@on_ranks(2)
def test_a_hook_that_draws_each_ranks_own_numbers_is_caught(comm):
    def langevin(rule, param):
        param.array += np.float32(np.random.rand())

    np.random.seed(comm.rank)
    optimizer = sgd(link := link_of(w=f32(0)), comm)
    link.w.update_rule.add_hook(langevin, timing="post")
    with pytest.raises(RuntimeError, match=r"drifted apart.*generator of its own"):
        step(optimizer)


@on_ranks(2)
def test_all_weights_are_compared_before_a_checkpoint_and_at_the_end(comm, folder):
    def spoil(trainer):
        link.w.array[4321] += comm.rank

    for period in (6, 100, None):
        optimizer = sgd(link := link_of(w=np.ones(10**4, np.float32)), comm, 0)
        updater = training.StandardUpdater(
            iterators.SerialIterator(f32(1), 1),
            optimizer,
            loss_func=lambda x: F.sum(link.w * 1),
        )
        trainer = training.Trainer(updater, (7, "iteration"), folder)
        trainer.extend(spoil, trigger=(5, "iteration"))
        checkpointer = distributed.create_multi_node_checkpointer("run", comm)
        if period:
            trainer.extend(checkpointer, trigger=(period, "iteration"))
        with pytest.raises(RuntimeError, match="drifted apart: /w"):
            trainer.run()
        assert (updater.iteration, checkpointer.get_stats()) == (min(period or 7, 7), None)


@on_ranks(2)
def test_uneven_batches_give_the_gradient_of_the_joined_one(comm, device):
    rng = np.random.default_rng(0)
    all_x, all_t = rng.normal(size=(7, 3, 2)).astype("f"), rng.integers(-1, 2, (7, 3), np.int32)
    part = slice(2, 7) if comm.rank else slice(2)

    def tokens(x, t, **options):
        return F.softmax_cross_entropy(model(x.reshape(-1, 2)), t.reshape(-1), **options)

    def update(optimizer, loss, x, t):
        optimizer.update(loss, x, t)

    model = L.Linear(2, 2).to_device(device)
    for loss in (
        tokens,
        lambda x, t: tokens(x, t, normalize=False),
        lambda x, t: tokens(x, t) + 0.1 * F.sum(model.W**2) + F.sum(model.b**2) / 2,
        lambda x, t: F.mean(model(x, n_batch_axes=2) ** 2) + F.mean(abs(model.W)),
        lambda x, t: (
            (F.sum(model(x[:, 0]) ** 2) + F.gaussian_kl_divergence(*[model(x[:, 1])] * 2)) / len(x)
        ),
        lambda x, t: sum(F.sum(model(row) ** 2) for row in x) / len(x),
        lambda x, t: F.sigmoid_cross_entropy(model(x, n_batch_axes=2)[..., 0], t),
    ):
        optimizer, compiled = sgd(model, comm, 0), chainer_lite.compile(update, strict=True)
        for take in (update, *[compiled] * 5):
            all_t = np.roll(all_t, 1, 0)  # each rank's count of labels changes
            take(optimizer, loss, *device.send((all_x[part], all_t[part])))
            actual = host(model.W.grad).copy()
            model.cleargrads()
            loss(*device.send((all_x, all_t))).backward()
            assert_close(actual, model.W.grad, 1e-5, 1e-6)


@on_ranks(3)
def test_settings_that_differ_are_named_before_the_step(comm):
    changes = {
        "lr is 1 on rank 0, but 0.5 on rank 2": lambda o, w: setattr(o, "lr", 0.5),
        "lr of /w is not set": lambda o, w: setattr(w.update_rule.hyperparam, "lr", 3),
        "enabled of /v": lambda o, w: o.target.disable_update(),
        "requires_grad of /w": lambda o, w: setattr(w, "requires_grad", False),
        "hook WeightDecay": lambda o, w: o.add_hook(optimizer_hooks.WeightDecay(0.1)),
        "loss scale": lambda o, w: o.set_loss_scale(4),
    }
    for message, change in changes.items():
        optimizer = sgd(link := link_of(w=f32(0), v=f32(0)), comm)
        step(optimizer)
        if comm.rank == 2:
            change(optimizer, link.w)
        with pytest.raises(RuntimeError, match=f"would drift apart.*{message}"):
            optimizer.update(lambda link=link: F.sum(link.w + link.v))
        assert link.w.item() == -1

    optimizer, log = sgd(link := link_of(w=f32(0)), comm), []
    if comm.rank == 0:
        optimizer.add_hook(lambda o: log.append(o.t), "log")
    step(optimizer)
    assert (link.w.item(), log) == (-1, [] if comm.rank else [0])

    F.sum(link.w * 1).backward(loss_scale=1.0 + comm.rank)
    with pytest.raises(RuntimeError, match="different loss scales"):
        comm.multi_node_mean_grad(link)


@on_ranks(2)
def test_a_schedule_on_one_rank(comm, folder):
    batches = iterators.SerialIterator(models.dataset(4), 2)
    updater = training.StandardUpdater(batches, sgd(models.classifier(0), comm, 0.5))
    trainer = training.Trainer(updater, (3, "epoch"), folder)
    if comm.rank == 0:
        trainer.extend(training.extensions.ExponentialShift("lr", 0.5), trigger=(1, "epoch"))
    with pytest.raises(RuntimeError, match=r"lr is 0\.25 on rank 0, but 0\.5 on rank 1"):
        trainer.run()


@on_ranks(2)
def test_any_other_cause_shows_in_the_weights(comm, device):
    def steps_until_noticed(where, amount):
        optimizer = sgd(link := link_of(w=np.ones(10**4, np.float32)).to_device(device), comm, 0)
        for _ in range(12):
            step(optimizer)
        link.w.array[where] += comm.rank * amount
        for count in range(1, 5):
            try:
                step(optimizer)
            except RuntimeError as error:
                return count, str(error)
        models.assert_alike_on_all_ranks(comm, link)
        return None, host(link.w).max()

    count, message = steps_until_noticed(slice(None), 1e-3)
    assert count == (1 if device.xp is np else 4)
    assert "drifted apart: /w differs between rank 0 and rank 1" in message
    assert steps_until_noticed(4321, 1e-3)[0] == 4
    assert steps_until_noticed(slice(None), 2e-7) == (None, 1)  # as another processor rounds


@on_ranks(2)
def test_lazy_parameters_get_every_ranks_gradient(comm, device):
    def loss(model, rank):
        x = device.send(f32(1, 2 + rank).reshape(1, 2))
        return F.sum(model(x) + model(x))

    def by_hand(optimizer):
        step_by_hand(optimizer, loss(optimizer.target, comm.rank))

    def with_lossfun(optimizer):
        optimizer.update(loss, optimizer.target, comm.rank)

    def in_a_later_step(optimizer):
        optimizer.update(lambda: chainer_lite.Variable(device.send(f32(0))) * 1)
        with_lossfun(optimizer)

    seen = set()
    for way in (by_hand, by_hand, with_lossfun, in_a_later_step):
        np.random.seed(comm.rank)
        model = chainer_lite.Sequential(L.Linear(3), L.LSTM(None, 2)).to_device(device)
        initializer = model[0].W.initializer
        way(sgd(model, comm, 0))
        models.assert_alike_on_all_ranks(comm, model)
        assert model[0].W.initializer is initializer
        assert len(np.unique(host(model[1].lateral.W))) == 16
        seen.add(host(model[0].W).tobytes())

        actual = [host(param.grad).copy() for param in model.params()]
        model.cleargrads()
        for rank in range(2):
            model[1].reset_state()
            (loss(model, rank) / 2).backward()
        for gradient, param in zip(actual, model.params(), strict=True):
            assert_close(gradient, param.grad, 1e-4, 1e-6)
    assert len(seen) == 4


@on_ranks(2)
def test_gradients_of_other_weights_are_refused(comm):
    optimizer = sgd(link := link_of(w=f32(0)), comm)
    link.w.array += 5 * (comm.rank == 0)
    with pytest.raises(RuntimeError, match=r"different weights.*bcast_data"):
        step_by_hand(optimizer, F.sum(link.w**2))
    step_by_hand(optimizer, F.sum(link.w**2))
    assert link.w.item() == -5

    with link.init_scope():
        link.added = chainer_lite.Parameter(f32(3 + comm.rank))
    optimizer.update(lambda: F.sum(link.added**2))
    assert link.added.item() == -3


@on_ranks(2)
def test_a_frozen_parameter_gets_no_gradient(comm):
    optimizer = sgd(link := link_of(w=f32(0), frozen=f32(2)), comm)
    link.frozen.requires_grad = False
    optimizer.update(lambda: F.sum(link.w * link.frozen))
    assert (link.w.item(), link.frozen.item(), link.frozen.grad) == (-2, 2, None)

    link.frozen.requires_grad = comm.rank == 1
    F.sum(link.w * link.frozen).backward()
    with pytest.raises(RuntimeError, match="frozen is frozen on only some"):
        comm.multi_node_mean_grad(link)
    assert comm.rank or link.frozen.grad is None


@on_ranks(2)
def test_only_means_over_the_batch_are_weighed_by_default(comm):
    def stepped(loss, **options):
        link = link_of(w=f32(0))
        x = np.full((1 + 2 * comm.rank, 1), comm.rank, np.float32)
        sgd(link, comm, **options).update(lambda x: loss(x * link.w), x)
        return link.w.item()

    def labels(y):
        return np.ones(y.shape, np.int32)

    assert stepped(lambda y: 2 * F.mean(y) - F.sum(y) / len(y)) == pytest.approx(-3 / 4)
    assert stepped(lambda y: F.mean_squared_error(y, y.array + 1)) == pytest.approx(2 * 3 / 4)
    assert stepped(lambda y: F.sigmoid_cross_entropy(y, labels(y))) == pytest.approx(3 / 8)
    for of_sums in (F.sum, lambda y: sum(map(F.mean, y)) * 1, lambda y: F.mean(F.sum(y, 0))):
        with pytest.raises(ValueError, match=r"lengths \[1, 3\].*weigh_by_batch_size"):
            stepped(of_sums)
        assert stepped(of_sums, weigh_by_batch_size=False) == -3 / 2


@on_ranks(2)
def test_unseeded_shards_and_splits_are_the_same_after_resuming(comm):
    def start(seed):
        np.random.seed(seed + comm.rank)
        parts = datasets.split_dataset_random(range(40), 30)
        train, held_out = [
            distributed.scatter_dataset(x, comm, shuffle=x is parts[0]) for x in parts
        ]
        return iterators.SerialIterator(train, 4), held_out

    (first, held_out), (second, held_out_2) = start(0), start(2)
    assert first.dataset[:] != start(2)[0].dataset[:]
    copy_state(first, second)
    assert (second.dataset[:], held_out_2[:]) == (first.dataset[:], held_out[:])
