"""The course of one check: run backprop, choose the arithmetic, and audit each argument."""

from __future__ import annotations

import contextlib
import dataclasses

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import FLOAT64, DType, epsilon, is_complex
from chainer_lite.gradient_check.allclose import format_index
from chainer_lite.gradient_check.analytical import AnalyticalGradients
from chainer_lite.gradient_check.audit import Audit, Undecided
from chainer_lite.gradient_check.numerical import NondifferentiableError
from chainer_lite.gradient_check.parts import from_pairs
from chainer_lite.gradient_check.probe import Arithmetic, Probe, norm
from chainer_lite.gradient_check.rounding import output_errors, plateau_error
from chainer_lite.gradient_check.screen import Difference
from chainer_lite.gradient_check.settings import Settings
from chainer_lite.gradient_check.subject import Backprop, Subject, coarsest_epsilon
from chainer_lite.gradient_check.upstream import UPSTREAM_FACTOR, are_alike, balanced, varied

_LESS_STRICT = "The check allows for the measured rounding noise, and so is less strict."
_NOISE_WORTH_TELLING = 0.01  # as a share of the gradient


class Verdict:
    """Judges all gradients of a subject, with differences in `dtype`, or float64 if that works."""

    def __init__(self, subject: Subject, dtype: DType | None, settings: Settings) -> None:
        self._subject, self._dtype, self._settings = subject, dtype, settings
        self._remarks: dict[str, None] = {}
        self._terms = np.zeros(0)
        self._evidence: dict[int, Difference | None] = {}

    def reach(self) -> str:
        """Raise AssertionError unless all are right. Return any caveats to the pass."""
        self._judge()
        weights = self._subject.weights
        if are_alike(weights):
            self._judge_with(varied(weights), "whose elements are alike, but not once they differ")
        elif self._subject.has_complex_outputs:  # a real one hides a conjugate of it
            self._judge_with(varied(weights), "but not once its phases change")
        differences = [each for each in self._evidence.values() if each is not None]
        if len(weights) > 1 and differences:
            changes = np.max([abs(each.changes) for each in differences], axis=0)
            seconds = np.max([abs(each.seconds) for each in differences], axis=0)
            if even := balanced(weights, changes, seconds):
                self._judge_with(even, "where one output hides another, but not once both count")
        return " ".join(filter(None, self._remarks))

    def _judge(self) -> None:
        subject = self._subject
        own = subject.backprop(None, {})
        for number in subject.points:
            name, array, _ = subject.arguments[number]
            gradient = own.gradients[number]
            if is_complex(array.dtype):
                gradient = from_pairs(gradient.reshape(-1, 2))
            gradient = gradient.reshape(array.shape)
            require_finite(gradient, f"The gradient of {name}", self._settings, AssertionError)
        arithmetic, wide = self._choose_arithmetic(own)
        analytical = AnalyticalGradients(subject, own, wide, arithmetic)
        self._remarks[arithmetic.caveat], self._terms = None, arithmetic.terms
        for number, point in subject.points.items():
            if not point.size:
                continue
            try:
                self._audit(number, analytical, arithmetic)
            except AssertionError as error:
                raise type(error)(f"{error}\n{arithmetic.caveat}".rstrip()) from None

    def _audit(self, number: int, analytical: AnalyticalGradients, arithmetic: Arithmetic) -> None:
        probe = Probe(self._subject, number, arithmetic)
        name, settings = probe.argument.name, self._settings

        def run(settings: Settings) -> None:
            audit = Audit(probe, analytical, settings)
            audit.run()
            self._evidence[number] = audit.screen.evidence
            if audit.noise_allowed > _NOISE_WORTH_TELLING:
                remark = f"Noise of {audit.noise_allowed:.0%} was allowed for in that of {name}."
                self._remarks[remark] = None

        if settings.atol is None or settings.atol < analytical.largest(number):
            run(settings)
            return
        # This atol would pass a gradient of 0. It stands, but must not hide an error in silence.
        try:
            run(dataclasses.replace(settings, atol=None))
        except (Undecided, NondifferentiableError):
            run(settings)
        except AssertionError as error:
            run(settings)
            remark = f"But atol={settings.atol} exceeds the whole gradient. Without it: {error}"
            self._remarks[remark] = None

    def _choose_arithmetic(self, own: Backprop) -> tuple[Arithmetic, Backprop | None]:
        """Also return a backprop in its dtype, with scaled weights, if the function allows one."""
        subject, wide = self._subject, None
        dtype = FLOAT64 if self._dtype is None else self._dtype
        own_precision = subject.precision(own)
        own_terms = subject.terms(own.outputs)
        with contextlib.suppress(Exception):  # the differences need only the forward pass
            wide = subject.backprop(dtype, {}, UPSTREAM_FACTOR)
        try:
            outputs = subject.outputs(dtype, {}) if wide is None else wide.outputs
            terms = subject.terms(outputs)
        except Exception as error:
            if self._dtype is not None:
                raise
            self._require_repeatable(own_terms, own_precision)
            reason = f"The function refuses float64 ({' '.join(str(error).split())})."
        else:
            precision = max(epsilon(dtype), coarsest_epsilon(outputs))
            if self._is_same_function(own_terms, terms, wide, dtype, max(precision, own_precision)):
                narrows = precision > epsilon(dtype)
                caveat = f"The function does not keep {dtype}. {_LESS_STRICT}" if narrows else ""
                is_comparable = epsilon(dtype) <= own_precision
                return Arithmetic(dtype, precision, terms, caveat), wide if is_comparable else None
            reason = f"The function gives other results in {dtype}."
        return Arithmetic(None, own_precision, own_terms, f"{reason} {_LESS_STRICT}"), None

    def _is_same_function(
        self, own: Array, other: Array, wide: Backprop | None, dtype: DType, precision: float
    ) -> bool:
        """Whether the terms in `dtype` differ from their own by no more than rounding can."""
        if _roughly_equal(own, other, precision):
            return True
        self._require_repeatable(own, precision)
        subject, distance = self._subject, abs(own - other).max()
        if not own.any():  # all has cancelled, or underflowed
            return bool(distance < np.inf)
        if any(distance <= error for error in output_errors(subject, own, precision)):
            return True
        return wide is not None and distance <= plateau_error(
            subject, wide, dtype, lambda run: subject.terms(run.outputs), distance
        )

    def _require_repeatable(self, terms: Array, precision: float) -> None:
        again = self._subject.terms(self._subject.outputs(None, {}))
        if not _roughly_equal(terms, again, precision):
            raise AssertionError(
                "The function gives different results for the same inputs, so it has no gradient "
                "to check. Fix its random numbers, such as dropout's mask, and reset its state."
            )

    def _judge_with(self, weights: list[Array | None], change: str) -> None:
        """The differences that were taken serve other weights too, unless they disagree."""
        subject, other = self._subject, self._subject.reweighted(weights)
        ratios = np.where(subject.flat_weights, other.flat_weights / subject.flat_weights, 0)
        noise_ratio = norm(self._terms * ratios) / (norm(self._terms) or 1)

        def predicts(difference: Difference | None, gradient: Array) -> bool:
            if difference is None:
                return False
            rises = gradient[difference.indexes] * difference.span
            gap, size = abs(difference.changes @ ratios - rises.sum()), norm(rises)
            return bool(gap <= 1e-3 * size or gap + size <= 100 * difference.noise * noise_ratio)

        # The differences say nothing of a part of an output that had no weight.
        if not other.flat_weights[subject.flat_weights == 0].any():
            gradients = other.backprop(None, {}).gradients
            if all(predicts(difference, gradients[n]) for n, difference in self._evidence.items()):
                return
        try:
            Verdict(other, self._dtype, self._settings)._judge()
        except (Undecided, NondifferentiableError):
            return  # the sum that the caller asked about may be smooth where its terms are not
        except AssertionError as error:
            raise AssertionError(
                f"backward is right for the upstream gradient given, {change}. {error}"
            ) from None


def _roughly_equal(terms: Array, others: Array, precision: float) -> bool:
    margin = precision ** (1 / 3) * abs(terms).max(initial=0)
    return bool(abs(terms - others).max(initial=0) <= margin)


def require_finite(
    values: Array, name: str, settings: Settings, kind: type[Exception] = Undecided
) -> None:
    is_finite = np.isfinite(values)
    if not is_finite.all():
        index = int(is_finite.argmin())
        error = NondifferentiableError if settings.detect_nondifferentiable else kind
        raise error(
            f"{name}{format_index(index, values.shape)} is {values.flat[index]}, so the check "
            "cannot pass. Keep the inputs inside the function's domain."
        )
