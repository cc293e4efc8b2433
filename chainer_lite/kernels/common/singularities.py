"""Kernels for derivatives at points where the usual formula is 0 / 0."""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, array_module, force_array
from chainer_lite.backends.devices import Device
from chainer_lite.backends.dtypes import DType, epsilon, upcast
from chainer_lite.kernels.common.checks import may_read
from chainer_lite.kernels.registry import PURE, kernel


def _chosen(condition: Array, chosen: Array | float, other: Array | float, dtype: DType) -> Array:
    return force_array(array_module(condition).where(condition, chosen, other)).astype(dtype)


@kernel(PURE, "numpy cupy")
def irregular(shape: Shape, dtype: DType, device: Device, serial: int) -> Array:
    """Fixed numbers from -1 to 1 that have no pattern. Each serial number gives others."""
    with device.create_context():
        steps = device.xp.arange(math.prod(shape), dtype=np.float64) + 1 + serial * math.pi
        phases = steps * steps * math.sqrt(2)
        values = device.xp.exp(1j * phases) if dtype.kind == "c" else device.xp.sin(phases)
        return values.astype(dtype).reshape(shape)


@kernel(PURE, "numpy cupy")
def absorbing_product(a: Array, b: Array) -> Array:
    """`a * b`, which is 0 where either is, even if the other is not finite."""
    with np.errstate(invalid="ignore"):
        return _chosen(force_array((a == 0) | (b == 0)), 0, upcast(a) * upcast(b), a.dtype)


@kernel(PURE, "numpy cupy", may_raise=True)
def refused_changes(
    error: type[Exception], message: str | None, is_strict: bool, is_refused: Array, change: Array
) -> Array:
    """Zeros like a gradient or tangent, which must be 0 where it is refused, if not `is_strict`.

    On a GPU, or without a message, it gives NaN there.
    """
    is_wrong = force_array((is_refused != 0) & ((change != 0) | is_strict) & (change == change))
    if message is not None and may_read(is_wrong) and is_wrong.any():
        raise error(message)
    return _chosen(is_wrong, np.nan, 0, change.dtype)


@kernel(PURE, "numpy", sized_by_data="always")
def positions_of_zeros(x: Array) -> Array:
    return (x == 0).ravel().nonzero()[0]


@kernel(PURE, "numpy cupy")
def speeds_at_zero(lengths: Array, speeds: Array) -> Array:
    """The speeds of the lengths that are 0, with 1 for any that is not finite, and 0 elsewhere."""
    finite = _chosen(force_array(upcast(speeds) < np.inf), upcast(speeds), 1, speeds.dtype)
    return _chosen(force_array(lengths == 0), upcast(finite), 0, speeds.dtype)


@kernel(PURE, "numpy cupy")
def first_nonzero(*arrays: Array) -> Array:
    """At each position, the first element that is not 0, if there is one."""
    result = arrays[-1]
    for x in reversed(arrays):
        result = _chosen(force_array(x != 0), upcast(x), upcast(result), x.dtype)
    return result


@kernel(PURE, "numpy cupy")
def curvature_weights(
    response: Array, speed: Array, other_response: Array, other_speed: Array
) -> Array:
    """`1 / speed` where two responses are in proportion to their speeds, and 0 elsewhere."""
    moves, tolerance = force_array(speed != 0), math.sqrt(epsilon(speed.dtype))
    with np.errstate(all="ignore"):
        weights = 1 / array_module(speed).where(moves, upcast(speed), 1)
        expected, found = upcast(response) * (upcast(other_speed) * weights), upcast(other_response)
        differs = abs(expected - found) > tolerance * (abs(expected) + abs(found))
        return _chosen(force_array(moves & ~differs), weights, 0, speed.dtype)


@kernel(PURE, "numpy cupy")
def stalled(lengths: Array, *speeds: Array) -> Array:
    """1 where a length and all its speeds are 0, and 0 elsewhere."""
    is_stalled = lengths == 0
    for speed in speeds:
        is_stalled = is_stalled & (speed == 0)
    return _chosen(force_array(is_stalled), 1, 0, speeds[0].dtype)


@kernel(PURE, "numpy cupy")
def both_nonzero(a: Array, b: Array) -> Array:
    return _chosen(force_array((a != 0) & (b != 0)), 1, 0, a.dtype)


@kernel(PURE, "numpy cupy")
def bend_weights(
    is_known: bool, is_stalled: Array, one: Array, other: Array, of_sum: Array
) -> tuple[Array, Array]:
    """`1 / one` where two accelerations point alike, and 1 where they are not on one line.

    The last three are the lengths of the accelerations and of their sum. Unless the direction
    `is_known`, no two count as on one line.
    """
    dtype, (one, other, of_sum) = one.dtype, map(upcast, (one, other, of_sum))
    with np.errstate(all="ignore"):
        bends = (is_stalled != 0) & (abs(one) + abs(other) > 0)
        slack = 16 * epsilon(dtype) * (one + other)
        alike = (one + other - of_sum <= slack) & (one > 0) & is_known
        opposed = (of_sum - abs(one - other) <= slack) & is_known
        weights = _chosen(force_array(bends & alike), 1 / one, 0, dtype)
    return weights, _chosen(force_array(bends & ~(alike | opposed)), 1, 0, dtype)
