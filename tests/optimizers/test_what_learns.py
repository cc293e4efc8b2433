"""Freezing, models that change after `setup`, several optimizers, and misnamed settings."""

import collections
import copy
import functools
import pickle
import types

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Chain, ChainList, Sequential, Variable, optimizer_hooks, optimizers
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.helpers import BFLOAT16, assert_close, f32, link_of


def pair(size=1):
    return Chain(base=L.Parameter(np.ones(size, "f")), head=L.Parameter(np.ones(size, "f")))


def total(model):
    return sum(F.sum(param) for param in model.params())


def set_requires_grad(link, value):
    for param in link.params():
        param.requires_grad = value


WAYS_TO_FREEZE = {
    "disable_update": (chainer_lite.Link.disable_update, chainer_lite.Link.enable_update),
    "requires_grad": tuple(functools.partial(set_requires_grad, value=v) for v in (False, True)),
}
freezing = pytest.mark.parametrize(("freeze", "thaw"), WAYS_TO_FREEZE.values(), ids=WAYS_TO_FREEZE)


@pytest.mark.parametrize("wrap", [lambda f: f, chainer_lite.compile(strict=True)])
@pytest.mark.parametrize("clear", ["cleargrads", "zerograds"])
def test_a_parameter_that_needs_no_gradient_has_none(wrap, clear):
    model = pair()
    optimizer = optimizers.MomentumSGD(1, momentum=0).setup(model)

    @wrap
    def step(x):
        getattr(model, clear)()
        F.sum((model.base.W + model.head.W) * x).backward()
        optimizer.update()

    for needs_gradient in (True, False, True):
        model.base.W.requires_grad = needs_gradient
        for _ in range(4):
            step(f32(1))
            assert (model.base.W.grad is not None) == needs_gradient
    assert (model.base.W.item(), model.head.W.item()) == (1 - 8, 1 - 12)


def test_no_gradient_is_computed_behind_frozen_layers():
    class Unreached(chainer_lite.FunctionNode):
        def forward(self, inputs):
            return inputs

        def backward(self, indexes, grad_outputs):
            raise AssertionError

    model = pair()
    model.base.W.requires_grad = False
    F.sum(Unreached().apply((model.base.W * 3,))[0] * model.head.W).backward()
    assert (model.base.W.grad, model.head.W.grad) == (None, 3)


def test_only_a_leaf_can_be_frozen():
    with pytest.raises(RuntimeError, match="Only a leaf"):
        (Variable(f32(1)) * 2).requires_grad = False


@freezing
@pytest.mark.parametrize("size", [1, 20_000])
@pytest.mark.parametrize("when", ["before setup", "after setup", "after a step"])
def test_freezing_and_thawing(freeze, thaw, when, size):
    model = pair(size)
    if when == "before setup":
        freeze(model.base)
    optimizer = optimizers.SGD(1).setup(model)
    taken = 3 * (when == "after a step")
    for _ in range(taken):
        optimizer.update(total, model)
    if when != "before setup":
        freeze(model.base)
    for _ in range(5):
        optimizer.update(total, model)
    assert_close(model.base.W, [1 - taken] * size)
    thaw(model.base)
    optimizer.update(total, model)
    assert_close(model.base.W, [-taken] * size)
    assert_close(model.head.W, [-5 - taken] * size)


@freezing
def test_momentum_and_decay_leave_a_frozen_parameter_alone(freeze, thaw):
    model = pair()
    optimizer = optimizers.AdamW(0.1, weight_decay_rate=0.1).setup(model)
    optimizer.update(total, model)
    freeze(model.base)
    before = model.base.W.item()
    optimizer.update(total, model)
    model.base.W.update()
    assert model.base.W.item() == before > model.head.W.item()


@freezing
def test_hooks_leave_out_frozen_parameters(freeze, thaw):
    def note(rule, param):
        seen.append(param)

    note.call_for_each_param, seen, model = True, [], pair()
    optimizer = optimizers.SGD(1).setup(model)
    optimizer.add_hook(optimizer_hooks.GradientClipping(1))
    optimizer.add_hook(note)
    freeze(model.base)
    optimizer.update(lambda: F.sum(1000 * model.base.W + 0.5 * model.head.W))
    assert_close(model.head.W, [0.5])
    assert [param is model.head.W for param in seen] == [True]


