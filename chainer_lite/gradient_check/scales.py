"""Telling the units of an argument, and of its gradient, from their values."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array

HUGE = 1e300  # beyond it, a number is a fill value that stands for infinity
_PEER_DECADES = 2  # inputs further apart than this may be in different units
_NO_DECADE = -1 - _PEER_DECADES


class Scales:
    """The sizes of an argument's elements. Each has the `unit` of the largest, if they share one.

    They may not, as in a vector of a length in metres and a pressure in pascals. Then an element is
    measured against its peers, the inputs of about its own size. A 0 is a peer of all.

    With `has_pairs` the elements are the parts of complex numbers. Both parts have the size of the
    modulus, since one that is far smaller is mostly the rounding error of the other.
    """

    def __init__(self, point: Array, has_pairs: bool = False) -> None:
        self._has_pairs = has_pairs
        sizes = self._magnitudes(point)
        self.sizes = np.where(sizes <= HUGE, sizes, 0)
        self.largest = float(self.sizes.max()) or 1.0  # zeros give no hint of their units
        self._decades = self._mixed_decades()
        self.units = np.full(point.size, self.largest)
        if self._decades is not None:
            self.units = np.where(self.sizes, self.sizes, median(self.sizes[self.sizes > 0]))

    def _magnitudes(self, values: Array) -> Array:
        return np.repeat(np.hypot(values[::2], values[1::2]), 2) if self._has_pairs else abs(values)

    def _mixed_decades(self) -> Array | None:
        """How many decades each element lies below the largest, or None if they share a unit."""
        has_size = self.sizes > 0
        small = self.sizes[has_size & (self.sizes < self.largest / 1000)]
        if not small.size:
            return None
        # In one unit, some inputs are small by chance, ten times fewer with each decade.
        counts = np.bincount((np.log10(self.largest) - np.log10(small)).astype(int))
        if (counts <= 100 * self.sizes.size * 0.1 ** np.arange(counts.size)).all():
            return None
        decades = np.full(self.sizes.size, _NO_DECADE, np.int16)
        decades[has_size] = np.log10(self.largest) - np.log10(self.sizes[has_size])
        return decades

    def typical_slopes(self, gradient: Array) -> Array:
        """For each element, the usual size of the gradient among its peers."""
        slopes, decades = self._magnitudes(gradient), self._decades
        overall = _typical(slopes)
        typical = np.full(slopes.size, overall)
        if decades is None:
            return typical
        # Where all peers claim 0, take the stricter of: the same units as the rest, or their own.
        fallback = np.minimum(overall, _typical(slopes * self.sizes) / self.units)
        for decade in np.unique(decades[decades != _NO_DECADE]):
            members, peers = decades == decade, abs(decades - decade) <= _PEER_DECADES
            typical[members] = _typical(slopes[peers]) or fallback[members]
        return typical


def _typical(slopes: Array) -> float:
    """The median of those that are not 0, unless that lies far out in a tail."""
    slopes = slopes[slopes > 0]
    return max(median(slopes), float(slopes.max()) / 1e9) if slopes.size else 0.0


def median(values: Array) -> float:
    """The lower median, from a sample if there are many."""
    sample = np.sort(values[:: values.size // 1000 | 1])
    return float(sample[(sample.size - 1) // 2])


def least_normal(precision: float) -> float:
    """Of the dtype with this epsilon. That of bfloat16 is float32's."""
    for dtype in (np.float64, np.float16):
        if precision == np.finfo(dtype).eps:
            return float(np.finfo(dtype).smallest_normal)
    return float(np.finfo(np.float32).smallest_normal)
