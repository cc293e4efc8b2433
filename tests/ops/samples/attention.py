"""Attention and rotary embedding. test_attention.py has long inputs, dropout and extreme scores."""

import numpy as np
from scipy import special

from tests.ops.table import Refusal, Sample, fixed, integers, uniform

NAME = "scaled_dot_product_attention"


def attended(q, k, v, mask=None, is_causal=False, scale=None):
    """One query at a time, from the list of keys that it sees."""
    queries, keys = q.shape[2], k.shape[2]
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    k, v = (np.broadcast_to(x, q.shape[:2] + x.shape[2:]) for x in (k, v))
    bias = 0.0 if mask is None else np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    bias = np.broadcast_to(bias, (*q.shape[:3], keys))
    y = np.zeros(q.shape[:3] + v.shape[3:])
    for at in np.ndindex(q.shape[:3]):
        count = keys - (queries - 1 - at[2]) if is_causal else keys
        if seen := [j for j in range(count) if bias[at][j] > -np.inf]:
            scores = k[at[:2]][seen] @ q[at] * (scale or q.shape[3] ** -0.5) + bias[at][seen]
            y[at] = special.softmax(scores) @ v[at[:2]][seen]
    return y


def attention(case, queries, keys, *mask, outer=(2, 3), shared=None, constants=(), **options):
    shared = shared or outer
    return Sample(
        NAME,
        lambda F, *xs: F.scaled_dot_product_attention(*xs, **options),
        lambda *xs: attended(*xs, **options),
        (uniform(*outer, queries, 4), uniform(*shared, keys, 4), uniform(*shared, keys, 2), *mask),
        case,
        constants,
        unlike_chainer="is new",
    )


def coin_flips(*shape):
    return lambda rng: rng.uniform(size=shape) < 0.6


def rotated(x, positions=None, offset=0, base=10000, interleaved=False):
    """Each pair is a complex number."""
    length, size = x.shape[-2:]
    positions = np.arange(length) if positions is None else positions
    pairs = np.arange(size).reshape(-1, 2) if interleaved else np.arange(size).reshape(2, -1).T
    y = np.empty_like(x)
    for at in np.ndindex(x.shape[:-1]):
        position = int(positions[at[-1]] if positions.ndim == 1 else positions[at[0], at[-1]])
        for i, (a, b) in enumerate(pairs):
            turn = np.exp(1j * (position + offset) / base ** (2 * i / size))
            z = complex(x[at][a], x[at][b]) * turn
            y[at][a], y[at][b] = z.real, z.imag
    return y


def rotary(case, shape, *positions, **options):
    return Sample(
        "rotary_embedding",
        lambda F, *xs: F.rotary_embedding(*xs, **options),
        lambda *xs: rotated(*xs, **options),
        (uniform(*shape), *positions),
        case,
        unlike_chainer="is new",
    )


def refusal(name, message, *inputs, **options):
    return Refusal(f"{name}: {message}", lambda F, *xs: getattr(F, name)(*xs, **options), inputs)


X = uniform(2, 2, 3, 4)

ROWS = [
    attention("plain", 3, 5),
    attention("causal", 4, 4, is_causal=True, scale=1.5),
    attention("causal_after_a_cache", 2, 5, is_causal=True),
    attention("causal_with_few_keys", 5, 2, is_causal=True),
    attention("padding", 4, 4, coin_flips(2, 1, 1, 4), is_causal=True),
    attention("row_of_false", 2, 3, fixed([[False] * 3, [True, False, True]])),
    attention("bias", 3, 5, uniform(3, 3, 5)),
    attention("minus_infinity", 2, 3, fixed([[-np.inf] * 3, [0.5, -np.inf, 0]]), constants=(3,)),
    attention("shared_keys", 3, 5, shared=(2, 1)),
    attention("groups", 3, 5, coin_flips(6, 3, 5), outer=(2, 6), shared=(2, 2)),
    attention(
        "causal_groups", 5, 6, uniform(2, 1, 5, 6), outer=(2, 4), shared=(1, 2), is_causal=True
    ),
    attention("groups_of_one_query", 1, 5, outer=(2, 6), shared=(2, 3), is_causal=True),
    attention("empty", 3, 5, outer=(0, 3)),
    attention("no_keys", 3, 0),
    attention("no_queries", 0, 3, is_causal=True),
    refusal(NAME, r"k must have shape \(batch, heads, length, size\)", X, uniform(2, 3, 4), X),
    refusal(NAME, "q and k must have the same size", X, uniform(2, 2, 3, 5), X),
    refusal(NAME, "k and v must have the same length", X, X, uniform(2, 2, 4, 4)),
    refusal(NAME, "the batch of k and v must be that of q", X, X, uniform(3, 2, 3, 4)),
    refusal(NAME, "k and v must have one number of heads", X, X, uniform(2, 3, 3, 4)),
    refusal(NAME, ".* which divides that of q", uniform(2, 3, 3, 4), X, X),
    refusal(NAME, "cache must be a dict or a StaticCache", X, X, X, cache=[]),
    refusal(NAME, "mask is int32, but must be bool", X, X, X, integers(3, 3, high=2)),
    refusal(NAME, r"mask has shape \(2, 3\), which does not", X, X, X, coin_flips(2, 3)),
    refusal(NAME, "dropout_ratio must be at least 0 and below 1", X, X, X, dropout_ratio=1),
    refusal(NAME, "scale must be a number", X, X, X, scale="1"),
    Refusal(
        f"{NAME}: q is float32 but v is float64",
        lambda F, x: F.scaled_dot_product_attention(x, x, F.cast(x, "d")),
        (X,),
    ),
    rotary("heads", (2, 2, 3, 6)),
    rotary("interleaved", (3, 4), interleaved=True, base=7, offset=5),
    rotary("far", (2, 2, 3, 4), integers(3, low=5000, high=9000)),
    rotary("by_example", (2, 2, 3, 4), integers(2, 3, low=-4, high=9), offset=2),
    rotary("empty", (2, 2, 0, 4)),
    refusal("rotary_embedding", ".* with an even size", uniform(2, 3)),
    refusal("rotary_embedding", r"positions must have shape \(length,\)", X, integers(4, high=2)),
    refusal("rotary_embedding", "positions is float32", X, uniform(3)),
    refusal("rotary_embedding", "base must be positive", X, base=0),
    refusal("rotary_embedding", "offset must be an integer", X, offset=0.5),
]
