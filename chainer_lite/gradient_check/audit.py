"""Judging the gradient of one argument.

A screen clears most elements, and points at suspects. Only a careful measurement can condemn one.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from chainer_lite.backends.arrays import Array, to_host
from chainer_lite.gradient_check.allclose import format_index
from chainer_lite.gradient_check.analytical import AnalyticalGradients
from chainer_lite.gradient_check.conjugates import CONVENTION, complex_cause
from chainer_lite.gradient_check.numerical import NondifferentiableError, check_smooth
from chainer_lite.gradient_check.parts import PART_NAMES
from chainer_lite.gradient_check.probe import Probe, norm
from chainer_lite.gradient_check.scales import HUGE
from chainer_lite.gradient_check.screen import Screen
from chainer_lite.gradient_check.settings import LEAST_SIGNAL_TO_NOISE, Settings
from chainer_lite.gradient_check.slope import Line, Slope

_MAX_CLEARINGS = 32
_MAX_SUSPECTS = 20
_SEARCHES = 2  # that end at an element which is right, although nothing misled them

_UNMEASURABLE = ", or cannot be measured here"
_UNSTABLE = "backward loses its digits to rounding. Look for a difference of close numbers."
_ONLY_WHEN_NARROW = (
    "backward is right for contiguous arrays of a wider dtype. Look for an overflow, a difference "
    "of close numbers, or code that depends on the dtype or the strides."
)


class Undecided(AssertionError):
    """The check could not have told a wrong gradient from a right one, so it does not pass."""


class Audit:
    """Holds what backprop says of the probe's argument against measurements."""

    def __init__(self, probe: Probe, analytical: AnalyticalGradients, settings: Settings) -> None:
        self.noise_allowed = 0.0  # the most that was needed, as a share of the gradient
        self._probe, self._analytical, self._settings = probe, analytical, settings
        self._claimed = analytical.gradient(probe.number, 1000 * probe.rounding() / probe.size)
        self._largest = float(abs(self._claimed).max())
        if settings.atol is None:
            self._atols = settings.floor * probe.scales.typical_slopes(self._claimed)
        else:
            self._atols = np.full(self._claimed.size, settings.atol)
        self._tolerances = self._atols + settings.rtol * abs(self._claimed)
        self.screen = Screen(probe, self._claimed, self._tolerances, settings.eps)

    def run(self) -> None:
        """Raise AssertionError if an element of the gradient is wrong, or if none could be."""
        pending = self._movable()
        if self._settings.detect_nondifferentiable:
            self._require_smooth(pending)
        noisy: list[int] = []
        clearings = suspects = searches = 0
        while pending.size and searches < _SEARCHES and clearings < _MAX_CLEARINGS:
            if self._claimed[pending].any():
                cleared, difference = self.screen.clear(pending)
                if cleared.any():
                    pending, clearings = pending[~cleared], clearings + 1
                    continue
            elif refutation := self.screen.refute_zero(pending):
                difference = refutation
            else:
                pending = pending[:0]
                break
            if (suspects := suspects + 1) > _MAX_SUSPECTS:
                if self._probe.is_coarse:  # no step is short enough to miss every kink
                    break
                raise self._at_a_kink(
                    f"No error was found in the gradient of {self._probe.argument.name}, but so "
                    "many elements lie next to kinks that one could hide. Move the input off them."
                )
            difference = self.screen.trace(difference)
            index = int(difference.indexes[0])
            slope = self._examine(index)
            pending = pending[pending != index]
            if slope.uncertainty > self._tolerances[index]:
                noisy.append(index)
                self.screen.noise = max(self.screen.noise, slope.noise)
            # A kink nearby that drew the trace here may have hidden a real error elsewhere.
            allowed = (self._tolerances[index] + slope.uncertainty) * abs(difference.span[0])
            if abs(difference.gap) <= allowed + 10 * (difference.noise + slope.noise):
                searches += 1
            else:
                self.screen.is_near_kinks = True
        if pending.size or noisy:
            rest = np.union1d(pending, noisy).astype(int)
            self._examine_zeros(rest[self._claimed[rest] == 0])
            self._examine_uphill(rest[self._claimed[rest] != 0])

    def _at_a_kink(self, message: str) -> Exception:
        detects = self._settings.detect_nondifferentiable
        return NondifferentiableError(message) if detects else Undecided(message)

    def _movable(self) -> Array:
        """The finite elements. No step changes the others, so their gradient must be 0."""
        is_finite = np.isfinite(self._probe.center)
        if not is_finite.all():
            for index in np.flatnonzero(~is_finite & (abs(self._claimed) > self._atols))[:1]:
                cause = "No step changes this value, so its gradient must be 0."
                raise AssertionError(self._report(index, Slope(0, 0, 0), cause))
        is_fill_value = (abs(self._probe.center) > HUGE) & (self._claimed == 0)
        return np.flatnonzero(is_finite & ~is_fill_value)

    def _require_smooth(self, indexes: Array) -> None:
        """Raise NondifferentiableError for a kink within `eps`, or by default within any step."""
        probe, eps = self._probe, self._settings.eps
        rng = np.random.default_rng(0)
        direction = rng.uniform(0.5, 1, indexes.size) * rng.choice((-1, 1), indexes.size)
        if probe.is_coarse:  # every element needs a full step
            share = probe.precision ** (1 / 3)
            steps = [max(eps or 0, share * probe.size), share**2 * probe.size * 8]
        else:
            direction /= np.linalg.norm(direction)
            steps = [eps] if eps else [probe.size / 1000**power for power in range(1, 5)]
        for step in steps:
            offsets = step * np.linspace(-1, 1, 5)
            points = probe.center[indexes] + offsets[:, None] * direction
            try:
                samples = [probe.outputs(indexes, point) for point in points]
                check_smooth(list(zip(offsets, samples, strict=True)), 0, 1e-2, probe.argument.name)
                return
            except Exception:  # a long step may also leave the domain
                if step == steps[-1]:
                    raise

    def _measure(self, index: int) -> Slope:
        """One fit, if that confirms the claim. Else the best of all steps."""
        claimed, tolerance, eps = self._claimed[index], self._tolerances[index], self._settings.eps
        line = Line.of_element(self._probe, index)
        share = max(1e-3, self._probe.precision ** (1 / 4))
        slope = line.fit(
            eps or share * (self._probe.sizes[index] or self._probe.scales.units[index])
        )
        noise = abs(slope.value) / LEAST_SIGNAL_TO_NOISE if eps else 0  # the caller's to accept
        is_sharp = slope.is_resolved and slope.uncertainty <= max(tolerance, noise)
        if is_sharp and abs(claimed - slope.value) <= tolerance:
            return slope
        # In a coarse dtype this step is about the best, so a scan would gain little.
        is_near = slope.admits(claimed, tolerance) and slope.uncertainty <= abs(claimed) / 100
        return slope if self._probe.is_coarse and is_near else line.slope(claimed)

    def _tolerance(self, index: int, slope: Slope) -> float:
        return float(self._atols[index] + self._settings.rtol * np.nan_to_num(abs(slope.value)))

    def _examine(self, index: int) -> Slope:
        slope = self._measure(index)
        tolerance, gap = self._tolerance(index, slope), abs(self._claimed[index] - slope.value)
        if np.isnan(slope.value):
            cause = "The function is not finite right next to this point, or it raises there."
            raise self._at_a_kink(self._report(index, slope, cause, _UNMEASURABLE))
        is_large = slope.uncertainty > max(tolerance, self._largest / 100)
        if slope.jumps and is_large and not (self._largest and self._is_only_rounding()):
            cause = "The function jumps here. Move the input."
            raise self._at_a_kink(self._report(index, slope, cause, _UNMEASURABLE))
        if gap <= tolerance:
            return slope
        if abs(slope.bend) > tolerance and gap > tolerance + slope.uncertainty:
            sides = (
                ("one side", "the other") if self._probe.has_pairs else ("the left", "the right")
            )
            cause = (
                f"The function has a kink here: its slope is {slope.value - slope.bend:.6g} on "
                f"{sides[0]} and {slope.value + slope.bend:.6g} on {sides[1]}. "
                "Move the input off it."
            )
            raise self._at_a_kink(self._report(index, slope, cause, _UNMEASURABLE))
        excess = gap - tolerance - slope.uncertainty
        if excess <= 0:
            return slope
        if not any(excess <= bound[index] for bound in self._rounding_bounds()):
            raise AssertionError(self._report(index, slope, self._cause(index, slope)))
        if excess * LEAST_SIGNAL_TO_NOISE > self._largest and not slope.admits(0):
            raise AssertionError(self._report(index, slope, _UNSTABLE))
        if not slope.admits(0):
            self.noise_allowed = max(self.noise_allowed, excess / self._largest)
        return slope

    def _is_only_rounding(self) -> bool:
        return self._analytical.rounding.drowns(self._probe.number, self._claimed)

    def _rounding_bounds(self) -> Iterator[Array]:
        return self._analytical.rounding.bounds(self._probe.number)

    def _examine_zeros(self, indexes: Array) -> None:
        """Judge zeros that noise hides singly, by moving them all in a random direction."""
        if indexes.size < 2 or not self.screen.refute_zero(indexes):
            return
        steps = self.screen.steps(indexes)
        direction = self.screen.random_move(steps / steps.max())
        slope = Line(self._probe, indexes, direction, direction).slope(0)
        if not slope.admits(0, 3 * norm(self._atols[indexes] * direction) + abs(slope.bend)):
            raise AssertionError(
                f"The gradient of {self._probe.argument.name} is wrong. Noise hides single "
                f"elements, but the function changes with the {indexes.size} for which backward "
                "gives 0."
            )

    def _examine_uphill(self, indexes: Array) -> None:
        """Judge elements that noise hides singly, by moving them all along the gradient."""
        if not indexes.size:
            return
        gradient, steps = self._claimed[indexes], self.screen.steps(indexes)
        direction = np.copysign(steps / steps.max(), gradient)
        claimed, tolerance = gradient @ direction, self._tolerances[indexes] @ abs(direction)
        slope = Line(self._probe, indexes, direction, gradient).slope(claimed)
        name, signal = self._probe.argument.name, max(claimed, self._largest)
        excess = abs(claimed - slope.value) - tolerance - slope.uncertainty - abs(slope.bend)
        bounds = (bound[indexes] @ abs(direction) for bound in self._rounding_bounds())
        if excess > 0 and not any(excess <= bound for bound in bounds):
            raise AssertionError(
                f"The gradient of {name} is wrong. Noise hides single elements, but along "
                f"the gradient backward gives a slope of {claimed:.6g}, and finite differences "
                f"{slope.value:.6g} (+/- {slope.uncertainty:.1g})."
            )
        # At a minimum the slope is 0, and what it is measured against is the rise on both sides.
        enough = max(tolerance, self._settings.floor * slope.variation)
        if slope.uncertainty <= enough or self._is_only_rounding():
            return
        if not slope.uncertainty * LEAST_SIGNAL_TO_NOISE <= signal:
            raise Undecided(
                f"The function is too noisy to tell whether the gradient of {name} is right: a "
                f"slope of {claimed:.3g} can be measured only to {slope.uncertainty:.2g}. Use a "
                "wider dtype, take a constant off the output, or move the input off any jumps."
            )
        self.noise_allowed = max(self.noise_allowed, slope.uncertainty / signal)

    def _report(self, index: int, slope: Slope, cause: str, doubt: str = "") -> str:
        name, array, _ = self._probe.argument
        element, part, value = index, "", self._probe.center[index]
        if self._probe.has_pairs:
            element, part = index // 2, f" in its {PART_NAMES[index % 2]} part"
            value = complex(to_host(array).flat[element])
        return (
            f"The gradient of {name}{format_index(element, array.shape)} is wrong{part}{doubt}.\n"
            f"  from backward:      {self._claimed[index]:.8g}\n"
            f"  finite differences: {slope.value:.8g} (+/- {slope.uncertainty:.1g})\n"
            f"  allowed difference: {self._tolerance(index, slope):.3g}\n"
            f"  at the value:       {value:.8g}\n{cause}".rstrip()
        )

    def _cause(self, index: int, slope: Slope) -> str:
        """Say so if a wider dtype is right, or if other elements are wrong in the same way."""
        wide = self._analytical.wide_value(self._probe.number, index)
        if slope.admits(wide, self._tolerance(index, slope)):
            return _ONLY_WHEN_NARROW
        if not self._largest:
            return "backward gave no gradient at all, or only zeros."
        if not (self._probe.has_pairs or self._probe.subject.has_complex_outputs):
            return self._real_cause(index, slope)
        cause = complex_cause(self._probe, self._claimed, index, self._measure)
        return cause or f"{self._real_cause(index, slope)} {CONVENTION}".lstrip()

    def _real_cause(self, index: int, slope: Slope) -> str:
        if slope.value == 0:
            return "The function is flat here, or a difference inside it has cancelled its change."
        if abs(slope.value) <= slope.uncertainty or self._claimed[index] == 0:
            return ""
        ratio, units = self._claimed[index] / slope.value, self._probe.scales.units
        others = np.argsort(-abs(self._claimed))[:4]
        for other in np.union1d(others, others ^ 1) if self._probe.has_pairs else others:
            step = slope.step * units[other] / units[index]
            measured = Line.of_element(self._probe, other).fit(step)
            expected, margin = ratio * measured.value, abs(ratio) * measured.uncertainty
            margin += abs(expected) * (1e-3 + slope.uncertainty / abs(slope.value))
            if not abs(self._claimed[other] - expected) <= margin:
                return ""
        if abs(ratio + 1) < 0.01:
            return "It looks like a wrong sign."
        return f"It looks like a constant factor: backward gives {ratio:.4g} times the slope."
