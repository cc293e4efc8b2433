"""Chat with SmolLM2, a small Llama, and fine-tune it with LoRA. It needs the extra `pretrained`."""

import argparse
import itertools
import json
import operator
import pathlib
import re
import sys

import hub
import jinja2.sandbox
import numpy as np
import tokenizers

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.links as L
from chainer_lite import initializers, optimizer_hooks, optimizers, serializers

SUPPORTED = {
    "model_type": "llama",
    "hidden_act": "silu",
    "attention_bias": False,
    "attention_dropout": 0,
    "mlp_bias": False,
    "rope_interleaved": False,
    "rope_scaling": None,
    "tie_word_embeddings": True,
}
NAMES = {
    "model.embed_tokens.weight": "embed/W",
    "model.norm.weight": "norm/gamma",
    "input_layernorm.weight": "attention_norm/gamma",
    "post_attention_layernorm.weight": "mlp_norm/gamma",
    "self_attn.q_proj.weight": "attention/query/W",
    "self_attn.k_proj.weight": "attention/key/W",
    "self_attn.v_proj.weight": "attention/value/W",
    "self_attn.o_proj.weight": "attention/output/W",
    "mlp.gate_proj.weight": "gate/W",
    "mlp.up_proj.weight": "up/W",
    "mlp.down_proj.weight": "down/W",
}


class Block(chainer_lite.Chain):
    def __init__(self, config):
        super().__init__()
        size, wide, eps = config["hidden_size"], config["intermediate_size"], config["rms_norm_eps"]
        with self.init_scope():
            self.attention_norm = L.RMSNormalization(size, eps)
            self.attention = L.MultiHeadAttention(
                size,
                config["num_attention_heads"],
                n_kv_heads=config["num_key_value_heads"],
                nobias=True,
                rotary_base=config["rope_theta"],
            )
            self.mlp_norm = L.RMSNormalization(size, eps)
            self.gate = L.Linear(size, wide, nobias=True)
            self.up = L.Linear(size, wide, nobias=True)
            self.down = L.Linear(wide, size, nobias=True)

    def forward(self, x, cache):
        x = x + self.attention(self.attention_norm(x), is_causal=True, cache=cache)
        h = self.mlp_norm(x)
        h = F.silu(self.gate(h, n_batch_axes=2)) * self.up(h, n_batch_axes=2)
        return x + self.down(h, n_batch_axes=2)


class Llama(chainer_lite.Chain):
    def __init__(self, config):
        super().__init__()
        self.config, blocks = config, range(config["num_hidden_layers"])
        with self.init_scope():
            self.embed = L.EmbedID(config["vocab_size"], config["hidden_size"])
            self.layers = chainer_lite.ChainList(*(Block(config) for _ in blocks))
            self.norm = L.RMSNormalization(config["hidden_size"], config["rms_norm_eps"])

    def features(self, ids, caches=None):
        x = self.embed(ids)
        for block, cache in zip(self.layers, caches or [None] * len(self.layers), strict=True):
            x = block(x, cache)
        return self.norm(x)

    def forward(self, ids, caches=None):
        """The logits of the token after each of (batch, length). `caches` has one per block."""
        return F.linear(self.features(ids, caches), self.embed.W, n_batch_axes=2)

    def next_logits(self, ids, caches):
        """Only those after the last token, (batch, vocabulary)."""
        return F.linear(self.features(ids, caches)[:, -1], self.embed.W).array

    def loss(self, ids):
        logits = self(ids[:, :-1])
        return F.softmax_cross_entropy(logits.reshape(-1, logits.shape[2]), ids[:, 1:].ravel())


def from_transformers(arrays):
    """Rename 'model.layers.3.mlp.up_proj.weight' to 'layers/3/up/W'. The layouts are the same."""
    renamed = {}
    for key, array in arrays.items():
        layer, name = re.fullmatch(r"(?:model\.layers\.(\d+)\.)?(.*)", key).groups()
        renamed[f"layers/{layer}/{NAMES[name]}" if layer else NAMES[name]] = array
    return renamed


def load(name, dtype="float32"):
    """Return the network and its tokenizer."""
    with chainer_lite.using_config("dtype", dtype), initializers.deferred():
        model = Llama(hub.read_config(name, **SUPPORTED))
    weights = hub.fetch(name, "model.safetensors")
    serializers.load_safetensors(weights, model, convert=from_transformers)
    return model, tokenizers.Tokenizer.from_file(str(hub.fetch(name, "tokenizer.json")))


