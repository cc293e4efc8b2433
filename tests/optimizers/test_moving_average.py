"""The moving average of the weights."""

import pickle

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite import optimizers, serializers
from chainer_lite.training import extensions
from tests.compiling.twins import calls_of
from tests.distributed import models
from tests.helpers import BFLOAT16, assert_close, copy_state, host, link_of


def descend(optimizer, slope=1.0):
    params = list(optimizer.target.params(include_uninit=False))
    optimizer.update(lambda: sum(F.sum(p) for p in params) * slope)


def averaged(average, model):
    with average.applied():
        return models.state(model)


@pytest.mark.parametrize("compiled", [False, True])
def test_weights_and_statistics_follow_the_formula(compiled, device):
    model = models.classifier(0, device)
    optimizer = optimizers.MomentumSGD(0.1).setup(model)
    average, expected = optimizer.add_moving_average(0.75), models.state(model)

    def step(x, t):
        optimizer.update(model, x, t)

    step = ch.compile(step, strict=True) if compiled else step
    for number in range(6):
        step(*device.send(models.examples(4, number)))
        for key, value in (trained := models.state(model)).items():
            is_current = key.endswith("N") or (number == 0 and "avg_" in key)
            expected[key] = value if is_current else 0.75 * expected[key] + 0.25 * value
        for key, value in averaged(average, model).items():
            assert_close(value, expected[key], 1e-5, 1e-6)
        np.testing.assert_equal(models.state(model), trained)
    assert not compiled or calls_of(step)[0] >= 3


def test_frozen_tied_lazy_and_resized_parameters(xp):
    link = link_of(frozen=xp.zeros(1), w=xp.zeros(1), lazy=0.0)
    with link.init_scope():
        link.tied = link.w
    link.lazy.to_device(link.w.device)
    link.frozen.requires_grad = False
    optimizer = optimizers.SGD(1.0).setup(link)
    average = optimizer.add_moving_average(0.5)
    descend(optimizer)
    assert len(average._averages) == 1
    link.frozen.requires_grad, link.lazy.array = True, xp.zeros(1)
    descend(optimizer)
    state = {key: value.item() for key, value in averaged(average, link).items()}
    assert state == {"frozen": -0.5, "lazy": -0.5, "tied": -2.5, "w": -2.5}
    link.lazy.array = xp.full(2, 7.0)
    assert averaged(average, link)["lazy"].tolist() == [7, 7]


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16])
def test_small_changes_of_a_16_bit_weight_add_up(dtype, device):
    link = link_of(w=device.send(np.ones(3, dtype)))
    optimizer = optimizers.SGD(1.0).setup(link)
    average = optimizer.add_moving_average(0.9999)
    for number in range(300):
        descend(optimizer, -1.0 * (number == 0))
    assert_close(averaged(average, link)["w"], [2 - 0.9999**300] * 3, 4e-3)
    assert host(link.w).tolist() == [2] * 3


@pytest.mark.filterwarnings("ignore:.*is not finite", "ignore::RuntimeWarning")
def test_a_skipped_step_does_not_count(device):
    link = link_of(w=device.xp.zeros(1, "f"))
    optimizer = optimizers.SGD(1.0).setup(link)
    optimizer.loss_scaling()
    average = optimizer.add_moving_average(0.5)
    for slope in (np.inf, 1.0, np.inf, 1.0):
        descend(optimizer, slope)
    assert (optimizer.t, averaged(average, link)["w"].item()) == (2, -1.25)


@pytest.mark.gpu
def test_it_moves_with_the_model():
    optimizer = optimizers.SGD(1.0).setup(link := link_of(w=np.zeros(1, "f")))
    average = optimizer.add_moving_average(0.5)
    descend(optimizer)
    link.to_device(0)
    descend(optimizer)
    assert averaged(average, link)["w"].item() == -1.25


def test_refusals():
    optimizer = optimizers.SGD(1.0).setup(link := link_of(w=np.zeros(1)))
    with pytest.raises(ValueError, match="less than 1"):
        optimizer.add_moving_average(1)
    descend(optimizer)
    average = optimizer.add_moving_average(0.5)
    with pytest.warns(UserWarning, match="seen no step"):
        averaged(average, link)
    descend(optimizer)
    for act in (descend, models.state):
        with pytest.raises(RuntimeError, match="has the averaged weights"), average.applied():
            act(optimizer)
    assert (link.w.item(), optimizer.t) == (-2, 2)
    with pytest.raises(TypeError, match="snapshot_object"):
        extensions.WithMovingAverage(average, extensions.snapshot())


@pytest.mark.parametrize("kind", ["npz", "hdf5"])
def test_it_is_saved_with_the_optimizer(kind, tmp_path):
    def make():
        model = ch.Sequential(L.Linear(3), L.BatchNormalization(axis=0), F.tanh, L.Linear(1), F.sum)
        optimizer = optimizers.Adam(0.1).setup(model)
        return optimizer, optimizer.add_moving_average(0.5)

    x = np.random.rand(4, 2).astype("f")
    (source, average), (target, loaded) = make(), make()
    source.update(source.target, x)
    average.decay = 0.75
    getattr(serializers, f"save_{kind}")(tmp_path / "file", source)
    getattr(serializers, f"load_{kind}")(tmp_path / "file", target)
    copy_state(source.target, target.target)
    twin, pickled = pickle.loads(pickle.dumps((source, average)))
    for optimizer in (source, target, twin):
        optimizer.update(optimizer.target, x)
    expected = averaged(average, source.target)
    np.testing.assert_equal(averaged(loaded, target.target), expected)
    np.testing.assert_equal(averaged(pickled, twin.target), expected)


def test_a_trainer_evaluates_saves_and_resumes_it(tmp_path):
    def run(out, stop):
        optimizer = optimizers.SGD(1.0).setup(link := link_of(w=np.zeros(1)))
        average, data = optimizer.add_moving_average(0.5), [np.ones(1)]
        updater = ch.training.StandardUpdater(data, optimizer, loss_func=lambda x: link.w * x)
        trainer = ch.training.Trainer(updater, (stop, "epoch"), tmp_path / out)
        evaluator = extensions.Evaluator(
            data, link, eval_func=lambda x: ch.report({"w": link.w.item()}, link)
        )
        for extension in (evaluator, extensions.snapshot_object(link, "average.npz")):
            trainer.extend(extensions.WithMovingAverage(average, extension))
        trainer.extend(extensions.snapshot(autoload=True))
        trainer.run()
        with np.load(tmp_path / out / "average.npz") as file:
            return link.w.item(), trainer.observation["validation/main/w"], file["w"].item()

    run("broken", 2)
    assert run("broken", 3) == run("whole", 3) == (-3, -2.125, -2.125)


def test_it_outlives_a_second_setup_and_keeps_what_is_written_to_it(xp):
    link = link_of(w=xp.zeros(2, "f"))
    average = (optimizer := optimizers.SGD(1).setup(link)).add_moving_average(0.5)
    for _ in range(2):
        optimizer.setup(link).update(lambda: F.sum(link.w))
    with average.applied():
        link.w.array[1] = 7
    assert link.w.array.tolist() == [-2, -2]
    with average.applied():
        assert link.w.array.tolist() == [-1.25, 7]
