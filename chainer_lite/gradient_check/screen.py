"""Testing many elements of a gradient at once, by central differences in random directions.

Agreement clears them. Disagreement proves nothing, since a kink, curvature or noise may cause it,
but it leads to the element that most needs a careful look.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.gradient_check.probe import Probe, norm
from chainer_lite.gradient_check.scales import median

_RUNG = 32  # the ratio of one step to the next
_MAX_RUNGS = 24


class Reading(NamedTuple):
    """A central difference, for which the elements `indexes` went from `-move` to `move`."""

    indexes: Array
    move: Array
    span: Array  # twice the move, as it was rounded
    changes: Array  # of each term
    gap: float  # the rise, less the claimed one
    noise: float  # the least that rounding adds to the gap
    bulge: float  # the furthest that a term at the center lies off its chord

    @property
    def step(self) -> float:
        return float(abs(self.span).max()) / 2

    @property
    def skips_a_feature(self) -> bool:
        """Whether both ends lie beyond a pulse, so that they tell nothing about the center."""
        return not self.bulge <= 30 * (abs(self.changes).max(initial=0) + self.noise)

    @property
    def error(self) -> float:
        """The most by which the claimed rise may be wrong."""
        error = abs(self.gap) + self.noise + self.bulge * self.skips_a_feature
        return np.inf if np.isnan(error) else error

    @property
    def blur(self) -> float:
        """The error as a slope, so that different steps can be compared."""
        return self.error / self.step


class Screen:
    """Screens the gradient `claimed`, each element of which may be off by its tolerance."""

    def __init__(self, probe: Probe, claimed: Array, tolerances: Array, eps: float | None) -> None:
        self.noise = 0.0  # in the function's values, once a careful look has measured it
        self.is_near_kinks = False  # then two long steps can agree on an error that is none
        self.evidence: Reading | None = None  # the first reading that cleared elements
        self._probe, self._claimed, self._tolerances, self._eps = probe, claimed, tolerances, eps
        self._share = probe.precision ** (1 / 3)  # of a size: it balances curvature and rounding
        self._rng = np.random.default_rng(0)

    def read(self, indexes: Array, move: Array) -> Reading:
        probe, claimed = self._probe, self._claimed[indexes]
        sizes = probe.sizes[indexes]
        # Every chosen element must really move.
        move = np.copysign(np.maximum(abs(move), 16 * probe.precision * sizes), move)
        (low, below), (high, above) = probe.moved(indexes, -move), probe.moved(indexes, move)
        span, changes = high - low, above - below
        noise = probe.rounding((above != 0) | (below != 0))
        noise += probe.precision * norm(claimed * sizes)  # the function rounds its inputs too
        gap, bulge = float(changes.sum() - claimed @ span), abs(above + below).max(initial=0)
        return Reading(indexes, move, span, changes, gap, noise, bulge)

    def steps(self, indexes: Array) -> Array:
        """A first step for each element, from its size and its tolerance."""
        probe, tolerances = self._probe, self._tolerances[indexes]
        sizes, units = probe.sizes[indexes], probe.scales.units[indexes]
        usual = self._share * units
        # With equal effects, lax elements do not drown strict ones, whatever their units.
        even = self._share * median(tolerances * np.where(sizes, sizes, units)) / tolerances
        short_of_zero = np.where(sizes, sizes / 100, usual)
        steps = np.fmin(np.fmin(even, short_of_zero), usual)
        # Rounding must not hide a tolerated error: with room to spare, or at least just so.
        visible = probe.rounding() / tolerances
        if probe.is_coarse:
            steps = np.fmax(steps, np.fmin(visible, usual))
        else:
            steps = np.fmax(steps, np.fmin(100 * visible, usual))
            steps = np.fmax(steps, np.fmin(8 * visible, 100 * usual))
        return np.asarray(np.where(steps > 0, steps, usual))

    def _shuffled(self, steps: Array) -> Array:
        """A random direction, in which each element takes between half its step and all of it."""
        shares = self._rng.uniform(-0.5, 0.5, steps.size)
        move: Array = steps * (shares + np.copysign(0.5, shares))
        return move

    def _cleared(self, reading: Reading, steps: Array) -> Array:
        """Which elements the reading clears, and a second one too: errors may cancel in one."""
        tolerances = self._tolerances[reading.indexes]
        cleared: Array = reading.error < tolerances * abs(reading.span)
        if cleared.any():
            second = self.read(reading.indexes, self._shuffled(steps))
            cleared &= second.error < tolerances * abs(second.span)
        if cleared.any():
            self.evidence = self.evidence or reading
        return cleared

    def clear(self, indexes: Array) -> Array | Reading:
        """Return a mask of the elements that are right, or if none, the most telling reading."""
        if not self._claimed[indexes].any() and self._is_flat(indexes):
            return np.ones(indexes.size, bool)
        if self._eps is not None:
            length = 1 if self._probe.is_coarse else np.sqrt(indexes.size)
            steps = np.full(indexes.size, self._eps / length)
            if (cleared := self._cleared(self.read(indexes, self._shuffled(steps)), steps)).any():
                return cleared
        steps = self.steps(indexes)
        move = self._shuffled(steps)
        best = first = self.read(indexes, move)
        if (cleared := self._cleared(first, steps)).any():
            return cleared
        if self._is_confirmed_above(first):
            return first
        longest = self._probe.longest_step(abs(self._claimed[indexes]).max())
        for ratio in (1 / _RUNG, 4 if self._probe.is_coarse else _RUNG):
            last = first
            for rung in range(1, _MAX_RUNGS):
                if last.step * ratio > longest if ratio > 1 else self._is_noise(last):
                    break
                reading = self.read(indexes, move * ratio**rung)
                if reading.step == last.step:  # at the last digits, nothing shrinks any more
                    break
                if (cleared := self._cleared(reading, steps * ratio**rung)).any():
                    return cleared
                if self._confirm_each_other(last, reading):
                    return max(last, reading, key=lambda reading: reading.step)
                if ratio > 1 and not reading.blur < last.blur:
                    break
                best, last = min(best, reading, key=lambda reading: reading.blur), reading
        return best

    def _is_noise(self, reading: Reading) -> bool:
        return reading.error <= 2 * reading.noise + 10 * self.noise

    def _confirm_each_other(self, one: Reading, other: Reading) -> bool:
        """Whether two steps find the same error in the slope, which noise and curvature do not."""
        if self.is_near_kinks or any(self._is_noise(r) or r.skips_a_feature for r in (one, other)):
            return False
        gaps = one.gap / one.step, other.gap / other.step
        slopes = one.changes / one.step, other.changes / other.step
        # Steps far too long agree that a bounded function is flat, but on nothing else.
        is_linear = norm(slopes[0] - slopes[1]) <= norm(slopes[0] + slopes[1]) / 6
        return is_linear and abs(gaps[0] - gaps[1]) < abs(gaps[0] + gaps[1]) / 6

    def _is_confirmed_above(self, reading: Reading) -> bool:
        """Ask this before shortening a step, which could land on one stair of float32 code."""
        if self._probe.is_coarse or self._is_noise(reading):
            return False
        return self._confirm_each_other(reading, self.read(reading.indexes, reading.move * _RUNG))

    def _is_flat(self, indexes: Array) -> bool:
        """Whether the slope is 0. No tolerance can tell, since that gradient has no size."""
        probe = self._probe
        margin = 2 if probe.is_coarse else 100  # roundings that add up inside the function
        move = self._shuffled(self._share * probe.scales.units[indexes])
        # Downward, past curvature and kinks, until the rise is lost in rounding.
        last, reading = None, self.read(indexes, move)
        for _ in range(_MAX_RUNGS):
            noise = margin * reading.noise
            is_narrowing = last is not None and reading.bulge < last.bulge / 10
            if abs(reading.gap) <= noise and (reading.bulge <= noise or is_narrowing):
                break
            if last is None and abs(reading.gap) > noise and self._is_confirmed_above(reading):
                return False
            move = move / _RUNG
            last, reading = reading, self.read(indexes, move)
            if reading.step == last.step or self._confirm_each_other(last, reading):
                return False
        else:
            return last is not None and reading.blur < last.blur / 10
        self.evidence = self.evidence or reading
        # Upward, for a slope that the rounding hid. It would emerge no faster than the step grows.
        ratio = min(1000, 0.4 / self._share)
        while reading.step * ratio <= probe.longest_step(0):
            last, reading = reading, self.read(indexes, reading.move * ratio)
            if not abs(reading.gap) <= margin * reading.noise:
                return not abs(reading.gap) <= 4 * ratio * margin * last.noise
        return True

    def trace(self, reading: Reading) -> Reading:
        """Follow the larger disagreement down to one element, whose move stays the same."""

        def badness(half: Reading) -> float:
            allowed = (self._tolerances[half.indexes] * abs(half.span)).mean() + half.noise
            excess = half.error - half.noise
            return np.inf if half.error == np.inf else excess and excess / allowed

        while reading.indexes.size > 1:
            parts = np.array_split(reading.indexes, 2), np.array_split(reading.move, 2)
            reading = max(map(self.read, *parts), key=badness)
        return reading
