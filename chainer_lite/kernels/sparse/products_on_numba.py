"""Threaded dot products of chosen rows, which NumPy would have to copy first."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.cpu.native.pool import threaded


def _dot_in_order(u: Array, v: Array) -> Array:
    total = u.dtype.type(0)
    for i in range(len(u)):
        total += u[i] * v[i]
    return total


# A sum vectorizes only if its terms may be reordered.
_dot = numba.njit(_dot_in_order, fastmath={"reassoc", "contract"})


@threaded
def _loop(
    start: int, stop: int, zero: Any, a: Array, b: Array, rows: Array, columns: Array, y: Array
) -> None:
    for entry in range(start, stop):
        y[entry] = _dot(a[rows[entry]], b[columns[entry]])


def dots(a: Array, b: Array, rows: Array, columns: Array) -> Array:
    y = np.empty(len(rows), a.dtype)
    _loop(a.dtype, len(rows), a, b, rows.astype(np.int64), columns.astype(np.int64), y)
    return y
