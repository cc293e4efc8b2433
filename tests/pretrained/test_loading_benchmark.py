"""Our side of benchmarks/loading.py still runs, on a tiny model. Nothing here looks at a time."""

import json
import sys

import loading
import numpy as np
import pytest

from chainer_lite import serializers
from tests.test_examples import FOLDER, example

CONFIG = {
    "vocab_size": 6,
    "hidden_size": 4,
    "intermediate_size": 6,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "rope_theta": 10,
    "rms_norm_eps": 1e-5,
}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_every_weight_is_read(monkeypatch, tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    monkeypatch.syspath_prepend(FOLDER)
    smollm = example("smollm")
    model, arrays = smollm.Llama(CONFIG), {}
    params = dict(model.namedparams())
    for theirs, ours in smollm.NAMES.items():
        if theirs.startswith("model."):
            arrays[theirs] = params[f"/{ours}"]
        else:
            arrays[f"model.layers.0.{theirs}"] = params[f"/layers/0/{ours}"]
    serializers.save_safetensors(tmp_path / "model.safetensors", arrays)
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    tokenizers.Tokenizer(tokenizers.models.BPE()).save(str(tmp_path / "tokenizer.json"))
    bits = np.concatenate([param.array.ravel() for param in model.params()]).view(np.uint32)
    assert loading.measure("chainer_lite", tmp_path, "float32").checksum == bits.sum() % 2**32
