import numpy as np
import pytest

import chainer_lite
from chainer_lite import Sequential, optimizers
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.optimizers import MomentumSGDRule
from tests.helpers import assert_close, copy_state, f32, host, i32, link_of


def sgd(x, gradients, lr):
    return x - lr * sum(gradients)


def momentum_sgd(x, gradients, lr, momentum):
    steps = len(gradients)
    return x - lr * sum(
        g * (1 - momentum ** (steps - t)) / (1 - momentum) for t, g in enumerate(gradients)
    )


def adam(
    x,
    gradients,
    alpha,
    beta1=0.9,
    beta2=0.999,
    eps=1e-8,
    eta=1,
    weight_decay_rate=0,
    amsgrad=False,
    adabound=False,
    final_lr=0.1,
    gamma=1e-3,
):
    """As in the papers on Adam (its section 2), AdamW, AMSGrad and AdaBound."""
    m = v = largest = 0
    for t, g in enumerate(gradients, 1):
        m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g**2
        largest = np.maximum(largest, v) if amsgrad else v
        size = alpha * np.sqrt(1 - beta2**t) / (1 - beta1**t) / (np.sqrt(largest) + eps)
        if adabound:
            size = size.clip(final_lr * (1 - 1 / (gamma * t + 1)), final_lr * (1 + 1 / (gamma * t)))
        x = x - eta * (size * m + weight_decay_rate * x)
    return x


@pytest.mark.parametrize(
    ("method", "reference", "options"),
    [
        (optimizers.SGD, sgd, {"lr": 0.1}),
        (optimizers.MomentumSGD, momentum_sgd, {"lr": 0.1, "momentum": 0.8}),
        (optimizers.Adam, adam, {"alpha": 0.1, "eps": 0.01}),
        (optimizers.Adam, adam, {"alpha": 0.1, "eta": 0.5, "weight_decay_rate": 0.1}),
        (optimizers.Adam, adam, {"alpha": 0.1, "beta2": 0.5, "amsgrad": True}),
        (optimizers.Adam, adam, {"alpha": 0.1, "adabound": True, "gamma": 1}),
    ],
)
@pytest.mark.parametrize(("dtype", "atol"), [("e", 3e-3), ("f", 1e-6), ("d", 1e-14)])
@pytest.mark.parametrize("shape", [(), (3, 300)])
def test_steps_follow_the_formula(method, reference, options, dtype, atol, shape, device):
    x, *gradients = (np.asarray(row) for row in np.random.uniform(-1, 1, (6, *shape)).astype(dtype))
    link = link_of(x=x.copy()).to_device(device)
    optimizer = method(**options).setup(link)
    for gradient in gradients:
        link.x.grad = device.send(gradient)
        optimizer.update()
    assert link.x.dtype == dtype
    assert_close(link.x, reference(x.astype("d"), np.array(gradients, "d"), **options), 0, atol)


def test_float16_adam_takes_a_full_first_step(device):
    link = link_of(a=np.zeros(2, "e")).to_device(device)
    link.a.grad = device.send(np.full(2, 1e-3, "e"))
    optimizers.Adam().setup(link).update()
    assert_close(link.a, [-1e-3] * 2, rtol=2e-3)


def test_a_rule_overrides_the_optimizers_hyperparameters():
    link = link_of(a=f32(0), b=f32(0))
    optimizer = optimizers.SGD(1).setup(link)
    link.b.update_rule.hyperparam.lr = 5
    optimizer.lr = 2
    optimizer.update(lambda: link.a + link.b)
    assert (link.a.item(), link.b.item()) == (-2, -5)
    assert repr(link.a.update_rule.hyperparam) == "Hyperparameter(lr=2)"


def test_a_tied_weight_is_updated_once():
    layer = L.Linear(1, 1, nobias=True, initialW=1)
    model = Sequential(layer, layer)
    optimizers.SGD(0.1).setup(model).update(model, f32([1]))
    assert_close(layer.W, [[0.8]])


def test_parameters_without_a_gradient_or_an_array():
    model = chainer_lite.Chain(
        used=L.Linear(1, 1), unused=L.Linear(1, 1, initialW=3), lazy=L.Linear(1)
    )
    optimizer = optimizers.Adam().setup(model)
    model.used(f32([1])).backward()
    optimizer.update()
    assert (model.unused.W.item(), model.lazy.W.array, optimizer.t) == (3, None, 1)


def test_sgd_on_some_rows_equals_the_dense_step(device):
    def trained(look):
        link = L.EmbedID(50, 3, initialW=np.linspace(0, 1, 150).reshape(50, 3), ignore_label=7)
        optimizer = optimizers.SGD(0.3).setup(link.to_device(device))
        F.sum(F.tanh(link(device.send(i32(1, 7, 4, 1, 1))))).backward()
        look(link.W)
        optimizer.update()
        return link.W

    sparse, dense = trained(lambda W: None), trained(lambda W: W.grad)
    assert hasattr(sparse._grad, "pieces") == (device.xp is np)
    assert_close(sparse, dense, rtol=0)