def test_a_hook_sees_a_frozen_parameters_gradient_without_the_loss_scale():
    model, seen = pair(), []
    optimizer = optimizers.SGD().setup(model)
    optimizer.loss_scaling(scale=8)
    optimizer.add_hook(lambda _: seen.append(model.base.W.grad.item()))
    model.base.disable_update()
    optimizer.update(total, model)
    assert seen == [1]


@pytest.mark.parametrize("size", [1, 20_000])
@pytest.mark.parametrize(
    "make",
    [
        lambda old: L.Parameter(np.ones_like(old.W.array)),
        lambda old: old.copy("copy"),
        lambda old: pickle.loads(pickle.dumps(old)),
    ],
    ids=["new", "copied", "unpickled"],
)
@pytest.mark.parametrize("how", ["append", "replace"])
def test_a_parameter_that_comes_after_setup_is_trained(how, make, size):
    model = ChainList(*[L.Parameter(np.ones(size, "f")) for _ in range(2)])
    optimizer = optimizers.MomentumSGD(1, momentum=0.5).setup(model)
    for _ in range(2):
        optimizer.update(total, model)
    new = make(model[0])
    start = new.W.array.copy()
    model[1 if how == "replace" else 2 :] = [new]
    optimizer.lr = 2
    optimizer.update(total, model)
    assert_close(new.W, start - 2)  # at today's rate, and with no momentum yet
    assert_close(model[0].W, [1 - 1 - 1.5 - 2.75] * size)


def test_a_sharing_copy_that_is_added_gets_a_rule_of_its_own():
    model = ChainList(L.Parameter(f32(1)))
    optimizer = optimizers.Adam().setup(model)
    model.append(model[0].copy("share"))
    optimizer.update(total, model)
    assert [link.W.update_rule.t for link in model] == [1, 1]


def test_a_late_parameter_keeps_a_rule_or_a_freeze_that_it_was_given():
    model = ChainList(L.Parameter(f32(1)))
    optimizer = optimizers.SGD(1).setup(model)
    model.extend([L.Parameter(f32(1)), L.Parameter(f32(1))])
    model[1].W.update_rule = optimizers.SGD(10).create_update_rule()
    model[2].disable_update()
    optimizer.update(total, model)
    assert [link.W.item() for link in model] == [0, -9, 1]


@pytest.mark.parametrize("size", [1, 20_000])
@pytest.mark.parametrize("duplicate", [lambda x: x, copy.deepcopy])
def test_two_optimizers_on_one_link_keep_their_rates_and_states(duplicate, size):
    link = link_of(a=np.zeros(size, "f"))
    first = optimizers.MomentumSGD(1, momentum=0.5).setup(link)
    link.a.update_rule.hyperparam.lr = 2
    second = optimizers.MomentumSGD(100, momentum=0.25).setup(link)
    link, first, second = duplicate((link, first, second))
    moves = []
    for optimizer in (first, first, second, first, second, second):
        before = link.a.array[0]
        optimizer.update(total, link)
        moves.append(before - link.a.array[0])
    assert_close(np.array(moves), [2, 3, 100, 3.5, 125, 131.25])


def test_a_rule_that_the_user_assigns_stays_with_its_optimizer():
    link = link_of(a=f32(0))
    first = optimizers.SGD(1).setup(link)
    link.a.update_rule = optimizers.SGD(10).create_update_rule()
    second = optimizers.SGD(100).setup(link)
    first.update(total, link)
    assert link.a.item() == -10
    second.update(total, link)
    link.disable_update()
    first.update(total, link)
    assert link.a.item() == -110


def test_a_disabled_rule_concerns_only_its_own_optimizer():
    link = link_of(a=f32(0), b=f32(0))
    first = optimizers.SGD(1).setup(link)
    link.a.update_rule.enabled = False
    second = optimizers.SGD(10).setup(link)
    link.b.update_rule.enabled = False
    first.update(total, link), second.update(total, link)
    assert (link.a.item(), link.b.item()) == (-10, -1)


def test_a_first_update_of_a_frozen_model_is_reported():
    (model := pair()).disable_update()
    with pytest.warns(UserWarning, match="All parameters are frozen"):
        optimizers.SGD().setup(model).update(total, model)


