"""MultiHeadAttention's cache, dropout and errors."""

import numpy as np
import pytest
from chainer_lite.utils.type_check import InvalidType

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.helpers import assert_close


def sequences(*shape):
    return np.random.uniform(-1, 1, shape).astype("f")


@pytest.mark.parametrize("rotary_base", [None, 100])
def test_generating_equals_one_causal_pass(rotary_base, xp):
    link = L.MultiHeadAttention(8, 2, rotary_base=rotary_base).to_device(-1 if xp is np else 0)
    x, cache = xp.asarray(sequences(2, 6, 8)), {}
    is_token = xp.arange(6) >= xp.array([0, 2]).reshape(2, 1, 1, 1)  # padded on the left
    steps = [
        link(x[:, start:stop], mask=is_token[..., :stop], is_causal=True, cache=cache)
        for start, stop in [(0, 3), (3, 4), (4, 6)]
    ]
    assert_close(F.concat(steps), link(x, mask=is_token, is_causal=True), atol=1e-6)
    assert cache["keys"].shape == cache["values"].shape == (2, 2, 6, 4)


def test_a_cached_memory_is_projected_once_and_never_stale():
    link, x, cache = L.MultiHeadAttention(8, 2), sequences(2, 1, 8), {}
    memory, other = sequences(2, 2, 4, 8)
    link(x, memory, cache=cache)
    keys = cache["keys"]
    assert_close(link(x, memory, cache=cache), link(x, memory), 0)
    assert cache["keys"] is keys
    assert_close(link(x, other, cache=cache), link(x, other), 0)


def test_dropout_acts_only_in_training():
    link, x = L.MultiHeadAttention(8, 2, dropout_ratio=0.5), sequences(2, 6, 8)
    assert not np.allclose(link(x).array, link(x).array)
    with chainer_lite.using_config("train", False):
        assert_close(link(x), link(x), 0)


def test_initial_values_reach_all_four_layers():
    link = L.MultiHeadAttention(4, 2, initialW=2, initial_bias=3)
    assert [(set(part.W.array.flat), set(part.b.array)) for part in link.children()] == [
        ({2}, {3})
    ] * 4


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ((2, 8), {}, r"x must have shape \(batch, length, 8\)"),
        ((3, 1, 8), {}, "the cache holds keys of shape"),
        ((2, 1, 8), {"mask": np.ones(3, bool)}, "does not broadcast"),
        ((2, 1, 8), {"memory": np.ones((2, 1, 8), "f")}, "need separate caches"),
    ],
)
def test_a_refused_call_leaves_the_cache_alone(x, options, message):
    link, cache = L.MultiHeadAttention(8, 2), {}
    link(sequences(2, 3, 8), cache=cache)
    before = dict(cache)
    with pytest.raises(InvalidType, match=message):
        link(sequences(*x), cache=cache, **options)
    assert all(cache[key] is before[key] for key in {*cache, *before})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: L.MultiHeadAttention(8, 3), "8 cannot be divided into 3 heads"),
        (lambda x: L.MultiHeadAttention(8, 4, n_kv_heads=3), "4 heads cannot be divided into 3"),
        (lambda x: L.MultiHeadAttention(8, 2)(x, x, cache=L.StaticCache(3)), "its cache is a dict"),
        (lambda x: L.MultiHeadAttention(6, 2, rotary_base=9), "even size, not 3"),
        (lambda x: L.MultiHeadAttention(8, 2, dropout_ratio=1), "dropout_ratio must be"),
        (lambda x: L.MultiHeadAttention(8, 2)(x, cache=[]), "cache must be a dict"),
        (lambda x: L.MultiHeadAttention(8, 2, memory_size=5)(x), "needs a memory"),
        (lambda x: L.MultiHeadAttention(8, 2, memory_size=5)(x, x), "memory must have shape"),
        (lambda x: L.MultiHeadAttention(8, 2, rotary_base=9)(x, x), "only to itself"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(InvalidType, match=message):
        mistake(sequences(2, 3, 8))


def test_a_cached_memory_serves_only_its_own_link():
    first, second = L.MultiHeadAttention(8, 2), L.MultiHeadAttention(8, 2)
    x, cache = sequences(2, 3, 8), {}
    first(x, x, cache=cache)
    assert_close(second(x, x, cache=cache), second(x, x), 0)
    with pytest.raises(ValueError, match="3 axes is ambiguous"):
        first(x, mask=np.ones((2, 3, 3), bool))
