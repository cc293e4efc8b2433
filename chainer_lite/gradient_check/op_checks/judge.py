"""Deciding whether two ways to compute something agree."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_inexact
from chainer_lite.gradient_check.allclose import format_index
from chainer_lite.gradient_check.op_checks.call import Call, Results, are_identical, scale_of
from chainer_lite.gradient_check.op_checks.outcomes import Failure, PassOver
from chainer_lite.gradient_check.op_checks.tolerance import Method, Tolerance, gaps_between

_BLIND = 1 / 4  # of a result's scale. A comparison that allows more proves nothing.


def is_telling(array: Array) -> bool:
    """Tell whether agreement on this array means anything. Zeros and NaN agree by accident."""
    return scale_of(array) > 0 if is_inexact(array.dtype) else array.size > 0


def as_given(call: Call) -> Results:
    return call.results


class Judge:
    """Collects the evidence of one check."""

    def __init__(self) -> None:
        self.has_evidence = False  # something has been seen that could have failed
        self.caveats: list[str] = []
        self.situation = ""  # of the latest comparison, to tell where an exception came from

    def dismiss(self, reason: str) -> PassOver:
        """The exception that passes the check over, whatever has agreed so far."""
        self.has_evidence = False
        return PassOver(reason)

    def compare(
        self,
        call: Call,
        situation: str,
        variant: Method,
        reference: Method = as_given,
        **options: Any,
    ) -> None:
        """Raise the first of the `mismatches`."""
        for _, failure in self.mismatches(call, situation, variant, reference, **options):
            raise failure

    def mismatches(
        self,
        call: Call,
        situation: str,
        variant: Method,
        reference: Method = as_given,
        *,
        otherwise: str = "otherwise",
        casts: bool = False,
        allows_noise: bool = True,
    ) -> Iterator[tuple[str, Failure]]:
        """The results of `variant(call)` whose values are not those of `reference(call)`, by name.

        Another shape raises a Failure at once, and so does another dtype unless it `casts`.
        """
        expected = reference(call)
        self.situation = situation
        actual = variant(call)
        tolerance = functools.cache(lambda: Tolerance(call, reference, variant, expected, actual))

        def differs(subject: str, got: object, want: object) -> Failure:
            text = f"{subject} is {got} {situation}, but {want} {otherwise}."
            return Failure(text[0].upper() + text[1:])

        for name, got in actual.items():
            want = expected[name]
            if got.shape != want.shape:
                raise differs(f"the shape of {name}", got.shape, want.shape)
            if got.dtype != want.dtype and is_inexact(want.dtype) and not casts:
                raise differs(f"the dtype of {name}", got.dtype, want.dtype)
            allowed = np.zeros(())
            if not are_identical(got, want):
                gaps = gaps_between(got, want)
                bounds = tolerance().bounds(name, allows_noise)
                while (gaps > allowed).any() and (bound := next(bounds, None)) is not None:
                    allowed = np.maximum(allowed, bound)
                if (gaps > allowed).any():
                    worst = int(np.where(gaps > allowed, gaps, 0).argmax())
                    place = f"element {format_index(worst, got.shape)} of " * bool(got.ndim)
                    yield name, differs(place + name, _number(got, worst), _number(want, worst))
                    continue
            if allowed.any() and scale_of(allowed) > _BLIND * scale_of(want):
                self.caveats.append(f"rounding decides {name}, so it proves nothing")
            else:
                self.has_evidence = self.has_evidence or is_telling(want)
        self.situation = ""


def _number(array: Array, index: int) -> str:
    return f"{array.flat[index].item():.7g}"
