"""Keys and values that are kept from token to token, as (batch, heads, positions, size)."""

from __future__ import annotations

import weakref

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.kernels.attention.attention import attend
from chainer_lite.kernels.attention.blocks import Operands, Settings
from chainer_lite.kernels.attention.dropping import draw_seed
from chainer_lite.kernels.registry import STATEFUL, kernel, writes

_GROWTH, _LEAST_ROOM = 0.25, 32  # spare positions, as a share of the used ones and as a number

# For each result of `append` that nothing follows yet, by its id: a weak reference, and its buffer.
_ends: dict[int, tuple[weakref.ref[Array], Array]] = {}


@kernel(STATEFUL, "numpy cupy", view="maybe")
def append(past: Array, new: Array) -> Array:
    """Join two arrays along the positions. The result is the start of a longer buffer.

    The first to extend such a result writes into the rest of the buffer, where no array lies yet.
    """
    start, stop = past.shape[2], past.shape[2] + new.shape[2]
    _, buffer = _ends.pop(id(past), (None, None))
    if buffer is None or buffer.shape[2] < stop:
        room = stop + max(int(stop * _GROWTH), _LEAST_ROOM)
        buffer = array_module(new).empty((*new.shape[:2], room, new.shape[3]), new.dtype)
        buffer[:, :, :start] = past
    buffer[:, :, start:stop] = new
    joined = buffer[:, :, :stop]
    key, ends = id(joined), _ends
    ends[key] = weakref.ref(joined, lambda _: ends.pop(key, None)), buffer
    return joined


@kernel(
    writes(lambda buffers, *_: buffers)._replace(draws=True), "numpy numba cupy", may_raise=True
)
def store_and_attend(
    buffers: tuple[Array, Array], length: Array, inputs: Operands, settings: Settings
) -> tuple[Array, Array]:
    """Write k and v behind the first `length` positions of the buffers, and attend to them all.

    Return the result and the new length. Lengths are arrays on the host, which a replay can follow.
    """
    q, k, v, mask = inputs
    start, capacity = int(length), buffers[0].shape[2]
    if (stop := start + k.shape[2]) > capacity:
        raise ValueError(
            f"The StaticCache has {start} of its {capacity} positions in use, so {k.shape[2]} more "
            "do not fit. Give it a larger capacity, or truncate it."
        )
    keys, values = [buffer[:, :, :stop] for buffer in buffers]
    keys[:, :, start:], values[:, :, start:] = k, v
    if mask is not None and mask.shape[3] == capacity:
        mask = mask[..., :stop]
    seed = draw_seed(q) if settings.dropout_ratio else None
    return attend((q, keys, values, mask), seed, settings, False)[0], np.array(stop)
