"""Giving each worker's copies of a data set's generators a stream of their own."""

from __future__ import annotations

import contextlib
import gc
import hashlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from chainer_lite.dataset.dataset_mixin import Dataset
from chainer_lite.dataset.reachable import Reachable, Sweep, is_generator_type


def _key(*parts: object) -> list[int]:
    return np.frombuffer(hashlib.sha256(repr(parts).encode()).digest(), "<u4").tolist()  # type: ignore[no-any-return]


def _draw(generator: Any) -> float:
    if isinstance(generator, np.random.SeedSequence):
        return int(generator.spawn(1)[0].generate_state(1, np.uint64)[0])
    if isinstance(generator, np.random.BitGenerator):
        return int(generator.random_raw())
    return float(generator.random())


def _seed(generator: Any, key: list[int]) -> None:
    bits = getattr(generator, "_bit_generator", generator)
    if isinstance(generator, random.Random):
        generator.seed(repr(key))
    elif isinstance(generator, np.random.SeedSequence):
        # Only its children change: it may serve as a fixed seed, too.
        pool, sequence = generator.pool.copy(), type(generator)
        sequence.__init__(generator, generator.entropy, spawn_key=key[:4], pool_size=len(pool))
        generator.pool[:] = pool
    elif not isinstance(generator, np.random.RandomState):
        bits.state = type(bits)(key).state
        if isinstance(bits.seed_seq, np.random.SeedSequence):
            _seed(bits.seed_seq, key)
    elif isinstance(bits, np.random.MT19937):
        generator.seed(key)
    else:
        generator.set_state(type(bits)(key).state)


class Randomness:
    """The generators of NumPy and Python, and the unseeded orders, that a data set uses.

    It leaves out the generators behind `numpy.random` and `random`.
    """

    def __init__(self, dataset: Dataset) -> None:
        found = Reachable([("", dataset)])
        self.dataset, self.orders = dataset, found.orders
        self.sweeps: dict[int, Sweep] = found.sweeps
        self._paths = {g: paths[0] for g, paths in found.generators.items() if not is_cupys(g)}
        self.generators = list(self._paths)

    def draw_seed(self) -> int:
        """A number that follows from the generators' states. It advances each of them."""
        high, low, *_ = _key(*map(_draw, self.generators))
        return high << 31 ^ low

    def seed(self, *numbers: int) -> None:
        """Give each generator a stream of its own, which depends only on the numbers."""
        for generator, path in self._paths.items():
            _seed(generator, _key(path, *numbers))


def is_cupys(generator: Any) -> bool:
    return hasattr(generator, "_rk_seed")


@contextlib.contextmanager
def new_generator_types() -> Iterator[set[type]]:
    """Give a set that gets the types of the generators that the block makes and leaves alive.

    They are among the garbage collector's youngest objects, so no data set has to be searched.
    """
    was_enabled, kinds = gc.isenabled(), set[type]()
    gc.disable()  # a collection would make them older
    try:
        if _young_generator_types():
            gc.collect(0)
        yield kinds
        kinds.update(_young_generator_types())
    finally:
        if was_enabled:
            gc.enable()


def _young_generator_types() -> list[type]:
    return list(filter(is_generator_type, set(map(type, gc.get_objects(0)))))
