"""examples/minilm.py, on a folder of tiny random weights in the layout of `transformers`."""

import json

import numpy as np
import pytest
from scipy.special import ndtr, softmax

import chainer_lite
from tests.helpers import assert_close, host

safetensors = pytest.importorskip("safetensors")
pytest.importorskip("safetensors.numpy")
pytest.importorskip("onnxruntime")
pytest.importorskip("tensorboard")
tokenizers = pytest.importorskip("tokenizers")

WORDS = ["[PAD]", "[UNK]", *"abcdefghi"]
CONFIG = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "vocab_size": 11}
CONFIG |= {"num_attention_heads": 2, "max_position_embeddings": 12, "type_vocab_size": 2}
CONFIG |= {"layer_norm_eps": 0.01, "hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}


def random_network(ids):
    """Run BERT on one text in plain NumPy, drawing each weight as it is needed."""
    rng, weights = np.random.default_rng(0), {"embeddings.position_ids": np.arange(12)[None]}

    def draw(key, *shape, mean=0):
        return weights.setdefault(key, rng.normal(mean, 0.3, shape).astype("f"))

    def norm(at, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.01)
        return x * draw(f"{at}.LayerNorm.weight", 16, mean=1) + draw(f"{at}.LayerNorm.bias", 16)

    def dense(at, x, size=16):
        return x @ draw(f"{at}.weight", size, x.shape[1]).T + draw(f"{at}.bias", size)

    tables = {"word": 11, "position": 12, "token_type": 2}
    words, positions, types = (
        draw(f"embeddings.{x}_embeddings.weight", n, 16) for x, n in tables.items()
    )
    x = norm("embeddings", words[ids].astype("d") + positions[: len(ids)] + types[0])
    for at in ("encoder.layer.0", "encoder.layer.1"):
        parts = [dense(f"{at}.attention.self.{name}", x) for name in ("query", "key", "value")]
        q, k, v = (part.reshape(-1, 2, 8).swapaxes(0, 1) for part in parts)
        h = dense(f"{at}.attention.output.dense", np.hstack(softmax(q @ k.mT / 8**0.5, -1) @ v))
        x = norm(f"{at}.attention.output", x + h)
        h = dense(f"{at}.intermediate.dense", x, 24)
        x = norm(f"{at}.output", x + dense(f"{at}.output.dense", h * ndtr(h)))
    dense("pooler.dense", x)
    return x.mean(0), weights


@pytest.fixture
def folder(tmp_path):
    safetensors.numpy.save_file(random_network([0])[1], tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def test_padded_texts_give_the_embeddings_of_plain_numpy(minilm, folder, device):
    texts = ["a b c d e", "i", "h " * 20]
    encoder, tokenizer = minilm.load(folder)
    with chainer_lite.using_config("train", False):
        actual = encoder.to_device(device)(*device.send(minilm.encode(tokenizer, texts)))
    expected = [random_network(list(map(WORDS.index, text.split()[:12])))[0] for text in texts]
    assert_close(host(actual), np.array(expected), rtol=1e-5, atol=2e-5)


def test_it_learns_and_the_exported_model_classifies(minilm, folder, xp, capsys):
    rows = [f"{a} {b},{'early' if a < 'e' else 'late'}" for a in "abhi" for b in "defg"]
    (folder / "data.csv").write_text("\n".join(["text,label", *rows]))
    options = ["--model", folder, "--data", folder / "data.csv", "--out", folder / "out"]
    options += ["--rate", 0.002, "--epochs", 15, "--device", -1 if xp is np else 0]
    minilm.main(["a", "h e", "b b d", *map(str, options)])
    assert capsys.readouterr().out.splitlines()[-3:] == ["early: a", "late: h e", "early: b b d"]


def test_a_file_from_a_spreadsheet_is_read(minilm, tmp_path):
    text = '\ufeffLabel, Text ,id\r\n\r\n1,"a, ""b""\nc",7\r\n,,\r\n' + "x ,é,8\r\n" * 3
    (tmp_path / "data").write_bytes(text.encode())
    assert minilm.read_examples(tmp_path / "data") == [('a, "b"\nc', "1"), *[("é", "x")] * 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text;label\na;b", "needs the columns 'text' and 'label'"),
        ("text,label\na,b\nwell, yes,b", "Line 3 of"),
        ("text,label\na,", "Line 2 of"),
        ("text,label\na,b", "too few to learn from"),
    ],
)
def test_a_bad_file_is_named(minilm, tmp_path, text, message):
    (tmp_path / "data").write_text(text)
    with pytest.raises(ValueError, match=message):
        minilm.read_examples(tmp_path / "data")