def test_an_overflow_in_a_frozen_parameter_skips_no_step():
    (model := pair()).base.disable_update()
    optimizer = optimizers.SGD(1).setup(model)
    optimizer.loss_scaling()
    optimizer.update(lambda: F.sum(model.base.W * np.inf + model.head.W))
    assert model.head.W.item() == 0


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_hyperparameters_are_pickled(protocol):
    hyperparam = optimizers.SGD(3).setup(pair()).hyperparam
    assert pickle.loads(pickle.dumps(hyperparam, protocol)).get_dict() == {"lr": 3}


HOLDERS = {
    "attribute": lambda link: link,
    "parameter": lambda link: link.W,
    "nested lists": lambda link: [[1, (link,)]],
    "dict of sets": lambda link: {"a": {link}},
    "deque": lambda link: collections.deque([link]),
    "namespace": lambda link: types.SimpleNamespace(a=link),
    "object": lambda link: type("Box", (), {"__init__": lambda box: setattr(box, "a", link)})(),
    "closure": lambda link: lambda x: link(x),
    "partial": lambda link: functools.partial(link.forward),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_link_that_is_not_registered_is_reported(hold):
    model, stray = Chain(inner=pair()), L.Linear(1, 1)
    model.inner.held = hold(stray)
    with pytest.warns(UserWarning, match=r"Chain\.held is not registered") as caught:
        optimizers.SGD().setup(model)
    assert caught[0].filename == __file__
    stray.disable_update()
    optimizers.SGD().setup(model)


def test_other_ways_to_hold_a_link_are_not_reported():
    model, other = Chain(part=pair(), sibling=pair()), pair()
    others_optimizer = optimizers.SGD().setup(other)
    model.part.layers = [model.part.base, others_optimizer.target]
    model.part.layers.append(model.part.layers)
    model.part.parent = model
    assert optimizers.SGD().setup(model.part).target is model.part


def test_a_link_inside_a_function_of_a_sequential_is_reported():
    link = L.Linear(1)
    with pytest.warns(UserWarning, match="Sequential.* is not registered"):
        optimizers.SGD().setup(Sequential(L.Linear(1), lambda x: F.relu(link(x))))


@pytest.mark.parametrize(
    ("method", "owner", "name", "advice"),
    [
        (optimizers.Adam, lambda o: o.hyperparam, "lr", "`hyperparam.alpha`"),
        (optimizers.Adam, lambda o: o, "learning_rate", "`alpha`"),
        (optimizers.Adam, lambda o: o, "beta_1", "`beta1`"),
        (optimizers.Adam, lambda o: o, "weight_decay", "WeightDecay.*AdamW"),
        (optimizers.Adam, lambda o: o.target.a.update_rule.hyperparam, "lr", "`hyperparam.alpha`"),
        (optimizers.SGD, lambda o: o.target.a.update_rule, "lr", "`hyperparam.lr`"),
        (optimizers.SGD, lambda o: o, "weight_decay", "WeightDecay"),
        (optimizers.SGD, lambda o: o, "momentum", "The hyperparameters are: lr"),
        (optimizers.MomentumSGD, lambda o: o, "momentun", "`momentum`"),
        (optimizers.AdaDelta, lambda o: o, "lr", "The hyperparameters are: eps, rho"),
    ],
)
def test_a_misnamed_hyperparameter_is_reported(method, owner, name, advice):
    optimizer = method().setup(link_of(a=f32(1)))
    with pytest.warns(UserWarning, match=f"does not read `{name}`.*{advice}") as caught:
        setattr(owner(optimizer), name, 0.5)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("owner", [lambda o: o, lambda o: o.hyperparam])
def test_a_hyperparameter_that_is_misnamed_before_setup_is_reported(owner):
    optimizer = optimizers.Adam()
    owner(optimizer).learning_rate = 0.5
    with pytest.warns(UserWarning, match="does not read `learning_rate`"):
        optimizer.setup(pair())


def test_adams_lr_cannot_be_set():
    with pytest.raises(AttributeError, match="Did you mean `alpha`"):
        optimizers.Adam().lr = 0.1


def test_users_own_names_are_not_reported():
    class Mine(optimizers.Adam):
        def __init__(self):
            super().__init__()
            self.hyperparam.lr = self.learning_rate = 1

    optimizer = Mine().setup(pair())
    optimizer.hyperparam.lr = optimizer.learning_rate = optimizer.note = 2
    optimizer.hyperparam.beta3 = 2
    assert optimizer.hyperparam.get_dict()["beta3"] == 2


def test_a_first_update_with_no_gradient_is_reported():
    with pytest.warns(UserWarning, match="No parameter has a gradient"):
        optimizers.SGD().setup(pair()).update()


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16])
def test_small_steps_of_a_16_bit_parameter_add_up(dtype, device):
    link = link_of(a=np.ones(1, dtype)).to_device(device)
    optimizer = optimizers.SGD(2**-13).setup(link)
    for _ in range(64):
        optimizer.update(total, link)
    assert link.a.dtype == dtype
    assert_close(link.a, [1 - 2**-7])


