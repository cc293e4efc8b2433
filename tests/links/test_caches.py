"""The growing and the static key-value cache, against one causal pass over the whole text."""

import copy
import itertools
import pickle

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.autograd.errors import InvalidType, LostDerivative
from tests.compiling.twins import calls_of
from tests.helpers import assert_close, host
from tests.ops.memory import peak_memory

KINDS = pytest.mark.parametrize(
    "new_cache", [dict, lambda: L.StaticCache(90)], ids=["dict", "static"]
)


def layer(device=-1):
    return L.MultiHeadAttention(16, 4, n_kv_heads=2, rotary_base=100).to_device(device)


def text(length, batch=2):
    return np.random.uniform(-1, 1, (batch, length, 16)).astype("f")


def in_steps(link, x, cache, start=0, **options):
    steps = [
        link(x[:, [at]], is_causal=True, cache=cache, **options) for at in range(start, x.shape[1])
    ]
    return F.concat(steps)


@KINDS
def test_token_by_token(new_cache, device):
    link, x, cache = layer(device), device.send(text(40)), new_cache()
    prompt = link(x[:, :3], is_causal=True, cache=cache)
    assert_close(
        F.concat([prompt, in_steps(link, x, cache, 3)]), link(x, is_causal=True), atol=2e-6
    )


@KINDS
@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_go_their_own_ways(new_cache, duplicate, xp):
    link, x, cache = layer(-1 if xp is np else 0), xp.asarray(text(8)), new_cache()
    other = xp.concatenate([x[:, :4], xp.asarray(text(4))], axis=1)
    in_steps(link, x[:, :4], cache)
    branches = [(x, cache, []), (other, duplicate(cache), [])]
    for at, (whole, own, ys) in itertools.product(range(4, 8), branches):
        ys.append(link(whole[:, [at]], is_causal=True, cache=own))
    for whole, _, ys in branches:
        assert_close(F.concat(ys), link(whole, is_causal=True)[:, 4:], atol=1e-6)


def test_a_growing_cache_does_not_copy_its_past():
    cache, new = {}, np.ones((1, 2, 1, 64), "f")
    for k in (np.ones((1, 2, 8000, 64), "f"), new, new):
        F.scaled_dot_product_attention(new, k, k, cache=cache)
    peak = peak_memory(lambda: F.scaled_dot_product_attention(new, new, new, cache=cache))
    assert peak < cache["keys"].array.nbytes / 10


def test_a_growing_cache_can_be_edited():
    link, x, cache = layer(), text(7, batch=3), {}
    in_steps(link, x, cache)
    for name in cache:
        cache[name] = cache[name][[2, 0], :, :4]
    x = np.concatenate([x[[2, 0], :4], text(3)], axis=1)
    assert_close(in_steps(link, x, cache, 4), link(x, is_causal=True)[:, 4:], atol=1e-6)


def test_gradients_pass_through_a_growing_cache():
    link, x = layer(), text(6)
    stepwise = chainer_lite.grad(lambda x: F.sum(F.sin(in_steps(link, x, {}))))
    whole = chainer_lite.grad(lambda x: F.sum(F.sin(link(x, is_causal=True))))
    assert_close(stepwise(x), whole(x), atol=1e-5)


def test_a_static_cache_is_truncated_and_reordered(xp):
    link, x, cache = layer(-1 if xp is np else 0), xp.asarray(text(7, batch=3)), L.StaticCache(7)
    in_steps(link, x, cache)
    cache.truncate(4)
    cache.reorder(np.array([2, 0]))
    x = xp.concatenate([x[xp.array([2, 0]), :4], xp.asarray(text(3))], axis=1)
    assert_close(in_steps(link, x, cache, 4), link(x, is_causal=True)[:, 4:], atol=1e-6)
    assert repr(cache) == "<StaticCache with 7 of 7 positions in use>"


def test_the_mask_of_a_static_cache_covers_its_capacity():
    link, x = layer(), text(5)
    is_token = np.arange(8) >= np.array([0, 2]).reshape(2, 1, 1, 1)
    expected = link(x, mask=is_token[..., :5], is_causal=True)
    assert_close(in_steps(link, x, L.StaticCache(8), mask=is_token), expected, atol=1e-6)


@pytest.mark.parametrize("fold_parameters", [False, True])
def test_compile_replays_any_static_cache_at_any_length(fold_parameters, device):
    link = layer(device)
    step = chainer_lite.compile(link, strict=True, fold_parameters=fold_parameters)
    with chainer_lite.no_backprop_mode():
        for prompt in (1, 5):
            x, cache = device.send(text(12)), L.StaticCache(12)
            link(x[:, :prompt], is_causal=True, cache=cache)
            expected = link(x, is_causal=True)[:, prompt:]
            assert_close(in_steps(step, x, cache, prompt), expected, atol=2e-6)
        assert calls_of(step)[:2] == (16, 2)
        with pytest.raises(ValueError, match="12 of its 12 positions in use, so 1 more"):
            step(x[:, [0]], is_causal=True, cache=cache)
    assert cache.length == 12


