"""The fused step does what `param.update()` would, and yields to whatever a user attaches."""

import copy
import pickle
from unittest import mock

import numpy as np
import pytest

import chainer_lite
from chainer_lite import optimizer_hooks, optimizers
from tests.helpers import assert_close, host, link_of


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
@pytest.mark.parametrize("steps", [0, 3])
def test_one_parameter_among_fusable_ones(freeze, steps, device):
    optimizer = optimizers.SGD(0.5)
    link = three_parameters(optimizer, device)
    for _ in range(steps):
        optimizer.update()
    freeze(link.b)
    optimizer.update()
    assert [float(param.array[0]) + steps / 2 for param in link.params()] == [-0.5, 0, -0.5]


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (chainer_lite.Parameter, "update"),
        (chainer_lite.UpdateRule, "update"),
        (chainer_lite.UpdateRule, "update_core"),
        (type(optimizers.SGD().create_update_rule()), "update_core_cpu"),
    ],
)
@pytest.mark.parametrize("steps", [0, 3])
def test_a_patched_class(owner, name, steps):
    optimizer = optimizers.SGD()
    three_parameters(optimizer, chainer_lite.get_device(-1))
    for _ in range(steps):
        optimizer.update()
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


def rule(optimizer):
    return optimizer.target.b.update_rule


def add_parameter(optimizer):
    optimizer.target.add_param("c", 2, initializer=1)
    optimizer.target.c.to_device(optimizer.target.a.device)
    optimizer.target.c.update_rule = optimizer.create_update_rule()


def ones(optimizer, size):
    return optimizer.target.b.xp.ones(size, "f")


CHANGES = {
    "rate": lambda o: setattr(o, "alpha", 0.5),
    "one rate": lambda o: setattr(rule(o).hyperparam, "alpha", 0.5),
    "formula": lambda o: setattr(o, "adabound", True),
    "count": lambda o: setattr(rule(o), "t", 50),
    "state": lambda o: rule(o).state.update(m=ones(o, 1)),
    "equal state": lambda o: rule(o).state.update(m=rule(o).state["m"].copy()),
    "array": lambda o: setattr(o.target.b, "array", ones(o, 2)[::2]),
    "rule": lambda o: setattr(o.target.b, "update_rule", optimizers.SGD().create_update_rule()),
    "disabled": lambda o: setattr(rule(o), "enabled", False),
    "frozen": lambda o: setattr(o.target.b, "requires_grad", False),
    "parameter": add_parameter,
    "hook": lambda o: o.add_hook(optimizer_hooks.WeightDecay(1)),
    "hook of a rule": lambda o: rule(o).add_hook(optimizer_hooks.WeightDecay(1)),
    "override": lambda o: setattr(o, "is_safe_to_update", mock.Mock(return_value=False)),
    "copy": copy.deepcopy,
    "pickle": lambda o: pickle.loads(pickle.dumps(o)),
}


def trained(device, size, change, before_step):
    link = link_of(a=np.ones((size, size), "f"), b=np.ones(1, "f")).to_device(device)
    optimizer = optimizers.Adam(0.1).setup(link)
    for step in range(9):
        if step == 4:
            optimizer = change(optimizer) or optimizer
        link = optimizer.target
        link.cleargrads()
        loss = (link.a.T**2).sum() if step == 2 else (link.a**2).sum() + (link.b**3).sum()
        loss.backward(loss_scale=8 if step == 7 else None)
        before_step(optimizer)
        optimizer.update()
    states = [x for param in link.params() for x in (param.update_rule.state or {}).values()]
    return [np.array(optimizer.t), *map(host, [*(param.array for param in link.params()), *states])]


@pytest.mark.parametrize("size", [40, 190])  # with Numba: one call for all, and one for each
@pytest.mark.parametrize("change", CHANGES)
def test_a_reused_plan_takes_the_steps_of_a_new_one_and_of_the_plain_path(change, size, device):
    reused = trained(device, size, CHANGES[change], lambda optimizer: None)
    new = trained(device, size, CHANGES[change], lambda o: setattr(o, "_fused_steps", ()))
    with mock.patch("chainer_lite.optimizers.gradient_method.is_fusable", return_value=False):
        plain = trained(device, size, CHANGES[change], lambda optimizer: None)
    for got, exact, close in zip(reused, new, plain, strict=True):
        np.testing.assert_array_equal(got, exact)
        assert_close(got, close, atol=1e-6)


