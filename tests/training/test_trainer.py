import collections

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import links as L
from chainer_lite import training
from chainer_lite.training import extensions, triggers
from tests.helpers import f32
from tests.training.toy import optimizer_of, report_series, toy_trainer, watch


class Diary(training.Extension):
    def __init__(self, events, fails_in=None):
        self.events, self.fails_in = events, fails_in

    def note(self, event):
        self.events.append(f"{self.name} {event}")
        if event == self.fails_in:
            raise ValueError(event)

    def initialize(self, trainer):
        self.note("initialize")

    def __call__(self, trainer):
        self.note("call")

    def on_error(self, trainer, exc, tb):
        self.note("on_error")

    def finalize(self):
        self.note("finalize")


def test_order_names_and_counters(tmp_path):
    trainer, events = toy_trainer(ch, tmp_path / "new", (1, "epoch")), []
    trainer.extend(Diary(events), trigger=(2, "iteration"))
    trainer.extend(Diary(events), trigger=(2, "iteration"), priority=200)
    trainer.run()
    stages = ("initialize", "call", "finalize")
    assert events == [f"{name} {stage}" for stage in stages for name in ("Diary_1", "Diary")]
    optimizer = optimizer_of(trainer)
    assert (trainer.updater.iteration, optimizer.epoch, optimizer.target.w.item()) == (3, 1, -3)
    assert trainer.elapsed_time == trainer.elapsed_time > 0
    with pytest.raises(RuntimeError, match="only once"):
        trainer.run()


@pytest.mark.parametrize("stage", ["initialize", "call", "finalize"])
def test_everything_is_finalized_and_the_first_error_is_raised(stage, tmp_path):
    trainer, events = toy_trainer(ch, tmp_path), []
    for fails_in in (stage, "on_error", "finalize", None):
        trainer.extend(Diary(events, fails_in))
    with pytest.raises(ValueError, match=stage):
        trainer.run()
    assert events[-1] == "Diary_3 finalize"
    assert ("Diary_3 on_error" in events) == (stage != "finalize")


def test_ctrl_c_finalizes(tmp_path):
    def interrupt(trainer):
        raise KeyboardInterrupt

    trainer, events = toy_trainer(ch, tmp_path), []
    trainer.extend(training.make_extension(finalizer=lambda: events.append("done"))(interrupt))
    with pytest.raises(KeyboardInterrupt):
        trainer.run()
    assert events == ["done"]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda t: t.extend(extensions.LogReport), TypeError, "an instance"),
        (lambda t: t.extend(print, trigger=1), TypeError, "pair such as"),
        (lambda t: t.extend(print, trigger=(1, "epochs")), ValueError, "'epochs'"),
        (lambda t: t.extend(print, trigger=(0, "epoch")), ValueError, "positive"),
        (lambda t: t.get_extension("LogReport"), ValueError, "no extension"),
        (lambda t: training.StandardUpdater([], ch.optimizers.SGD()), RuntimeError, "setup"),
        (lambda t: (t.extend(extensions.StepShift("rl", 1, 1)), t.run()), AttributeError, "'rl'"),
        (lambda t: extensions.ExponentialShift("lr", -1), ValueError, "negative"),
        (lambda t: triggers.EarlyStoppingTrigger(mode="low"), ValueError, "mode"),
        (
            lambda t: (t.extend(print, trigger=triggers.MinValueTrigger("v")), t.run()),
            KeyError,
            "'v' was not reported",
        ),
    ],
)
def test_mistakes(mistake, error, message, tmp_path):
    with pytest.raises(error, match=message):
        mistake(toy_trainer(ch, tmp_path))


def test_shifting_adams_lr_says_what_to_shift():
    shift = extensions.ExponentialShift("lr", 0.5, optimizer=ch.optimizers.Adam())
    with pytest.raises(AttributeError, match="shift 'alpha'"):
        shift.initialize(None)


def test_a_schedule_that_reaches_zero_stays_at_its_target(tmp_path):
    trainer = toy_trainer(ch, tmp_path)
    trainer.extend(extensions.PolynomialShift("lr", 1, 4, target=0.3))
    rates = watch(trainer, lambda trainer: optimizer_of(trainer).lr)
    trainer.run()
    assert rates == [0.75, 0.5, *[0.3] * 6]


