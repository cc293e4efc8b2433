"""Plain parameters are updated together. Whatever a user attached to one must still be called."""

from unittest import mock

import numpy as np
import pytest

import chainer_lite
from chainer_lite import optimizers
from tests.helpers import assert_close, link_of


def freeze_by_subclass_of_parameter(param):
    param.__class__ = type("Frozen", (chainer_lite.Parameter,), {"update": lambda self: None})


def freeze_by_subclass_of_rule(param):
    class Frozen(type(param.update_rule)):
        def update_core_cpu(self, param):
            pass

        update_core_gpu = update_core_cpu

    param.update_rule = Frozen()


FREEZERS = [
    freeze_by_subclass_of_parameter,
    freeze_by_subclass_of_rule,
    lambda param: setattr(param, "update", lambda: None),
    lambda param: setattr(param, "update_rule", None),
    lambda param: setattr(param.update_rule, "update", lambda param: None),
    lambda param: setattr(param.update_rule, "update_core", lambda param: None),
    lambda param: vars(param.update_rule).update(update_core_cpu=id, update_core_gpu=id),
    lambda param: setattr(param.update_rule, "enabled", False),
    lambda param: setattr(param.update_rule.hyperparam, "lr", 0),
    lambda param: param.update_rule.add_hook(lambda rule, param: param.grad.fill(0)),
]


def three_parameters(optimizer, device):
    link = link_of(**{name: device.xp.zeros(3, "f") for name in "abc"})
    for param in link.params():
        param.grad = device.xp.ones(3, "f")
    optimizer.setup(link)
    return link


@pytest.mark.parametrize("freeze", FREEZERS)
def test_one_parameter_among_plain_ones(freeze, device):
    optimizer = optimizers.MomentumSGD(0.5)
    link = three_parameters(optimizer, device)
    freeze(link.b)
    optimizer.update()
    assert [float(param.array[0]) for param in link.params()] == [-0.5, 0, -0.5]


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (chainer_lite.Parameter, "update"),
        (chainer_lite.UpdateRule, "update"),
        (chainer_lite.UpdateRule, "update_core"),
        (type(optimizers.SGD().create_update_rule()), "update_core_cpu"),
    ],
)
def test_a_patched_class(owner, name):
    optimizer = optimizers.SGD()
    three_parameters(optimizer, chainer_lite.get_device(-1))
    with mock.patch.object(owner, name) as method:
        optimizer.update()
    assert method.call_count == 3


@pytest.mark.parametrize("has_hook", [False, True])
def test_a_gradient_that_is_a_view_of_its_parameter(has_hook):
    W = np.random.rand(300, 300)
    link = link_of(W=W.copy())
    optimizer = optimizers.SGD(0.5).setup(link)
    if has_hook:
        link.W.update_rule.add_hook(lambda rule, param: None)
    link.W.grad = link.W.array.T
    optimizer.update()
    assert_close(link.W.array, W - 0.5 * W.T)


def test_each_parameter_has_its_own_step_count(device):
    optimizer = optimizers.Adam(alpha=1, eps=0)
    link = three_parameters(optimizer, device)
    link.b.update_rule.t = 10**6  # too late for the correction of the averages' bias
    optimizer.update()
    assert_close(link.b.array, np.full(3, -0.1 / 0.001**0.5))
    for param in (link.a, link.c):
        assert_close(param.array, np.full(3, -1))