@pytest.mark.parametrize("change", ["rate", "one rate", "hook", "hook of a rule", "frozen"])
def test_a_plan_is_reused_while_only_numbers_change(change, device):
    optimizer = optimizers.Adam()
    link = three_parameters(optimizer, device)
    CHANGES[change](optimizer)
    optimizer.update()
    plans = list(optimizer._fused_steps)
    optimizer.alpha = 0.25
    link.a.grad = link.a.grad * 2
    optimizer.update()
    assert plans
    assert list(optimizer._fused_steps) == plans


def test_a_users_update_sees_the_parameters_before_it_updated(device):
    optimizer, seen = optimizers.SGD(1), []
    link = three_parameters(optimizer, device)
    link.b.update = lambda: seen.append((float(link.a.array[0]), float(link.c.array[0])))
    for _ in range(3):
        optimizer.update()
    assert seen == [(-1, 0), (-2, -1), (-3, -2)]


def test_a_shared_rule_counts_a_step_for_each_parameter(device):
    optimizer = optimizers.SGD(1)
    link = three_parameters(optimizer, device)
    link.a.update_rule = link.b.update_rule = optimizers.SGDRule(lr=2)
    for _ in range(3):
        optimizer.update()
    assert [param.update_rule.t for param in link.params()] == [6, 6, 3]
    assert [float(param.array[0]) for param in link.params()] == [-6, -6, -3]


def test_the_cleared_gradient_of_a_disabled_parameter_becomes_zero_at_every_step(device):
    optimizer = optimizers.Adam()
    link = three_parameters(optimizer, device)
    link.b.update_rule.enabled = False
    for _ in range(4):
        link.b.cleargrad()
        optimizer.update()
        assert_close(link.b.grad, np.zeros(3))


@pytest.mark.parametrize("size", [10, 200])
@pytest.mark.parametrize("rate", [None, "fast", [0.1], 1j])
def test_a_hyperparameter_that_is_no_number_is_shown_and_changes_no_weight(rate, size):
    link = link_of(a=np.ones((size, size), "f"))
    optimizer = optimizers.MomentumSGD(rate).setup(link)
    link.a.grad = np.ones((size, size), "f")
    with pytest.raises((TypeError, ValueError), match=r"needs real numbers.*lr="):
        optimizer.update()
    assert (link.a.array == 1).all()


@pytest.mark.parametrize("size", [4, 200])
@pytest.mark.parametrize("on_rules", [False, True])
@pytest.mark.parametrize("source", ["weights", "transposed", "other weights", "one", "views"])
def test_a_hook_is_right_for_gradients_that_share_memory(source, on_rules, size, device):
    start = np.random.default_rng(0).standard_normal((3, size, size), "f")
    link = link_of(a=start[0].copy(), b=start[1].copy()).to_device(device)
    a, b, g = link.a.array, link.b.array, link.xp.array(start[2])
    link.a.grad, link.b.grad = gradients = {
        "weights": (a, b),
        "transposed": (a.T, b.T),
        "other weights": (b, a),
        "one": (g, g),
        "views": (g[:], g[::-1]),
    }[source]
    expected = [host(w) - (host(x) + 0.5 * host(w)) for w, x in zip((a, b), gradients, strict=True)]
    optimizer = optimizers.SGD(1).setup(link)
    for owner in [link.a.update_rule, link.b.update_rule] if on_rules else [optimizer]:
        owner.add_hook(optimizer_hooks.WeightDecay(0.5))
    optimizer.update()
    for param, weights in zip(link.params(), expected, strict=True):
        assert_close(param.array, weights, atol=1e-6)


@pytest.mark.parametrize(
    "change", [lambda v: v.resize((10, 10), refcheck=False), lambda v: v.setflags(write=False)]
)
def test_a_state_that_is_changed_in_place_is_refused(change):
    link = link_of(a=np.ones((200, 200), "f"))
    optimizer = optimizers.MomentumSGD().setup(link)
    link.a.grad = np.ones((200, 200), "f")
    for _ in range(3):
        optimizer.update()
    change(link.a.update_rule.state["v"])
    with pytest.raises(ValueError, match=r"broadcast|read-only"):
        optimizer.update()
