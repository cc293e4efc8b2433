"""Fine-tune MiniLM to classify texts, and export it to ONNX.

It needs the extras `pretrained` and `tensorboard`. The texts in messages.csv are model-written and
model-labelled.
"""

import argparse
import csv
import json
import pathlib
import re

import hub
import numpy as np
import onnxruntime
import tokenizers

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.links as L
from chainer_lite import initializers, iterators, optimizers, serializers, training
from chainer_lite.training import extensions

SUPPORTED = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
LINK_NAMES = {
    "embeddings.word_embeddings": "words",
    "embeddings.position_embeddings": "positions",
    "embeddings.token_type_embeddings": "segments",
    "embeddings.LayerNorm": "norm",
    "attention.self.query": "attention/query",
    "attention.self.key": "attention/key",
    "attention.self.value": "attention/value",
    "attention.output.dense": "attention/output",
    "attention.output.LayerNorm": "attention_norm",
    "intermediate.dense": "up",
    "output.dense": "down",
    "output.LayerNorm": "norm",
}
PLAIN_NAMES = {"weight": "W", "bias": "b"}
NORM_NAMES = {"weight": "gamma", "bias": "beta"}


class Block(chainer_lite.Chain):
    def __init__(self, config):
        super().__init__()
        size, eps = config["hidden_size"], config["layer_norm_eps"]
        self.dropout_ratio = config["hidden_dropout_prob"]
        with self.init_scope():
            self.attention = L.MultiHeadAttention(
                size,
                config["num_attention_heads"],
                dropout_ratio=config["attention_probs_dropout_prob"],
            )
            self.attention_norm = L.LayerNormalization(size, eps)
            self.up = L.Linear(size, config["intermediate_size"])
            self.down = L.Linear(config["intermediate_size"], size)
            self.norm = L.LayerNormalization(size, eps)

    def forward(self, x, mask):
        x = self.attention_norm(x + F.dropout(self.attention(x, mask=mask), self.dropout_ratio))
        h = self.down(F.gelu(self.up(x, n_batch_axes=2)), n_batch_axes=2)
        return self.norm(x + F.dropout(h, self.dropout_ratio))


class Encoder(chainer_lite.Chain):
    """BERT, and the mean over a text's tokens."""

    def __init__(self, config):
        super().__init__()
        self.config, size, blocks = config, config["hidden_size"], config["num_hidden_layers"]
        with self.init_scope():
            self.words = L.EmbedID(config["vocab_size"], size)
            self.positions = L.EmbedID(config["max_position_embeddings"], size)
            self.segments = L.EmbedID(config["type_vocab_size"], size)
            self.norm = L.LayerNormalization(size, config["layer_norm_eps"])
            self.layers = chainer_lite.ChainList(*(Block(config) for _ in range(blocks)))

    def forward(self, ids, mask):
        """Both are (batch, length). The mask is 1 for a token, and 0 for padding."""
        with chainer_lite.using_device(self.device):
            places = self.xp.arange(ids.shape[1])
        x = self.words(ids) + self.positions(places) + self.segments.W[0]
        x = F.dropout(self.norm(x), self.config["hidden_dropout_prob"])
        for block in self.layers:
            x = block(x, mask[:, None, None] == 1)
        return F.sum(x * mask[..., None], axis=1) / mask.sum(axis=1, keepdims=True)


class TextClassifier(chainer_lite.Chain):
    def __init__(self, encoder, classes):
        super().__init__()
        with self.init_scope():
            self.encoder = encoder
            self.head = L.Linear(encoder.config["hidden_size"], classes)

    def forward(self, ids, mask):
        return self.head(self.encoder(ids, mask))


def from_transformers(arrays):
    """Rename 'encoder.layer.3.output.dense.bias' to 'layers/3/down/b'. The layouts are the same."""
    renamed = {}
    for key, array in arrays.items():
        layer, link, kind = re.fullmatch(r"(?:encoder\.layer\.(\d+)\.)?(.*)\.(\w+)", key).groups()
        if link not in ("embeddings", "pooler.dense"):  # a table of 0, 1, 2..., and an unused head
            names = NORM_NAMES if "LayerNorm" in link else PLAIN_NAMES
            renamed[f"{f'layers/{layer}/' if layer else ''}{LINK_NAMES[link]}/{names[kind]}"] = (
                array
            )
    return renamed


