"""A resumed run equals the unbroken one, bit for bit."""

import pytest

import chainer_lite as ch
from chainer_lite import serializers
from chainer_lite.serializers.npz import flatten
from chainer_lite.training import extensions, triggers
from tests.training.elaborate import elaborate_trainer, state_of
from tests.training.toy import optimizer_of, toy_trainer, watch

pytestmark = pytest.mark.filterwarnings(
    "ignore:The gradient of .* is not finite", "ignore::RuntimeWarning"
)


def test_from_every_iteration(tmp_path):
    whole, all_firings = elaborate_trainer(tmp_path, seed=0)
    whole.run()
    expected, last = state_of(whole), whole.updater.iteration
    assert last == 18
    assert optimizer_of(whole)._ever_overflowed
    for start in range(1, last + 1):
        resumed, firings = elaborate_trainer(tmp_path / "again", seed=start)
        serializers.load_npz(tmp_path / f"snapshot_iter_{start}", resumed)
        resumed.run()
        assert state_of(resumed) == expected, start
        assert firings == [[at for at in fired if at > start] for fired in all_firings]


def test_a_failed_load_leaves_the_whole_trainer_as_it_was(tmp_path):
    source, _ = elaborate_trainer(tmp_path, seed=0)
    source.run()
    arrays = flatten(source) | {"_random/python": 1}
    target, _ = elaborate_trainer(tmp_path, seed=1)
    before = state_of(target)
    with pytest.raises(ValueError, match="_random/python"):
        serializers.NpzDeserializer(arrays).load(target)
    assert state_of(target) == before


@pytest.mark.parametrize(("rate", "expected"), [(1.0, 0.25), (7.0, 7.0)])
def test_a_rate_that_the_user_changes_for_the_resumed_run_stays(rate, expected, tmp_path):
    def make(stop):
        trainer = toy_trainer(ch, tmp_path, (stop, "iteration"))
        trainer.extend(extensions.snapshot(autoload=True), trigger=(2, "iteration"))
        rates = watch(trainer, lambda trainer: optimizer_of(trainer).lr)
        trainer.extend(lambda t: setattr(optimizer_of(t), "lr", optimizer_of(t).lr / 2))
        return trainer, rates

    make(2)[0].run()
    trainer, rates = make(3)
    optimizer_of(trainer).lr = rate
    trainer.run()
    assert rates == [expected]


def test_once_trigger_may_fire_again_on_resume(tmp_path):
    for stop, expected in ((2, [1]), (4, [3])):
        trainer = toy_trainer(ch, tmp_path, (stop, "iteration"))
        trainer.extend(extensions.snapshot(autoload=True), trigger=(2, "iteration"))
        fired = watch(trainer, trigger=triggers.OnceTrigger(call_on_resume=True))
        trainer.run()
        assert fired == expected