def test_nan_does_not_blind_a_trigger(tmp_path):
    stop = triggers.EarlyStoppingTrigger((1, "iteration"), "v", patience=2)
    trainer = toy_trainer(ch, tmp_path, stop)
    report_series(ch, trainer, [np.nan, 5, np.nan, 4, np.nan, 4, 0])
    bests = watch(trainer, trigger=triggers.MinValueTrigger("v", (1, "iteration")))
    trainer.run()
    assert (bests, trainer.updater.iteration) == ([2, 4], 6)


def test_time_trigger_does_not_catch_up():
    trigger = triggers.TimeTrigger(10)
    moments = [type("Trainer", (), {"elapsed_time": now}) for now in (5, 11, 19, 55, 56, 61)]
    assert list(map(trigger, moments)) == [False, True, False, True, False, True]


def test_evaluation_weights_a_short_last_batch(xp, capsys):
    pytest.importorskip("tqdm")
    model = L.Classifier(ch.Sequential(L.Linear(2, 2, initialW=np.eye(2)), ch.functions.dropout))
    device = -1 if xp is np else 0
    data = [(f32(1, 0), np.int32(t)) for t in (0, 0, 0, 0, 1)]
    iterator, hooked = ch.iterators.SerialIterator(data, 4, repeat=False, shuffle=False), []
    evaluator = extensions.Evaluator(
        iterator, model.to_device(device), device=device, eval_hook=hooked.append, progress_bar=True
    )
    for _ in range(2):
        result = evaluator()
        assert float(result["main/accuracy"]) == pytest.approx(0.8)
        assert float(result["main/loss"]) == pytest.approx(np.log1p(np.e) - 0.8)
    assert hooked == [evaluator] * 2
    assert "validation 100%" in capsys.readouterr().out
    with pytest.warns(UserWarning, match="would never end"):
        extensions.Evaluator(ch.iterators.SerialIterator(data, 4), model)


def test_a_list_of_batches_can_be_evaluated():
    model, t = L.Classifier(L.Linear(2, 2, initialW=np.eye(2))), np.int32(0)
    evaluator = extensions.Evaluator([[(f32(1, 0), t)], [(f32(0, 1), t)]], model)
    assert evaluator()["main/accuracy"] == 0.5
    evaluator.finalize()


def test_the_updater_moves_the_model_and_passes_dicts_as_keywords(xp):
    model, seen = L.Linear(1, 1, initialW=0), []

    def loss(x, scale):
        seen.append(type(x))
        return ch.functions.sum(model(x) * scale)

    iterator = ch.iterators.SerialIterator([{"x": f32(2), "scale": f32(3)}], 1, repeat=False)
    device, optimizer = -1 if xp is np else 0, ch.optimizers.SGD(1).setup(model)
    updater = training.StandardUpdater(
        iterator, optimizer, device=device, loss_func=loss, loss_scale=8
    )
    updater.update()
    assert (seen, model.xp, model.W.item(), optimizer._loss_scale) == ([xp.ndarray], xp, -6, 8)
    with pytest.raises(RuntimeError, match="repeat=True"):
        updater.update()


def test_divergence_is_named(tmp_path):
    trainer = toy_trainer(ch, tmp_path)
    trainer.extend(extensions.LinearShift("lr", (1, np.inf), (1, 2)))
    trainer.extend(extensions.FailOnNonNumber())
    with pytest.raises(RuntimeError, match="main/w holds NaN or infinity at iteration 3"):
        trainer.run()


def test_unchain_variables(tmp_path):
    trainer, y = toy_trainer(ch, tmp_path, (1, "iteration")), ch.Variable(f32(1)) * 2
    report_series(ch, trainer, [y])
    trainer.extend(extensions.unchain_variables())
    with ch.using_config("keep_graph_on_report", True):
        trainer.run()
    assert y.creator is None


def test_cosine_shift(tmp_path):
    trainer = toy_trainer(ch, tmp_path, (6, "iteration"))
    trainer.extend(extensions.CosineShift("lr", 5, init=9, target=1, warmup=2))
    rates = watch(trainer, lambda trainer: optimizer_of(trainer).lr, call_before_training=True)
    trainer.run()
    assert rates == pytest.approx([3, 6, 9, 7, 3, 1, 1])


def test_any_mapping_from_a_converter_is_keyword_arguments(tmp_path):
    trainer, seen = toy_trainer(ch, tmp_path, (1, "iteration")), []
    trainer.updater.converter = lambda batch, device: collections.UserDict(x=len(batch))
    trainer.updater.loss_func = lambda x: seen.append(x) or optimizer_of(trainer).target.w * 1
    trainer.run()
    assert seen == [2]
