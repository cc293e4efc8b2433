"""Several batches for one step give the step of their union."""

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import iterators, optimizers, training
from chainer_lite import links as L
from chainer_lite.training import extensions
from tests.compiling.twins import calls_of
from tests.distributed import models
from tests.helpers import assert_close, link_of

RNG = np.random.default_rng(0)
X = RNG.normal(size=(23, 3, 4)).astype("f")
T = RNG.integers(-1, 3, (23, 4)).astype("i")
T[:2] = T[12:18] = -1  # a first batch with no label, and a whole step


class OpaqueMean(ch.Function):
    def forward(self, inputs):
        return (inputs[0].mean(keepdims=True).reshape(()),)

    def backward(self, inputs, gradients):
        return (inputs[0] * 0 + gradients[0] / inputs[0].size,)


def masked_mean(y, t):
    mask = (t >= 0).astype("f")
    return F.sum(y[:, 0] ** 2 * mask) / max(float(mask.sum()), 1e-9)


LOSSES = {
    "examples": lambda y, t, W: F.mean(y**2),
    "divided sum": lambda y, t, W: 0.5 * F.sum(y**2) / len(y) + F.mean_squared_error(y, y * 0 + 1),
    "one by one": lambda y, t, W: sum(F.mean(row**2) for row in y) / len(y),
    "sums one by one": lambda y, t, W: sum(F.sum(row**2) for row in y) / len(y),
    "mixup": lambda y, t, W: 0.3 * F.mean(y**2) + 0.7 * F.mean(y),
    "tokens": lambda y, t, W: F.softmax_cross_entropy(y, t),
    "tokens and a penalty": lambda y, t, W: F.softmax_cross_entropy(y, t) + 0.1 * F.sum(W * W),
    "class weights": lambda y, t, W: F.softmax_cross_entropy(
        y, t, class_weight=y.xp.asarray([0, 1, 2], "f")
    ),
    "unnormalized": lambda y, t, W: F.softmax_cross_entropy(y, t, normalize=False),
    "sigmoid": lambda y, t, W: F.sigmoid_cross_entropy(y[:, 0], t.clip(-1, 1)),
    "mask": lambda y, t, W: masked_mean(y, t),
}


def trainer_of(loss, size, out, *, stream=True, device=-1, scale=None, stop=2, **options):
    np.random.seed(0)
    model = L.Convolution1D(3, 3, 1)
    optimizer = optimizers.MomentumSGD(0.1).setup(model)
    optimizer.add_hook(ch.optimizer_hooks.GradientClipping(0.5))
    if scale is not None:
        optimizer.loss_scaling(**scale)

    def loss_func(x, t):
        ch.report({"loss": (value := loss(model(x), t, model.W))}, model)
        return value

    batches = [(X[i : i + size], T[i : i + size]) for i in range(0, len(X), size)]
    if not stream:
        batches = iterators.SerialIterator(ch.datasets.TupleDataset(X, T), size)
    updater = training.StandardUpdater(
        batches, optimizer, device=device, loss_func=loss_func, **options
    )
    trainer = training.Trainer(updater, (stop, "epoch"), out)
    trainer.extend(extensions.LogReport(trigger=(1, "iteration")))
    return trainer


def outcome(trainer):
    np.random.seed(1)
    updater, progress = trainer.updater, []
    trainer.extend(lambda _: progress.append(updater.is_new_epoch), name="progress")
    trainer.run()
    optimizer = updater.get_optimizer("main")
    losses = [entry.get("main/loss") for entry in trainer.get_extension("LogReport").log]
    return optimizer.target.W, np.array(losses), (progress, optimizer.t, optimizer.epoch)


def assert_same(trainer, reference):
    (W, losses, counts), expected = outcome(trainer), outcome(reference)
    assert_close(W, expected[0], 1e-4, 1e-6)
    assert_close(losses, expected[1], 1e-4, 1e-6)
    assert counts == expected[2]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("name", LOSSES)