def load(name):
    """Return the encoder, and a tokenizer that pads a batch to its longest text."""
    with initializers.deferred():
        encoder = Encoder(hub.read_config(name, **SUPPORTED))
    weights = hub.fetch(name, "model.safetensors")
    serializers.load_safetensors(weights, encoder, convert=from_transformers)
    tokenizer = tokenizers.Tokenizer.from_file(str(hub.fetch(name, "tokenizer.json")))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(encoder.config["max_position_embeddings"])
    return encoder, tokenizer


def encode(tokenizer, texts):
    encoded = tokenizer.encode_batch(list(texts))
    return np.array([x.ids for x in encoded]), np.array([x.attention_mask for x in encoded])


def read_examples(path):
    """The (text, label) in each row of a CSV file."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(file, skipinitialspace=True, strict=True)
        header = [name.strip().lower() for name in next(filter(None, rows), [])]
        if not header.count("text") == header.count("label") == 1:
            raise ValueError(f"{path} needs the columns 'text' and 'label', but has {header}.")
        examples = []
        for row in filter(any, rows):
            fields = dict(zip(header, map(str.strip, row), strict=False))
            if len(row) != len(header) or not (fields["text"] and fields["label"]):
                raise ValueError(f"Line {rows.line_num} of {path} needs the fields {header}: {row}")
            examples.append((fields["text"], fields["label"]))
    if len(examples) < 4:
        raise ValueError(f"{path} has {len(examples)} examples, which is too few to learn from.")
    return examples


def fine_tune(model, tokenizer, examples, labels, args):
    """Train on three quarters of the examples, and report the accuracy on the rest."""

    def collate(batch, device):
        texts, names = zip(*batch, strict=True)
        arrays = *encode(tokenizer, texts), np.array([labels.index(name) for name in names])
        return tuple(map(model.device.send, arrays))

    valid, train = chainer_lite.datasets.split_dataset_random(examples, len(examples) // 4)
    classifier = L.Classifier(model)
    optimizer = optimizers.AdamW(args.rate, weight_decay=0.01).setup(classifier)
    optimizer.add_group(model.head, alpha=100 * args.rate)  # it starts from nothing
    batches = iterators.SerialIterator(train, min(args.batch_size, len(train)))
    updater = training.StandardUpdater(batches, optimizer, collate)
    trainer = training.Trainer(updater, (args.epochs, "epoch"), args.out)
    valid_batches = iterators.SerialIterator(valid, args.batch_size, repeat=False, shuffle=False)
    trainer.extend(extensions.Evaluator(valid_batches, classifier, collate))
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.PrintReport(["epoch", "main/loss", "validation/main/accuracy"]))
    trainer.extend(extensions.TensorBoardReport())
    trainer.run()


def export(model, tokenizer, path):
    """Write a model that takes any number of texts, of any length."""
    chainer_lite.onnx.export(
        model,
        tuple(map(model.device.send, encode(tokenizer, ["An example."]))),
        path,
        input_names=["ids", "mask"],
        output_names="logits",
        input_shapes=[("batch", "length")] * 2,
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", default=["Where is my package?"], help="to classify")
    parser.add_argument(
        "--data",
        type=pathlib.Path,
        default=pathlib.Path(__file__).with_name("messages.csv"),
        help="a UTF-8 CSV file with the columns 'text' and 'label'",
    )
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="on the hub, or a folder"
    )
    parser.add_argument("--device", default="@numpy", help="'@numpy' or -1; '@cupy:0' or 0")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--rate", type=float, default=5e-5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=pathlib.Path, default="result/minilm")
    args = parser.parse_args(argv)

    np.random.seed(args.seed)
    examples = read_examples(args.data)
    labels = sorted({label for _, label in examples})
    print(f"{len(examples)} examples of the labels {labels}")
    encoder, tokenizer = load(args.model)
    model = TextClassifier(encoder, len(labels)).to_device(args.device)
    fine_tune(model, tokenizer, examples, labels, args)
    serializers.save_safetensors(args.out / "model.safetensors", model)
    (args.out / "labels.json").write_text(json.dumps(labels), encoding="utf-8")
    export(model, tokenizer, args.out / "model.onnx")

    session = onnxruntime.InferenceSession(args.out / "model.onnx")
    ids, mask = encode(tokenizer, args.texts)
    (logits,) = session.run(None, {"ids": ids, "mask": mask})
    for text, best in zip(args.texts, logits.argmax(axis=1), strict=True):
        print(f"{labels[best]}: {text}")


if __name__ == "__main__":
    main()
