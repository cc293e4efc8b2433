"""The published weights give here what they give in PyTorch. `-s` shows the differences."""

import types

import numpy as np
import pytest

import chainer_lite
from tests.onnx_export.running import assert_same, run

pytestmark = pytest.mark.pretrained

RESNET, GPT2 = "timm/resnet18.a1_in1k", "distilbert/distilgpt2"
SMOLLM, MINILM = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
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


def test_resnet_exports_for_images_of_any_size(resnet, tmp_path):
    resnet.main(["--onnx", str(tmp_path / "resnet.onnx")])
    for shape in [(1, 3, 224, 224), (3, 3, 97, 301)]:
        x = np.random.randn(*shape).astype("f")
        expected = resnet18_in_pytorch(resnet.hub.fetch(RESNET, "model.safetensors"), x)
        assert_within_a_thousandth("in ONNX Runtime", run(tmp_path / "resnet.onnx", x)[0], expected)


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


def test_smollm_logits_and_text(smollm):
    import torch
    import transformers

    peer = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    model, tokenizer = smollm.load(SMOLLM)
    ids = np.array([tokenizer.encode(TEXT).ids])
    expected = peer(torch.from_numpy(ids)).logits
    with chainer_lite.no_backprop_mode():
        assert_within_a_thousandth("SmolLM2 logits", model(ids).array, expected)
        for new_cache in (dict, lambda: chainer_lite.links.StaticCache(64)):
            caches = [new_cache() for _ in model.layers]
            parts = [model(part, caches).array for part in np.split(ids, [20, 21, 22], axis=1)]
            assert_within_a_thousandth("with a cache", np.hstack(parts), expected)
    prompt = torch.from_numpy(ids[:, :6])
    greedy = peer.generate(prompt, attention_mask=prompt >= 0, max_new_tokens=20, do_sample=False)
    assert (
        list(smollm.Writer(model, 64).write(ids[0, :6].tolist(), 20, 0)) == greedy[0, 6:].tolist()
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_smollm_chats_and_remembers_the_conversation(smollm, dtype, capsys):
    smollm.main(["What is the capital of France?", "And of Italy?", "--tokens=8", "--dtype", dtype])
    first, second = capsys.readouterr().out.splitlines()
    assert "Paris" in first
    assert "Rome" in second


def test_smollm_learns_a_text_with_a_small_adapter(smollm, tmp_path, capsys):
    (tmp_path / "text").write_text(TEXT)
    files = ["--text", str(tmp_path / "text"), "--out", str(tmp_path / "adapter")]
    smollm.main(["Hello", "--tokens=1", "--steps=12", "--rate=1e-3", *files])
    assert (tmp_path / "adapter").stat().st_size < 10e6
    model, tokenizer = smollm.load(SMOLLM)
    adapter = chainer_lite.links.LowRankAdapter(model)
    chainer_lite.serializers.load_safetensors(tmp_path / "adapter", adapter)
    ids = tokenizer.encode(TEXT).ids
    assert list(smollm.Writer(adapter.merge(), 64).write(ids[:3], 20, 0)) == ids[3:23]


def test_minilm_embeddings(minilm):
    import torch
    import transformers

    encoder, tokenizer = minilm.load(MINILM)
    ids, mask = minilm.encode(tokenizer, [TEXT, "A short one."])
    tokens = transformers.AutoModel.from_pretrained(MINILM)(*map(torch.from_numpy, (ids, mask)))[0]
    expected = torch.stack(
        [row[:count].mean(0) for row, count in zip(tokens, mask.sum(1), strict=True)]
    )
    with chainer_lite.using_config("train", False):
        assert_within_a_thousandth("MiniLM embeddings", encoder(ids, mask).array, expected)


def test_minilm_learns_to_classify_and_exports_for_any_size(minilm, tmp_path, capsys):
    minilm.main(["Where is my package?", "I paid too much.", "--epochs=3", "--out", str(tmp_path)])
    printed = capsys.readouterr().out.splitlines()
    assert printed[-2:] == ["delivery: Where is my package?", "billing: I paid too much."]
    encoder, tokenizer = minilm.load(MINILM)
    model = minilm.TextClassifier(encoder, 4)
    chainer_lite.serializers.load_safetensors(tmp_path / "model.safetensors", model)
    for texts in (["Hi"], [TEXT, "", "No."] * 3, [TEXT * 20, TEXT]):
        assert_same(
            tmp_path / "model.onnx", model, *minilm.encode(tokenizer, texts), tolerance=1e-4
        )
