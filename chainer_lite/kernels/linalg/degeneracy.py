"""Finding where the derivative of a factorization would divide by zero, and what to do there.

The divisors of `eigh` and `svd` are `values[j] + sign * values[i]`, for a sign of -1, 1 or 0. Each
quotient gets a weight: 1 to keep it, 0 to leave it out, and NaN if the derivative is refused.
`precision` is the epsilon of the dtype in which the matrix and the gradients were stored.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import DType, epsilon
from chainer_lite.kernels.common.checks import may_read
from chainer_lite.kernels.registry import PURE, kernel

_ROUNDINGS = 16  # values that are equal may be computed this many epsilons apart
_DEGENERATE = {"eigh": "that repeats", "svd": "that repeats or is 0"}


def _refuse(is_refused: Array, message: str, otherwise: Array, dtype: DType) -> Array:
    """Raise on the CPU or in debug mode. A GPU would have to be waited for, so it gives NaN."""
    if may_read(is_refused) and is_refused.any():
        raise np.linalg.LinAlgError(message)
    return array_module(is_refused).where(is_refused, dtype.type(np.nan), otherwise.astype(dtype))


def _largest(matrices: Array) -> Array:
    return abs(matrices).max((-2, -1), keepdims=True)


def _paired(values: Array, sign: int) -> tuple[Array, Array]:
    """`values[j] + sign * values[i]` at [i, j], and the larger magnitude of the two terms."""
    row, column = values[..., None, :], values[..., None]
    if not sign:
        return row, abs(row)
    return row + sign * column, array_module(values).maximum(abs(row), abs(column))


def _is_pair(values: Array, sign: int) -> Any:
    """False where a value is paired with itself. The derivatives have no such terms."""
    return ~array_module(values).eye(values.shape[-1], dtype=bool) if sign else True


@kernel(PURE, "numpy cupy", may_raise=True)
def turn_weights(
    op: str,
    turns: Array,
    values: Array,
    sign: int,
    precision: float,
    value_gradient: Array | None,
    *vector_gradients: Array,
) -> Array:
    """The weights of `turns / divisors`, where a turn is the loss's change as a vector turns."""
    divisors, sizes = _paired(values, sign)
    noise = _ROUNDINGS * epsilon(values.dtype)
    is_void = is_zero = abs(divisors) <= noise * sizes
    if value_gradient is None:  # the loss may depend only on the space that the vectors span
        matters = abs(turns) > math.sqrt(precision) * sum(map(_largest, vector_gradients))
        is_close = abs(divisors) <= (noise + 2 * precision) * _largest(sizes)
        is_void = is_zero | (is_close & ~matters)
    else:  # in `v @ diag(f(w)) @ v.T`, 0 / 0 tends to f', which the gradients do not reveal
        matters = value_gradient[..., None, :] != 0
        for gradient in vector_gradients:
            matters |= (gradient != 0).any(-2, keepdims=True)
    message = (
        f"{op}: the derivative depends on the vectors of a value {_DEGENERATE[op]}, and those "
        "are not unique. Use only the values, or only the other vectors, or perturb the matrix."
    )
    return _refuse(is_zero & matters & _is_pair(values, sign), message, ~is_void, values.dtype)


@kernel(PURE, "numpy cupy")
def probe(values: Array) -> Array:
    """1, 2, 3 and so on along the last axis: a direction in which no two values move alike."""
    xp = array_module(values)
    return xp.broadcast_to(xp.arange(1, values.shape[-1] + 1, dtype=values.dtype), values.shape)


@kernel(PURE, "numpy cupy", may_raise=True)
def slope_weights(
    op: str, values: Array, gradient: Array, response: Array, sign: int
) -> tuple[Array, Array]:
    """The weights of `paired gradient / paired values`, and the limits of those left out.

    `response` is the change of the gradient along the `probe`. A loss that is smooth where values
    repeat is symmetric in them, so that l'Hopital's rule may be taken in that one direction.
    """
    xp, eps = array_module(values), epsilon(values.dtype)
    divisors, sizes = _paired(values, sign)
    rises, heights = _paired(gradient, sign)
    steps = _paired(probe(values), sign)[0]
    limits = _paired(response, sign)[0] / (steps + (steps == 0))
    # Nearer than this, the quotient loses more to rounding than the limit differs from it.
    reach = math.sqrt(eps / values.shape[-1]) * sizes + _ROUNDINGS * eps * _largest(sizes)
    is_level = abs(rises) <= math.cbrt(eps) * (heights + abs(limits) * sizes)
    is_limit, is_pair = (abs(divisors) <= reach) & is_level, _is_pair(values, sign)
    is_kink = (divisors == 0) & ~is_level & (rises == rises) & is_pair
    message = (
        f"{op}: the derivative is of too high an order for a value {_DEGENERATE[op]}. A loss that "
        "is smooth there has two derivatives, and one with a kink has only the first."
    )
    weights = _refuse(is_kink, message, ~is_limit & is_pair, values.dtype)
    return weights, xp.where(is_limit & is_pair, limits, values.dtype.type(0))


@kernel(PURE, "numpy cupy", may_raise=True)
def spare_weights(op: str, overlap: Array, gradient: Array, precision: float) -> Array:
    """1 for each matrix, if turning the vectors that complete a basis leaves the loss alone."""
    matters = _largest(overlap - overlap.swapaxes(-1, -2)) > math.sqrt(precision) * _largest(
        gradient
    )
    remedy = "mode='reduced'" if op == "qr" else "full_matrices=False"
    message = (
        f"{op}: the derivative depends on the vectors that only complete the basis, and those are "
        f"not unique. Pass {remedy}, or use only the space that they span."
    )
    return _refuse(matters, message, ~matters, gradient.dtype)


@kernel(PURE, "numpy cupy", may_raise=True)
def rank_weights(r: Array) -> Array:
    """1 for each triangular matrix, if it has an inverse."""
    is_singular = (r.diagonal(0, -2, -1) == 0).any(-1)[..., None, None]
    message = "qr: there is no derivative, since the leading columns of a are linearly dependent."
    return _refuse(is_singular, message, ~is_singular, r.dtype)


@kernel(PURE, "numpy cupy")
def identity_like(a: Array) -> Array:
    """One identity matrix of the size, dtype and device of those in a stack."""
    return array_module(a).eye(a.shape[-1], dtype=a.dtype)


@kernel(PURE, "numpy cupy", may_raise=True)
def determinant_weights(signs: Array, changes: Array) -> Array:
    """1 for each matrix, unless it is singular and has a gradient or tangent in `changes`."""
    is_needed = (signs[..., None, None] == 0) & (changes != 0).any((-2, -1), keepdims=True)
    message = "slogdet: there is no derivative, since a matrix is singular."
    return _refuse(is_needed, message, ~is_needed, signs.dtype)