def test_float32_copies_can_be_turned_off():
    link, optimizer = link_of(a=np.ones(1, "e")), optimizers.SGD(2**-13)
    optimizer.use_fp32_update(False)
    optimizer.setup(link)
    for _ in range(64):
        optimizer.update(total, link)
    assert link.a.item() == 1


def test_the_loss_scale_falls_below_one_and_skipped_steps_do_not_count():
    link = link_of(a=np.zeros(1, "e"))
    optimizer = optimizers.SGD(2**-18).setup(link)
    optimizer.loss_scaling()
    with np.errstate(over="ignore"), pytest.warns(UserWarning, match="step is skipped"):  # noqa: PT031
        for _ in range(4):  # the gradient is 2**18, which fits float16 from a scale of 1/8 down
            optimizer.update(lambda: F.sum(F.cast(link.a, "f")) * 2**18)
    assert (optimizer.t, link.a.update_rule.t, link.a.item()) == (1, 1, -1)


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16])
@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[::-1]])
def test_16_bit_parameters_that_share_memory_add_up_their_steps(view, dtype, device):
    array = device.send(np.ones((2, 2), dtype))
    link = link_of(a=array, b=view(array))
    first, second = optimizers.SGD(2**-14).setup(link), optimizers.SGD(2**-14).setup(link)
    for _ in range(16):
        first.update(lambda: F.sum(link.a))
        second.update(lambda: F.sum(link.b) * 3)
    assert_close(array, np.full((2, 2), 1 - 2**-8))


def test_small_steps_on_rows_of_a_16_bit_table_add_up():
    with chainer_lite.using_config("dtype", "float16"):
        table = L.EmbedID(3, 1, initialW=1)
    optimizer = optimizers.SGD(2**-13).setup(table)
    for count in range(64):
        optimizer.update(lambda: F.sum(table(np.array([0, 1]))))
        if count == 31:
            table.W.array[1] = 0.5
    assert_close(table.W.array[:, 0], [1 - 2**-7, 0.5 - 2**-8, 1])


@pytest.mark.parametrize("starts_frozen", [False, True])
def test_ops_that_ran_while_a_parameter_was_frozen_give_it_no_gradient(starts_frozen):
    """The values are PyTorch's."""
    weight, x = Variable(f32(3), requires_grad=not starts_frozen), Variable(f32(2))
    earlier = F.sum(weight * 100)
    weight.requires_grad = False
    while_frozen = F.sum(weight * x)
    weight.requires_grad = True
    (earlier + while_frozen + F.sum(weight * 5)).backward()
    assert (weight.grad.item(), x.grad.item()) == (5 if starts_frozen else 105, 3)


def test_a_head_that_is_swapped_out_and_in_keeps_its_rule():
    model, heads = pair(), [L.Parameter(f32(0)), L.Parameter(f32(0))]
    optimizer = optimizers.MomentumSGD(1, momentum=0.5).setup(model)
    for head in heads * 3:
        model.head = head
        optimizer.update(total, model)
    assert [head.W.item() for head in heads] == [-1 - 1.5 - 1.75] * 2


def test_a_link_that_is_assigned_loosely_after_setup_is_reported_once():
    model = pair()
    optimizer = optimizers.SGD().setup(model)
    model.late = L.Linear(1, 1)
    with pytest.warns(UserWarning, match=r"Chain\.late is not registered"):
        optimizer.update(total, model)
    pair().elsewhere = L.Linear(1, 1)
    optimizer.update(total, model)


def test_freezing_a_link_in_another_frameworks_way_is_reported():
    with pytest.warns(UserWarning, match="Nothing reads a link's `trainable`"):
        L.Linear(1).trainable = False
