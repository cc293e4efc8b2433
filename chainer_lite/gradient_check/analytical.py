"""What backprop claims the gradients to be, and how much of that is its own rounding."""

from __future__ import annotations

import functools

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import DType
from chainer_lite.gradient_check.probe import Arithmetic
from chainer_lite.gradient_check.rounding import Rounding, inherited_error, plateau_error
from chainer_lite.gradient_check.scales import least_normal
from chainer_lite.gradient_check.settings import LEAST_SIGNAL_TO_NOISE
from chainer_lite.gradient_check.subject import Backprop, Subject
from chainer_lite.gradient_check.upstream import UPSTREAM_FACTOR, require_proportional


class AnalyticalGradients:
    """The gradients that are to be judged, from backprop `own` in the arguments' dtypes.

    `wide` is a backprop in the dtype of the differences. Where the two differ only by rounding, its
    value is judged. So a narrow dtype's noise neither raises an alarm nor hides a wrong formula.
    """

    def __init__(
        self, subject: Subject, own: Backprop, wide: Backprop | None, arithmetic: Arithmetic
    ) -> None:
        self._subject, self._own, self._dtype = subject, own, arithmetic.dtype
        self._precision, self._wide_precision = subject.precision(own), arithmetic.precision
        # The wide run has had other weights, so its agreement vouches for both runs.
        self._is_confirmed = wide is not None and self._is_like_own(wide.gradients)
        if not self._is_confirmed:
            self._require_linear(None if wide is None else arithmetic.dtype, wide)
        self._own_rounding = self.rounding = Rounding(subject, None, self._precision)
        self._wide = own
        if wide is not None and arithmetic.precision < self._precision:
            self._wide = wide
            self.rounding = Rounding(subject, arithmetic.dtype, arithmetic.precision)
        self._conditioning = Rounding(subject, arithmetic.dtype, self._precision)

    def _is_like_own(self, gradients: list[Array]) -> bool:
        return not any(
            _differ(self._own.gradients[number], gradients[number], self._precision)
            for number in self._subject.points
        )

    def _require_linear(self, dtype: DType | None, scaled: Backprop | None) -> None:
        """Raise AssertionError unless the gradients follow the scale and sign of the weights."""
        subject = self._subject
        scaled = scaled or subject.backprop(dtype, {}, UPSTREAM_FACTOR)
        plain = self._own if dtype is None else subject.backprop(dtype, {})
        for number in subject.points:
            first, second = plain.gradients[number], scaled.gradients[number]
            if _differ(first, second, self._precision):
                again = subject.backprop(dtype, {}).gradients[number]
                name = subject.arguments[number].name
                require_proportional(name, first, second, again, self._precision)

    def gradient(self, number: int, least_visible: float) -> Array:
        """The gradient to judge. Differences cannot tell a slope below `least_visible` from 0."""
        own, wide = self._own.gradients[number], self._wide.gradients[number]
        if abs(wide).max() < least_visible:  # as for a bias before a normalization
            is_tiny = abs(own).max() < least_visible * self._precision / self._wide_precision
            rounding = self._own_rounding
            if rounding.drowns(number, own) or (is_tiny and rounding.is_zero_nearby(number)):
                return np.zeros_like(own)
        if self._is_confirmed:
            return wide
        self._require_repeatable(number)
        return own if own is wide else np.where(self._is_rounding(number, own, wide), wide, own)

    def _require_repeatable(self, number: int) -> None:
        """A parallel sum may change the last digits, but a race must not pass for rounding."""
        own = self._own.gradients[number]
        if _differ(own, self._again[number], self._precision ** (2 / 3)):
            raise AssertionError(
                f"backward gives different gradients of {self._subject.arguments[number].name} for "
                "the same inputs. Look for random numbers, a race, or memory that is never written."
            )

    @functools.cached_property
    def _again(self) -> list[Array]:
        return self._subject.backprop(None, {}).gradients

    def _is_rounding(self, number: int, own: Array, wide: Array) -> Array:
        """Where the narrow dtype's gradient differs from the wide one's by rounding alone."""
        lost, largest = abs(own - wide), abs(wide).max()
        # Any formula may underflow, or lose half the digits. Any more must be accounted for.
        tiny = least_normal(self._precision)
        underflow = np.clip(largest / LEAST_SIGNAL_TO_NOISE, 32 * self._precision * tiny, tiny)
        granted = underflow + self._precision**0.5 * abs(own).max()
        is_rounding: Array = lost <= granted
        if is_rounding.all():
            return is_rounding
        is_noise = self._own_rounding.explains(number, np.where(is_rounding, np.inf, lost))
        # Noise as large as the gradient is a fault, unless the inputs do not decide it either.
        is_large = is_noise & (lost * LEAST_SIGNAL_TO_NOISE > largest)
        is_rounding |= is_noise & ~is_large
        if is_large.any():
            sizes = np.where(is_large, abs(wide), np.inf)
            is_rounding |= self._conditioning.explains(number, sizes)
        if is_rounding.all() or self._depends_on_strides(number):
            return is_rounding
        subject, run, dtype = self._subject, self._wide, self._dtype
        # An offset in the outputs makes their error large, but it turns no sign.
        is_rounding |= lost <= min(inherited_error(subject, self._own, run, dtype, number), largest)
        if not is_rounding.all():
            rest = lost[~is_rounding].max()
            is_rounding |= lost <= plateau_error(
                subject, run, dtype, lambda each: each.gradients[number], rest
            )
        return is_rounding

    def largest(self, number: int) -> float:
        return float(abs(self._own.gradients[number]).max())

    def wide_value(self, number: int, index: int) -> float:
        return float(self._wide.gradients[number][index])

    def _depends_on_strides(self, number: int) -> bool:
        contiguous = self._subject.backprop(None, self._subject.points)
        return _differ(self._own.gradients[number], contiguous.gradients[number], self._precision)


def _differ(first: Array, second: Array, precision: float) -> bool:
    return not abs(first - second).max(initial=0) <= precision**0.5 * abs(first).max(initial=0)
