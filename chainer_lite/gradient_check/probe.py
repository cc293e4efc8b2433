"""Evaluating the subject near the point of the check, with one argument moved."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import DType, is_complex, real_dtype
from chainer_lite.gradient_check.scales import Scales, least_normal
from chainer_lite.gradient_check.subject import Subject


class Arithmetic(NamedTuple):
    """How the differences are taken."""

    dtype: DType | None  # None for the arguments' own
    precision: float  # the coarsest epsilon among the inputs and outputs
    terms: Array  # of the subject, where nothing is moved
    caveat: str = ""

    @property
    def is_coarse(self) -> bool:
        return self.precision > 1e-10


def norm(values: Array) -> float:
    """The Euclidean norm, whatever the size of the squares."""
    plain = float(np.sqrt(values @ values))
    if 1e-140 < plain < 1e140 or not (largest := float(abs(values).max(initial=0))):
        return plain
    return largest * float(np.linalg.norm(values / largest))


class Probe:
    """Moves elements of argument `number`. All values are flat, in float64."""

    def __init__(self, subject: Subject, number: int, arithmetic: Arithmetic) -> None:
        self.number, self.argument = number, subject.arguments[number]
        self.precision, self.is_coarse = arithmetic.precision, arithmetic.is_coarse
        self.terms = arithmetic.terms
        self.least_normal = least_normal(self.precision)
        # Below the normal numbers, the rounding error shrinks no more.
        self._magnitudes = abs(self.terms) + abs(subject.flat_weights) * self.least_normal
        self._rounding_of_all = self.precision * norm(self._magnitudes)
        self.center = subject.points[number]
        self.has_pairs = is_complex(self.argument.array.dtype)
        self.scales = Scales(self.center, self.has_pairs)
        self.sizes, self.size = self.scales.sizes, self.scales.largest
        self.subject, self.dtype = subject, arithmetic.dtype
        self._stored_as = (
            real_dtype(self.argument.array.dtype) if self.dtype is None else self.dtype
        )

    def outputs(self, indexes: Array, values: Array) -> list[Array]:
        """The outputs where these elements, which are in order, have these values."""
        point = values
        if indexes.size < self.center.size:
            point = self.center.copy()
            point[indexes] = values
        return self.subject.outputs(self.dtype, {self.number: point})

    def moved(self, indexes: Array, move: Array) -> tuple[Array, Array]:
        """How far the elements really move, after rounding, and how each term changes."""
        start = self.center[indexes]
        end = (start + move).astype(self._stored_as, copy=False).astype(np.float64, copy=False)
        try:
            terms = self.subject.terms(self.outputs(indexes, end))
        except Exception:  # a step may leave the domain, which some ops refuse
            terms = np.full_like(self.terms, np.nan)
        return end - start, terms - self.terms

    def rounding(self, has_moved: Array | None = None) -> float:
        """The rounding error of a change in the subject. Terms that stand still add none.

        If all stand still, any of them may hide a change.
        """
        if has_moved is None or has_moved.all() or not has_moved.any():
            return self._rounding_of_all
        return self.precision * norm(self._magnitudes[has_moved])

    @functools.cached_property
    def _outputs(self) -> Array:
        weights = self.subject.flat_weights
        outputs: Array = self.terms[weights != 0] / weights[weights != 0]
        return outputs

    def _outputs_are(self, others: Array) -> bool:
        return bool(np.allclose(self._outputs, others, 1e-14, 0))

    @functools.cached_property
    def _are_whole_numbers(self) -> bool:
        return self._outputs_are(self._outputs.round().clip(-(2**24), 2**24))

    @functools.cached_property
    def has_few_digits(self) -> bool:
        """Whether the function rounds to a coarse dtype, or its outputs look as if from float16."""
        return self.is_coarse or (self._looks_like_float16 and not self._are_whole_numbers)

    @functools.cached_property
    def _looks_like_float16(self) -> bool:
        return self._outputs_are(self._outputs.astype(np.float16))

    @property
    def highest_stair(self) -> float:
        """The largest jump that is taken for the rounding of a narrower dtype inside."""
        if self._are_whole_numbers:  # their stairs are meant
            return 0.0
        return float(abs(self.terms).max() * (2**-8 if self._looks_like_float16 else 1e-5))

    def longest_step(self, slope: float) -> float:
        """Half the argument's size, or more if a slope like this needs more to show."""
        if not slope:
            return max(self.size, 1) / 2
        return max(self.size / 2, self.rounding() / self.precision**0.5 / abs(slope))
