"""Measuring how much of a result is rounding error."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import DType
from chainer_lite.gradient_check.scales import Scales
from chainer_lite.gradient_check.subject import Backprop, Subject

_MAX_TRIALS = 12


class Rounding:
    """Measures backprop's error in `dtype`, by how it varies with the arguments' last digits.

    The run that is judged is no part of this, or a fault that only it has would excuse itself.
    """

    def __init__(self, subject: Subject, dtype: DType | None, precision: float) -> None:
        self._subject, self._dtype, self._precision = subject, dtype, precision
        self._lows: list[Array] = []
        self._highs: list[Array] = []
        self._trials = 0

    def bounds(self, number: int) -> Iterator[Array]:
        """Growing bounds on the error of each element. Each costs a backprop, so stop early."""
        for trials in range(max(2, self._trials), _MAX_TRIALS + 1):
            while self._trials < trials:
                self._try_once()
            low, high = self._lows[number], self._highs[number]
            yield np.nan_to_num(3 * (high - low) + 2 * self._precision * abs(high), posinf=0)

    def explains(self, number: int, errors: Array) -> Array:
        """Which of these errors rounding could have made. An infinite one does not matter."""
        for bound in self.bounds(number):
            if ((errors <= bound) | (errors == np.inf)).all():
                break
        return errors <= bound

    def drowns(self, number: int, gradient: Array) -> bool:
        """Whether the gradient is 0 as well as backprop can tell."""
        largest = abs(gradient).max()
        return not largest or any(largest <= bound.max() for bound in self.bounds(number))

    def is_zero_nearby(self, number: int) -> bool:
        """Whether every trial gives exactly 0, as it may where rounding errors are rare."""
        return not any(bound.any() for bound in self.bounds(number))

    def _try_once(self) -> None:
        rng = np.random.default_rng(self._trials)
        changes = self._subject.jittered(self._precision, rng)
        factor = 1 - (2 * self._trials + 1) / 64  # exact in every dtype
        gradients = self._subject.backprop(self._dtype, changes, factor).gradients
        self._lows = list(map(np.minimum, gradients, self._lows or gradients))
        self._highs = list(map(np.maximum, gradients, self._highs or gradients))
        self._trials += 1


def output_errors(subject: Subject, terms: Array, precision: float) -> Iterator[float]:
    """Estimates of the rounding error in the subject's terms, in its own dtypes.

    They are second differences, which show noise once their steps reach its next stairs.
    """
    for seed, power in enumerate((1, 1, 1 / 2, 1 / 2, 1 / 3, 1 / 3, 1 / 4, 1 / 4)):
        above = subject.jittered(precision**power, np.random.default_rng(seed))
        below = {number: 2 * subject.points[number] - point for number, point in above.items()}
        with contextlib.suppress(Exception):  # a step may leave the domain
            ends = [subject.terms(subject.outputs(None, end)) for end in (above, below)]
            if np.isfinite(error := 2 * abs(ends[0] + ends[1] - 2 * terms).max()):
                yield float(error)


def inherited_error(
    subject: Subject, own: Backprop, wide: Backprop, dtype: DType | None, number: int
) -> float:
    """The error that a gradient such as `y * (1 - y)` takes over from the rounding of the outputs.

    It is their error, over the distance within which the gradient changes by its own size.
    """
    point, gradient = subject.points[number], wide.gradients[number]
    step = 1e-6 * Scales(point).largest
    moved = point + step * np.random.default_rng(0).uniform(-1, 1, point.size)
    try:
        change = subject.backprop(dtype, {number: moved}).gradients[number] - gradient
    except Exception:  # the step has left the domain
        return 0.0
    errors = abs(subject.terms(own.outputs) - subject.terms(wide.outputs))
    error = errors.max() * min(1, errors.size / point.size)  # the inputs of a sum share its error
    # With steps of random lengths, the largest change may be that of a short one.
    return float(np.nan_to_num(16 * error * abs(change).max() / abs(gradient).max() / step))


def _paths(subject: Subject, run: Backprop) -> Iterator[Iterator[dict[int, Array]]]:
    """Series of new values for one argument at a time, each further from its own."""
    for number, point in subject.points.items():
        if point.size:
            uphill = np.sign(run.gradients[number]) * Scales(point).largest
            yield ({number: point / 2**power} for power in range(1, 8))
            yield ({number: point + uphill * 2.0**power} for power in range(-1, 9))
            yield ({number: point - uphill * 2.0**power} for power in range(-1, 9))


def plateau_error(
    subject: Subject,
    wide: Backprop,
    dtype: DType | None,
    result_of: Callable[[Backprop], Array],
    enough: float,
) -> float:
    """The rounding error of a result that has saturated, as `p - 1` does when p nears 1.

    It is as large as where the result is large. So this moves each argument toward 0, uphill and
    downhill from the run `wide`, to where the result stops growing, until it has found `enough`.
    """
    error = 0.0
    for path in _paths(subject, wide):
        size = precision = 0.0  # at the last point, if both dtypes agree there
        for changes in path:
            try:
                own = subject.backprop(None, changes)
                exact = result_of(subject.backprop(dtype, changes))
            except Exception:  # the walk has left the domain
                break
            if abs(exact).max() <= 1.5 * size:
                error = max(error, 8 * precision * size)
                if error >= enough:
                    return error
            size, precision = abs(exact).max(), subject.precision(own)
            if not abs(result_of(own) - exact).max() <= precision**0.25 * size < np.inf:
                size = 0
    return error
