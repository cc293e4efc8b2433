"""Scaled dot-product attention. A mask has four axes, and `seed` is None without dropout."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.attention import attention_on_cupy, attention_on_numpy
from chainer_lite.kernels.attention.blocks import Operands, Settings
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.registry import PURE, kernel

_numba = jit.back_end(__package__, "attention_on_numba")
_COST = 8  # of a multiplication in NumPy's stacks of small products, in additions


def _is_for_numba(inputs: Operands, seed: Array | None) -> bool:
    q, k = inputs[:2]
    return seed is None and jit.is_worthwhile(q.size * k.shape[2] * _COST, q.dtype)


@kernel(PURE, "numpy numba cupy", view="maybe", plan="attention_on_numba.attend")
def attend(
    inputs: Operands, seed: Array | None, settings: Settings, keep_weights: bool
) -> tuple[Array, tuple[Array, ...]]:
    """Return the result for (q, k, v, mask), and what `gradients` need not compute again."""
    if not isinstance(inputs[0], np.ndarray):
        return attention_on_cupy.attend(inputs, seed, settings, keep_weights)
    if _is_for_numba(inputs, seed) and (
        found := _numba().attending.run(inputs, settings, keep_weights)
    ):
        return found[0], found[1:]
    return attention_on_numpy.attend(inputs, seed, settings, keep_weights)


@kernel(PURE, "numpy numba cupy", plan="attention_on_numba.gradients")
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
    elif _is_for_numba(inputs, seed) and (
        found := _numba().differentiating.run((gy, *inputs, *kept), settings, tuple(wanted))
    ):
        given = iter(found)
        return tuple([next(given) if index in wanted else None for index in range(4)])
    else:
        wide = attention_on_numpy.gradients(gy, inputs, seed, settings, kept, wanted)
    pairs = zip(wide, inputs, strict=True)
    return tuple(
        [None if gx is None or x is None else gx.astype(x.dtype, copy=False) for gx, x in pairs]
    )
