"""Pseudoinverses and least squares. Their derivatives are those at a constant rank."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import Gradients, Tangents, Wanted
from chainer_lite.autograd.ops.complex_parts import conj, real
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.probing import RefuseSecondDerivative
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_real_number, working_dtype
from chainer_lite.functions.linalg.matrices import MatrixOp, adjoint, transposed
from chainer_lite.functions.linalg.singular_values import svd
from chainer_lite.kernels.linalg import least_squares as kernels

_TOO_HIGH = (
    "pinv and lstsq have two derivatives by a matrix that lacks full rank, and this is the third. "
    "Leave out the dependent columns, or add a ridge and use np.linalg.solve."
)


class Pinv(MatrixOp):
    """Gives a derivative to the pseudoinverse p of a tall matrix. Its inputs: a, p, s and rank."""

    _retained_inputs, _retained_outputs = (0, 2, 3), (0,)

    def compute(self, a: Array, p: Array, s: Array, rank: Array) -> Array:
        return kernels.copied(p)

    def vjp(self, wanted: Wanted, gp: Variable, *retained: Variable) -> Gradients:
        return transposed(_change(transposed(gp), *retained)), None, None, None

    def jvp(self, tangents: Tangents, *retained: Variable) -> RuleResult:
        return _change(tangents[0], *retained)


def _change(t: Variable, a: Variable, s: Variable, rank: Variable, p: Variable) -> Variable:
    """The change of p along t, after Golub and Pereyra 1973. No product is (m, m)."""
    if not a.size:
        return transposed(t)
    weights = without_gradient(kernels.null_space_weights, s, rank, a.shape[-2], lift=stackwise)
    known, has_left_null, has_right_null = map(as_variable, weights)
    square, projector = p @ adjoint(p), p @ a
    left, right = square @ adjoint(t), adjoint(p @ t) @ p
    # What the cutoff drops is 0 here, but its change is part of the second derivative.
    once = RefuseSecondDerivative(np.linalg.LinAlgError, _TOO_HIGH)
    dropped = adjoint(once.of(a - a @ projector, a, has_right_null))
    cube = square @ p
    right = right - projector @ right + dropped @ t @ cube + cube @ t @ dropped
    return ((left - left @ a @ p) * has_left_null + right * has_right_null - p @ t @ p) * known


class WithValue(MatrixOp):
    """The second input, with the derivative of the first, which equals it but for rounding."""

    def compute(self, formula: Array, value: Array) -> Array:
        return kernels.copied(value)

    def vjp(self, wanted: Wanted, gy: Variable) -> Gradients:
        return gy, None

    def jvp(self, tangents: Tangents) -> RuleResult:
        return (tangents[0],)


def _cutoff(op: str, value: Any) -> float:
    if not is_real_number(value) and (isinstance(value, Variable) or np.ndim(value)):
        raise TypeError(f"{op}: the cutoff for singular values must be one plain number.")
    return float(value)


def pseudoinverse(
    a: Variable, rtol: Any = 0, atol: Any = 0, rank: Variable | None = None
) -> tuple[Variable, Variable]:
    """The pseudoinverse and the rank of matrices, (..., m, n).

    Unless the rank is given, singular values up to `atol + rtol * largest` count as 0.
    """
    if a.shape[-2] < a.shape[-1]:
        p, rank = pseudoinverse(transposed(a), rtol, atol, rank)
        return transposed(p), rank
    wide, cutoffs = cast(a, working_dtype(a.dtype)), (_cutoff("pinv", rtol), _cutoff("pinv", atol))
    results = without_gradient(kernels.pseudoinverse, wide, *cutoffs, rank, lift=stackwise)
    p, s, rank = map(as_variable, results)
    return cast(Pinv().of(wide, p, s, rank), a.dtype), rank


def least_squares(
    solver: Callable[..., Any], a: Variable, b: Variable, cutoff: Any, *options: Any
) -> tuple[Variable, Variable, Variable, Variable]:
    """The four results of `lstsq`, with the values that a kernel gives."""
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(
            f"lstsq: a must be (m, n), and b (m,) or (m, k) (a: {a.shape}, b: {b.shape})."
        )
    a, b = cast(a, working_dtype(a.dtype)), cast(b, working_dtype(b.dtype))
    cutoff = None if cutoff is None else _cutoff("lstsq", cutoff)
    x, residuals, rank = map(as_variable, without_gradient(solver, a, b, cutoff, *options))
    x = WithValue().of(pseudoinverse(a, rank=rank)[0] @ b, x)
    if residuals.size:
        misfit = b - a @ x
        squares = real(misfit * conj(misfit)).sum(0).reshape(residuals.shape)
        residuals = WithValue().of(cast(squares, residuals.dtype), residuals)
    return x, residuals, rank, svd(a, compute_uv=False)
