"""The QR decomposition."""

from __future__ import annotations

from typing import Any, NamedTuple

from chainer_lite.autograd.checks import check_choice
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.joining import zeros
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import epsilon
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.array.triangles import tril
from chainer_lite.functions.linalg.factorization import (
    MatrixOp,
    apply_to_stack,
    stack_input,
    transposed,
    without_spare_columns,
)
from chainer_lite.functions.linalg.linear_algebra import solve_triangular
from chainer_lite.kernels.linalg import decompositions, degeneracy


class Qr(MatrixOp):
    _retained_outputs = (0, 1)

    def __init__(self, complete: bool, precision: float) -> None:
        self.complete = complete
        self.precision = precision

    def compute(self, a: Array) -> tuple[Array, Array]:
        return decompositions.qr(a, self.complete)

    def vjp(self, wanted: Wanted, gq: Operand, gr: Operand, q: Variable, r: Variable) -> Gradients:
        shape = self.inputs[0].shape
        if 0 in shape:
            return (zeros(shape, r),)
        count = min(shape[-2:])
        q, gq = without_spare_columns("qr", q, gq, count, self.precision)
        r = r[..., :count, :]
        gq = zeros(q.shape, q) if gq is None else gq
        gr = zeros(r.shape, r) if gr is None else gr[..., :count, :]
        if shape[-1] == count:
            return (_tall_gradient(q, r, gq, gr),)
        # The square on the left decides q. The rest of r is `q.T @ a`.
        g_rest = gr[..., count:]
        gq = gq + q @ r[..., count:] @ transposed(g_rest)
        return (concat((_tall_gradient(q, r[..., :count], gq, gr[..., :count]), q @ g_rest), -1),)


def _tall_gradient(q: Variable, r: Variable, gq: Variable, gr: Variable) -> Variable:
    weights = as_variable(degeneracy.rank_weights(r.array))
    pull = r @ transposed(gr) - transposed(gq) @ q
    mirrored = tril(pull) + transposed(tril(pull, -1))
    return transposed(solve_triangular(r, transposed(gq + q @ mirrored), lower=False)) * weights


class QRResult(NamedTuple):
    """What `qr` returns."""

    Q: Variable
    R: Variable


def qr(a: Operand, mode: str = "reduced") -> Any:
    """`(Q, R)` of matrices, (..., m, n): orthonormal columns, and an upper triangle.

    For k = min(m, n), Q is (m, k) and R is (k, n). In mode 'complete' they are (m, m) and (m, n),
    and mode 'r' returns only R. The diagonal of R may be negative.

    The first k columns of a must be independent for a derivative to exist. Of the columns that
    complete Q, only the space that they span has one. Otherwise backward raises
    `numpy.linalg.LinAlgError`, or on a GPU outside debug mode gives NaN.
    """
    a = stack_input("qr", a, square=False)
    check_choice("qr", "mode", mode, "reduced", "complete", "r")
    result = QRResult(*apply_to_stack(Qr(mode == "complete", epsilon(a.dtype)), a))
    return result.R if mode == "r" else result