def test_hooks_run_in_order_and_see_true_gradients():
    link, events = link_of(a=f32(1)), []
    optimizer = optimizers.SGD(1).setup(link)

    def note(name):
        return lambda *arguments: events.append(
            (name, len(arguments), link.a.item(), link.a.grad.item())
        )

    each = note("each")
    each.call_for_each_param, each.timing = True, "post"
    optimizer.add_hook(each, "each")
    optimizer.add_hook(note("whole"))
    optimizer.add_hook(note("removed"), "removed")
    optimizer.remove_hook("removed")
    link.a.update_rule.add_hook(note("rule"))
    (link.a * 0.5).backward(loss_scale=1024)
    optimizer.update()
    assert events == [("whole", 1, 1, 0.5), ("rule", 2, 1, 0.5), ("each", 2, 0.5, 0.5)]


def test_float32_master_weights_collect_small_steps(device):
    link = link_of(a=np.ones(2, "e")).to_device(device)
    optimizer = optimizers.SGD(1e4)
    optimizer.use_fp32_update()
    optimizer.setup(link).loss_scaling(scale=2**14)
    stored = link.a.array
    for step in range(100):
        if step == 50:
            stored[1] = 2  # a change from outside must win over the master copy
        optimizer.update(lambda: F.sum(link.a * 1e-4) * 1e-4)
    assert link.a.array is stored
    assert_close(link.a, [0.99, 1.995], atol=1e-3)


def test_dynamic_loss_scaling_skips_an_overflow():
    link, scales = link_of(a=np.zeros((), "e")), []
    optimizer = optimizers.SGD(1e-4).setup(link)
    optimizer.loss_scaling(interval=2)

    def loss():
        scales.append(optimizer._loss_scale)
        return link.a * 1e4

    with np.errstate(over="ignore"), pytest.warns(UserWarning, match="/a is not finite at step 3"):  # noqa: PT031
        for _ in range(6):
            optimizer.update(loss)
    assert_close(scales, [1, 2, 4, 8, 4, 4 * 2**0.5])
    assert_close(link.a, -5, rtol=1e-2)

    scales.clear()
    link.a.array[...] = 0
    optimizer.loss_scaling(interval=2)  # it starts afresh
    with pytest.raises(ValueError, match="must be positive"):
        optimizer.loss_scaling(scale=0)  # and this changes nothing
    for _ in range(3):
        optimizer.update(loss)
    assert scales == [1, 2, 4]


def test_a_subclass_may_add_state_and_kernels(xp):
    class CountingRule(MomentumSGDRule):
        def init_state(self, param):
            super().init_state(param)
            self.state["travel"] = xp.zeros_like(param.array)

        def update_core_cpu(self, param):
            super().update_core_cpu(param)
            self.state["travel"] += abs(self.state["v"])

        def update_core_gpu(self, param):
            super().update_core_gpu(param)
            add = chainer_lite.cuda.elementwise("T v", "T travel", "travel += abs(v)", "travel")
            add(self.state["v"], self.state["travel"])

    param = chainer_lite.Parameter(xp.zeros(2, "e"))
    param.update_rule, param.grad = CountingRule(lr=1, momentum=0.5), xp.ones(2, "e")
    param.update()
    param.update()
    assert_close(param.update_rule.state["travel"], [2.5, 2.5])


def test_a_loaded_optimizer_takes_the_same_next_step(xp):
    first, second = (optimizers.Adam(0.1).setup(link_of(a=xp.ones(2))) for _ in range(2))
    assert copy_state(first, second) == ["a/t", "epoch", "t"]
    first.update(lambda: F.sum(first.target.a**2))
    first.new_epoch()
    second.target.copyparams(first.target)
    assert copy_state(first, second) == ["a/m", "a/t", "a/v", "epoch", "t"]
    for optimizer in (first, second):
        optimizer.update(lambda a: F.sum(a**3), optimizer.target.a)
    assert (second.t, second.epoch, second.lr) == (2, 1, first.alpha_t)
    assert (host(second.target.a) == host(first.target.a)).all()


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda o: optimizers.SGD().update(), RuntimeError, "Call setup"),
        (lambda o: o.setup([]), TypeError, "must be a Link"),
        (lambda o: o.add_hook(1), TypeError, "callable"),
        (lambda o: o.add_hook(print, timing="now"), ValueError, "timing"),
        (lambda o: (o.add_hook(print), o.add_hook(print)), KeyError, "already"),
        (lambda o: o.remove_hook("x"), KeyError, "no hook"),
        (lambda o: o.new_epoch(auto=True), RuntimeError, "use_auto_new_epoch"),
        (lambda o: o.loss_scaling(scale=0), ValueError, "positive"),
        (lambda o: o.alpha_t, RuntimeError, "not taken a step"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(optimizers.Adam().setup(link_of(a=f32(1))))
