"""The gradient of a weight that is used many times, as in a recurrent network.

One product over the rows of all uses is much faster than a product and an addition for each.
"""

from __future__ import annotations

from numpy import ndarray

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.devices import device_guard
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.linalg.matmul import matmul
from chainer_lite.kernels.reductions.reduction import sum_rows

# A product over this many rows runs at full speed, so waiting for more would only hold memory.
ENOUGH_ROWS = 256


class PostponedSum:
    """`gy.T @ x` summed over some pairs. Without x, it is the sum of the rows of gy."""

    __slots__ = ("_gys", "_rows", "_total", "_xs")

    def __init__(self, gy: Array, x: Array | None = None) -> None:
        self._gys, self._xs, self._rows = [gy], [] if x is None else [x], len(gy)
        self._total: Array = None

    def plus(self, term: PostponedSum | Array) -> PostponedSum:
        """Take in another that has one pair, or an array. The array is not changed."""
        if isinstance(term, PostponedSum):
            self._gys += term._gys
            self._xs += term._xs
            self._rows += term._rows
            if self._rows >= ENOUGH_ROWS:
                self.dense()
        elif self._total is None:
            self._total = basic.copy(term)
        else:
            basic.add_into(self._total, term)
        return self

    def any_array(self) -> Array:
        return self._gys[0] if self._gys else self._total

    def dense(self) -> Array:
        if self._gys and type(self._gys[0]) is ndarray:
            self._add_pairs()
        elif self._gys:
            with device_guard(self._gys[0]):
                self._add_pairs()
        return self._total

    def _add_pairs(self) -> None:
        gy = _joined(self._gys)
        term = matmul(gy, _joined(self._xs), True, False) if self._xs else sum_rows(gy)
        self._total = term if self._total is None else basic.add_into(self._total, term)
        self._gys, self._xs, self._rows = [], [], 0


def _joined(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else basic.concatenate(tuple(arrays), 0)
