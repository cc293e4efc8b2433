"""What `backward` owes to its upstream gradient: to be linear in it, and to leave it alone."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from chainer_lite.backends.arrays import Array, force_array, to_host
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.backends.dtypes import is_complex
from chainer_lite.gradient_check.parts import flat_size, in_double
from chainer_lite.gradient_check.scales import least_normal

# A power of two, so that a backward that is linear gives the same digits.
UPSTREAM_FACTOR = -0.5
_MAX_IMBALANCE = 30  # between outputs, at which an error of 5% in the lesser still shows


@contextlib.contextmanager
def forbidding_writes(upstream: Sequence[Array]) -> Iterator[None]:
    """Raise AssertionError if the body, a backward pass, changes any of these gradients."""
    before = [to_host(gy).tobytes() for gy in upstream]
    yield
    if before != [to_host(gy).tobytes() for gy in upstream]:
        raise AssertionError(
            "backward overwrote its upstream gradient. Other ops may hold that array, as in "
            "`f(x) + x`, and would get wrong gradients. Write `gy * a`, not `gy *= a`."
        )


def require_proportional(
    name: str, plain: Array, scaled: Array, again: Array, precision: float
) -> None:
    """Raise AssertionError unless backward is linear in its upstream gradient.

    `scaled` is the gradient for UPSTREAM_FACTOR times the weights, divided by that. `again`
    repeats `plain`, and shows how much the order of a parallel sum matters.
    """
    gaps = np.nan_to_num(abs(plain - scaled), nan=np.inf)
    rounding = precision**0.5 * abs(plain).max() + least_normal(precision)
    if gaps.max() <= rounding + 8 * abs(plain - again).max():
        return
    worst = gaps.argmax()
    before, after = plain[worst], scaled[worst] * UPSTREAM_FACTOR
    ignores = np.allclose(before, after, atol=0)
    raise AssertionError(
        f"backward {'ignores' if ignores else 'is not linear in'} its upstream gradient. When that "
        f"is multiplied by {UPSTREAM_FACTOR}, the gradient of {name} must be too, but an element "
        f"goes from {before:.6g} to {after:.6g}. Multiply by the upstream gradient, even in a loss."
    )


def are_alike(upstream: Sequence[Array | None]) -> bool:
    """Whether a gradient is constant along an axis, or several begin with the same number.

    Such gradients hide a backward that mixes their elements up, and make that of softmax 0.
    """
    arrays = [to_host(gy) for gy in upstream if gy is not None and gy.size]
    return len({complex(gy.flat[0]) for gy in arrays}) < len(arrays) or any(
        len(rows) > 1 and rows.flat[0] == rows[1:].flat[0] and (rows == rows[0]).all()
        for gy in arrays
        for rows in (gy.swapaxes(0, axis) for axis in range(gy.ndim))
    )


def varied(upstream: Sequence[Array | None]) -> list[Array | None]:
    """The gradients, with each element shrunk by a random factor of its own.

    A complex one is turned too, by an angle that keeps a real number off both axes.
    """
    rng = np.random.default_rng(0)

    def factors(gy: Array) -> Array | float:
        sizes = rng.uniform(0.25, 0.9, gy.shape)
        return (
            sizes * np.exp(1j * rng.uniform(0.3, 1.3, gy.shape)) if is_complex(gy.dtype) else sizes
        )

    return [None if gy is None else _times(gy, factors(gy)) for gy in upstream]


def balanced(
    upstream: Sequence[Array | None], changes: Array, seconds: Array
) -> list[Array | None] | None:
    """The gradients, shrunk so that all outputs count alike, or None if they nearly do.

    `changes` and `seconds` are the first and second differences of the weighted outputs, end to
    end. An output whose second differences are not far smaller is only noise.
    """
    if any(gy is not None and gy.dtype == np.float16 for gy in upstream):
        return None  # it would underflow
    ends = np.cumsum([0 if gy is None else flat_size(gy) for gy in upstream])[:-1]
    effects, bends = (
        np.array([abs(part).max(initial=0) for part in np.split(each, ends)])
        for each in (changes, seconds)
    )
    telling = effects[effects > 100 * bends]
    if not telling.size or effects.max() < _MAX_IMBALANCE * telling.min():
        return None
    factors = telling.min() / np.maximum(effects, telling.min())
    return [None if gy is None else _times(gy, f) for gy, f in zip(upstream, factors, strict=True)]


def _times(gy: Array, factors: Array | float) -> Array:
    values = force_array(in_double(to_host(gy)) * factors, gy.dtype)
    result: Array = get_device_from_array(gy).send(values)
    return result
