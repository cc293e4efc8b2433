"""A LoRA training step of SmolLM2 in float32, against transformers with peft.

Both sides adapt the queries and values, start from the same terms, and train with AdamW.
"""

import pathlib
import sys

import numpy as np

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK, ALPHA, RATE = 8, 16, 1e-4
SIZES = ((1, 128), (4, 256), (1, 1024))  # sequences in a batch, and tokens in each


def _first_term(layer, target, shape):
    rng = np.random.default_rng([layer, ord(target[0])])
    return rng.uniform(-0.04, 0.04, shape).astype(np.float32)


def _ours(name, compiles):
    sys.path.append(str(pathlib.Path(__file__).parents[1] / "examples"))
    import smollm

    import chainer_lite

    model = smollm.load(name, "float32")[0]
    chainer_lite.links.LowRankAdapter(model, RANK, ALPHA, targets=("query", "value"))
    for layer, block in enumerate(model.layers):
        for target in ("query", "value"):
            A = block.attention[target].lora_A
            A.array[...] = _first_term(layer, target, A.shape)
    optimizer = chainer_lite.optimizers.AdamW(RATE).setup(model)

    def step(ids):
        model.cleargrads()
        loss = model.loss(ids)
        loss.backward()
        optimizer.update()
        return loss.array

    return chainer_lite.compile(step, strict=True) if compiles else step


def _peft(name):
    import peft
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config = peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules=["q_proj", "v_proj"])
    model = peft.get_peft_model(base, config).train()
    for layer, block in enumerate(base.model.layers):
        for target in ("q_proj", "v_proj"):
            A = getattr(block.self_attn, target).lora_A["default"].weight
            A.data.copy_(torch.from_numpy(_first_term(layer, target, tuple(A.shape))))
    trained = [param for param in model.parameters() if param.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE, weight_decay=0)

    def step(ids):
        ids = torch.from_numpy(ids)
        optimizer.zero_grad()
        logits = model(ids[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].ravel())
        del logits  # which the backward pass does not need
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def build(side, batch, length, name=MODEL):
    """A side is chainer_lite, chainer_lite+compile or torch. Each step has the same batch."""
    step = _peft(name) if side == "torch" else _ours(name, side.endswith("compile"))
    ids = np.random.default_rng(0).integers(1000, size=(batch, length + 1))
    return lambda i: step(ids), float
