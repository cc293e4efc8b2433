"""Attention in blocks, so that the scores of all queries and keys never exist at once."""

from chainer_lite.kernels.attention.attention import attend, gradients
from chainer_lite.kernels.attention.blocks import Settings
from chainer_lite.kernels.attention.dropping import draw_seed, dropout_factors
from chainer_lite.kernels.attention.weights import visibility

__all__ = ["Settings", "attend", "draw_seed", "dropout_factors", "gradients", "visibility"]
