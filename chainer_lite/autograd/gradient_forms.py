"""The forms that a gradient takes.

It is None when cleared, and otherwise an array or a Variable. A new parameter has an
`UnsetGradient`. A `DeferredGradient` is a sum that is cheaper to add up later, in one go.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from numpy import ndarray

from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.backends.devices import device_guard, get_device_from_array
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.linalg.matmul import matmul
from chainer_lite.kernels.reductions.reduction import sum_rows
from chainer_lite.kernels.sparse.rows import added_rows, merged_rows

Gradient: TypeAlias = Any

# A product over this many rows runs at full speed, so waiting for more would only hold memory.
ENOUGH_ROWS = 256


class UnsetGradient:
    """A new parameter's gradient. It counts as cleared until a number is written into it."""

    def __init__(self, fill: float = float("nan")) -> None:
        self._fill = fill
        self._array: Array | None = None

    def read(self, like: Array | None) -> Array | None:
        if self._array is None and like is not None:
            device = get_device_from_array(like)
            with device.create_context():
                self._array = device.xp.full(like.shape, self._fill, like.dtype)
        return self._array

    def written(self) -> Array | None:
        """The array if it is more than NaN, and otherwise None."""
        array = self._array
        return None if array is None or array_module(array).isnan(array).all() else array

    def emptied(self) -> UnsetGradient:
        return UnsetGradient(self._fill)


class DeferredGradient:
    """A sum of terms that has not been computed yet. An op's `vjp` may return one.

    The engine gives it further terms with `plus`, and calls `dense` when it needs the values.
    """

    __slots__ = ()
    priority = 0  # of two deferred gradients, the higher takes in the other

    def absorbs(self, term: Gradient) -> bool:
        """Tell whether `plus` takes this term."""
        return not isinstance(term, DeferredGradient) or term.priority <= self.priority

    def plus(self, term: Gradient) -> DeferredGradient:
        """Add a term in place, and return the sum. A term that is an array is not changed."""
        raise NotImplementedError

    def dense(self) -> Gradient:
        """The sum as an array, or as a Variable if the terms are Variables."""
        raise NotImplementedError

    def unrounded(self) -> Gradient:
        """The sum, left in float32 if 16-bit terms were added in that."""
        return self.dense()

    def any_array(self) -> Array:
        """An array on the sum's device."""
        raise NotImplementedError


def densified(gradient: Gradient) -> Gradient:
    return gradient.dense() if isinstance(gradient, DeferredGradient) else gradient


class RowSparse(DeferredGradient):
    """A matrix that is zero but for some rows, kept as pieces whose ids may repeat.

    A piece adds `rows[i]` to row `ids[i]`. With `sources` and `scales`, which are shaped like the
    ids, it adds `scales[i] * rows[sources[i]]`, and those products are never stored.
    """

    def __init__(
        self,
        shape: Shape,
        ids: Array,
        rows: Array,
        ignored: int | None,
        sources: Array | None = None,
        scales: Array | None = None,
    ) -> None:
        self.shape = shape
        # Copies, because the caller may refill its buffers before anyone reads the gradient.
        factors = (
            None if sources is None or scales is None else (basic.copy(sources), basic.copy(scales))
        )
        self.pieces = [(basic.copy(ids), basic.copy(rows), ignored, factors)]

    def absorbs(self, term: Gradient) -> bool:
        return type(term) is RowSparse

    def plus(self, term: Gradient) -> RowSparse:
        self.pieces += term.pieces
        return self

    def any_array(self) -> Array:
        return self.pieces[0][1]

    def dense(self) -> Array:
        with device_guard(self.any_array()):
            return added_rows(tuple(self.pieces), self.shape)

    def merged(self) -> tuple[Array, Array]:
        """The distinct ids and their rows, on the CPU. The sums are those of `dense`, exactly."""
        return merged_rows(tuple(self.pieces), self.shape)


class DeferredProduct(DeferredGradient):
    """`gy.T @ x` summed over the uses of a weight. Without x, it is the sum of the rows of gy.

    One product over the rows of all uses is much faster than a product and an addition for each.
    """

    __slots__ = ("_gys", "_rows", "_total", "_xs")
    priority = 1

    def __init__(self, gy: Array, x: Array | None = None) -> None:
        self._gys, self._xs, self._rows = [gy], [] if x is None else [x], len(gy)
        self._total: Gradient = None  # an array, once there is a sum

    def plus(self, term: Gradient) -> DeferredProduct:
        if type(term) is DeferredProduct:
            self._gys += term._gys
            self._xs += term._xs
            self._rows += term._rows
            if self._rows >= ENOUGH_ROWS:
                self.dense()
        elif self._total is None:
            self._total = basic.copy(densified(term))
        else:
            basic.add_into(self._total, densified(term))
        return self

    def any_array(self) -> Array:
        array: Array = self._gys[0] if self._gys else self._total
        return array

    def dense(self) -> Gradient:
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
