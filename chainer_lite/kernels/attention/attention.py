"""Scaled dot-product attention. A mask has four axes, and `seed` is None without dropout."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.attention import attention_on_cupy, attention_on_numpy
from chainer_lite.kernels.attention.blocks import Operands, Settings
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy numba cupy", view="maybe")
def attend(
    inputs: Operands, seed: Array | None, settings: Settings, keep_weights: bool
) -> tuple[Array, tuple[Array, ...]]:
    """Return the result for (q, k, v, mask), and what `gradients` need not compute again."""
    if not isinstance(inputs[0], np.ndarray):
        return attention_on_cupy.attend(inputs, seed, settings, keep_weights)
    return attention_on_numpy.attend(inputs, seed, settings, keep_weights)


@kernel(PURE, "numpy numba cupy")
def gradients(
    gy: Array,
    inputs: Operands,
    seed: Array | None,
    settings: Settings,
    kept: tuple[Array, ...],
    wanted: Sequence[int],
) -> tuple[Array | None, ...]:
    """The wanted gradients of (q, k, v, mask)."""
    if not isinstance(gy, np.ndarray):
        wide = attention_on_cupy.gradients(gy, inputs, seed, settings, kept, wanted)
    else:
        wide = attention_on_numpy.gradients(gy, inputs, seed, settings, kept, wanted)
    pairs = zip(wide, inputs, strict=True)
    return tuple(
        [None if gx is None or x is None else gx.astype(x.dtype, copy=False) for gx, x in pairs]
    )
