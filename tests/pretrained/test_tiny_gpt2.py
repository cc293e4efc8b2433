"""examples/gpt2.py, on a folder of tiny random weights in the layout of `transformers`."""

import json

import numpy as np
import pytest
from scipy.special import softmax

import chainer_lite
from tests.helpers import assert_close, host

safetensors = pytest.importorskip("safetensors")
pytest.importorskip("safetensors.numpy")
tokenizers = pytest.importorskip("tokenizers")

WORDS = [*"abcdefghij", "<end>"]
CONFIG = {"n_embd": 16, "n_head": 2, "n_layer": 2, "n_positions": 12, "vocab_size": 11}
CONFIG |= {"layer_norm_epsilon": 0.01, "eos_token_id": 10}
CONFIG |= dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.1)


def random_network(ids):
    """Run GPT-2 in plain NumPy, drawing each weight as it is needed."""
    rng, weights = np.random.default_rng(0), {}

    def draw(key, *shape, mean=0):
        return weights.setdefault(f"transformer.{key}", rng.normal(mean, 0.3, shape).astype("f"))

    def norm(at, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.01)
        return x * draw(f"{at}.weight", 16, mean=1) + draw(f"{at}.bias", 16)

    def dense(at, x, size):
        return x @ draw(f"{at}.weight", x.shape[1], size) + draw(f"{at}.bias", size)

    words = draw("wte.weight", 11, 16).astype("d")
    x = words[ids] + draw("wpe.weight", 12, 16)[: len(ids)]
    for at in ("h.0", "h.1"):
        weights[f"transformer.{at}.attn.bias"] = np.tri(12, dtype="f")[None, None]
        fused = dense(f"{at}.attn.c_attn", norm(f"{at}.ln_1", x), 48)
        q, k, v = fused.reshape(-1, 3, 2, 8).transpose(1, 2, 0, 3)
        scores = np.where(np.tri(len(ids)), q @ k.mT / 8**0.5, -np.inf)
        x = x + dense(f"{at}.attn.c_proj", np.hstack(softmax(scores, -1) @ v), 16)
        h = dense(f"{at}.mlp.c_fc", norm(f"{at}.ln_2", x), 64)
        h = h * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3))) / 2
        x = x + dense(f"{at}.mlp.c_proj", h, 16)
    return norm("ln_f", x) @ words.T, weights


@pytest.fixture
def folder(tmp_path):
    safetensors.numpy.save_file(random_network([0])[1], tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def test_the_logits_are_those_of_plain_numpy_with_and_without_a_cache(gpt2, folder, device):
    ids = np.random.randint(11, size=(2, 12))
    expected = np.array([random_network(row)[0] for row in ids])
    model, ids, caches = gpt2.load(folder)[0].to_device(device), device.send(ids), [{}, {}]
    with chainer_lite.using_config("train", False):
        parts = [host(model(part, caches).array) for part in (ids[:, :5], ids[:, 5:6], ids[:, 6:])]
        assert_close(host(model(ids).array), expected, rtol=1e-5, atol=2e-5)
    assert_close(np.hstack(parts), expected, rtol=1e-5, atol=2e-5)


def test_greedy_text_is_that_of_plain_numpy_and_stops_at_the_end_token(gpt2, folder):
    model, ids = gpt2.load(folder)[0], [3, 1]
    while len(ids) < 12:
        ids.append(random_network(ids)[0][-1].argmax())
    model.config["eos_token_id"] = None
    assert gpt2.generate(model, ids[:2], 10, top_k=1) == ids[2:]
    model.config["eos_token_id"] = ids[-1]
    assert gpt2.generate(model, ids[:2], 10, top_k=1) == ids[2 : ids.index(ids[-1], 2)]


def test_tokens_are_drawn_from_the_likeliest_by_their_chances(gpt2, folder):
    model, logits = gpt2.load(folder)[0], random_network([10])[0][0]
    draws = [(*gpt2.generate(model, [], 1, top_k=3), 10)[0] for _ in range(400)]
    chances = softmax(np.where(logits >= np.sort(logits)[-3], logits, -np.inf))
    assert set(draws) == set(np.flatnonzero(chances))
    assert_close(np.bincount(draws, minlength=11) / 400, chances, atol=0.075)  # 3 standard errors


def test_fine_tuning_learns_a_text_and_saves_it(gpt2, folder, xp, capsys):
    def last_line(*arguments):
        common = ["c d", "--model", folder, "--tokens", 8, "--top-k", 1]
        gpt2.main([*map(str, [*common, "--device", -1 if xp is np else 0, *arguments])])
        return capsys.readouterr().out.splitlines()[-1]

    text, out, learnt = folder / "text", folder / "new" / "tuned", "c d e f g a b c d e"
    text.write_text("a b c d e f g " * 10)
    assert last_line() != learnt
    assert last_line("--text", text, "--out", out, "--rate", 0.02, "--steps", 40) == learnt
    assert last_line("--weights", out) == learnt


def test_bad_input_is_named(gpt2, folder):
    model = gpt2.load(folder)[0]
    with pytest.raises(ValueError, match="reads 12 tokens, not 2 and 11 more"):
        gpt2.generate(model, [1, 2], 11, top_k=1)
    with pytest.raises(ValueError, match="too few to learn from"):
        next(gpt2.fine_tune(model, [1], steps=1, rate=1))
    (folder / "config.json").write_text(json.dumps(CONFIG | {"activation_function": "relu"}))
    with pytest.raises(ValueError, match="has activation_function 'relu'"):
        gpt2.load(folder)
