"""Returning to an earlier point in the stream of random numbers."""

from __future__ import annotations

import contextlib
import dataclasses
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from chainer_lite.backends.devices import Device
from chainer_lite.kernels.recording import kernel


@dataclasses.dataclass
class Bookmark:
    numpy_state: Any
    gpu_seed: int | None


@kernel
def bookmark(device: Device) -> Bookmark:
    """Mark the present point of `numpy.random`, and of `cupy.random` if `device` is a GPU."""
    mark = Bookmark(np.random.get_state(legacy=False), None)
    if device.xp is not np:
        # cuRAND's state cannot be read, so the GPU starts a new stream, whose seed follows from the
        # last. Drawing that seed instead would wait for the device.
        with device.create_context():
            last = int(device.xp.random.get_random_state()._rk_seed)
            mark.gpu_seed = int(np.random.SeedSequence(last).generate_state(1, np.uint64)[0])
            device.xp.random.seed(mark.gpu_seed)
    return mark


@kernel
def return_to(mark: Bookmark, device: Device) -> None:
    np.random.set_state(mark.numpy_state)
    if mark.gpu_seed is not None:
        with device.create_context():
            device.xp.random.seed(mark.gpu_seed)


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
