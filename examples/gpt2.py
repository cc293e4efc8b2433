"""Let a pretrained GPT-2 write, and fine-tune it on a text. It needs the extra `pretrained`."""

import argparse
import pathlib

import hub
import numpy as np
import tokenizers

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.links as L
from chainer_lite import initializers, optimizer_hooks, optimizers, serializers

SUPPORTED = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "tie_word_embeddings": True,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
}
LINK_NAMES = {"attn/c_proj": "attn/output", "mlp/c_fc": "up", "mlp/c_proj": "down"}
PLAIN_NAMES = {"weight": "W", "bias": "b"}
NORM_NAMES = {"weight": "gamma", "bias": "beta"}


class Block(chainer_lite.Chain):
    def __init__(self, config):
        super().__init__()
        size, eps = config["n_embd"], config["layer_norm_epsilon"]
        self.dropout_ratio = config["resid_pdrop"]
        with self.init_scope():
            self.ln_1 = L.LayerNormalization(size, eps)
            self.attn = L.MultiHeadAttention(
                size, config["n_head"], dropout_ratio=config["attn_pdrop"]
            )
            self.ln_2 = L.LayerNormalization(size, eps)
            self.up = L.Linear(size, 4 * size)
            self.down = L.Linear(4 * size, size)

    def forward(self, x, cache):
        h = self.attn(self.ln_1(x), is_causal=True, cache=cache)
        x = x + F.dropout(h, self.dropout_ratio)
        h = F.gelu(self.up(self.ln_2(x), n_batch_axes=2), approximate=True)
        return x + F.dropout(self.down(h, n_batch_axes=2), self.dropout_ratio)


class GPT2(chainer_lite.Chain):
    def __init__(self, config):
        super().__init__()
        self.config, size = config, config["n_embd"]
        with self.init_scope():
            self.wte = L.EmbedID(config["vocab_size"], size)
            self.wpe = L.EmbedID(config["n_positions"], size)
            self.h = chainer_lite.ChainList(*(Block(config) for _ in range(config["n_layer"])))
            self.ln_f = L.LayerNormalization(size, config["layer_norm_epsilon"])

    def forward(self, ids, caches=None):
        """The logits of the token after each of (batch, length). `caches` has a dict per block."""
        start = caches[0]["keys"].shape[2] if caches and caches[0] else 0
        positions = self.xp.arange(start, start + ids.shape[1])
        x = F.dropout(self.wte(ids) + self.wpe(positions), self.config["embd_pdrop"])
        for block, cache in zip(self.h, caches or [None] * len(self.h), strict=True):
            x = block(x, cache)
        return F.linear(self.ln_f(x), self.wte.W, n_batch_axes=2)

    def loss(self, ids):
        logits = self(ids[:, :-1])
        return F.softmax_cross_entropy(logits.reshape(-1, logits.shape[2]), ids[:, 1:].ravel())


def from_transformers(arrays):
    """Their matrices are (in, out), and one of them holds the queries, keys and values."""
    converted = {}
    for key, array in arrays.items():
        if key.endswith((".attn.bias", ".attn.masked_bias", "lm_head.weight")):
            continue  # the causal mask, and a copy of the embedding
        link, _, kind = key.removeprefix("transformer.").replace(".", "/").rpartition("/")
        for theirs, ours in LINK_NAMES.items():
            link = link.replace(theirs, ours)
        name = (NORM_NAMES if "ln_" in link else PLAIN_NAMES)[kind]
        array = array if link in ("wte", "wpe") else array.T
        if link.endswith("c_attn"):
            for part, third in zip(("query", "key", "value"), np.split(array, 3), strict=True):
                converted[f"{link.replace('c_attn', part)}/{name}"] = third
        else:
            converted[f"{link}/{name}"] = array
    return converted


def load(name):
    """Return the network and its tokenizer."""
    with initializers.deferred():
        model = GPT2(hub.read_config(name, **SUPPORTED))
    weights = hub.fetch(name, "model.safetensors")
    serializers.load_safetensors(weights, model, convert=from_transformers)
    return model, tokenizers.Tokenizer.from_file(str(hub.fetch(name, "tokenizer.json")))


def generate(model, prompt, count, top_k):
    """Up to `count` ids that follow those of `prompt`, each drawn from the `top_k` likeliest."""
    end_of_text, limit = model.config["eos_token_id"], model.config["n_positions"]
    ids, caches, written = prompt or [end_of_text], [{} for _ in model.h], []
    if len(ids) + count > limit:
        raise ValueError(f"The model reads {limit} tokens, not {len(ids)} and {count} more.")
    with chainer_lite.using_config("train", False), chainer_lite.no_backprop_mode():
        while len(written) < count:
            logits = chainer_lite.cuda.to_cpu(model(model.xp.array([ids]), caches).array[0, -1])
            best = np.argsort(-logits)[:top_k]
            noisy = logits[best] + np.random.gumbel(size=len(best))  # its argmax is a softmax draw
            ids = [int(best[noisy.argmax()])]  # the caches stand for all earlier tokens
            if ids == [end_of_text]:
                break
            written += ids
    return written


def fine_tune(model, ids, steps, rate, batch_size=4, length=64):
    """Train on random passages of `ids`, and yield each step's loss."""
    if len(ids) < 2:
        raise ValueError(f"The text has {len(ids)} tokens, which is too few to learn from.")
    length = min(length, model.config["n_positions"], len(ids) - 1)
    passages = np.lib.stride_tricks.sliding_window_view(np.array(ids), length + 1)
    optimizer = optimizers.Adam(rate).setup(model)
    optimizer.add_hook(optimizer_hooks.GradientClipping(1))
    for _ in range(steps):
        batch = passages[np.random.randint(len(passages), size=batch_size)]
        loss = model.loss(model.device.send(batch))
        model.cleargrads()
        loss.backward()
        optimizer.update()
        yield loss.item()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="on the hub, or a folder")
    parser.add_argument("--weights", help="start from this file, which fine-tuning wrote")
    parser.add_argument("--device", default="@numpy", help="'@numpy' or -1; '@cupy:0' or 0")
    parser.add_argument("--tokens", type=int, default=40, help="how many to write at most")
    parser.add_argument("--top-k", type=int, default=20, help="1 always takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0)
    tuning = parser.add_argument_group("fine-tuning, which happens only with --text")
    tuning.add_argument("--text", type=pathlib.Path, help="a UTF-8 file")
    tuning.add_argument("--steps", type=int, default=100)
    tuning.add_argument("--rate", type=float, default=5e-5)
    tuning.add_argument("--out", type=pathlib.Path, default="result/gpt2.safetensors")
    args = parser.parse_args(argv)
    if args.top_k < 1:
        parser.error("--top-k must be at least 1")

    model, tokenizer = load(args.model)
    if args.weights:
        serializers.load_safetensors(args.weights, model)
    model.to_device(args.device)
    np.random.seed(args.seed)
    if args.text:
        ids = tokenizer.encode(args.text.read_text(encoding="utf-8-sig")).ids
        args.out.parent.mkdir(parents=True, exist_ok=True)
        for step, loss in enumerate(fine_tune(model, ids, args.steps, args.rate), 1):
            print(f"step {step}: loss {loss:.3f}", flush=True)
        serializers.save_safetensors(args.out, model)
    prompt = tokenizer.encode(args.prompt).ids
    print(tokenizer.decode(prompt + generate(model, prompt, args.tokens, args.top_k)))


if __name__ == "__main__":
    main()
