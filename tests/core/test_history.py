"""A backward pass through weights that an optimizer has changed since the forward pass."""

import gc
import tracemalloc

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, optimizers
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.compiling.twins import assert_same_as_eager
from tests.helpers import assert_close, f32, host, link_of


@pytest.fixture
def second_optimizer():
    return optimizers.SGD().setup(link_of())


class Stashing(chainer_lite.FunctionNode):
    def forward(self, inputs):
        self.kept = {"x": inputs[0], "W": [inputs[1].T]}
        return (inputs[0] @ inputs[1].T,)

    def backward(self, indexes, grad_outputs):
        (gy,) = grad_outputs
        return gy @ self.kept["W"][0].T, gy.T @ self.kept["x"]


class OldStyle(chainer_lite.Function):
    def forward(self, inputs):
        return (inputs[0] * inputs[1],)

    def backward(self, inputs, grad_outputs):
        return grad_outputs[0] * inputs[1], grad_outputs[0] * inputs[0]


USES = {
    "linear": lambda x, W: F.linear(x, W),
    "twice": lambda x, W: F.linear(F.tanh(F.linear(x, W)), W),
    "elementwise": lambda x, W: x * W * W,
    "transposed": lambda x, W: x @ W.T,
    "sliced backwards": lambda x, W: x[1:] * W[:0:-1],
    "broadcast": lambda x, W: x * F.broadcast_to(W[1], (3, 3)),
    "its array": lambda x, W: x @ W.array + W,
    "convolution": lambda x, W: F.convolution_2d(x[None, None], W[None, None], pad=1),
    "normalization": lambda x, W: F.layer_normalization(x, W[0], W[1]),
    "attention": lambda x, W: F.scaled_dot_product_attention(*[y[None, None] for y in (x, W, W)]),
    "forget": lambda x, W: F.forget(lambda h: F.linear(h, W), x),
    "user's op": lambda x, W: Stashing().apply((x, W))[0],
    "old-style op": lambda x, W: OldStyle()(x, W),
}
uses = pytest.mark.parametrize("use", USES.values(), ids=USES)


def forward(use, device=-1, dtype="f"):
    x, W = np.random.default_rng(0).normal(size=(2, 3, 3)).astype(dtype)
    link, x = link_of(W=W).to_device(device), Variable(chainer_lite.get_device(device).send(x))
    return link, x, F.sum(F.sin(use(x, link.W)))


def step(optimizer):
    optimizer.update(lambda: sum(F.sum(param) for param in optimizer.target.params()))


def gradients(link, x, y):
    return [host(g) for g in chainer_lite.grad([y], [x, link.W])]


@uses
def test_beside_a_second_optimizer_it_is_the_gradient_of_the_forward_pass(
    use, device, second_optimizer
):
    link, x, y = forward(use, device)
    expected, optimizer = gradients(link, x, y), optimizers.SGD(1).setup(link)
    for _ in range(2):
        step(optimizer)
        use(x, link.W)  # a newer graph retains the same parameter
        for actual, wanted in zip(gradients(link, x, y), expected, strict=True):
            assert_close(actual, wanted, atol=1e-5)


@uses
def test_with_one_optimizer_it_raises(use):
    link, x, y = forward(use)
    step(optimizers.SGD(1).setup(link))
    with pytest.raises(RuntimeError, match="an optimizer has changed"):
        y.backward()
    assert x.grad is None


@pytest.mark.parametrize("name", ["twice", "elementwise", "transposed", "convolution"])
def test_higher_derivatives_are_those_of_the_forward_pass(name, second_optimizer):
    def curvature():
        slopes = chainer_lite.grad([y], [x, link.W], enable_double_backprop=True)
        if optimizer:
            step(optimizer)
        return gradients(link, x, sum(F.sum(slope**2) for slope in slopes))

    (link, x, y), optimizer = forward(USES[name], dtype="d"), None
    expected = curvature()
    step(optimizer := optimizers.SGD(1).setup(link))
    for actual, wanted in zip(curvature(), expected, strict=True):
        assert_close(actual, wanted, 1e-12)


class Rebinding(chainer_lite.UpdateRule):
    def update_core(self, param):
        param.array = param.array - param.grad


def rebinding(link):
    optimizer = optimizers.SGD().setup(link)
    link.a.update_rule = Rebinding()
    step(optimizer)


def directly(link):
    optimizer = optimizers.SGD(1).setup(link)
    link.a.grad = np.ones_like(link.a.array)
    optimizer.target.a.update()


