"""examples/smollm.py, on a folder of tiny random weights in the layout of `transformers`."""

import json

import numpy as np
import pytest
from scipy.special import expit, softmax

from tests.helpers import assert_close, host

safetensors = pytest.importorskip("safetensors")
pytest.importorskip("safetensors.numpy")
pytest.importorskip("jinja2")
tokenizers = pytest.importorskip("tokenizers")

WORDS = [*"abcdefghij", "<end>"]
CONFIG = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "vocab_size": 11}
CONFIG |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 40}
CONFIG |= {"rms_norm_eps": 0.01, "rope_theta": 50, "eos_token_id": 10}


def random_network(ids):
    """Run Llama in plain NumPy, drawing each weight as it is needed."""
    rng, weights = np.random.default_rng(0), {}

    def draw(key, *shape, mean=0):
        return weights.setdefault(f"model.{key}.weight", rng.normal(mean, 0.3, shape).astype("f"))

    def norm(at, x):
        return x / np.sqrt((x * x).mean(1, keepdims=True) + 0.01) * draw(at, 16, mean=1)

    def dense(at, x, size):
        return x @ draw(f"{at}_proj", size, x.shape[1]).T

    def heads(x):
        return x.reshape(len(x), -1, 4).swapaxes(0, 1).repeat(16 // x.shape[1], axis=0)

    def turned(x):
        angles = np.outer(range(len(ids)), [1, 50**-0.5])
        z = (x[..., :2] + 1j * x[..., 2:]) * np.exp(1j * angles)
        return np.concatenate([z.real, z.imag], axis=-1)

    words = draw("embed_tokens", 11, 16).astype("d")
    x = words[ids]
    for at in ("layers.0", "layers.1"):
        h = norm(f"{at}.input_layernorm", x)
        q, k, v = (heads(dense(f"{at}.self_attn.{n}", h, 16 if n == "q" else 8)) for n in "qkv")
        scores = np.where(np.tri(len(ids)), turned(q) @ turned(k).mT / 2, -np.inf)
        x = x + dense(f"{at}.self_attn.o", np.hstack(softmax(scores, -1) @ v), 16)
        h = norm(f"{at}.post_attention_layernorm", x)
        gate, up = dense(f"{at}.mlp.gate", h, 24), dense(f"{at}.mlp.up", h, 24)
        x = x + dense(f"{at}.mlp.down", gate * expit(gate) * up, 16)
    return norm("norm", x) @ words.T, weights


@pytest.fixture
def folder(tmp_path):
    safetensors.numpy.save_file(random_network([0])[1], tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def test_the_logits_are_those_of_plain_numpy(smollm, folder, device):
    ids = np.random.randint(11, size=(2, 12))
    model = smollm.load(folder)[0].to_device(device)
    expected = np.array([random_network(row)[0] for row in ids])
    assert_close(host(model(device.send(ids)).array), expected, rtol=1e-5, atol=2e-5)


def test_a_writer_continues_texts_that_share_a_start(smollm, folder, xp):
    model = smollm.load(folder)[0].to_device(-1 if xp is np else 0)
    model.config["eos_token_id"] = None
    writer = smollm.Writer(model, 12)
    for prompt in ([3, 1, 4], [3, 1, 5, 9], [3, 1, 5, 9], [2]):
        ids = list(prompt)
        while len(ids) < 12:
            ids.append(random_network(ids)[0][-1].argmax())
        assert list(writer.write(prompt, 12 - len(prompt), temperature=0)) == ids[len(prompt) :]
    assert "Calls so far: 32 replayed" in writer.step.explain()
    with pytest.raises(ValueError, match="2 tokens and 11 more do not fit in 12"):
        next(writer.write([1, 2], 11, temperature=0))


def test_tokens_are_drawn_by_their_chances(smollm, folder):
    writer, logits = smollm.Writer(smollm.load(folder)[0], 2), random_network([4])[0][0]
    draws = [(*writer.write([4], 1, temperature=2), 10)[0] for _ in range(400)]
    chances = softmax(logits / 2)
    assert_close(np.bincount(draws, minlength=11) / 400, chances, atol=0.075)  # 3 standard errors


def test_an_adapter_learns_a_text_and_is_saved(smollm, folder, xp, capsys):
    def last_line(*arguments):
        common = ["c d", "--model", folder, "--tokens", 8, "--rank", 4]
        smollm.main([*map(str, [*common, "--device", -1 if xp is np else 0, *arguments])])
        return capsys.readouterr().out.splitlines()[-1]

    text, out, learnt = folder / "text", folder / "new" / "adapter", "e f g a b c d e"
    text.write_text("a b c d e f g " * 20)
    assert last_line() != learnt
    assert last_line("--text", text, "--out", out, "--rate", 0.02, "--steps", 60) == learnt
    assert last_line("--adapter", out) == learnt


def test_a_step_with_its_past_as_inputs_exports(smollm, folder):
    from tests.onnx_export.running import check

    model = smollm.load(folder)[0]

    def step(ids, *past):
        caches = [{"keys": past[at], "values": past[at + 1]} for at in (0, 2)]
        return model(ids, caches), caches

    def inputs(ids, *past):
        return np.random.randint(11, size=ids), *[np.random.randn(*x).astype("f") for x in past]

    shapes = ("batch", "new"), *[("batch", 2, "past", 4)] * 4
    check(step, *shapes, example=(1, 2, 3), others=[(2, 1, 30), (3, 7, 0)], make=inputs)
