"""AdamW's two decays, and hyperparameters for groups of parameters."""

import copy
import pickle

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite import optimizers, serializers
from chainer_lite.serializers.npz import flatten
from chainer_lite.training import extensions
from tests.compiling.twins import calls_of
from tests.helpers import assert_close, copy_state, link_of
from tests.training.toy import optimizer_of, toy_trainer


def ones(xp=np):
    return link_of(**{name: xp.ones(1) for name in "abc"})


def step(optimizer, slope=1.0):
    optimizer.update(lambda: sum(F.sum(p) for p in optimizer.target.params()) * slope)


def values(link):
    return np.array([param.item() for param in link.params()])


@pytest.mark.parametrize(
    ("name", "left"), [("weight_decay", (1 - 1e-6) ** 100), ("weight_decay_rate", 0.99**100)]
)
def test_what_each_decay_leaves_of_a_weight(name, left, device):
    optimizer = optimizers.AdamW(1e-4, **{name: 0.01}).setup(link := ones(device.xp))
    for _ in range(100):
        step(optimizer, slope=0.0)
    assert_close(values(link), [left] * 3, 1e-12)


def test_both_decays_are_refused_before_anything_changes():
    with pytest.raises(ValueError, match="has both"):
        optimizers.AdamW(weight_decay=0.1, weight_decay_rate=0.1)
    for add_the_other in (
        lambda o: setattr(o, "weight_decay_rate", 0.1),
        lambda o: o.add_group(o.target.c, weight_decay_rate=0.1),
        lambda o: o.add_group(o.target.c, weight_decay_rate=0),  # it would still decay
    ):
        optimizer = optimizers.AdamW(weight_decay=0.1).setup(link := ones())
        step(optimizer), step(optimizer)
        before = values(link)
        add_the_other(optimizer)
        with pytest.raises(ValueError, match="has both"):
            step(optimizer)
        assert (values(link) == before).all()
        assert optimizer.t == link.a.update_rule.t == 2
    optimizer = optimizers.AdamW(weight_decay=0.1).setup(link := ones())
    link.c.update_rule.hyperparam.weight_decay_rate = 0
    with pytest.raises(ValueError, match="has both"):
        step(optimizer)


def test_only_adamw_takes_weight_decay():
    with pytest.raises(TypeError, match="weight_decay"):
        optimizers.Adam(weight_decay=0.1)
    optimizer = optimizers.Adam().setup(link := ones())
    with pytest.raises(TypeError, match=r"WeightDecay.*AdamW"):
        optimizer.add_group(link.a, weight_decay=0.1)


def test_a_pickled_adamw_without_weight_decay_learns_it():
    optimizer = optimizers.AdamW(0.5).setup(link := ones())
    del optimizer.hyperparam.weight_decay
    for param in link.params():
        param.update_rule = optimizers.AdamRule(optimizer.hyperparam)
    optimizer = pickle.loads(pickle.dumps(optimizer))
    optimizer.weight_decay = 0.5
    step(optimizer, slope=0.0)
    assert values(optimizer.target).tolist() == [0.75] * 3


@pytest.mark.parametrize("compiled", [False, True])
def test_overlapping_groups_equal_an_optimizer_each_and_stay_fused(compiled, device):
    optimizer = optimizers.AdamW(0.1, weight_decay=0.5).setup(link := ones(device.xp))
    take_step = ch.compile(step, strict=True) if compiled else step
    apart = [optimizers.AdamW(0.1, weight_decay=0.5).setup(ones()) for _ in range(3)]
    for number in range(10):
        if number == 4:  # there is a plan by now, and a replay
            optimizer.add_group([link.a, link.b], alpha=optimizer.alpha / 10)
            optimizer.add_group((p for p in (link.b, link.c)), weight_decay=0)
            apart[0].alpha = apart[1].alpha = optimizer.alpha / 10
            apart[1].weight_decay = apart[2].weight_decay = 0
        take_step(optimizer)
        for one in apart:
            step(one)
        for one in (optimizer, *apart):
            one.alpha *= 0.9
    assert_close(values(link), [one.target.a.item() for one in apart], 1e-12)
    assert not compiled or calls_of(take_step)[0] >= 7


def test_a_group_takes_one_fused_call():
    optimizer = optimizers.Adam().setup(link := ones())
    optimizer.add_group([link.a, link.c], alpha=0.5)
    step(optimizer)
    (plan,) = optimizer._fused_steps
    assert [len(group.params) for group in plan._groups] == [2, 1]
    step(optimizer)
    assert optimizer._fused_steps == [plan]


def test_only_learning_rates_follow_the_optimizer():
    optimizer = optimizers.RMSprop(lr=0.5, alpha=0.5).setup(link := ones())
    group = optimizer.add_group(link.a, lr=0.125, alpha=0.75)
    optimizer.lr = optimizer.alpha = 0.25
    assert (group.lr, group.alpha) == (0.0625, 0.75)
    group.lr = 1
    optimizer.lr = 0.5
    assert link.a.update_rule.hyperparam.get_dict()["lr"] == 2


