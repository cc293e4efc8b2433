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
# Stairs up to these widths, as shares of the argument's size, are what float32 and bfloat16 make.
_SURELY_ROUNDING, _PERHAPS_ROUNDING = 1e-6, 2e-2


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
        self._unit = size or probe.size
        size = max(size or probe.size * probe.precision**2, probe.least_normal)
        self._least_step = 32 * probe.precision * size

    @classmethod
    def of_element(cls, probe: Probe, index: int) -> Line:
        return cls(probe, np.array([index]), np.ones(1), np.ones(1))

    def _at(self, offset: float) -> tuple[float, float, Array]:
        """The offset after rounding, the rise there, and which terms have moved."""
        move, changes = self._probe.moved(self._indexes, offset * self._direction)
        return float(move @ self._projection), float(changes.sum()), changes != 0

    def fit(self, step: float, known_noise: float = 0) -> Slope:
        """Fit a cubic with a kink at the center. What is left over is noise."""
        step = max(step, self._least_step)
        low, high = self._at(-step), self._at(step)
        if not np.isfinite([low[:2], high[:2]]).all():
            return Slope(np.nan, np.inf, step)
        has_moved = low[2] | high[2]
        rounding = self._probe.rounding(has_moved) / 4
        if not has_moved.any():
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
        probe = self._probe
        best = trial = first = self.fit(self._least_step)
        longest, variation = probe.longest_step(claimed), 0.0
        while trial.step < longest and np.isfinite(trial.value):
            # The way up from an input of 0 is long, and a fine dtype has digits to spare.
            is_far_below = trial.step < self._unit * probe.precision
            ratio = 4 if probe.is_coarse else 1000 if is_far_below else 8
            trial = self.fit(
                min(trial.step * ratio, longest), trial.noise / 2 * bool(trial.variation)
            )
            # Far beyond the argument's size, a bounded function would pass for a flat one.
            is_resolved = trial.variation > LEAST_SIGNAL_TO_NOISE * trial.uncertainty
            if trial.step > probe.size / 2 and claimed and not is_resolved:
                continue
            variation = max(variation, trial.variation)
            if best.admits(trial.value, trial.uncertainty):
                best = min(best, trial, key=lambda slope: slope.doubt)
            elif np.isfinite(trial.value) and self._is_on_a_stair(best, trial, claimed):
                best = trial
            else:
                break
        return best._replace(jumps=first.jumps, variation=variation)

    def _is_on_a_stair(self, short: Slope, long: Slope, claimed: float) -> bool:
        """Whether two fits differ because the shorter lies on one stair that rounding has made."""
        difference = abs(long.value - short.value)
        height = self._stair_height(short.value, long.step)
        if _CONFIDENCE * height / short.step < difference - long.uncertainty - short.uncertainty:
            return False
        # Wide stairs may be meant, as those of `floor` are, so either slope will do.
        widest = _PERHAPS_ROUNDING if long.admits(claimed) else _SURELY_ROUNDING
        return height / difference <= max(widest * self._probe.size, self._least_step * 32)

    def _stair_height(self, slope: float, step: float) -> float:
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
