"""Planning block reductions: sums shared by the threads of a block, and by several blocks.

common.cuh does the adding.
"""

from __future__ import annotations

import functools
import math
import threading
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.cupy_loader import load_cupy
from chainer_lite.kernels.cuda.modules import THREADS, struct

_WARP = 32
_TERMS_PER_THREAD = 4
# About what an H100 runs at once. It is fixed, so every device adds in the same order.
_ENOUGH_BLOCKS = 1024


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


class BlockReduction(NamedTuple):
    """How sums lie in `blocks`: each has a `ThreadGroup` of `size` threads, `gap` apart."""

    size: int
    gap: int
    blocks: int

    def parts_for(self, terms: int) -> int:
        """Into how many parts each sum should be cut, to fill the device."""
        worthwhile = terms // (2 * self.size * _TERMS_PER_THREAD)
        return max(min(_ENOUGH_BLOCKS // max(self.blocks, 1), worthwhile), 1)

    def room(self, parts: int, sum_bytes: int) -> tuple[Array | None, Array | None]:
        """The two members of `Parts`."""
        if parts == 1:
            return None, None
        cupy = load_cupy()
        place = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream().ptr
        sums = cupy.empty(self.blocks * THREADS // self.size * parts * sum_bytes, np.uint8)
        return sums, _arrivals(*place, threading.get_ident())


@functools.lru_cache(maxsize=64)
def _arrivals(device: int, stream: int, thread: int) -> Array:
    """Kernels that share these counters never overlap, and each leaves them at 0."""
    return load_cupy().zeros(_ENOUGH_BLOCKS, np.uint32)


def plan_block_reduction(sums: int, terms: int, terms_are_adjacent: bool) -> BlockReduction:
    """Neighbouring threads read neighbouring memory: terms of one sum, or else of adjacent sums."""
    most = THREADS if terms_are_adjacent else THREADS // min(_power_of_two(sums), _WARP)
    size = min(_power_of_two(terms // _TERMS_PER_THREAD), most)
    return BlockReduction(
        size, 1 if terms_are_adjacent else THREADS // size, -(-sums * size // THREADS)
    )


@functools.lru_cache(maxsize=1024)
def rows_along(shape: Shape, axis: int) -> tuple[int, Any]:
    """The number of blocks, and the `Rows` of rows.cuh."""
    inner = math.prod(shape[axis + 1 :])
    count = math.prod(shape[:axis]) * inner
    size, gap, blocks = plan_block_reduction(count, shape[axis], inner == 1)
    return blocks, struct(count, shape[axis], inner, size, gap)
