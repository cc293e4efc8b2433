"""Dropout from a counter-based generator, whose keys follow from `cupy.random.seed`."""

from __future__ import annotations

from typing import Any

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.cupy_loader import load_cupy
from chainer_lite.kernels.cuda.layouts import contiguous, empty_like
from chainer_lite.kernels.cuda.modules import Module, blocks_for, struct

_MODULE = Module("cuda/counter.cuh", "random/dropout.cu")
# Large and odd, so that nearby seeds do not give the same keys a few draws apart.
_KEY_STEP = 0xD1342543DE82EF95


def next_key() -> int:
    """63 new bits. CuPy keeps this counter on the host, so nothing waits or is launched."""
    state = load_cupy().random.get_random_state()
    key = state._rk_seed = (int(state._rk_seed) + _KEY_STEP) % 2**64
    return key % 2**63


def dropping(key: int, stream: int, ratio: float) -> Any:
    """The `Dropping` of counter.cuh."""
    return struct(key, stream, int(ratio * 2**53))


def fill_mask(mask: Array, choice: Any, boost: float) -> Array:
    """Fill a new array with 0 or `boost`."""
    kernel = _MODULE.kernel("dropout", mask.dtype)
    kernel(blocks_for(mask.size), mask.size, choice, float(boost), None, None, mask)
    return mask


def keep_mask(x: Array, ratio: float) -> Array:
    return fill_mask(empty_like(x), dropping(next_key(), 0, ratio), 1)


def dropout(x: Array, ratio: float) -> tuple[Array, Array]:
    """Return the result and the mask that x was multiplied by."""
    y, mask = empty_like(x), empty_like(x)
    choice, x = dropping(next_key(), 0, ratio), contiguous(x, like=y)
    kernel = _MODULE.kernel("dropout", x.dtype)
    kernel(blocks_for(x.size), x.size, choice, 1 / (1 - ratio), x, y, mask)
    return y, mask
