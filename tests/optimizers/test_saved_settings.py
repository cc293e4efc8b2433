"""An optimizer that is saved alone keeps the hyperparameters that have changed."""

import numpy as np
import pytest

from chainer_lite import functions as F
from chainer_lite import optimizer_hooks, optimizers, serializers
from tests.helpers import f32, link_of


def start(lr=0.1, size=1):
    optimizer = optimizers.MomentumSGD(lr).setup(link_of(a=f32(1), b=np.ones(size, "f")))
    optimizer.add_hook(clipping := optimizer_hooks.GradientClipping(5))
    return optimizer, clipping


def step(optimizer):
    optimizer.update(lambda: F.sum(optimizer.target.a))


@pytest.fixture(params=["npz", "hdf5", "safetensors"])
def transfer(request, tmp_path):
    def save_and_load(source, target):
        getattr(serializers, f"save_{request.param}")(tmp_path / "state", source)
        getattr(serializers, f"load_{request.param}")(tmp_path / "state", target)
        return target

    return save_and_load


def test_changed_numbers_come_back_through_several_resumes(transfer):
    saved, clipping = start()
    step(saved)
    saved.lr, clipping.threshold = np.float32(2**-10), 2
    saved.target.b.update_rule.hyperparam.lr = 0.5
    for _ in range(2):
        resumed, clipping = start()
        step(saved := transfer(saved, resumed))
        rates = [param.update_rule.hyperparam.lr for param in saved.target.params()]
        assert (rates, saved.momentum, clipping.threshold) == ([2**-10, 0.5], 0.9, 2)


@pytest.mark.parametrize("sets_it_again", [False, True])
def test_a_rate_that_was_set_before_the_first_step(sets_it_again, transfer):
    (saved, _), (resumed, _) = start(), start()
    saved.lr = 0.05
    step(saved)
    saved.lr = 0.001
    if sets_it_again:
        resumed.lr = 0.05
    assert transfer(saved, resumed).lr == 0.001


def test_a_rate_that_is_chosen_for_the_resumed_run_stays(transfer):
    saved, _ = start()
    step(saved)
    saved.lr = 0.001
    assert transfer(saved, start(lr=0.3)[0]).lr == 0.3


def test_a_load_that_fails_later_leaves_the_rate(transfer):
    class Run:
        def __init__(self, size):
            self.optimizer, self.extra = start()[0], np.zeros(size)

        def serialize(self, serializer):
            self.optimizer.serialize(serializer["optimizer"])
            serializer("extra", self.extra)

    saved, resumed = Run(1), Run(2)
    saved.optimizer.lr = 0.001
    with pytest.raises(ValueError, match="shape"):
        transfer(saved, resumed)
    assert resumed.optimizer.lr == 0.1
