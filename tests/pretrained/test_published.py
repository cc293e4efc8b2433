"""The published weights give here what they give in PyTorch. `-s` shows the differences."""

import types

import numpy as np
import pytest

import chainer_lite

pytestmark = pytest.mark.pretrained

RESNET, GPT2 = "timm/resnet18.a1_in1k", "distilbert/distilgpt2"
TEXT = (
    "The keeper of the lighthouse counted the ships each evening, and wrote their names in a green "
    "book. When the fog came in he rang the bell instead, and counted the answers."
)


def assert_within_a_thousandth(what, actual, expected):
    assert actual.shape == expected.shape
    difference = np.abs(actual - expected.detach().numpy()).max()
    print(f"\n{what}: off by at most {difference:.1e}, in values up to {np.abs(actual).max():.3g}")
    assert difference < 1e-3


def resnet18_in_pytorch(path, x):
    import torch
    import torch.nn.functional as nn
    from safetensors.torch import load_file

    weights = load_file(path)

    def layer(x, conv, norm, stride=1):
        W = weights[f"{conv}.weight"]
        names = ("running_mean", "running_var", "weight", "bias")
        h = nn.conv2d(x, W, stride=stride, padding=W.shape[-1] // 2)
        return nn.batch_norm(h, *(weights[f"{norm}.{name}"] for name in names))

    x = nn.max_pool2d(layer(torch.from_numpy(x), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for at in (f"layer{stage}.{block}" for stage in "1234" for block in "01"):
        stride = 2 if f"{at}.downsample.0.weight" in weights else 1
        h = layer(x, f"{at}.conv1", f"{at}.bn1", stride).relu()
        if stride == 2:
            x = layer(x, f"{at}.downsample.0", f"{at}.downsample.1", 2)
        x = (x + layer(h, f"{at}.conv2", f"{at}.bn2")).relu()
    return nn.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


@pytest.mark.usefixtures("device")
def test_resnet_logits(resnet):
    from sklearn.datasets import load_sample_images

    model, settings = resnet.load(RESNET)
    x = np.concatenate([resnet.prepare(path, settings) for path in load_sample_images().filenames])
    with chainer_lite.using_config("train", False):
        logits = model(x).array
    expected = resnet18_in_pytorch(resnet.hub.fetch(RESNET, "model.safetensors"), x)
    assert_within_a_thousandth("ResNet logits", logits, expected)


def test_resnet_sees_a_building_in_the_photograph_of_a_pagoda(resnet, capsys):
    resnet.main([])
    assert {"palace", "monastery"} <= set(capsys.readouterr().out.split())


@pytest.fixture(scope="module")
def theirs():
    """What `transformers` makes of the text."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2).eval()
    ids = transformers.AutoTokenizer.from_pretrained(GPT2)(TEXT, return_tensors="pt").input_ids
    logits, prompt = model(ids).logits, ids[:, :6]
    greedy = model.generate(prompt, attention_mask=prompt >= 0, max_new_tokens=20, do_sample=False)
    model.double()  # its float32 gradients are too rough to be a reference
    torch.nn.functional.cross_entropy(model(ids).logits[0, :-1], ids[0, 1:]).backward()
    gradients = {key: param.grad.float().numpy() for key, param in model.named_parameters()}
    return types.SimpleNamespace(logits=logits, greedy=greedy[0].tolist(), gradients=gradients)


@pytest.mark.usefixtures("device")
def test_gpt2_logits_text_and_gradients(gpt2, theirs):
    model, tokenizer = gpt2.load(GPT2)
    ids = np.array([tokenizer.encode(TEXT).ids])
    assert gpt2.generate(model, ids[0, :6].tolist(), 20, top_k=1) == theirs.greedy[6:]
    with chainer_lite.using_config("train", False):
        assert_within_a_thousandth("GPT-2 logits", model(ids).array, theirs.logits)
        caches = [{} for _ in model.h]
        parts = [model(part, caches).array for part in np.split(ids, [20, 21, 22], axis=1)]
        assert_within_a_thousandth("with a cache", np.hstack(parts), theirs.logits)
        model.loss(ids).backward()
    for path, expected in gpt2.from_transformers(theirs.gradients).items():
        assert np.abs(dict(model.namedparams())[f"/{path}"].grad - expected).max() < 1e-4, path


def test_gpt2_learns_a_text_by_heart(gpt2, tmp_path, capsys):
    (tmp_path / "text").write_text(TEXT)
    files = ["--text", str(tmp_path / "text"), "--out", str(tmp_path / "tuned")]
    gpt2.main(["The keeper of", "--top-k=1", "--tokens=15", "--steps=8", "--rate=3e-4", *files])
    assert capsys.readouterr().out.splitlines()[-1].startswith(TEXT[:80])
