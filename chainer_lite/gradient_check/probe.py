"""Measuring how the subject changes with one of its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import DType, epsilon, is_float
from chainer_lite.gradient_check.subject import Subject, in_float64

_OFFSETS = np.linspace(-1, 1, 13)
# Standard errors. With 8 degrees of freedom, noise exceeds this once in about 100,000 fits.
_CONFIDENCE = 10


class Slope(NamedTuple):
    """A measured derivative. The one-sided slopes are `value - bend` and `value + bend`."""

    value: float
    uncertainty: float
    bend: float  # 0 unless there is a kink at the very point

    @property
    def doubt(self) -> float:
        """A kink counts too, because a smaller step may show that it is only nearby."""
        return self.uncertainty + abs(self.bend) / 10


def _flat(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.zeros(0), *(in_float64(array).ravel() for array in arrays)])


class Probe:
    """Evaluates the subject in `dtype`, with argument `number` moved. Values are flat float64."""

    def __init__(
        self, subject: Subject, number: int, dtype: DType | None, precision: float
    ) -> None:
        array = subject.arguments[number].array
        self.precision = precision  # the coarsest epsilon among the inputs and outputs
        self.center = in_float64(array).ravel()
        self._subject, self._number, self._dtype = subject, number, dtype
        self._shape = array.shape
        self._own_dtype = array.dtype if dtype is None else dtype
        weights = _flat([weight for weight in subject.weights if weight is not None])
        self._counts = weights != 0  # an output that has no weight may be anything
        self._weights = weights[self._counts]

    def _rounded(self, point: Array) -> Array:
        with np.errstate(over="ignore"):
            return point.astype(self._own_dtype).astype(np.float64)

    def outputs(self, point: Array) -> list[Array]:
        return self._subject.outputs(self._dtype, {self._number: point.reshape(self._shape)})

    def _terms(self, point: Array) -> Array:
        terms: Array = _flat(self.outputs(point))[self._counts] * self._weights
        return terms

    def across(self, step: Array) -> tuple[float, Array]:
        """The rise from `center - step` to `center + step`, and the span as it was rounded."""
        least = 16 * self.precision * abs(self.center)  # every chosen element must really move
        step = np.sign(step) * np.maximum(abs(step), least)
        low, high = self._rounded(self.center - step), self._rounded(self.center + step)
        with np.errstate(all="ignore"):
            return float((self._terms(high) - self._terms(low)).sum()), high - low

    def slope(self, index: int, step: float, enough: float) -> Slope:
        """The derivative for one element, at the step that measures it best.

        Curvature and nearby kinks call for a smaller step, and rounding noise for a larger. The
        search ends when the uncertainty is below `enough`.
        """
        size = abs(self.center[index])
        least = 32 * self.precision * size
        step = max(step, least)
        best = self._fit(index, step)
        for factor, count in ((1 / 16, 7), (4, 4)):
            for power in range(1, count + 1):
                trial_step = step * factor**power
                if best.doubt <= enough or not least <= trial_step <= max(size, 1) / 2:
                    break
                trial = self._fit(index, trial_step)
                if trial.doubt > 4 * best.doubt and not best.bend:
                    break
                best = min(best, trial, key=lambda slope: slope.doubt)
        return best

    def _fit(self, index: int, step: float) -> Slope:
        """Fit a cubic with a kink at the center. What is left over is noise."""
        points = np.tile(self.center, (len(_OFFSETS), 1))
        points[:, index] = self._rounded(self.center[index] + step * _OFFSETS)
        terms = np.array([self._terms(point) for point in points])
        if not np.isfinite(terms).all():
            return Slope(np.nan, np.inf, 0)
        middle = terms[len(terms) // 2]
        rises = (terms - middle).sum(axis=1)
        t = (points[:, index] - self.center[index]) / step
        basis = np.stack([t, abs(t), t**0, t**2, t**3], axis=1)
        solver = np.linalg.pinv(basis)
        value, bend = (solver @ rises)[:2] / step
        noise = np.linalg.norm(rises - basis @ solver @ rises) / np.sqrt(len(t) - basis.shape[1])
        # Outputs too coarse to show any change are no proof of a slope of zero.
        moved = (terms != middle).any(axis=0)
        noise = max(
            noise, self.precision / 4 * np.linalg.norm(middle[moved] if moved.any() else middle)
        )
        errors = _CONFIDENCE * noise * np.linalg.norm(solver[:2], axis=1) / step
        return Slope(value, errors[0], bend if abs(bend) > errors[1] else 0)


def coarsest_epsilon(arrays: Sequence[Array | None]) -> float:
    dtypes = [array.dtype for array in arrays if array is not None and is_float(array.dtype)]
    return max(map(epsilon, dtypes), default=epsilon(np.dtype(np.float64)))
