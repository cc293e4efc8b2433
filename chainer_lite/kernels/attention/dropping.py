"""Dropout of attention weights. A block's choice follows from one seed, so it need not be kept."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.kernels.attention.blocks import Block, Settings, blocks
from chainer_lite.kernels.recording import kernel

# The mixing function of SplitMix64 (Steele et al. 2014), applied to a counter.
_MIX = """
__device__ unsigned long long mix(unsigned long long state, unsigned long long counter) {
    state += (counter + 1) * 0x9E3779B97F4A7C15ull;
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9ull;
    state = (state ^ state >> 27) * 0x94D049BB133111EBull;
    return state ^ state >> 31;
}
"""


@kernel
def draw_seed(q: Array) -> Array:
    """53 random bits. They stay in an array, because reading one would wait for a GPU."""
    return (array_module(q).random.random_sample(1) * 2.0**53).astype(np.uint64)


def block_factors(block: Block, weights: Array, seed: Array, ratio: float) -> Array:
    """An array like `weights`: 0 with probability `ratio`, and `1 / (1 - ratio)` otherwise."""
    boost = weights.dtype.type(1 / (1 - ratio))
    if isinstance(weights, np.ndarray):
        generator = np.random.default_rng([int(seed[0]), block.number])
        return (generator.random(weights.shape, np.float32) >= ratio) * boost
    return cuda.elementwise(
        "raw uint64 seed, uint64 block, uint64 threshold, W boost",
        "W factor",
        "factor = mix(mix(seed[0], block), i) >= threshold ? boost : W(0)",
        "attention_dropout",
        preamble=_MIX,
    )(
        seed,
        np.uint64(block.number),
        np.uint64(int(ratio * 2**64)),
        boost,
        array_module(weights).empty(weights.shape, weights.dtype),
    )


@kernel
def dropout_factors(q: Array, k: Array, seed: Array, settings: Settings) -> Array:
    """The factors of all blocks in one array."""
    factors = array_module(q).zeros((*q.shape[:3], k.shape[2]), q.dtype)
    for block in blocks(q, k, settings.is_causal):
        part = block.of_scores(factors)
        part[...] = block_factors(block, part, seed, settings.dropout_ratio)
    return factors
