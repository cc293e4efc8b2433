"""Finding where a derivative of `eigh` or `svd` divides by a gap of 0, and what to do there.

The *gaps* are `values[j] + sign * values[i]`, for a sign of -1, 1 or 0. A quotient by a gap is
kept, or replaced by its limit, or refused. A limit is the ratio of two rates as the values move
along a *probe*. It holds only if two probes give the same.

`precision` is the epsilon of the dtype in which the matrix and the gradients were stored.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import epsilon
from chainer_lite.kernels.linalg.degeneracy import largest, refuse
from chainer_lite.kernels.registry import PURE, kernel

_ROUNDINGS = 16  # values that are equal may be computed this many epsilons apart
_TIED = {"eigh": "that repeats", "svd": "that repeats or is 0"}


class Gaps(NamedTuple):
    """Which quotients are meant."""

    op: str
    sign: int
    precision: float
    has_diagonal: bool  # a value is paired with itself only in the phases of complex vectors
    serial: int  # of the second probe


def too_high_an_order(op: str) -> str:
    return (
        f"{op}: the derivative is of too high an order for a value {_TIED[op]}, or nearly. "
        "There, a smooth loss of the values, or of the vectors, has two derivatives. One of both, "
        "or one with a kink, has only the first. In float64, values may be nearer than in float32."
    )


def _paired(values: Array, sign: int) -> tuple[Array, Array]:
    """`values[j] + sign * values[i]` at [i, j], and the larger magnitude of the two terms."""
    row, column = values[..., None, :], values[..., None]
    if not sign:
        return row, abs(row)
    return row + sign * column, array_module(values).maximum(abs(row), abs(column))


def _is_pair(values: Array, gaps: Gaps) -> Any:
    return gaps.has_diagonal or ~array_module(values).eye(values.shape[-1], dtype=bool)


@kernel(PURE, "numpy cupy")
def probe(values: Array, serial: int) -> Array:
    """A direction in which no two values move alike, and near ones differ most.

    The serial number 0 gives the first probe. Each other number gives a second one.
    """
    xp, golden = array_module(values), (math.sqrt(5) - 1) / 2
    positions = xp.arange(values.shape[-1], dtype=np.float64) + serial
    steps = (positions * (math.sqrt(2) if serial else golden) % 1 + 0.5) * (1 + serial * golden % 1)
    return xp.broadcast_to(steps.astype(values.dtype), values.shape)


def _inverse_steps(values: Array, sign: int, serial: int) -> Array:
    steps = _paired(probe(values, serial), sign)[0]
    return 1 / (steps + (steps == 0))


def _reach(values: Array, scale: Array, precision: float) -> Array:
    """Within this gap, a quotient loses more to rounding than its limit differs from it."""
    noise = _ROUNDINGS * epsilon(values.dtype) + 2 * precision
    return math.sqrt(precision) * scale + noise * abs(values).max(-1)[..., None, None]


def _shrunk(scale: Array, inverse_steps: Array) -> Array:
    """A limit is the less accurate, the more alike the probe moves the two values."""
    xp = array_module(scale)
    return scale / (2 * xp.sqrt(xp.maximum(abs(inverse_steps), 1)))


def _near(scale: Array, precision: float) -> Array:
    """Within this gap, the derivative of a quotient keeps less than a third of its digits."""
    return math.cbrt(precision) / 2 * scale


def are_apart(
    values: Array, signs: tuple[int, ...], precision: float, span: float | None, again: bool
) -> bool:
    """Tell whether no gap of sorted values needs a limit, nor a refusal if differentiated `again`.

    The loss varies over `span`, or by default over the largest value.
    """
    if values.size == 0:
        return True
    values = values[..., None, :]
    scale = abs(values) + (largest(values) if span is None else span)
    reach = _reach(values[..., 0, :], scale, precision) + again * _near(scale, precision)
    is_close = abs(np.diff(values)) <= np.maximum(reach[..., 1:], reach[..., :-1])
    return not (is_close.any() or (1 in signs and (values <= reach).any()))


@kernel(PURE, "numpy cupy")
def plain_weights(gaps: Gaps, values: Array) -> Array:
    """1 for each quotient whose gap is not 0, and 0 for the others."""
    divisors, sizes = _paired(values, gaps.sign)
    is_zero = abs(divisors) <= _ROUNDINGS * epsilon(values.dtype) * sizes
    return (~is_zero & _is_pair(values, gaps)).astype(values.dtype)


@kernel(PURE, "numpy cupy")
def largest_of(*matrices: Array) -> Array:
    """The sum of their largest magnitudes, (..., 1, 1)."""
    return sum(map(largest, matrices[1:]), largest(matrices[0]))


@kernel(PURE, "numpy cupy")
def used_columns(*matrices: Array) -> Array:
    """Whether each column is not 0 in one of them, (..., 1, n)."""
    return functools.reduce(operator.or_, [(x != 0).any(-2, keepdims=True) for x in matrices])


@kernel(PURE, "numpy cupy", may_raise=True)
def turn_weights(
    gaps: Gaps,
    is_blind: bool,
    turns: Array,
    values: Array,
    height: Array,
    is_used: Array,
    slope: Array | None = None,
    response: Array | None = None,
    other_response: Array | None = None,
) -> tuple[Array, Array, Array]:
    """The weights of `turns / gaps` and of `response`, and where the next derivative is wrong.

    A *turn* is the loss's change as a vector turns, and the responses are its changes along the two
    probes. `height` is the size of the vectors' gradient, and `slope` that of its change. Without
    them it does not depend on the values, unless `is_blind` says that this is not known.
    `is_used` tells which vectors have a gradient.
    """
    xp, dtype, precision = array_module(values), values.dtype, gaps.precision
    divisors, sizes = _paired(values, gaps.sign)
    distances, amounts, is_pair = abs(divisors), abs(turns), _is_pair(values, gaps)
    noise, steps = _ROUNDINGS * epsilon(dtype), _inverse_steps(values, gaps.sign, 0)
    rate = xp.zeros_like(height) if slope is None else slope
    with np.errstate(all="ignore"):
        limits = other_limits = xp.zeros_like(turns)
        other_steps = _inverse_steps(values, gaps.sign, gaps.serial)
        if response is not None and other_response is not None:
            limits, other_limits = response * steps, other_response * other_steps
        tolerance = math.sqrt(precision) * rate * (abs(steps) + abs(other_steps))
        agree = abs(limits - other_limits) <= tolerance
        span = xp.where(rate > 0, height / rate, largest(sizes))  # over which the gradient varies
        is_tied = distances <= _reach(values, 0 * sizes, precision)
        rounding = (noise + 2 * precision) * math.sqrt(values.shape[-1]) * (height + rate * sizes)
        slack = rounding + is_tied * (math.sqrt(precision) * height)
        is_level = amounts <= 2 * abs(limits) * distances + slack
        is_close = distances <= math.sqrt(precision) * _shrunk(sizes + span, steps)
        is_close = is_close | (is_tied & ((rate == 0) | (amounts <= rounding)))
        is_exact = ~is_tied & (amounts == 0) & (limits == 0)  # which keeps its derivatives
        is_limit = is_pair & is_close & is_level & agree & ~is_exact
        is_zero = distances <= noise * sizes
        is_lost = distances <= noise * largest(sizes)  # the gap is all rounding
        is_kept = is_pair & ~is_limit
        if is_blind:
            is_limit = is_limit & ~is_zero & (amounts == 0)
            is_kept, is_refused = is_pair & ~is_limit, is_zero | (is_lost & (amounts != 0))
        else:
            bound = 4 * rate * distances
            # Rounding spreads the eigenvalues of a singular matrix around the kink of a clip at 0.
            is_clipped = is_lost & (gaps.op == "eigh") & (distances >= sizes)
            is_smooth = (is_clipped | (amounts > rounding)) & (amounts <= bound + slack)
            is_kept = is_kept & ~(is_clipped & (amounts > bound))
            is_refused = ~is_limit & (is_zero | (is_lost & ~is_smooth))
    message = (
        f"{gaps.op}: the derivative depends on the vectors of a value {_TIED[gaps.op]}, and those "
        "are not unique. Use them only as in `v @ diag(f(w)) @ v.T` for a smooth f, or use only "
        "the other vectors, or perturb the matrix."
    ) + is_blind * " That use can be seen only through built-in ops, and within one backward pass."
    is_refused = is_refused & is_pair & (amounts == amounts)
    weights = refuse(is_refused, message, is_kept, dtype)
    is_final = is_limit & ~is_tied if slope is None and not is_blind else is_limit
    is_near = (distances <= _near(sizes + span, precision)) & is_level & ~is_tied
    is_near = is_near & (is_used | is_used.swapaxes(-1, -2) if gaps.sign else is_used)
    is_final = is_final | (is_near & is_pair)
    return weights, (is_limit * steps).astype(dtype), is_final.any((-2, -1), keepdims=True)


@kernel(PURE, "numpy cupy", may_raise=True)
def slope_weights(
    gaps: Gaps,
    is_quiet: bool,
    values: Array,
    gradient: Array,
    response: Array,
    other_response: Array,
) -> tuple[Array, Array, Array]:
    """The weights of `paired gradient / gaps`, the limits of those left out, and where any are.

    The responses are the gradient's changes along the two probes. If `is_quiet`, what is refused
    gets NaN.
    """
    xp, eps, sign = array_module(values), epsilon(values.dtype), gaps.sign
    divisors, sizes = _paired(values, sign)
    rises, heights = _paired(gradient, sign)
    is_pair = _is_pair(values, gaps)
    with np.errstate(all="ignore"):
        changes, rates = _paired(response, sign)
        other_changes, other_rates = _paired(other_response, sign)
        steps, other_steps = (_inverse_steps(values, sign, x) for x in (0, gaps.serial))
        limits, other_limits = changes * steps, other_changes * other_steps
        tolerance = math.sqrt(gaps.precision) * largest(rates + other_rates)
        differ = abs(limits - other_limits) > tolerance * (abs(steps) + abs(other_steps))
        span = xp.where(limits != 0, heights / abs(limits), 0)  # over which the gradient varies
        is_close = abs(divisors) <= _reach(values, _shrunk(sizes, steps), eps)
        is_flat = abs(divisors) <= math.sqrt(eps) * _shrunk(span, steps)
        is_flat &= abs(limits - other_limits) <= math.cbrt(eps) * abs(limits)
        is_level = abs(rises) <= math.cbrt(eps) * (heights + abs(limits) * sizes)
        is_tied = abs(divisors) <= _ROUNDINGS * eps * largest(sizes)
        is_level |= is_tied & (abs(rises) <= 2 * abs(limits * divisors))
        is_limit = (is_close | is_flat) & is_level & ~differ & is_pair
    is_zero = abs(divisors) <= _ROUNDINGS * eps * sizes
    is_kink = is_zero & ~is_limit & (rises == rises) & is_pair
    message = None if is_quiet else too_high_an_order(gaps.op)
    weights = refuse(is_kink, message, ~is_limit & is_pair, values.dtype)
    limits = xp.where(is_limit, limits, values.dtype.type(0))
    is_near = (abs(divisors) <= _near(sizes, eps)) & (abs(rises) <= 2 * abs(limits * divisors))
    is_final = is_limit | (is_near & is_pair)
    return weights, limits, is_final.any((-2, -1), keepdims=True)


@kernel(PURE, "numpy cupy", may_raise=True)
def phase_weights(op: str, phases: Array, values: Array, height: Array, precision: float) -> Array:
    """Distinct weights, (..., 1, n), of the loss's changes with the phases, which must be 0."""
    matters = abs(phases) > math.sqrt(precision) * height
    message = (
        f"{op}: the derivative depends on the phases of complex vectors, and those are arbitrary. "
        "Use each vector together with its conjugate, or use its `abs`, or divide it by the phase "
        "of one of its elements."
    )
    scale = largest(values[..., None, :])
    weights = probe(values, 0)[..., None, :] / (values.shape[-1] * (scale + (scale == 0)))
    return refuse(matters, message, weights, values.dtype)