def test_a_compiled_model_finds_its_positions_in_the_cache():
    link, positions, cache = L.MultiHeadAttention(16, 2), L.EmbedID(9, 16), L.StaticCache(9)

    @chainer_lite.compile(strict=True)
    def step(x, is_causal, cache):
        return link(x + positions(cache.length + np.arange(1)), is_causal=is_causal, cache=cache)

    x = text(9)
    expected = link(x + positions(np.arange(9)), is_causal=True)
    assert_close(in_steps(step, x, cache), expected, atol=1e-5)
    assert calls_of(step)[0] >= 5


def test_a_compiled_function_writes_to_a_growing_cache():
    step, x = chainer_lite.compile(link := layer(), strict=True), text(3)
    for _ in range(4):
        assert_close(in_steps(step, x, {}), link(x, is_causal=True), atol=1e-6)
    assert calls_of(step)[0] == 6


def test_a_static_cache_has_no_derivative():
    link, x = layer(), text(3)

    def loss(x):
        return F.sum(link(x, cache=L.StaticCache(4)))

    attempts = loss(x).backward, lambda: chainer_lite.jvp(loss, (x,), (x,))
    for attempt in attempts:
        with pytest.raises(LostDerivative, match="give it a dict"):
            attempt()
    with pytest.raises((TypeError, RuntimeError), match="vmap"):
        chainer_lite.vmap(loss)(x[None])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda link, cache: link(text(3), cache=cache), "2 of its 4 positions in use, so 3 more"),
        (lambda link, cache: link(text(1, batch=3), cache=cache), "cannot follow"),
        (lambda link, cache: link(text(1), mask=np.ones(3, bool), cache=cache), r"\(2, 4, 1, 4\)"),
        (lambda link, cache: cache.truncate(3), "has 2 positions, not 3"),
        (lambda link, cache: cache.reorder(np.array([0, 2])), "numbers below 2"),
        (lambda link, cache: L.StaticCache(0), "capacity must be at least 1"),
    ],
)
def test_a_mistake_leaves_a_static_cache_as_it_was(mistake, message):
    link, x, cache = layer(), text(4), L.StaticCache(4)
    in_steps(link, x[:, :2], cache)
    with pytest.raises((InvalidType, ValueError), match=message):
        mistake(link, cache)
    assert_close(host(in_steps(link, x, cache, 2)), link(x, is_causal=True)[:, 2:], atol=1e-6)


@KINDS
def test_one_cache_for_two_layers_is_refused_but_a_copy_may_go_on(new_cache):
    link, x, cache = layer(), text(4), new_cache()
    in_steps(link, x[:, :2], cache)
    with pytest.raises(InvalidType, match="another layer's keys"):
        layer()(x, cache=cache)
    expected = link(x, is_causal=True)[:, 2:]
    assert_close(in_steps(link.copy("copy"), x, cache, 2), expected, atol=1e-6)


@KINDS
def test_keys_may_come_in_a_buffer_that_is_refilled(new_cache):
    x, buffer, cache = text(3)[:, None], np.empty((2, 1, 1, 16), "f"), new_cache()
    for at in range(3):
        buffer[...] = x[:, :, [at]]
        y = F.scaled_dot_product_attention(buffer, buffer, buffer, cache=cache)
    assert_close(y, F.scaled_dot_product_attention(x[:, :, 2:], x, x), atol=1e-6)


@KINDS
def test_a_summary_leaves_a_cache_alone(new_cache):
    link, x, cache = layer(), text(4), new_cache()
    in_steps(link, x[:, :2], cache)
    link.summary(text(3), cache=cache)
    assert_close(in_steps(link, x, cache, 2), link(x, is_causal=True)[:, 2:], atol=1e-6)


def test_a_replay_refuses_another_layers_cache():
    x, steps = text(1), []
    for link in (layer(), layer()):
        steps.append(chainer_lite.compile(link.__call__, strict=True))
        for cache in (L.StaticCache(9), L.StaticCache(9)):
            with chainer_lite.no_backprop_mode():
                for _ in range(3):
                    steps[-1](x, cache=cache)
    with chainer_lite.no_backprop_mode(), pytest.raises(InvalidType, match="another layer's keys"):
        steps[0](x, cache=cache)
    assert cache.length == 3


@KINDS
def test_a_projection_may_be_a_link_of_the_users(new_cache):
    link, x = layer(), text(4)
    expected = link(x, is_causal=True)

    class Wrapped(chainer_lite.Chain):
        def forward(self, *args):
            return self.inner(*args)

    inner = link.key
    del link.key
    with link.init_scope():
        link.key = Wrapped(inner=inner)
    assert_close(in_steps(link, x, new_cache()), expected, atol=1e-6)
