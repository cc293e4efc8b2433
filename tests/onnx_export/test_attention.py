"""Attention, with ONNX's own node at opset 23 and as a formula before it."""

import numpy as np
import pytest

from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.onnx import ExportError, export
from tests.onnx_export.running import assert_same, check, floats, node_types

Q, K, V = ("N", 4, "T", 2), ("N", 2, "S", 2), ("N", 2, "S", 3)
SIZES = [(1, 1, 1), (3, 7, 2), (2, 1, 40), (1, 33, 33)]
LOWEST = np.finfo("f").min

opsets = pytest.mark.parametrize("opset", [18, 23])
causal_or_not = pytest.mark.parametrize("is_causal", [False, True])

MASKS = {
    "none": lambda x: None,
    "boolean": lambda x: x.array > 0,
    "of_keys": lambda x: x.array[:, :, :1] > 0,
    "of_queries": lambda x: x.array[0, 0, :, :1] > 0,
    "float": lambda x: np.where(x.array > 0, x.array, -np.inf),
}


@opsets
@causal_or_not
@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_varying_sizes(mask, is_causal, opset):
    def model(q, k, v, x):
        return F.scaled_dot_product_attention(q, k, v, mask(x), is_causal=is_causal)

    shapes = Q, K, V, ("N", 1, "T", "S")
    exported = check(model, *shapes, example=(2, 3, 3), others=SIZES, opset_version=opset)
    assert ("Attention" in node_types(exported)) == (opset == 23)


@pytest.mark.parametrize(("queries", "keys"), [(3, 3), (1, 4), (2, 4), (4, 2), (2, 0)])
@pytest.mark.parametrize("scale", [None, -1])
def test_causal_at_fixed_lengths(queries, keys, scale):
    def model(q, k):
        return F.scaled_dot_product_attention(q, k, k, is_causal=True, scale=scale)

    inputs = floats(2, 2, queries, 3), floats(1, 1, keys, 3)
    assert_same(export(model, inputs), model, *inputs)


def test_lengths_that_are_equal_only_at_the_sizes_tried():
    def model(x):
        return F.scaled_dot_product_attention(x[:, :, -50:], x, x, is_causal=True)

    check(model, (1, 2, "T", 2), example=4, others=[70])


@opsets
@causal_or_not
def test_extreme_float_masks(is_causal, opset):
    def model(q, k, mask):
        return F.scaled_dot_product_attention(q, k, k, mask, is_causal=is_causal)

    rows = [[LOWEST] * 3, [-np.inf] * 3, [np.inf, 0, np.inf], [LOWEST, -np.inf, 0], [np.nan, 0, 0]]
    inputs = (
        floats(1, 1, 5, 2),
        floats(1, 1, 3, 2),
        np.array(rows[::-1] if is_causal else rows, "f"),
    )
    assert_same(export(model, inputs, opset_version=opset), model, *inputs)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embedding(interleaved):
    def model(x):
        positions = np.arange(len(x))[:, None] * 1000 - np.arange(x.shape[2])
        return (
            F.rotary_embedding(x, offset=1_000_000, interleaved=interleaved),
            F.rotary_embedding(x, positions, offset=len(x), base=50, interleaved=interleaved),
        )

    check(model, ("N", 2, "T", 6), example=(2, 3), others=[(1, 1), (5, 77)])


@opsets
def test_a_decoder_step_with_past_keys_and_values(opset):
    link = L.MultiHeadAttention(16, 4, n_kv_heads=2, rotary_base=100)

    def step(x, keys, values):
        cache = {"keys": keys, "values": values}
        return link(x, is_causal=True, cache=cache), cache["keys"], cache["values"]

    past, others = ("N", 2, "P", 4), [(1, 1, 1), (3, 9, 0), (2, 1, 150)]
    check(step, ("N", "T", 16), past, past, example=(2, 2, 2), others=others, opset_version=opset)


def test_a_static_cache_is_refused():
    link = L.MultiHeadAttention(4, 2)
    with pytest.raises(ExportError, match="store_and_attend"):
        export(lambda x: link(x, cache=L.StaticCache(8)), floats(1, 2, 4))
