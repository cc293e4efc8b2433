"""The activations and normalizations of transformers."""

import numpy as np
from scipy import special

from tests.ops.pointwise import between, formula_rows
from tests.ops.table import Refusal, Sample, nonzero, uniform

NEW = {"unlike_chainer": "is new"}
ANY_RANK = "normalizes the last axis of an x of any rank"


def gelu(x):
    return x * special.erfc(-x / np.sqrt(2)) / 2


def tanh_gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def layer_normalized(x, gamma, beta, eps=1e-5):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * gamma + beta


def rms_normalized(x, gamma, eps=1e-6):
    squares = np.linalg.norm(x, axis=-1, keepdims=True) ** 2
    return gamma * x / np.sqrt(squares / max(x.shape[-1], 1) + eps)


def layer(case, *shape):
    return Sample(
        "layer_normalization",
        lambda F, *xs: F.layer_normalization(*xs),
        layer_normalized,
        (uniform(*shape, low=-2, high=3), nonzero(shape[-1]), uniform(shape[-1])),
        case,
        unlike_chainer=ANY_RANK,
    )


def rms(case, shape, *eps):
    return Sample(
        "rms_normalization",
        lambda F, *xs: F.rms_normalization(*xs, *eps),
        lambda *xs: rms_normalized(*xs, *eps),
        (uniform(*shape, low=-2, high=3), nonzero(shape[-1])),
        case,
        **NEW,
    )


ROWS = [
    *formula_rows("gelu", gelu, between(-4, 4), **NEW),
    *formula_rows(
        "gelu", tanh_gelu, between(-4, 4), call=lambda F, x: F.gelu(x, True), case="tanh", **NEW
    ),
    *formula_rows("silu", lambda x: x / (1 + np.exp(-x)), between(-4, 4), **NEW),
    Refusal(
        "gelu: approximate must be False or True, but is 'none'",
        lambda F, x: F.gelu(x, "none"),
        (uniform(3),),
    ),
    layer("sequences", 2, 3, 5),
    layer("vector", 5),
    layer("empty_sequences", 2, 0, 5),
    rms("sequences", (2, 3, 5)),
    rms("vector", (5,), 0.5),
    rms("empty", (0, 3)),
    rms("no_units", (2, 0)),
    Refusal(
        r"rms_normalization: gamma must have shape \(4,\)",
        lambda F, *xs: F.rms_normalization(*xs),
        (uniform(2, 3, 4), uniform(3)),
    ),
    Refusal(
        "rms_normalization: x must have shape .* but has no axes",
        lambda F, *xs: F.rms_normalization(*xs),
        (uniform(), uniform(1)),
    ),
]