def repeatedly(link):
    """The later steps of a large enough model take a shorter way."""
    optimizer = optimizers.MomentumSGD(0).setup(link)
    step(optimizer), step(optimizer)
    optimizer.lr = 1
    return optimizer


class WithoutRules(chainer_lite.Optimizer):
    def update(self, lossfun):
        self.target.cleargrads()
        lossfun().backward()
        for param in self.target.params():
            param.array -= param.grad


def without_rules(link):
    step(WithoutRules().setup(link))


def test_a_lone_optimizer_without_rules_may_use_an_earlier_loss_once():
    link = link_of(a=f32(3))
    loss, optimizer = F.sum(link.a * link.a), WithoutRules().setup(link)
    optimizer.update(lambda: loss)
    assert link.a.item() == -3
    with pytest.raises(RuntimeError, match="an optimizer has changed"):
        loss.backward()


def by_copying(link):
    link.copyparams(link_of(a=np.ones_like(link.a.array)))


def by_loading(link):
    chainer_lite.serializers.NpzDeserializer({"a": np.ones_like(link.a.array)}).load(link)


def through_a_sharing_copy(link):
    step(optimizers.SGD(1).setup(link.copy("share")))


@pytest.mark.parametrize("dtype", ["e", "f"])
@pytest.mark.parametrize(
    "change",
    [rebinding, directly, without_rules, by_copying, by_loading, through_a_sharing_copy, None],
)
def test_every_kind_of_step_is_noticed(change, dtype, second_optimizer):
    link, x = link_of(a=np.full(20_000, 2, dtype)), Variable(np.ones(20_000, dtype))
    optimizer = repeatedly(link) if change is None else optimizers.SGD().setup(link_of())
    y = F.sum(link.a * x)
    step(optimizer) if change is None else change(link)
    assert link.a.array[0] == 1
    assert_close(chainer_lite.grad([y], [x])[0], [2] * 20_000)


def test_each_graph_has_the_weights_of_its_own_time(second_optimizer):
    link, x, graphs = link_of(a=f32(0)), Variable(f32(1)), []
    optimizer = optimizers.SGD(1).setup(link)
    for _ in range(20):
        graphs.append(F.sum(link.a * x))
        step(optimizer)
    assert [-chainer_lite.grad([y], [x])[0].item() for y in graphs] == list(range(20))


def test_an_old_graph_that_needs_no_changed_weight_is_left_alone():
    link, x = link_of(a=f32(2), frozen=f32(3)), Variable(f32(1))
    link.frozen.requires_grad = False
    y = F.sum(F.exp(link.a) + link.frozen * x)
    step(optimizers.SGD(1).setup(link))
    assert_close(np.ravel([g.array for g in chainer_lite.grad([y], [link.a, x])]), [np.e**2, 3])


def peak_of_steps(link):
    optimizer = optimizers.SGD().setup(link)
    link.a.grad = np.ones_like(link.a.array)
    optimizer.update()
    kept = link.a[:1] * link.a[:1]
    gc.collect()
    tracemalloc.start()
    try:
        for _ in range(20):
            latest = link.a[:1] * kept.array
            optimizer.update()
        del latest
        return tracemalloc.get_traced_memory()[1] / link.a.array.nbytes
    finally:
        tracemalloc.stop()


def test_one_optimizer_copies_nothing():
    assert peak_of_steps(link_of(a=np.zeros(2**21, "f"))) < 0.5


def test_copies_live_only_as_long_as_their_graphs(second_optimizer):
    assert 1 <= peak_of_steps(link_of(a=np.zeros(2**21, "f"))) < 2.5


def test_a_compiled_gan_step_runs_eagerly():
    def scenario(wrap):
        generator, critic = L.Linear(2, 2), L.Linear(2, 1)
        both = [optimizers.SGD(0.5).setup(link) for link in (critic, generator)]

        @wrap
        def train(z):
            score = F.sum(F.tanh(critic(generator(z))))
            both[0].update(lambda: score)
            both[1].update(lambda: -score)

        for _ in range(5):
            train(np.ones((1, 2), "f"))
        yield generator, critic

    with pytest.warns(RuntimeWarning, match="weights that an optimizer has changed"):
        assert_same_as_eager(scenario, chainer_lite.compile)


def test_the_graph_of_a_replay_has_the_weights_of_its_time(second_optimizer):
    link, x = link_of(a=f32(0)), Variable(f32(1))
    optimizer = optimizers.SGD(1).setup(link)
    model = chainer_lite.compile(lambda x: F.sum(link.a * x), strict=True)
    for count in range(5):
        y = model(x)
        step(optimizer)
        assert chainer_lite.grad([y], [x])[0].item() == -count