def test_three_batches_are_one_of_three_times_the_size(name, stream, tmp_path):
    options = {"loss": LOSSES[name], "stream": stream}
    accumulated = trainer_of(size=2, out=tmp_path / "a", accumulation_steps=3, **options)
    assert_same(accumulated, trainer_of(size=6, out=tmp_path / "b", **options))


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("scale", [None, {"scale": 64}, {}])
def test_with_loss_scaling_compiling_and_a_short_last_step(scale, compile, device, tmp_path):
    options = {"loss": LOSSES["tokens and a penalty"], "device": device, "scale": scale}
    accumulated = trainer_of(size=2, out=tmp_path, accumulation_steps=5, compile=compile, **options)
    assert_same(accumulated, trainer_of(size=10, out=tmp_path / "b", **options))
    assert not compile or calls_of(accumulated.updater._take_step)[0] >= 16


def test_batch_weight_says_what_the_graph_hides(tmp_path):
    def loss(y, t, W):
        return F.sum(y[:, 0] ** 2 * ((t >= 0) / max((t >= 0).sum(), 1)).astype("f"))

    options = {"accumulation_steps": 2, "batch_weight": lambda x, t: (t >= 0).sum()}
    assert_same(trainer_of(loss, 3, tmp_path, **options), trainer_of(loss, 6, tmp_path / "b"))


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda y, t, W: F.sum(y**2), "divided by 1"),
        (lambda y, t, W: F.sum(y**2) / 2, "divided by 2"),
        (lambda y, t, W: F.gaussian_kl_divergence(y, y), "needs a loss that is a mean"),
        (lambda y, t, W: F.softmax_cross_entropy(y, t) + F.mean(y), "no weighting"),
        (lambda y, t, W: OpaqueMean()(y**2), "cannot see"),
        (lambda y, t, W: F.sqrt(F.mean(y**2)), "cannot see"),
        (lambda y, t, W: F.mean(F.softmax_cross_entropy(y, t)), "cannot see"),
        (lambda y, t, W: F.mean(F.stack([F.softmax_cross_entropy(y, t)] * 2)), "cannot see"),
        (lambda y, t, W: -F.sum(y[:, 0] * (t >= 0)) / F.sum((t >= 0).astype("f")), "cannot see"),
        (lambda y, t, W: F.forget(lambda y: F.softmax_cross_entropy(y, t), y), "cannot see"),
        (lambda y, t, W: F.mean(y[:, 0] * (t >= 0)) / float((t >= 0).mean()), "scaled by"),
    ],
)
def test_a_loss_that_cannot_be_joined_is_refused(loss, message, tmp_path):
    size = 1 if message == "divided by 1" else 3  # a multiple of which is every divisor
    updater = trainer_of(loss, size, tmp_path, accumulation_steps=2).updater
    with pytest.raises(RuntimeError, match=message):
        updater.update()
    assert updater.get_optimizer("main").t == 0


def test_an_update_core_that_passes_it_by_is_refused():
    class Own(training.StandardUpdater):
        def update_core(self):
            pass

    optimizer = optimizers.SGD().setup(link_of(w=np.ones(1)))
    with pytest.raises(RuntimeError, match="does not reach"):
        Own([X], optimizer, accumulation_steps=2).update()
    with pytest.raises(ValueError, match="positive integer"):
        Own([X], optimizer, accumulation_steps=0)


@pytest.mark.parametrize("stream", [True, False])
def test_resuming(stream, tmp_path):
    def make(out):
        return trainer_of(LOSSES["tokens"], 2, out, stream=stream, accumulation_steps=5, scale={})

    whole = make(tmp_path)
    whole.extend(extensions.snapshot(), trigger=(1, "iteration"))
    whole.run()
    for start in range(1, whole.updater.iteration):
        resumed = make(tmp_path / str(start))
        resumed.extend(extensions.snapshot(), trigger=(1, "iteration"))
        ch.serializers.load_npz(tmp_path / f"snapshot_iter_{start}", resumed)
        resumed.run()
        np.testing.assert_equal(models.state(resumed.updater), models.state(whole.updater))


def test_reports_keep_their_kind_and_a_graph_can_be_drawn(tmp_path):
    def loss(y, t, W):
        ch.report({"pair": (float(len(y)), 10), "text": "a"})
        return F.mean(y)

    trainer = trainer_of(loss, 20, tmp_path, accumulation_steps=2)
    trainer.extend(extensions.DumpGraph("main/loss"))
    trainer.run()
    assert "Convolution" in (tmp_path / "cg.dot").read_text()
    assert (trainer.observation["pair"], trainer.observation["text"]) == ((11.5, 20), "a")
    assert isinstance(trainer.observation["main/loss"], ch.Variable)
