"""Pooling in any number of dimensions, and its adjoints."""

from chainer_lite.kernels.pooling.dispatch import max_pool, pick, place, spread, sum_pool

__all__ = ["max_pool", "pick", "place", "spread", "sum_pool"]
