"""One LSTM step whose gates are interleaved along axis 1: a, i, f and o for each unit in turn."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.kernels.recurrent import gates
from chainer_lite.kernels.recurrent.cells import Arrays
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy numba cupy", plan="lstm_on_numba.step")
@np.errstate(over="ignore")
def step(c_prev: Array, x: Array) -> Arrays:
    """Return h, c, and what `step_back` needs."""
    return gates.lstm_step.evaluate((c_prev, x[:, 0::4], x[:, 1::4], x[:, 2::4], x[:, 3::4]))


@kernel(PURE, "numpy numba cupy", plan="lstm_on_numba.step_back")
def step_back(gc: Array | None, gh: Array | None, c_prev: Array, saved: Arrays) -> Arrays:
    """Return the gradients of c_prev and x."""
    xp, shape, dtype = array_module(c_prev), c_prev.shape, c_prev.dtype
    gc = xp.zeros(shape, dtype) if gc is None else gc
    gh = xp.zeros(shape, dtype) if gh is None else gh
    gc_prev, gx = xp.empty(shape, dtype), xp.empty((shape[0], 4 * shape[1], *shape[2:]), dtype)
    results = (gc_prev, gx[:, 0::4], gx[:, 1::4], gx[:, 2::4], gx[:, 3::4])
    gates.lstm_gradient.update((*results, gh, gc, c_prev, *saved), ())
    return gc_prev, gx
