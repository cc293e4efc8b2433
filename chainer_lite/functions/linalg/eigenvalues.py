"""The eigenvalues and eigenvectors of symmetric matrices."""

from __future__ import annotations

from typing import NamedTuple

from chainer_lite.autograd.checks import check_choice
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.joining import zeros
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import epsilon
from chainer_lite.functions.array.selecting import diagonal
from chainer_lite.functions.linalg.factorization import Factorization, Slopes, Turns, ValueGradient
from chainer_lite.functions.linalg.matrices import (
    apply_to_stack,
    skew_part,
    stack_input,
    symmetric_part,
    transposed,
)
from chainer_lite.kernels.linalg import decompositions


class Eigh(Factorization):
    lower: bool
    precision: float
    _retained_inputs, _retained_outputs = (0,), (0, 1)

    def compute(self, a: Array) -> tuple[Array, Array]:
        return decompositions.eigh(a, self.lower)

    def vjp(
        self, wanted: Wanted, gw: Variable | None, gv: Variable | None, *retained: Variable
    ) -> Gradients:
        a, w, v = retained
        if a.size == 0:
            return (zeros(a.shape, a),)
        parts = [] if gw is None else list(EigenvalueGradient().apply((a, gw, w, v)))
        if gv is not None:
            turns, back = Turns("eigh", w, gw, gv, precision=self.precision), transposed(v)
            parts.append(v @ turns.over_gaps(skew_part(back @ gv), -1) @ back)
        return (sum(parts[1:], parts[0]),)


class EigenvalueGradient(ValueGradient):
    """`v @ diag(gw) @ v.T` as a function of a and gw, which is smooth even where v is not."""

    _retained_inputs = (1, 2, 3)

    def compute(self, a: Array, gw: Array, w: Array, v: Array) -> Array:
        return decompositions.recompose(v, gw, v)

    def vjp(
        self, wanted: Wanted, gy: Variable, gw: Variable, w: Variable, v: Variable
    ) -> Gradients:
        back = transposed(v)
        turned = symmetric_part(back @ gy @ v)
        ga = v @ (Slopes("eigh", w, gw).between(-1) * turned) @ back if 0 in wanted else None
        return ga, diagonal(turned, 0, -2, -1), None, None


class EighResult(NamedTuple):
    """What `eigh` returns."""

    eigenvalues: Variable
    eigenvectors: Variable


def eigh(a: Operand, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues of symmetric matrices, (..., n, n), and eigenvectors as columns.

    `a @ v` is `v * w`. Only the lower ('L') or upper ('U') triangle is read. The gradient is
    symmetric, and only the symmetric part of a tangent counts. The sign of each vector is
    arbitrary, and may differ between devices.

    Where eigenvalues repeat, a loss of the values has two derivatives. A loss of the other vectors,
    or only of the space that the repeating ones span, has one. Any more raises
    `numpy.linalg.LinAlgError`, or on a GPU outside debug mode gives NaN.
    """
    a = stack_input("eigh", a, square=True)
    check_choice("eigh", "UPLO", UPLO.upper() if isinstance(UPLO, str) else UPLO, "L", "U")
    return EighResult(*apply_to_stack(Eigh(UPLO.upper() == "L", epsilon(a.dtype)), a))
