"""Linear systems and log-determinants, which both come from an LU factorization."""

from __future__ import annotations

from typing import NamedTuple

from chainer_lite.autograd.batched import underlying_array
from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import inexact_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import Gradients, Tangents, Wanted
from chainer_lite.autograd.ops.arithmetic import sum_of
from chainer_lite.autograd.ops.complex_parts import imag, real
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_complex
from chainer_lite.backends.promotion import common_dtype
from chainer_lite.functions.array.selecting import where
from chainer_lite.functions.linalg.linear_algebra import Inv, Solve, check_stacks_broadcast
from chainer_lite.functions.linalg.matrices import (
    MatrixOp,
    apply_to_stack,
    inner_product,
    stack_input,
    transposed,
)
from chainer_lite.functions.operands import apply_widely
from chainer_lite.kernels.linalg import degeneracy
from chainer_lite.kernels.linalg import linear_algebra as kernels


def solve(a: Operand, b: Operand) -> Variable:
    """The x for which `a @ x` is b. a is (..., n, n), and b is one vector, (n,), or (..., n, k).

    The leading axes broadcast. A singular matrix raises `numpy.linalg.LinAlgError`. On a GPU it
    does so only in debug mode, and otherwise gives a meaningless result.
    """
    a, b = stack_input("solve", a, square=True), inexact_input("solve", "b", b)
    columns = reshape(b, (len(b), 1)) if b.ndim == 1 else b
    if b.ndim == 0 or columns.shape[-2] != a.shape[-1]:
        raise InvalidType(
            "solve: b must have shape (n,) or (..., n, k), for a of (..., n, n) "
            f"(a: {a.shape}, b: {b.shape})."
        )
    check_stacks_broadcast("solve", a, b)
    x = apply_widely(Solve(transposed=False), cast(a, common_dtype(a.dtype, b.dtype)), columns)
    return reshape(x, x.shape[:-1]) if b.ndim == 1 else x


class Slogdet(MatrixOp):
    _retained_inputs = _retained_outputs = (0,)

    def compute(self, a: Array) -> tuple[Array, Array]:
        return kernels.slogdet(a)

    def vjp(
        self,
        wanted: Wanted,
        g_sign: Variable | None,
        gy: Variable | None,
        a: Variable,
        sign: Variable,
    ) -> Gradients:
        g_log = None if gy is None else _unless_singular(cast(gy, a.dtype)[..., None, None], sign)
        if g_sign is not None and is_complex(a.dtype):  # the sign turns with Im(log(det(a)))
            turn = _unless_singular(g_sign[..., None, None], sign) * sign[..., None, None]
            g_log = sum_of(g_log, imag(turn) * 1j)
        return (None if g_log is None else _log_gradient(a, sign) * g_log,)

    def jvp(self, tangents: Tangents, a: Variable, sign: Variable) -> RuleResult:
        with device_context("slogdet", (a,)):
            change = inner_product(_log_gradient(a, sign), _unless_singular(tangents[0], sign))
            return sign * (imag(change) * 1j) if is_complex(a.dtype) else None, real(change)


def _log_gradient(a: Variable, sign: Variable) -> Variable:
    """The gradient of `log(det(a))`. The identity stands in for a singular matrix."""
    identity = degeneracy.identity_like(underlying_array(a))
    return transposed(Inv().of(where(sign[..., None, None] == 0, identity, a)))


def _unless_singular(changes: Variable, sign: Variable) -> Variable:
    """A gradient or tangent for each matrix. One that is not 0 at a singular matrix is refused."""
    weights = without_gradient(degeneracy.determinant_weights, sign, changes, lift=stackwise)
    return changes * as_variable(weights)


class SlogdetResult(NamedTuple):
    """What `slogdet` returns."""

    sign: Variable
    logabsdet: Variable


def slogdet(a: Operand) -> SlogdetResult:
    """The sign of the determinant of matrices, (..., n, n), and the logarithm of its magnitude.

    A complex sign has magnitude 1, and a derivative. A singular matrix gives 0 and -inf. A gradient
    or tangent for it that is not 0 raises `numpy.linalg.LinAlgError`, or on a GPU outside debug
    mode gives NaN.
    """
    return SlogdetResult(*apply_to_stack(Slogdet(), stack_input("slogdet", a, square=True)))