@pytest.mark.parametrize(
    ("add", "error", "message"),
    [
        (lambda o, m: o.add_group(m.a, lr=0.1), TypeError, "mean `alpha`"),
        (lambda o, m: o.add_group(m.a, aplha=0.1), TypeError, "mean `alpha`"),
        (lambda o, m: o.add_group(m.a, alpha="1e-5"), TypeError, "must be a number"),
        (lambda o, m: o.add_group(m.a), ValueError, "no hyperparameters"),
        (lambda o, m: o.add_group([], alpha=0.1), ValueError, "no parameters"),
        (lambda o, m: o.add_group("a", alpha=0.1), TypeError, "not a str"),
        (lambda o, m: o.add_group(m.namedparams(), alpha=0.1), TypeError, "not a tuple"),
        (lambda o, m: o.add_group(ones(), alpha=0.1), ValueError, "not in the optimizer's"),
        (lambda o, m: o.add_group(m, eps=0.1), ValueError, "/b would be in two groups.*eps"),
        (lambda o, m: o.add_group(m.c, alpha=0.1), ValueError, "/c does not inherit"),
        (lambda o, m: setattr(o._groups.groups[0], "esp", 1), AttributeError, "does not set"),
        (lambda o, m: (setattr(o, "eta", 0), o.add_group(m.a, eta=1)), ValueError, "that is 0"),
    ],
)
def test_refusals(add, error, message):
    optimizer = optimizers.Adam().setup(link := ones())
    group = optimizer.add_group(link.b, eps=0.5)
    if "inherit" in message:
        link.c.update_rule = optimizers.SGDRule()
    with pytest.raises(error, match=message):
        add(optimizer, link)
    assert optimizer._groups.groups == [group]


def test_lazy_and_later_parameters_and_new_rules_are_in_the_group():
    model = ch.Chain(body=ch.Chain(first=L.Linear(1, initialW=0, nobias=True)), head=ones())
    optimizer = optimizers.SGD(1.0).setup(model)
    optimizer.add_group(model.body, lr=0.25)
    model.body.first(np.ones((1, 1), "f"))
    model.body.first.W.array = model.body.first.W.array.astype(float)
    step(optimizer), step(optimizer)
    model.body.add_link("second", link_of(w=np.zeros(1)))
    model.body.first.W.update_rule = optimizer.create_update_rule()
    step(optimizer)
    assert values(model).tolist() == [-0.75, -0.25, -2, -2, -2]


def test_each_optimizer_has_its_own_groups_and_so_has_a_copy():
    link = ones()
    first, second = optimizers.SGD(1.0).setup(link), optimizers.SGD(1.0).setup(link)
    first.add_group(link.a, lr=0.25)
    step(second), step(first), step(second)
    assert values(link).tolist() == [-1.25, -2, -2]
    for twin in (copy.deepcopy(first), pickle.loads(pickle.dumps(first))):
        twin.lr = 2.0
        step(twin)
        assert values(twin.target).tolist() == [-1.75, -4, -4]


def test_an_optimizers_file_holds_changed_and_late_groups():
    def make(rate=0.25):
        optimizer = optimizers.SGD(1.0).setup(ones())
        return optimizer, optimizer.add_group(optimizer.target.a, lr=rate)

    source, group = make()
    step(source)
    source.lr, group.lr = 0.5, 4.0
    source.add_group(source.target.b, lr=8.0)
    source.lr = 0.25
    for rate, expected in [(0.25, [-1, -3, 0.75]), (2.0, [0.5, -3, 0.75])]:
        copy_state(source, target := make(rate)[0])
        step(target)
        assert values(target.target).tolist() == expected
    with pytest.warns(UserWarning, match="group for /a.*before loading"):
        copy_state(source, optimizers.SGD(1.0).setup(ones()))
    target = make()[0]
    with pytest.raises(ValueError, match="_hyperparameters"):
        serializers.NpzDeserializer(flatten(source) | {"_hyperparameters": 1}).load(target)
    step(target)
    assert values(target.target).tolist() == [0.75, 0, 0]


def test_groups_follow_a_schedule_and_resume(tmp_path):
    def run(out, stop):
        trainer = toy_trainer(ch, tmp_path / out, (stop, "iteration"))
        optimizer = optimizer_of(trainer)
        trainer.extend(extensions.ExponentialShift("lr", 0.5))
        trainer.extend(
            lambda _: optimizer.add_group(optimizer.target, lr=8.0),
            name="group",
            trigger=ch.training.triggers.ManualScheduleTrigger(2, "iteration"),
        )
        trainer.extend(extensions.snapshot(autoload=True), trigger=(1, "iteration"))
        trainer.run()
        return optimizer.target.w.item()

    for stop in range(1, 5):
        run("broken", stop)
    assert run("broken", 5) == run("whole", 5) == -(1 + 0.5 + 8 + 4 + 2)


@pytest.mark.parametrize(
    ("shift", "message"),
    [
        (lambda: extensions.WarmupShift("lr", 0, 2, 0.5), r"in proportion to 1.0.*peaks at 0.5"),
        (lambda: extensions.ExponentialShift("momentum", 0.5), "keeps its momentum"),
    ],
)
def test_a_schedule_that_may_surprise_a_group_warns(shift, message, tmp_path):
    optimizer = optimizers.MomentumSGD(1.0).setup(link := ones())
    optimizer.add_group(link.a, lr=0.1, momentum=0.5)
    updater = ch.training.StandardUpdater([np.ones(1)], optimizer, loss_func=lambda x: link.a * x)
    with pytest.warns(UserWarning, match=message):
        ch.training.Trainer(updater, (1, "iteration"), tmp_path, [shift()]).run()


def test_a_groups_rate_takes_no_second_schedule(tmp_path):
    optimizer = optimizer_of(trainer := toy_trainer(ch, tmp_path))
    group = optimizer.add_group(optimizer.target, lr=0.5)
    trainer.extend(extensions.ExponentialShift("lr", 0.5, optimizer=group))
    with pytest.raises(TypeError, match="follows its optimizer's"):
        trainer.run(show_loop_exception_msg=False)