def fine_tune(model, ids, steps, rate, batch_size=2, length=128):
    """Train on random passages of `ids`, and yield each step's loss."""
    if len(ids) < 2:
        raise ValueError(f"The text has {len(ids)} tokens, which is too few to learn from.")
    passages = np.lib.stride_tricks.sliding_window_view(np.array(ids), min(length + 1, len(ids)))
    optimizer = optimizers.AdamW(rate, weight_decay=0.01).setup(model)
    optimizer.add_hook(optimizer_hooks.GradientClipping(1))
    for _ in range(steps):
        batch = passages[np.random.randint(len(passages), size=batch_size)]
        loss = model.loss(model.device.send(batch))
        model.cleargrads()
        loss.backward()
        optimizer.update()
        yield loss.item()


def adapt(model, tokenizer, args):
    """Load an adapter or train one, or both, and merge it into the weights."""
    adapter = L.LowRankAdapter(model, args.rank, alpha=2 * args.rank)
    if args.adapter:
        serializers.load_safetensors(args.adapter, adapter)
    if args.text:
        ids = tokenizer.encode(args.text.read_text(encoding="utf-8-sig")).ids
        args.out.parent.mkdir(parents=True, exist_ok=True)
        for step, loss in enumerate(fine_tune(model, ids, args.steps, args.rate), 1):
            print(f"step {step}: loss {loss:.3f}", flush=True)
        serializers.save_safetensors(args.out, adapter)
    adapter.merge()


class Writer:
    """Continues texts. What a text shares with the one before is not read again."""

    def __init__(self, model, capacity):
        self.model, self.capacity, self.cached_ids = model, capacity, []
        self.caches = [L.StaticCache(capacity) for _ in model.layers]
        self.step = chainer_lite.compile(model.next_logits, strict=True)

    def logits_after(self, ids):
        known = sum(itertools.takewhile(bool, map(operator.eq, self.cached_ids, ids[:-1])))
        for cache in self.caches:
            cache.truncate(known)
        self.cached_ids, new = ids[:known], self.model.device.send(np.array([ids[known:]]))
        # Prompts differ in length, so only single tokens are worth compiling for.
        read = self.step if new.size == 1 else self.model.next_logits
        with chainer_lite.using_config("train", False), chainer_lite.no_backprop_mode():
            logits = read(new, self.caches)
        self.cached_ids = ids
        return chainer_lite.cuda.to_cpu(logits[0]).astype(np.float32)

    def write(self, ids, count, temperature):
        """Yield up to `count` ids that follow `ids`. At temperature 0 each is the likeliest."""
        if len(ids) + count > self.capacity:
            raise ValueError(f"{len(ids)} tokens and {count} more do not fit in {self.capacity}.")
        for _ in range(count):
            logits = self.logits_after(ids)
            if temperature:  # with Gumbel noise, the argmax is a draw from the softmax
                logits += temperature * np.random.gumbel(size=len(logits))
            if (token := int(logits.argmax())) == self.model.config["eos_token_id"]:
                return
            yield token
            ids = [*ids, token]


def chat(name, writer, tokenizer, questions, count, temperature):
    """Print an answer to each question as it is written."""
    settings = json.loads(hub.fetch(name, "tokenizer_config.json").read_text(encoding="utf-8"))
    template = jinja2.sandbox.SandboxedEnvironment().from_string(settings["chat_template"])
    messages = []
    for question in questions:
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.encode(template.render(messages=messages, add_generation_prompt=True))
        stream, answer = tokenizers.decoders.DecodeStream(skip_special_tokens=True), ""
        for token in writer.write(prompt.ids, count, temperature):
            answer += (piece := stream.step(tokenizer, token) or "")
            print(piece, end="", flush=True)
        print()
        messages.append({"role": "assistant", "content": answer})


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", help="by default, the lines of the standard input")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="on the hub, or a folder"
    )
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--device", default="@numpy", help="'@numpy' or -1; '@cupy:0' or 0")
    parser.add_argument("--context", type=int, default=2048, help="tokens in a conversation")
    parser.add_argument("--tokens", type=int, default=100, help="in an answer, at most")
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--seed", type=int, default=0)
    tuning = parser.add_argument_group("fine-tuning, which happens only with --text")
    tuning.add_argument("--text", type=pathlib.Path, help="a UTF-8 file")
    tuning.add_argument("--steps", type=int, default=100)
    tuning.add_argument("--rate", type=float, default=5e-4)
    tuning.add_argument("--rank", type=int, default=8)
    tuning.add_argument("--out", type=pathlib.Path, default="result/smollm_adapter.safetensors")
    tuning.add_argument("--adapter", help="start from this file, which fine-tuning wrote")
    args = parser.parse_args(argv)

    np.random.seed(args.seed)
    model, tokenizer = load(args.model, args.dtype)
    model.to_device(args.device)
    if args.text or args.adapter:
        adapt(model, tokenizer, args)
    writer = Writer(model, min(args.context, model.config["max_position_embeddings"]))
    questions = args.questions or map(str.strip, sys.stdin)
    chat(args.model, writer, tokenizer, questions, args.tokens, args.temperature)


if __name__ == "__main__":
    main()
