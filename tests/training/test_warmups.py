"""A warm-up beside another shift of the same attribute."""

import math

import pytest

import chainer_lite as ch
from chainer_lite.training import extensions as E
from chainer_lite.training import triggers
from tests.training.toy import optimizer_of, toy_trainer, watch

WARMUPS = {
    "warmup": lambda: E.WarmupShift("lr", 2, 3, 8),
    "linear": lambda: E.LinearShift("lr", (2, 8), (0, 3)),
}
DECAYS = {
    "cosine": (lambda: E.CosineShift("lr", 10), lambda t: 4 + 4 * math.cos(math.pi * t / 10)),
    "exponential": (lambda: E.ExponentialShift("lr", 0.5), lambda t: 8 / 2**t),
    "given init": (lambda: E.ExponentialShift("lr", 0.5, 16), lambda t: 16 / 2**t),
    "inverse": (lambda: E.InverseShift("lr", 1, 1), lambda t: 8 / (1 + t)),
    "linear": (lambda: E.LinearShift("lr", (8, 0), (3, 7)), lambda t: 8 - 2 * (t - 3)),
    "multistep": (lambda: E.MultistepShift("lr", 0.5, [5], None), lambda t: 8 if t < 5 else 4),
    "polynomial": (lambda: E.PolynomialShift("lr", 1, 8), lambda t: 8 - t),
    "step": (lambda: E.StepShift("lr", 0.5, 5), lambda t: 8 if t < 5 else 4),
}


def rates(out, stop, shifts):
    """The rate of each step that this run takes. The optimizer's own is 1."""
    trainer, seen = toy_trainer(ch, out, (stop, "iteration")), []
    for shift, trigger in shifts:
        trainer.extend(shift(), trigger=trigger)
    trainer.extend(E.snapshot(autoload=True), trigger=(1, "iteration"))
    optimizer_of(trainer).add_hook(lambda optimizer: seen.append(optimizer.lr), name="rate")
    trainer.run()
    return seen


def check(tmp_path, shifts, expected):
    """In one run, and in a run that is resumed after every step."""
    steps = len(expected)
    assert rates(tmp_path / "whole", steps, shifts) == pytest.approx(expected)
    resumed = [rates(tmp_path / "broken", stop + 1, shifts)[0] for stop in range(steps)]
    assert resumed == pytest.approx(expected)


@pytest.mark.parametrize("order", [1, -1], ids=["warm-up first", "decay first"])
@pytest.mark.parametrize("decay", DECAYS)
@pytest.mark.parametrize("warmup", WARMUPS)
def test_a_decay_goes_on_from_the_full_rate(warmup, decay, order, tmp_path):
    make, formula = DECAYS[decay]
    shifts = [(WARMUPS[warmup], None), (make, None)][::order]
    check(tmp_path, shifts, [2, 4, 6, *map(formula, (3, 4, 5, 6))])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("warmup", WARMUPS)
def test_a_decay_that_is_called_rarely(warmup, order, tmp_path):
    shifts = [(WARMUPS[warmup], None), (DECAYS["exponential"][0], (5, "iteration"))]
    check(tmp_path, shifts[::order], [2, 4, 6, 8, 8, 4, 4])


@pytest.mark.parametrize("order", [1, -1])
def test_a_warmup_that_is_called_rarely(order, tmp_path):
    shifts = [(WARMUPS["warmup"], (2, "iteration")), (DECAYS["polynomial"][0], None)]
    check(tmp_path, shifts[::order], [2, 2, 4, 4, 6, 6, 2, 1])


@pytest.mark.parametrize("order", [1, -1])
def test_a_warmup_whose_trigger_stops_early_does_not_hold_the_rate(order, tmp_path):
    shifts = [(WARMUPS["warmup"], lambda t: t.updater.iteration < 3), (DECAYS["step"][0], None)]
    check(tmp_path, shifts[::order], [2, 4, 6, 8, 8, 4])


def test_a_second_decay_does_not_start_from_the_resumed_rate(tmp_path):
    shifts = [(DECAYS["step"][0], (9, "iteration")), (DECAYS["exponential"][0], None)]
    check(tmp_path, shifts, [1, 1 / 2, 1 / 4, 1 / 8])


def test_a_decay_beside_the_warmup_of_a_cosine(tmp_path):
    trainer = toy_trainer(ch, tmp_path, (4, "iteration"))
    trainer.extend(E.CosineShift("lr", 100, warmup=3))
    trainer.extend(E.StepShift("lr", 0.5, 4), trigger=triggers.IntervalTrigger(1, "iteration"))
    seen = watch(trainer, lambda trainer: optimizer_of(trainer).lr, call_before_training=True)
    trainer.run()
    assert seen == [0.25, 0.5, 0.75, 1, 0.5]


def at(*iterations):
    return lambda trainer: trainer.updater.iteration in iterations


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("trigger", [None, at(1, 2, 3)], ids=["interval", "function"])
@pytest.mark.parametrize("milestone", [1, 2, 3])
@pytest.mark.parametrize("warmup", WARMUPS)
def test_a_decay_during_the_warmup_holds_from_its_end(warmup, milestone, trigger, order, tmp_path):
    shifts = [(WARMUPS[warmup], trigger), (DECAYS["exponential"][0], at(milestone, 5))]
    check(tmp_path, shifts[::order], [2, 4, 6, 4, 4, 2])


def test_the_decay_that_was_called_last_takes_over(tmp_path):
    decays = [(DECAYS["exponential"][0], at(2)), (DECAYS["polynomial"][0], at(1))]
    check(tmp_path, [(WARMUPS["warmup"], None), *decays], [2, 4, 6, 4, 4])


# The next values are Chainer 7.8.1's.


@pytest.mark.parametrize("warmup", WARMUPS)
def test_a_late_rise_is_no_warmup(warmup, tmp_path):
    shifts = [(WARMUPS[warmup], at(3, 4, 5)), (DECAYS["exponential"][0], at(1))]
    check(tmp_path, shifts, [2, 1, 1, 4, 6, 8, 8])


@pytest.mark.parametrize(
    ("span", "when", "expected"),
    [
        ((0, 2), [at(1, 2), at(3, 4, 5, 6)], [4, 6, 4, 6, 8, 8, 8]),
        ((2, 4), [None, None], [4, 4, 4, 6, 8, 8, 8]),
    ],
)
def test_one_cycle_stays_at_its_end(span, when, expected, tmp_path):
    shifts = [
        lambda: E.LinearShift("lr", (8, 4), (0, 2)),
        lambda: E.LinearShift("lr", (4, 8), span),
    ]
    check(tmp_path, list(zip(shifts, when, strict=True)), expected)
