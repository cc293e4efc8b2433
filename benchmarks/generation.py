"""One more token of SmolLM2-135M after a prompt, against `transformers`.

The text grows with each step, so no side meets a length twice, and a faster side has a longer text.
"""

import sys

import loading
import numpy as np

CASES = (("float32", 16), ("float32", 1024), ("bfloat16", 16), ("bfloat16", 1024))
CAPACITY = 4096


def _ours(folder, dtype, is_compiled):
    sys.path.append(str(loading.EXAMPLES))
    import smollm

    import chainer_lite
    import chainer_lite.links as L

    chainer_lite.global_config.train = chainer_lite.global_config.enable_backprop = False
    model, _ = smollm.load(folder, dtype)
    caches = [L.StaticCache(CAPACITY) if is_compiled else {} for _ in model.layers]
    step = chainer_lite.compile(model.next_logits, strict=True) if is_compiled else None

    def read(ids):
        logits = (step if step and ids.size == 1 else model.next_logits)(ids, caches)
        return logits[0].astype(np.float32)

    return read


def _transformers(folder, dtype):
    import torch
    from transformers import DynamicCache, LlamaForCausalLM, logging

    logging.disable_progress_bar()
    model = LlamaForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype))
    cache = DynamicCache(config=model.config)

    @torch.inference_mode()
    def read(ids):
        output = model(torch.from_numpy(ids), cache=cache, logits_to_keep=1)
        return output.logits[0, 0].float().numpy()

    return read


def _check(logits, dtype):
    """The likeliest token, as bits, which no tolerance blurs. In float32, the highest logits too.

    In bfloat16, those of `transformers` are off by over 2 after a long prompt.
    """
    bits = [int(logits.argmax()) >> at & 1 for at in range(16)]
    highest = np.sort(logits)[-8:] - logits.mean() if dtype == "float32" else []
    return [*bits, *map(float, highest)]


def build(side, folder, dtype, prompt):
    read = (
        _transformers(folder, dtype)
        if side == "torch"
        else _ours(folder, dtype, side.endswith("+compile"))
    )
    ids = np.arange(CAPACITY).reshape(1, -1) % 50 + 100
    read(ids[:, :prompt].copy())
    return lambda i: read(ids[:, [prompt + i]]), lambda logits: _check(logits, dtype)
