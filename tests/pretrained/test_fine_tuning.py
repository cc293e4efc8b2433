"""Autocast against `torch.autocast`, and LowRankAdapter against peft."""

import lora
import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.helpers import assert_close

pytestmark = pytest.mark.pretrained

torch = pytest.importorskip("torch")
nn, T = torch.nn, torch.nn.functional

LABELS = np.arange(4) % 3
NAMES = {"W": "weight", "gamma": "weight", "b": "bias", "beta": "bias"}


class Twin(nn.Module):
    """PyTorch's layers, with the values of one of our models."""

    def __init__(self, model, run, **layers):
        super().__init__()
        self.run, self.pairs = run, []
        for name, layer in layers.items():
            self.add_module(name, layer)
            for path, param in model[name].namedparams():
                theirs = getattr(layer, NAMES[path[1:]])
                theirs.data.copy_(torch.from_numpy(param.array))
                self.pairs.append((param, theirs))

    def forward(self, x):
        return self.run(self, x)


def cnn():
    """Our model, its function and its twin. Each function gives some values, the logits last."""

    def ours(m, x):
        h = F.tanh(m.norm(first := m.one(x)))
        joined = F.concat([F.average_pooling_2d(h + m.two(h), 2), x[:, :, ::2, ::2]])
        return first, h, joined, m.head(joined)

    def theirs(m, x):
        h = torch.tanh(m.norm(first := m.one(x)))
        joined = torch.cat([T.avg_pool2d(h + m.two(h), 2), x[:, :, ::2, ::2]], 1)
        return first, h, joined, m.head(joined.flatten(1))

    model = chainer_lite.Chain(
        one=L.Convolution2D(3, 8, 3, pad=1, nobias=True),
        norm=L.BatchNormalization(8, eps=1e-5),
        two=L.Convolution2D(8, 8, 3, pad=1),
        head=L.Linear(11 * 9, 3),
    )
    layers = {"one": nn.Conv2d(3, 8, 3, padding=1, bias=False), "norm": nn.BatchNorm2d(8)}
    layers |= {"two": nn.Conv2d(8, 8, 3, padding=1), "head": nn.Linear(11 * 9, 3)}
    return model, ours, Twin(model, theirs, **layers), (4, 3, 6, 6)


def transformer():
    def ours(m, x):
        h = m.norm(x)
        q, k, v = (F.swapaxes(m[at](h, 2).reshape(4, 5, 2, 8), 1, 2) for at in "qkv")
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + F.swapaxes(mixed, 1, 2).reshape(x.shape)
        wide = F.gelu(m.up(x, 2))
        return h, q, mixed, x, wide, m.head(wide[:, -1])

    def theirs(m, x):
        h = m.norm(x)
        q, k, v = (getattr(m, at)(h).reshape(4, 5, 2, 8).transpose(1, 2) for at in "qkv")
        mixed = T.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + mixed.transpose(1, 2).reshape(x.shape)
        wide = T.gelu(m.up(x))
        return h, q, mixed, x, wide, m.head(wide[:, -1])

    sizes = {**dict.fromkeys("qkv", (16, 16)), "up": (16, 32), "head": (32, 3)}
    model = chainer_lite.Chain(**{name: L.Linear(*size) for name, size in sizes.items()})
    model.add_link("norm", L.LayerNormalization(16, eps=1e-5))
    layers = {name: nn.Linear(*size) for name, size in sizes.items()}
    return model, ours, Twin(model, theirs, norm=nn.LayerNorm(16), **layers), (4, 5, 16)


def assert_alike(ours, theirs, tolerance):
    expected = theirs.detach().float().numpy()
    assert f"torch.{ours.dtype}" == str(theirs.dtype)
    assert_close(ours, expected, 0, tolerance * max(abs(expected).max(), 0.1))


@pytest.mark.parametrize(("half", "epsilon"), [("bfloat16", 2**-7), ("float16", 2**-10)])
@pytest.mark.parametrize("build", [cnn, transformer])
def test_autocast_gives_the_dtypes_values_and_gradients_of_pytorch(build, half, epsilon):
    model, run, twin, shape = build()
    x = np.random.randn(*shape).astype("f")
    with chainer_lite.autocast(half):
        values = run(model, x)
        loss = F.softmax_cross_entropy(values[-1], LABELS)
    with torch.autocast("cpu", getattr(torch, half)):
        expected = twin(torch.from_numpy(x))
        expected_loss = T.cross_entropy(expected[-1], torch.from_numpy(LABELS))
    loss.backward()
    expected_loss.backward()
    for ours, theirs in zip([*values, loss], [*expected, expected_loss], strict=True):
        assert_alike(ours, theirs, 2 * epsilon)
    for ours, theirs in twin.pairs:
        assert_alike(ours.grad, theirs.grad, 4 * epsilon)


def test_an_adapter_trains_and_merges_as_pefts_does():
    peft = pytest.importorskip("peft")
    model, run, twin, shape = transformer()
    x = np.random.randn(*shape).astype("f")
    adapter = L.LowRankAdapter(model, 2, 6, targets=["q", "v", "up"], trainable="head")
    config = peft.LoraConfig(
        r=2, lora_alpha=6, target_modules=["q", "v", "up"], modules_to_save=["head"]
    )
    peer = peft.get_peft_model(twin, config)
    for name in ("q", "v", "up"):
        A = getattr(twin, name).lora_A["default"].weight
        assert_close(abs(model[name].lora_A.array).max(), A.abs().max().item(), 0.2)
        A.data.copy_(torch.from_numpy(model[name].lora_A.array))
    optimizer = chainer_lite.optimizers.MomentumSGD(0.1).setup(model)
    peer_optimizer = torch.optim.SGD(peer.parameters(), 0.1, momentum=0.9)
    for _ in range(5):
        optimizer.update(lambda: F.softmax_cross_entropy(run(model, x)[-1], LABELS))
        peer_optimizer.zero_grad()
        T.cross_entropy(peer(torch.from_numpy(x))[-1], torch.from_numpy(LABELS)).backward()
        peer_optimizer.step()
    assert_alike(run(model, x)[-1], peer(torch.from_numpy(x))[-1], 1e-5)
    assert_alike(model.q.lora_B, twin.q.lora_B["default"].weight, 1e-5)
    adapter.merge()
    merged = peer.merge_and_unload()
    for name in ("q", "k", "v", "up", "head"):
        assert_alike(model[name].W, getattr(merged, name).weight, 1e-5)


def test_the_sides_of_the_benchmark_train_alike():
    pytest.importorskip("peft")
    ours, theirs = [
        [check(step(i)) for i in range(3)]
        for step, check in (lora.build(side, 1, 8) for side in ("chainer_lite", "torch"))
    ]
    assert_close(np.diff(ours), np.diff(theirs), 0.01)
    assert_close(np.array(ours), np.array(theirs), 1e-5)
