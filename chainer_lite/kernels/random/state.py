"""Returning to an earlier point in the stream of random numbers."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np


def gpu_restart_point(generator: Any) -> list[int]:
    """Return the numbers that bring a `cupy.random.RandomState` back to this point.

    cuRAND's state cannot be read, so this starts a new stream, seeded by the next draw. If nothing
    was drawn since the last restart, that stream starts again, so asking twice changes nothing.
    """
    counter, draw = int(generator._rk_seed), float(generator.random_sample(1)[0])
    seed, first_draw = getattr(generator, "_last_restart", (0, None))
    point = [seed if draw == first_draw else int(draw * 2**53), counter]
    restart_gpu_generator(generator, point)
    return point


def restart_gpu_generator(generator: Any, point: list[int]) -> None:
    seed, counter = point
    generator.seed(seed)
    generator._last_restart = seed, float(generator.random_sample(1)[0])
    generator.seed(seed)
    generator._rk_seed = counter  # dropout and CuPy's own kernels go by this, not by cuRAND


@contextlib.contextmanager
def keeping_random_state() -> Iterator[None]:
    """Undo the block's draws from the global generators of NumPy and Python."""
    numpys, pythons = np.random.get_state(legacy=False), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)
