"""The forward and backward passes. A mask has four axes, and `seed` is None without dropout."""

from __future__ import annotations

from collections.abc import Sequence

from chainer_lite.backends.arrays import Array, is_gpu_array
from chainer_lite.kernels.attention import attention_on_cupy as on_cupy
from chainer_lite.kernels.attention import attention_on_numpy as on_cpu
from chainer_lite.kernels.attention.blocks import Settings
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy numba cupy", view="maybe")
def attend(
    inputs: tuple[Array, ...], seed: Array | None, settings: Settings, keep_weights: bool
) -> tuple[Array, tuple[Array, ...]]:
    """Return the result for (q, k, v, mask), and what `gradients` need not compute again."""
    run = on_cupy.attend if is_gpu_array(inputs[0]) else on_cpu.attend
    return run(inputs, seed, settings, keep_weights)


@kernel(PURE, "numpy numba cupy")
def gradients(
    gy: Array,
    inputs: tuple[Array, ...],
    seed: Array | None,
    settings: Settings,
    kept: tuple[Array, ...],
    wanted: Sequence[int],
) -> tuple[Array | None, ...]:
    """The wanted gradients of (q, k, v, mask)."""
    run = on_cupy.gradients if is_gpu_array(gy) else on_cpu.gradients
    pairs = zip(run(gy, inputs, seed, settings, kept, wanted), inputs, strict=True)
    return tuple([None if gx is None else gx.astype(x.dtype, copy=False) for gx, x in pairs])
