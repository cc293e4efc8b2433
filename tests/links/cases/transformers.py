"""The links of transformers."""

import numpy as np

from tests.links.table import Case
from tests.ops.samples.attention import attended, coin_flips, rotated
from tests.ops.samples.transformer_layers import ANY_RANK, layer_normalized, rms_normalized
from tests.ops.table import uniform

X = uniform(2, 3, 8)


def multi_head(state, x, memory=None, mask=None, is_causal=False, base=None):
    def project(name, x):
        return x @ state[f"{name}/W"].T + state.get(f"{name}/b", 0)

    def heads(name, x):
        features = project(name, x)
        return np.stack(np.split(features, features.shape[2] // 4, axis=2), axis=1)

    memory = x if memory is None else memory
    q, k, v = heads("query", x), heads("key", memory), heads("value", memory)
    if base:
        q, k = rotated(q, base=base), rotated(k, base=base)
    mixed = attended(q, k, v, mask, is_causal)
    return project("output", np.concatenate([mixed[:, 0], mixed[:, 1]], axis=2))


def attention(case, reference, inputs, call=Case.call, **options):
    return Case(
        "MultiHeadAttention",
        lambda L: L.MultiHeadAttention(8, 2, **options),
        reference,
        inputs,
        case,
        call,
        trains_at_random="dropout_ratio" in options,
        in_chainer=False,
    )


def in_two_steps(link, x):
    cache = {}
    return [link(part, is_causal=True, cache=cache) for part in (x[:, :2], x[:, 2:])]


def rms(case, eps, *arguments):
    return Case(
        "RMSNormalization",
        lambda L: L.RMSNormalization(*arguments),
        lambda state, x: rms_normalized(x, state["gamma"], eps),
        (X,),
        case,
        in_chainer=False,
    )


ROWS = [
    attention("", multi_head, (X,), dropout_ratio=0.5),
    attention(
        "memory",
        multi_head,
        (X, uniform(2, 4, 5), coin_flips(2, 1, 1, 4)),
        lambda link, x, memory, mask: link(x, memory, mask=mask),
        memory_size=5,
        nobias=True,
    ),
    attention(
        "cached",
        lambda state, x: np.split(multi_head(state, x, is_causal=True, base=50), [2], axis=1),
        (uniform(2, 5, 8),),
        in_two_steps,
        rotary_base=50,
    ),
    attention(
        "grouped",
        lambda state, x: np.split(multi_head(state, x, is_causal=True, base=50), [2], axis=1),
        (uniform(2, 5, 8),),
        in_two_steps,
        rotary_base=50,
        n_kv_heads=1,
    ),
    rms("", 0.1, 8, 0.1, 2),
    rms("lazy", 1e-6),
    Case(
        "LayerNormalization",
        lambda L: L.LayerNormalization(),
        lambda state, x: layer_normalized(x, state["gamma"], state["beta"], 1e-6),
        (X,),
        "sequences",
        unlike_chainer=ANY_RANK,
    ),
]
