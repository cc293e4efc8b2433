"""Threaded dot products of chosen rows, which NumPy would have to copy first."""

from __future__ import annotations

import numba
import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.jit import compiled
from chainer_lite.kernels.threads import run_in_parallel


def _dot_in_order(u: Array, v: Array) -> Array:
    total = u.dtype.type(0)
    for i in range(len(u)):
        total += u[i] * v[i]
    return total


# A sum vectorizes only if its terms may be reordered.
_dot = numba.njit(_dot_in_order, fastmath={"reassoc", "contract"})


@compiled
def _loop(start: int, stop: int, a: Array, b: Array, rows: Array, columns: Array, y: Array) -> None:
    for entry in range(start, stop):
        y[entry] = _dot(a[rows[entry]], b[columns[entry]])


def dots(a: Array, b: Array, rows: Array, columns: Array) -> Array:
    y = np.empty(len(rows), a.dtype)
    run_in_parallel(_loop, len(rows), a, b, rows, columns, y)
    return y
