"""How far rounding can set each element of two results apart, in any units."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, epsilon, is_inexact, real_dtype
from chainer_lite.gradient_check.op_checks.call import Call, Results, magnitudes, scale_of
from chainer_lite.gradient_check.parts import in_double, in_precision
from chainer_lite.gradient_check.scales import least_normal, median

Method: TypeAlias = Callable[[Call], Results]

LAST_DIGITS = (
    16  # epsilons. A tail, such as `1 - p` near 1, keeps the error that it has when large.
)
_LEAST_TOLERANCE = 1e-6  # an op on float64 may work in float32 inside
_OF_THE_SWING = 1 / 32  # what a long sum of numbers with a large offset may lose
_TRIALS = 12  # of moving the last digits
_NUDGES = 6  # of moving half of the digits
_MARGIN = 4  # times the largest change that those cause
_REDRAWS = 5
_SHRINKS = 4  # of the operands, to a quarter each time


def precision_of(arrays: Iterable[Array]) -> float:
    """The coarsest epsilon among the floats and the complex numbers."""
    return max(
        epsilon(dtype) for dtype in {FLOAT64, *(x.dtype for x in arrays)} if is_inexact(dtype)
    )


def gaps_between(a: Array, b: Array) -> Array:
    """`abs(a - b)`, but 0 between equal infinities or NaNs, and infinite between others."""
    a, b = in_double(a), in_double(b)
    gaps = abs(a - b)
    are_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(are_same, 0, np.where(np.isnan(gaps), np.inf, gaps))


class _Samples:
    """What a method gives at some other points, each of which is evaluated when first needed."""

    def __init__(self, method: Method, point: Callable[[int], Call], count: int) -> None:
        @functools.cache
        def results_at(number: int) -> Results:
            with contextlib.suppress(Exception):  # the point may lie outside the domain
                return method(point(number))
            return {}

        self._results_at, self._count = results_at, count

    def like(self, name: str, base: Array) -> Iterator[Array]:
        for results in map(self._results_at, range(self._count)):
            if name in results and results[name].shape == base.shape:
                yield results[name]


class Tolerance:
    """The bounds for one comparison of `variant(call)`, the actual results, with the expected."""

    def __init__(
        self, call: Call, reference: Method, variant: Method, expected: Results, actual: Results
    ) -> None:
        self._expected, self._actual = expected, actual
        self._precision = precision_of([*call.arrays, *expected.values(), *actual.values()])
        self._relative = max(math.sqrt(self._precision), _LEAST_TOLERANCE)
        self._last_digits = min(LAST_DIGITS * self._precision, self._relative)
        self._arrays = [*call.arrays, *expected.values()]
        jittered = functools.partial(call.jittered, self._precision)
        self._redrawn = _Samples(reference, lambda n: call.redrawn(n + 1), _REDRAWS)
        self._shrunk = _Samples(reference, lambda n: call.scaled(4.0 ** -(n + 1)), _SHRINKS)
        nudged = functools.partial(call.jittered, self._relative)
        self._nudged = _Samples(reference, nudged, _NUDGES)
        self._nudged_variants = _Samples(variant, nudged, _NUDGES)
        self._references = _Samples(reference, jittered, _TRIALS)
        self._variants = _Samples(variant, jittered, _TRIALS)

    def bounds(self, name: str, allows_noise: bool) -> Iterator[Array]:
        """Bounds on each element's gap, any of which excuses it. Most cost a call, so stop early.

        An element that is small by chance is measured against the usual ones, and one that is small
        wherever the operands are drawn against itself. An offset that never moves does not count.
        """
        want = self._expected[name]
        sizes, scale = magnitudes(want), scale_of(want)
        reach = np.full(want.shape, scale)
        if want.dtype.kind not in "biu":
            yield self._of_a_sum(want) * sizes
            yield self._of_a_cast(name)
            usual = median(sizes[sizes > 0]) if scale else 0.0
            for reach, swing in self._extents(name):
                half_the_digits = self._relative * np.maximum(sizes, np.minimum(reach, usual))
                yield np.minimum(half_the_digits, max(_OF_THE_SWING, 2 * self._relative) * swing)
                yield self._last_digits * np.minimum(reach, swing)
            # An element that has cancelled to 0, or to noise, shows no units of its own.
            for other in self._nudged.like(name, want):
                has_cancelled = _MARGIN * gaps_between(other, want) >= sizes
                yield has_cancelled * max(self._relative * usual, self._last_digits * scale)
            yield self._of_a_tail(name)
        if allows_noise:
            yield from self._noise_bounds(name, reach)

    def _of_a_sum(self, want: Array) -> float:
        """The relative error of a sum with as many terms as the shapes suggest."""
        terms = max(max(4, x.size // want.size, *x.shape) for x in self._arrays)
        return min(terms * max(self._precision, _precision_shown_by(want)), self._relative)

    def _of_a_cast(self, name: str) -> Array:
        """The narrower of two dtypes may lose what is below the largest element's last digits."""
        wide, narrow = sorted((self._expected[name], self._actual[name]), key=lambda x: -x.itemsize)
        if wide.dtype == narrow.dtype:
            return np.zeros(())
        sizes = magnitudes(wide)
        lost = np.maximum(sizes, least_normal(self._precision))
        return np.clip(lost, self._last_digits * sizes, self._last_digits * scale_of(wide))

    def _of_a_tail(self, name: str) -> Array:
        """An element in a tail grows as the operands shrink. Unlike a pole, it then levels off."""
        want = self._expected[name]
        heights = [magnitudes(gaps_between(x, want)) for x in self._shrunk.like(name, want)]
        if len(heights) < 2:
            return np.zeros(())
        height = np.max(heights[:-1], axis=0)
        # Only an exponential tail can be so deep that no element of the result has left it.
        is_steep = heights[0] >= 8 * magnitudes(want)
        credible = np.where(is_steep, height, np.minimum(height, scale_of(want)))
        return np.where(heights[-1] <= 2 * height, self._last_digits * credible, 0)

    def _extents(self, name: str) -> Iterator[tuple[Array, Array]]:
        """Growing estimates of how large each element gets, up to the scale, and of its swing."""
        want = self._expected[name]
        reach, scale = magnitudes(want), scale_of(want)
        swing, is_unknown = np.zeros(want.shape), np.ones(want.shape, bool)
        for other in self._redrawn.like(name, want):
            reach = np.clip(magnitudes(other), reach, scale)
            swing = np.maximum(swing, magnitudes(gaps_between(other, want)))
            is_unknown &= ~np.isfinite(other)
            yield reach, swing
        is_constant = swing <= LAST_DIGITS * self._precision * reach
        yield np.where(is_unknown, scale, reach), np.where(is_constant, np.inf, swing)

    def _noise_bounds(self, name: str, reach: Array) -> Iterator[Array]:
        """How far the results move with the last digits of the operands and upstream gradients.

        It is infinite at the edge of the domain, where rounding decides what is finite.
        """
        want, got, noise = self._expected[name], self._actual[name], 0.0
        scale = scale_of(want)
        shares = reach / scale if scale else np.ones(want.shape)
        for other in self._references.like(name, want):
            moves = _MARGIN * gaps_between(other, want)
            noise = max(noise, scale_of(moves))
            yield np.maximum(moves, noise * shares)
        # A variant that reads the wrong memory, or loses its digits, is noisy too. That excuses
        # only a little, as for a sum in another order, unless the expected result is all noise.
        share = max(LAST_DIGITS * self._precision, min(self._precision ** (1 / 3), 0.01))
        limit = np.inf if noise >= scale else share * scale
        for other in self._variants.like(name, got):
            moves = _MARGIN * magnitudes(gaps_between(other, got))
            yield np.minimum(np.maximum(moves, moves.max() * shares), limit)
        # The last digits may not reach the variant's next stair. A mistake would keep its gap.
        pairs = zip(
            self._nudged_variants.like(name, got), self._nudged.like(name, want), strict=False
        )
        gaps = gaps_between(got, want)
        for pair in pairs:
            yield np.minimum(_MARGIN * magnitudes(gaps_between(*pair) - gaps), limit)


def _precision_shown_by(array: Array) -> float:
    """That of float32 for an array in double precision that holds no more digits."""
    single = in_precision(array.dtype, FLOAT32)
    is_widened = real_dtype(array.dtype) == FLOAT64 and np.array_equal(array, array.astype(single))
    return epsilon(FLOAT32 if is_widened else FLOAT64)
