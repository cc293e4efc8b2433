"""Pooling in any number of dimensions, and its adjoints."""

from chainer_lite.kernels.pooling.pooling import as_taps, max_pool, pick, place, spread, sum_pool

__all__ = ["as_taps", "max_pool", "pick", "place", "spread", "sum_pool"]
