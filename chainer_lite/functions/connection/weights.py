"""The checks that layers with a weight and a bias share."""

from __future__ import annotations

from chainer_lite.autograd.checks import dtype_mismatch, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Shape
from chainer_lite.backends.promotion import autocast_joins, weight_dtype


def layer_inputs(
    op: str, x: Variable, W: Variable, b: Operand | None, outputs: int | Shape
) -> tuple[Variable, ...]:
    """Return (x, W) or (x, W, b). W is converted to the dtype of x, which b must already have.

    Under autocast the op converts all three.
    """
    dtype = x._array.dtype
    fits = W._array.dtype == dtype or autocast_joins(dtype, W.dtype)
    weights = W if fits else cast(W, weight_dtype(dtype))
    if b is None:
        return x, weights
    b = float_input(op, "b", b)
    if b._array.dtype != dtype and not autocast_joins(dtype, b.dtype):
        raise dtype_mismatch(op, "x", dtype, "W" if W.dtype == b.dtype else "b", b.dtype)
    shape = outputs if isinstance(outputs, tuple) else (outputs,)
    if b._array.shape != shape:
        raise InvalidType(f"{op}: b must have shape {shape} (W: {W.shape}, b: {b.shape}).")
    return x, weights, b


def check_input_channels(
    op: str, x: Variable, W: Variable, expected: int, more_details: str = ""
) -> None:
    if x.shape[1] != expected:
        raise InvalidType(
            f"{op}: x has {x.shape[1]} channels, but W expects {expected} "
            f"(x: {x.shape}, W: {W.shape}{more_details})."
        )


def check_features(op: str, x: Variable, W: Variable, features: int) -> None:
    """Check that W, (outputs, features), fits the `features` that each example of x has."""
    if features != W.shape[1]:
        fits_last = op == "linear" and x.shape[-1] == W.shape[1]
        hint = f" To apply it to the last axis, pass n_batch_axes={x.ndim - 1}." * fits_last
        raise InvalidType(
            f"{op}: x has {features} features per example, but W expects {W.shape[1]} "
            f"(x: {x.shape}, W: {W.shape}).{hint}"
        )
