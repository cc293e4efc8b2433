"""Measuring one directional derivative with care, at whichever step measures it best."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.gradient_check.probe import Probe, norm
from chainer_lite.gradient_check.settings import LEAST_SIGNAL_TO_NOISE

# Uneven, because even ones can keep in step with the stairs that rounding makes, and see no noise.
_OFFSETS = np.sign(np.arange(-6, 7)) * abs(np.arange(-6, 7) / 6) ** 0.9
# Standard errors. With 8 degrees of freedom, noise exceeds this once in about 100,000 fits.
_CONFIDENCE = 10
_WIDEST_ROUNDING = 2e-2  # a stair of bfloat16, as a share of the argument's size


class Slope(NamedTuple):
    """A measured derivative. The one-sided slopes are `value - bend` and `value + bend`."""

    value: float
    uncertainty: float
    step: float
    noise: float = 0  # in the function's values
    bend: float = 0  # 0 unless there is a kink at the very point
    jumps: bool = False  # at the very point
    variation: float = 0  # the furthest that the function gets from its value there, per step

    def admits(self, value: float, margin: float = 0) -> bool:
        return abs(value - self.value) <= self.uncertainty + margin

    @property
    def is_resolved(self) -> bool:
        """Whether the function follows the fitted curve, rather than scatter around it."""
        return self.variation > LEAST_SIGNAL_TO_NOISE * self.uncertainty

    @property
    def doubt(self) -> float:
        """A kink counts too, because a smaller step may show that it is only nearby."""
        return self.uncertainty + abs(self.bend) / 10


class Line:
    """The subject as a function of one number, by which `direction` is added to some elements.

    Rounding bends the line, so `projection` says how much each element's move adds to that number.
    """

    def __init__(self, probe: Probe, indexes: Array, direction: Array, projection: Array) -> None:
        self._probe, self._indexes, self._direction = probe, indexes, direction
        self._projection = projection / (projection @ direction)
        size = float(np.median(probe.sizes[indexes] / abs(direction)))
        self._reach = float(np.median(probe.scales.units[indexes] / abs(direction)))
        self._unit = size or self._reach
        self._may_move = np.zeros(probe.terms.size, bool)  # the terms that have, at any offset
        size = max(size or self._unit * probe.precision**2, probe.least_normal)
        self._least_step = 32 * probe.precision * size

    @classmethod
    def of_element(cls, probe: Probe, index: int) -> Line:
        return cls(probe, np.array([index]), np.ones(1), np.ones(1))

    def _at(self, offset: float) -> tuple[float, float, bool]:
        """The offset after rounding, the rise there, and whether any term has moved."""
        move, changes = self._probe.moved(self._indexes, offset * self._direction)
        self._may_move |= abs(changes) > 0
        return float(move @ self._projection), float(changes.sum()), bool(changes.any())

    def fit(self, step: float, known_noise: float = 0) -> Slope:
        """Fit a cubic with a kink at the center. What is left over is noise."""
        step = max(step, self._least_step)
        low, high = self._at(-step), self._at(step)
        if not np.isfinite([low[:2], high[:2]]).all():
            return Slope(np.nan, np.inf, step)
        rounding = self._probe.rounding(self._may_move) / 4
        if not (low[2] or high[2]):
            return Slope(0, _CONFIDENCE * rounding / step, step, rounding)
        inner = [self._at(step * offset)[:2] if offset else (0, 0) for offset in _OFFSETS[1:-1]]
        offsets, rises = np.array([low[:2], *inner, high[:2]]).T
        if not np.isfinite(rises).all():
            return Slope(np.nan, np.inf, step)
        t = offsets / step
        basis = np.stack([t, abs(t), t**0, t**2, t**3], axis=1)
        solver = np.linalg.pinv(basis)
        coefficients = solver @ rises
        value, bend = coefficients[:2] / step
        misfit = norm(rises - basis @ coefficients) / np.sqrt(len(t) - len(solver))
        noise = max(rounding, misfit, known_noise)
        errors = _CONFIDENCE * noise * np.linalg.norm(solver[:2], axis=1) / step
        increments = abs(np.diff(rises))
        jumps = increments[5:7].max() > 100 * (np.delete(increments, [5, 6]).max() + rounding)
        bend = bend if abs(bend) > errors[1] else 0
        return Slope(value, errors[0], step, noise, bend, jumps, abs(rises).max() / step)

    def slope(self, claimed: float) -> Slope:
        """The most certain of the fits that contradict none at a shorter step (Lepski's method).

        Short steps suffer from rounding, which a fit measures. Long ones can skip over a pulse or
        a ripple and still look certain, so the shorter step has the last word.
        """
        probe, far_slope = self._probe, self._far_slope()
        best = trial = first = self.fit(self._least_step)
        longest, variation = probe.longest_step(claimed), far_slope
        while trial.step < longest and np.isfinite(trial.value):
            # The way up from an input of 0 is long, and a fine dtype has digits to spare.
            is_far_below = trial.step < self._unit * probe.precision
            ratio = 4 if probe.is_coarse else 1000 if is_far_below else 8
            known_noise = trial.noise / 2 if trial.variation else 0
            trial = self.fit(min(trial.step * ratio, longest), known_noise)
            if not trial.is_resolved:
                # Seen from too far, a bounded function passes for a flat one with noise.
                is_too_far = trial.noise > 10 * best.noise or (claimed and trial.step > probe.size)
                if not is_too_far and best.admits(trial.value, trial.uncertainty):
                    best = min(best, trial, key=lambda slope: slope.doubt)
                continue
            variation = max(variation, trial.variation)
            if best.admits(trial.value, trial.uncertainty):
                best = min(best, trial, key=lambda slope: slope.doubt)
            elif self._is_on_a_stair(best, trial, claimed):
                best = trial
            else:
                break
        if not best.variation:  # nothing has moved, maybe since a difference has cancelled to 0
            hidden = probe.precision**0.75 * far_slope
            best = best._replace(uncertainty=max(best.uncertainty, hidden))
        return best._replace(jumps=first.jumps, variation=variation)

    def _far_slope(self) -> float:
        """How steep the function is away from a plateau, if it does not steepen without end."""
        inward = -np.sign(self._probe.center[self._indexes] @ self._direction) * self._unit
        secants = [abs(self._at(inward * share)[1]) / self._unit for share in (0.75, 0.95)]
        steepest = max(filter(np.isfinite, secants), default=0.0)
        for sign in (1, -1):
            last = 0.0
            for distance in self._reach * 2.0 ** np.arange(-1, 8):
                secant = abs(self._at(sign * distance)[1]) / distance
                if not np.isfinite(secant):
                    break
                if last and secant <= 1.5 * last:
                    steepest = max(steepest, last)
                    break
                last = secant
        return steepest

    def _is_on_a_stair(self, short: Slope, long: Slope, claimed: float) -> bool:
        """Whether two fits differ because the shorter lies on one stair that rounding has made."""
        difference = abs(long.value - short.value)
        height = self.stair_height(short.value, long.step)
        if _CONFIDENCE * height / short.step < difference - long.uncertainty - short.uncertainty:
            return False
        # Stairs that are too high for rounding may be meant, as those of `floor` are. If they are
        # narrow, either slope will do.
        is_narrow = height / difference <= _WIDEST_ROUNDING * self._probe.size
        return height <= self._probe.highest_stair or (is_narrow and long.admits(claimed))

    def stair_height(self, slope: float, step: float) -> float:
        """Follow the function's departure from `slope` by bisection. Only a jump stays as large."""

        def departure(offset: float) -> float:
            offset, rise, _ = self._at(offset)
            return rise - slope * offset

        low, high = (-step, departure(-step)), (step, departure(step))
        for _ in range(100):
            if high[0] - low[0] <= self._least_step / 32:
                break
            middle = ((low[0] + high[0]) / 2, departure((low[0] + high[0]) / 2))
            low, high = max((low, middle), (middle, high), key=lambda h: abs(h[1][1] - h[0][1]))
        return abs(high[1] - low[1])
