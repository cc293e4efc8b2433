"""Arrays that lie in memory in unusual ways."""

import numpy as np


def scattered(rng, shape, dtype):
    """Random values with permuted, reversed or spaced axes, amid NaN that nothing should read."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 1, -1, 2], len(shape))
    memory = np.full([shape[axis] * abs(steps[axis]) + 2 for axis in order], np.nan, dtype)
    inside = memory.transpose(np.argsort(order))[(slice(1, -1),) * len(shape)]
    x = inside[tuple(slice(None, None, step) for step in steps)]
    x[...] = rng.standard_normal(shape)
    return x
