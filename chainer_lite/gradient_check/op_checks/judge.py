"""Deciding whether two ways to compute something agree, in any units."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import FLOAT64, epsilon, is_float
from chainer_lite.gradient_check.allclose import format_index
from chainer_lite.gradient_check.op_checks.call import Call, Results, scale_of

Method: TypeAlias = Callable[[Call], Results]

_LEAST_TOLERANCE = 1e-6  # an op on float64 may work in float32 inside
_TRIALS = 12  # of moving the last digits
_MARGIN = 4  # times the largest change that those cause
_BLIND = 1 / 4  # of a result's scale. A comparison that allows more proves nothing.


class Failure(Exception):
    """A check has found a fault. `cause` replaces the check's usual one."""

    def __init__(self, observation: str, cause: str = "") -> None:
        super().__init__(observation)
        self.cause = cause


class PassOver(Exception):
    """A check does not apply, for the reason that is the message."""


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}".rstrip(": ")


def is_telling(array: Array) -> bool:
    """Tell whether agreement on this array means anything. Zeros and NaN agree by accident."""
    return scale_of(array) > 0 if is_float(array.dtype) else array.size > 0


def as_given(call: Call) -> Results:
    return call.results


class Judge:
    """Collects the evidence of one check."""

    def __init__(self) -> None:
        self.has_evidence = False  # something has been seen that could have failed
        self.caveats: list[str] = []
        self.situation = ""  # of the latest comparison, to tell where an exception came from

    def compare(
        self,
        call: Call,
        situation: str,
        variant: Method,
        reference: Method = as_given,
        *,
        otherwise: str = "otherwise",
        casts: bool = False,
    ) -> None:
        """Raise a Failure unless each result of `variant(call)` is that of `reference(call)`.

        Half of the digits of a result's largest element must agree. Where they do not, the noise
        that rounding causes is measured and allowed for. With `casts`, the dtypes may differ.
        """
        expected = reference(call)
        self.situation = situation
        actual = variant(call)
        dtypes = [x.dtype for x in (*call.arrays, *actual.values(), *expected.values())]
        precision = max(epsilon(dtype) for dtype in (FLOAT64, *dtypes) if is_float(dtype))
        tolerance = max(math.sqrt(precision), _LEAST_TOLERANCE)
        noises: list[dict[str, _Noise]] = []

        def differs(subject: str, got: object, want: object) -> Failure:
            text = f"{subject} is {got} {situation}, but {want} {otherwise}."
            return Failure(text[0].upper() + text[1:])

        for name, got in actual.items():
            if (want := expected.get(name)) is None:
                raise differs(name, "there", "missing")
            if got.shape != want.shape:
                raise differs(f"the shape of {name}", got.shape, want.shape)
            if got.dtype != want.dtype and is_float(want.dtype) and not casts:
                raise differs(f"the dtype of {name}", got.dtype, want.dtype)
            scale, gaps = scale_of(want), _gaps(got, want)
            allowed = tolerance * scale if want.dtype.kind not in "biu" else 0
            if (gaps > allowed).any():
                noises = noises or [
                    _noise(method, call, base, precision)
                    for method, base in ((reference, expected), (variant, actual))
                ]
                known, own = (noise[name] for noise in noises)
                # A variant that reads the wrong memory is noisy too, and that is no excuse.
                is_excusable = own.size <= _BLIND * scale or known.size >= scale
                allowed = max(allowed, known.size, own.size * is_excusable)
                gaps = np.where(known.is_on_edge, 0, gaps)
                if (gaps > allowed).any():
                    worst = int(gaps.argmax())
                    place = f"element {format_index(worst, got.shape)} of " * bool(got.ndim)
                    raise differs(place + name, _number(got, worst), _number(want, worst))
                if allowed > _BLIND * scale:
                    self.caveats.append(f"rounding decides {name}, so it proves nothing")
                    continue
            self.has_evidence |= is_telling(want)
        self.situation = ""


def _number(array: Array, index: int) -> str:
    return f"{array.flat[index].item():.7g}"


def _gaps(a: Array, b: Array) -> Array:
    """`abs(a - b)`, but 0 between equal infinities or NaNs, and infinite between others."""
    a, b = (x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in (a, b))
    gaps = abs(a - b)
    are_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(are_same, 0, np.where(np.isnan(gaps), np.inf, gaps))


class _Noise(NamedTuple):
    size: float
    is_on_edge: (
        Array  # of the function's domain: whether each element is finite depends on rounding
    )


def _noise(method: Method, call: Call, base: Results, precision: float) -> dict[str, _Noise]:
    """How far each result moves with the last digits of the operands and upstream gradients."""
    noise = {name: _Noise(0.0, np.zeros(x.shape, bool)) for name, x in base.items()}
    low, high, rng = 1 - precision, 1 + precision, np.random.default_rng(0)
    for seed in range(_TRIALS):
        weights = {i: w * rng.uniform(low, high, w.shape) for i, w in call.weights.items()}
        trial = call.moved(low, high, seed, range(len(call.arrays))).but(weights=weights)
        results: Results = {}
        with contextlib.suppress(Exception):  # the trial may have left the function's domain
            results = method(trial)
        for name, (size, is_on_edge) in noise.items():
            if name in results and results[name].shape == base[name].shape:
                gaps = _gaps(results[name], base[name])
                noise[name] = _Noise(
                    max(size, _MARGIN * scale_of(gaps)), is_on_edge | np.isinf(gaps)
                )
    return noise
