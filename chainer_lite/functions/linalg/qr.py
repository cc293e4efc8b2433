"""The QR decomposition."""

from __future__ import annotations

from typing import Literal, NamedTuple, overload

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.checks import check_choice
from chainer_lite.autograd.linear import zeros_like
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.complex_parts import conj
from chainer_lite.autograd.ops.joining import zeros
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import epsilon
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.linalg.factorization import Factorization, without_spare_columns
from chainer_lite.functions.linalg.linear_algebra import mirrored, solve_triangular
from chainer_lite.functions.linalg.matrices import (
    adjoint,
    apply_to_stack,
    stack_input,
)
from chainer_lite.kernels.linalg import decompositions, degeneracy


class Qr(Factorization):
    complete: bool
    precision: float
    _retained_outputs = (0, 1)

    def compute(self, a: Array) -> tuple[Array, Array]:
        return decompositions.qr(a, self.complete)

    def vjp(
        self, wanted: Wanted, gq: Variable | None, gr: Variable | None, q: Variable, r: Variable
    ) -> Gradients:
        shape = self.inputs[0].shape
        if 0 in shape:
            return (zeros(shape, r),)
        count = min(shape[-2:])
        q, r = conj(q), conj(r)  # which makes each adjoint below a plain transpose
        q, gq = without_spare_columns("qr", q, gq, count, self.precision)
        r = r[..., :count, :]
        gq = zeros_like(q, q.device) if gq is None else gq
        gr = zeros_like(r, r.device) if gr is None else gr[..., :count, :]
        if shape[-1] == count:
            return (_tall_gradient(q, r, gq, gr),)
        # The square on the left decides q. The rest of r is `q.T @ a`.
        g_rest = gr[..., count:]
        gq = gq + q @ r[..., count:] @ adjoint(g_rest)
        return (concat((_tall_gradient(q, r[..., :count], gq, gr[..., :count]), q @ g_rest), -1),)


def _tall_gradient(q: Variable, r: Variable, gq: Variable, gr: Variable) -> Variable:
    weights = as_variable(without_gradient(degeneracy.rank_weights, r, lift=stackwise))
    pull = r @ adjoint(gr) - adjoint(gq) @ q
    pulled = gq + q @ mirrored(pull, lower=True)
    return adjoint(solve_triangular(r, adjoint(pulled), lower=False)) * weights


class QRResult(NamedTuple):
    """What `qr` returns."""

    Q: Variable
    R: Variable


@overload
def qr(a: Operand, mode: Literal["reduced", "complete"] = ...) -> QRResult: ...
@overload
def qr(a: Operand, mode: Literal["r"]) -> Variable: ...
@overload
def qr(a: Operand, mode: str) -> QRResult | Variable: ...
def qr(a: Operand, mode: str = "reduced") -> QRResult | Variable:
    """`(Q, R)` of matrices, (..., m, n): orthonormal columns, and an upper triangle.

    For k = min(m, n), Q is (m, k) and R is (k, n). In mode 'complete' they are (m, m) and (m, n),
    and mode 'r' returns only R. The diagonal of R is real, and may be negative.

    The first k columns of a must be independent for a derivative to exist. Of the columns that
    complete Q, only the space that they span has one. Any other derivative raises
    `numpy.linalg.LinAlgError`, or on a GPU outside debug mode gives NaN.
    """
    a = stack_input("qr", a, square=False)
    check_choice("qr", "mode", mode, "reduced", "complete", "r")
    result = QRResult(*apply_to_stack(Qr(mode == "complete", epsilon(a.dtype)), a))
    return result.R if mode == "r" else result
