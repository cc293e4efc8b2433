"""Judging the gradient of one argument.

Random directions test all elements at once. A disagreement is traced, by halving the direction, to
one element, and only a careful measurement of that element can fail the check.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.gradient_check.allclose import format_index
from chainer_lite.gradient_check.numerical import NondifferentiableError, check_smooth
from chainer_lite.gradient_check.probe import Probe, Slope
from chainer_lite.gradient_check.subject import Argument

_CLEAN_DIRECTIONS = 2  # one could miss errors that cancel
_MAX_DIRECTIONS = 20


class Settings(NamedTuple):
    eps: float
    atol: float
    rtol: float
    detect_nondifferentiable: bool


class Audit:
    """`claimed` is what backprop gave, and `rounding()` measures its rounding error."""

    def __init__(
        self,
        argument: Argument,
        claimed: Array,
        rounding: Callable[[], Array],
        probe: Probe,
        settings: Settings,
    ) -> None:
        self.largest_noise = 0.0  # the most that had to be allowed for the measurements' noise
        self.is_conclusive = True  # False if kinks drew every search to themselves
        self._argument, self._rounding = argument, rounding
        self._claimed = claimed.ravel()
        self._probe, self._settings = probe, settings
        self._tolerances = settings.atol + settings.rtol * abs(self._claimed)
        self._is_coarse = probe.precision > 1e-10
        self._rng = np.random.default_rng(0)

    def run(self) -> None:
        """Raise AssertionError if an element of the gradient is wrong."""
        candidates, clean = np.arange(self._claimed.size), 0
        if self._settings.detect_nondifferentiable:
            self._check_smooth(self._direction(candidates))
        for _ in range(_MAX_DIRECTIONS):
            if clean == _CLEAN_DIRECTIONS or not candidates.size:
                return
            move = self._revealing_move(candidates)
            if move is not None:
                suspect = self._trace(candidates, move)
                candidates = candidates[candidates != suspect]
                # If a kink nearby drew the trace here, it may have hidden a real error elsewhere.
                was_misled = self._excess(np.array([suspect]), move) > 1
                self._examine(suspect)
                if was_misled and not self._is_coarse:
                    continue
            clean += 1
        self.is_conclusive = clean == _CLEAN_DIRECTIONS or not candidates.size

    def _direction(self, indexes: Array) -> Array:
        """A random direction in which each of these elements has a share."""
        shares = self._rng.uniform(0.5, 1, indexes.size) * self._rng.choice((-1, 1), indexes.size)
        if not self._is_coarse:  # a coarse dtype needs a full step in every element
            tolerances = self._tolerances[indexes]
            if tolerances.any():  # weigh strict elements more, so that lax ones do not drown them
                shares /= np.maximum(tolerances / tolerances.max(), 1e-3)
            shares /= np.linalg.norm(shares)
        direction = np.zeros(self._claimed.size)
        direction[indexes] = shares
        return direction

    def _check_smooth(self, direction: Array) -> None:
        offsets = self._first_step() * np.linspace(-1, 1, 5)
        samples = [(t, self._probe.outputs(self._probe.center + t * direction)) for t in offsets]
        check_smooth(samples, 0, 1e-2, self._argument.name)

    def _first_step(self) -> float:
        return max(self._settings.eps, self._probe.precision ** (1 / 3) if self._is_coarse else 0)

    def _disagreement(self, indexes: Array, move: Array) -> tuple[float, float, Array]:
        """Move these elements. Return the rise, its distance from the claimed one, and the span."""
        part = np.zeros_like(move)
        part[indexes] = move[indexes]
        rise, span = self._probe.across(part)
        gap = float(np.nan_to_num(abs(rise - self._claimed @ span), nan=np.inf))
        return rise, gap, abs(span[indexes])

    def _excess(self, indexes: Array, move: Array) -> float:
        """The disagreement, in units of the least that one wrong element would cause."""
        rise, gap, span = self._disagreement(indexes, move)
        is_shortened = np.linalg.norm(move) < self._first_step() / 2
        if rise == 0 and is_shortened and not self._claimed[indexes].any():
            return np.inf  # the step may be too small for the function to notice
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(gap / (self._tolerances[indexes] * span).min(), nan=0))

    def _revealing_move(self, indexes: Array) -> Array | None:
        """The move that is least disturbed by curvature and kinks, or None if all is well."""
        move = self._first_step() * self._direction(indexes)
        if self._is_coarse:
            return move
        excesses = {}
        for divisor in (1, 32, 1024):
            excesses[divisor] = self._excess(indexes, move / divisor)
            if excesses[divisor] <= 1:
                return None
        return move / min(excesses, key=excesses.__getitem__)

    def _trace(self, indexes: Array, move: Array) -> int:
        """Follow the larger disagreement down to one element, whose move stays the same."""

        def badness(half: Array) -> float:
            _, gap, span = self._disagreement(half, move)
            allowed = max((self._tolerances[half] * span).mean(), 1e-30)
            return float(gap / allowed) if gap < 1e200 else np.inf

        while indexes.size > 1:
            indexes = max(np.array_split(indexes, 2), key=badness)
        return int(indexes[0])

    def _measure(self, index: int) -> Slope:
        return self._probe.slope(index, self._first_step(), self._tolerances[index] / 10)

    def _examine(self, index: int) -> None:
        claimed, slope = self._claimed[index], self._measure(index)
        tolerance = self._settings.atol + self._settings.rtol * abs(slope.value)
        gap = abs(claimed - slope.value)
        if gap <= tolerance:
            return
        place = self._argument.name + format_index(index, self._argument.array.shape)
        if abs(slope.bend) > tolerance:
            cause = (
                f"The function has a kink here: its slope is {slope.value - slope.bend:.6g} on the "
                f"left and {slope.value + slope.bend:.6g} on the right. Move the input off it."
            )
            if self._settings.detect_nondifferentiable:
                raise NondifferentiableError(f"{place}: {cause}")
        elif np.isnan(slope.value):
            cause = "The function is not finite right next to this point."
        elif gap > tolerance + (allowance := slope.uncertainty + self._rounding().flat[index]):
            cause = self._pattern(index, slope)
        elif allowance > max(abs(self._claimed).max(), abs(slope.value)) / 5:
            cause = (
                f"The function is too noisy here to tell (by {allowance:.2g}), or it jumps. "
                "Use a wider dtype, or move the input."
            )
        else:
            if gap > tolerance + self._rounding().flat[index]:
                self.largest_noise = max(self.largest_noise, slope.uncertainty)
            return
        raise AssertionError(
            f"The gradient of {place} is wrong.\n"
            f"  from backward:      {claimed:.8g}\n"
            f"  finite differences: {slope.value:.8g} (+/- {slope.uncertainty:.1g})\n"
            f"  allowed difference: {tolerance:.3g}\n"
            f"  at the value:       {self._probe.center[index]:.8g}\n{cause}".rstrip()
        )

    def _pattern(self, index: int, slope: Slope) -> str:
        """Say so if other elements are wrong in the same way."""
        if not self._claimed.any():
            return "backward gave no gradient at all, or only zeros."
        if abs(slope.value) <= slope.uncertainty or self._claimed[index] == 0:
            return ""
        ratio = self._claimed[index] / slope.value
        for other in np.argsort(-abs(self._claimed))[:4]:
            measured = self._measure(other)
            expected, margin = ratio * measured.value, abs(ratio) * measured.uncertainty
            margin += abs(expected) * (1e-3 + slope.uncertainty / abs(slope.value))
            if not abs(self._claimed[other] - expected) <= margin:
                return ""
        if abs(ratio + 1) < 0.01:
            return "It looks like a wrong sign."
        return f"It looks like a constant factor: backward gives {ratio:.4g} times the slope."
