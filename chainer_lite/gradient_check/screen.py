"""Group testing: central differences in random directions test many elements at once.

Agreement clears them. Disagreement proves nothing, since a kink, curvature or noise may cause it,
but it leads to the element that most needs a careful look.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.gradient_check.probe import Probe, norm
from chainer_lite.gradient_check.scales import median
from chainer_lite.gradient_check.slope import Line

_STEP_RATIO = 32  # between the steps that are tried
_MAX_TRIES = 24  # in each direction, which spans 36 decades
_ROUNDINGS = 100  # that may add up inside a function, in float64
_MAX_BEND = 30  # second over first difference. At a kink it is near 1, and beyond a pulse far more.
_NEGLIGIBLE = 1e-7  # noise in a slope, as a share of the largest gradient
_COARSE_LEEWAY = 100  # tolerances that such noise may come to, if there is no float64
_SIMILAR = 1 / 6  # the difference of two slopes that are alike, over their sum


class Difference(NamedTuple):
    """A central difference, for which the elements `indexes` went from `-move` to `move`."""

    indexes: Array
    move: Array
    span: Array  # twice the move, as it was rounded
    changes: Array  # of each term
    gap: float  # the rise, less the one that backprop predicts
    noise: float  # the least that rounding adds to the gap
    seconds: Array  # the second difference of each term

    @property
    def second(self) -> float:
        return float(abs(self.seconds).max(initial=0))

    @property
    def step(self) -> float:
        return float(abs(self.span).max()) / 2

    @property
    def skips_a_pulse(self) -> bool:
        """Whether both ends lie beyond some feature, so that they tell nothing of the center."""
        return not self.second <= _MAX_BEND * (abs(self.changes).max(initial=0) + self.noise)

    @property
    def error(self) -> float:
        """The most by which the predicted rise may be wrong."""
        error = abs(self.gap) + self.noise + self.second * self.skips_a_pulse
        return np.inf if np.isnan(error) else error

    @property
    def slope_error(self) -> float:
        return self.error / self.step


class Screen:
    """Screens the gradient `claimed`, each element of which may be off by its tolerance."""

    def __init__(self, probe: Probe, claimed: Array, tolerances: Array, eps: float | None) -> None:
        self.noise = 0.0  # in the function's values, once a careful look has measured it
        self.is_near_kinks = False  # then two long steps can agree on an error that is none
        self.evidence: Difference | None = None  # the first that cleared elements
        self._probe, self._claimed, self._tolerances, self._eps = probe, claimed, tolerances, eps
        self._relative_step = probe.precision ** (1 / 3)  # it balances curvature and rounding
        self._rng = np.random.default_rng(0)

    def steps(self, indexes: Array) -> Array:
        """A first step for each element, from its size and its tolerance."""
        probe, tolerances = self._probe, self._tolerances[indexes]
        sizes, units = probe.sizes[indexes], probe.scales.units[indexes]
        usual = self._relative_step * units
        # With equal effects, lax elements do not drown strict ones, whatever their units.
        effect = self._relative_step * median(tolerances * np.where(sizes, sizes, units))
        short_of_zero = np.where(sizes, sizes / 100, usual)  # where many domains end
        steps = np.fmin(np.fmin(effect / tolerances, short_of_zero), usual)
        # Rounding must not hide a tolerated error. A longer step than usual is a last resort.
        visible = probe.rounding() / tolerances
        if probe.is_coarse:
            steps = np.fmax(steps, np.fmin(visible, usual))
        else:
            steps = np.fmax(steps, np.fmin(_ROUNDINGS * visible, usual))
            steps = np.fmax(steps, np.fmin(8 * visible, 100 * usual))
        return np.asarray(np.where(steps > 0, steps, usual))

    def random_move(self, steps: Array) -> Array:
        """A random direction, in which each element takes between half its step and all of it."""
        shares = self._rng.uniform(-0.5, 0.5, steps.size)
        move: Array = steps * (shares + np.copysign(0.5, shares))
        return move

    def _measure(self, indexes: Array, move: Array) -> Difference:
        probe, claimed = self._probe, self._claimed[indexes]
        sizes = probe.sizes[indexes]
        # Every chosen element must really move.
        move = np.copysign(np.maximum(abs(move), 16 * probe.precision * sizes), move)
        (low, below), (high, above) = probe.moved(indexes, -move), probe.moved(indexes, move)
        span, changes = high - low, above - below
        noise = probe.rounding((above != 0) | (below != 0))
        noise += probe.precision * norm(claimed * sizes)  # the function rounds its inputs too
        gap = float(changes.sum() - claimed @ span)
        return Difference(indexes, move, span, changes, gap, noise, above + below)

    def _cleared_by(
        self, first: Difference, steps: Array, tolerances: Array | None = None
    ) -> Array:
        """Which elements this difference clears, and another too: errors may cancel in one."""
        if tolerances is None:
            tolerances = self._tolerances[first.indexes]
        cleared: Array = first.error < tolerances * abs(first.span)
        if cleared.any():
            other = self._measure(first.indexes, self.random_move(steps))
            cleared &= other.error < tolerances * abs(other.span)
        if cleared.any():
            self.evidence = self.evidence or first
        return cleared

    def clear(self, indexes: Array) -> tuple[Array, Difference]:
        """Try steps until one clears elements. Return a mask, and the most telling difference."""
        if self._eps is not None:
            length = 1 if self._probe.is_coarse else np.sqrt(indexes.size)
            steps = np.full(indexes.size, self._eps / length)
            given = self._measure(indexes, self.random_move(steps))
            if (cleared := self._cleared_by(given, steps)).any():
                return cleared, given
        steps = self.steps(indexes)
        move = self.random_move(steps)
        best = first = self._measure(indexes, move)
        if (cleared := self._cleared_by(first, steps)).any() or self._is_confirmed_above(first):
            return cleared, first
        longest = self._probe.longest_step(abs(self._claimed[indexes]).max())
        # Shorter steps get past curvature and kinks. Longer ones rise above rounding.
        for ratio in (1 / _STEP_RATIO, 4 if self._probe.is_coarse else _STEP_RATIO):
            last = first
            for power in range(1, _MAX_TRIES):
                if last.step * ratio > longest if ratio > 1 else self._is_noise(last):
                    break
                this = self._measure(indexes, move * ratio**power)
                if this.step == last.step:  # at the last digits, nothing shrinks any more
                    break
                if (cleared := self._cleared_by(this, steps * ratio**power)).any():
                    return cleared, this
                if self._confirm_each_other(last, this):
                    return cleared, this if ratio > 1 else last
                if ratio > 1 and not this.slope_error < last.slope_error:
                    break
                best, last = min(best, this, key=lambda each: each.slope_error), this
        # Where only rounding is left, a closer look would see little more.
        if best.error <= 4 * best.noise:
            leeway = _COARSE_LEEWAY if self._probe.is_coarse else 1
            tolerances = leeway * self._tolerances[indexes] + _NEGLIGIBLE * abs(self._claimed).max()
            cleared = self._cleared_by(best, abs(best.move), tolerances)
        return cleared, best

    def _is_noise(self, difference: Difference) -> bool:
        return difference.error <= 2 * difference.noise + 10 * self.noise

    def _confirm_each_other(self, one: Difference, other: Difference) -> bool:
        """Whether two steps find the same error in the slope, which noise and curvature do not."""
        if self.is_near_kinks or any(self._is_noise(d) or d.skips_a_pulse for d in (one, other)):
            return False
        gaps = one.gap / one.step, other.gap / other.step
        slopes = one.changes / one.step, other.changes / other.step
        # Steps far too long agree that a bounded function is flat, but on nothing else.
        is_linear = norm(slopes[0] - slopes[1]) <= _SIMILAR * norm(slopes[0] + slopes[1])
        return is_linear and abs(gaps[0] - gaps[1]) < _SIMILAR * abs(gaps[0] + gaps[1])

    def _is_confirmed_above(self, first: Difference) -> bool:
        """Ask this before shortening a step, which could land on one stair of float32 code."""
        if self._probe.is_coarse or self._is_noise(first):
            return False
        longer = self._measure(first.indexes, first.move * _STEP_RATIO)
        return self._confirm_each_other(first, longer)

    def refute_zero(self, indexes: Array) -> Difference | None:
        """A difference that shows a slope, or None. No tolerance can tell, since 0 has no size."""
        probe = self._probe
        margin = 2 if probe.is_coarse else _ROUNDINGS
        move = self.random_move(self._relative_step * probe.scales.units[indexes])
        # Shorten the step, past curvature and kinks, until the rise is lost in rounding.
        last, this = None, self._measure(indexes, move)
        if abs(this.gap) > margin * this.noise and self._is_confirmed_above(this):
            return this
        for _ in range(_MAX_TRIES):
            noise = margin * this.noise
            is_narrowing = last is not None and this.second < last.second / 10
            if abs(this.gap) <= noise and (this.second <= noise or is_narrowing):
                break
            move = move / _STEP_RATIO
            last, this = this, self._measure(indexes, move)
            if this.step == last.step or self._confirm_each_other(last, this):
                return last
        else:  # as for x ** 3 at 0, which has no rounding to get lost in
            return None if last and this.slope_error < last.slope_error / 10 else this
        self.evidence = self.evidence or this
        # Lengthen it, for a slope that rounding hid. A kink would appear more suddenly.
        longest = probe.longest_step(0)
        while this.step * 1000 <= longest or (probe.has_few_digits and this.step * 4 <= longest):
            ratio = min(1000, 0.8 * longest / this.step)
            last, this = this, self._measure(indexes, this.move * ratio)
            if not abs(this.gap) <= margin * this.noise:
                has_emerged = abs(this.gap) <= 4 * ratio * margin * last.noise
                return this if has_emerged or self._climbs_rounding_stairs(last, this) else None
        return None

    def _climbs_rounding_stairs(self, flat: Difference, longer: Difference) -> bool:
        """Whether a function that was flat for a short step computes in a narrower dtype inside."""
        probe, has_moved = self._probe, longer.changes != 0
        is_gentle = abs(longer.changes[has_moved]) < abs(probe.terms[has_moved]) * 0.9
        if flat.changes.any() or not is_gentle.any():
            return False
        line = Line(probe, longer.indexes, longer.move, longer.move / longer.step**2)
        return line.stair_height(0, 1) <= probe.highest_stair

    def trace(self, difference: Difference) -> Difference:
        """Follow the larger disagreement down to one element, whose move stays the same."""

        def badness(half: Difference) -> float:
            allowed = (self._tolerances[half.indexes] * abs(half.span)).mean() + half.noise
            excess = half.error - half.noise
            return np.inf if half.error == np.inf else excess and excess / allowed

        while difference.indexes.size > 1:
            halves = np.array_split(difference.indexes, 2), np.array_split(difference.move, 2)
            difference = max(map(self._measure, *halves), key=badness)
        return difference
