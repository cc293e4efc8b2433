"""Dropout of attention weights. A block's choice follows from one seed, so it need not be kept."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module, is_gpu_array
from chainer_lite.kernels.attention.blocks import Block, Settings, blocks
from chainer_lite.kernels.cuda.layouts import empty
from chainer_lite.kernels.random.dropout_on_cupy import dropping, fill_mask, next_key
from chainer_lite.kernels.registry import PURE, RANDOM, kernel


@kernel(RANDOM, "numpy cupy")
def draw_seed(q: Array) -> Array:
    """Bits from the generator of q's device. They are in an array, which a tracer can follow."""
    bits = next_key() if is_gpu_array(q) else int(np.random.random_sample() * 2.0**53)
    return np.array([bits], np.uint64)


def block_factors(block: Block, weights: Array, seed: Array, ratio: float) -> Array:
    """An array like `weights`: 0 with probability `ratio`, and `1 / (1 - ratio)` otherwise."""
    boost = 1 / (1 - ratio)
    if not isinstance(weights, np.ndarray):
        choice = dropping(int(seed[0]), block.number, ratio)
        return fill_mask(empty(weights.shape, weights.dtype), choice, boost)
    generator = np.random.default_rng([int(seed[0]), block.number])
    return (generator.random(weights.shape, np.float32) >= ratio) * weights.dtype.type(boost)


@kernel(PURE, "numpy cupy")
def dropout_factors(q: Array, k: Array, seed: Array, settings: Settings) -> Array:
    """The factors of all blocks in one array."""
    factors = array_module(q).zeros((*q.shape[:3], k.shape[2]), q.dtype)
    for block in blocks(q, k, settings.is_causal):
        part = block.of_scores(factors)
        part[...] = block_factors(block, part, seed, settings.dropout_ratio)
    return factors
